package relay

import (
	"errors"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// If a file is renamed while its upload runs, the daemon may store it under the old name, and
// take it for stored under the new one. But it uploads no file that is open and changed. So a
// rename first stops the uploads that it would cross, in just that way.

// renameAllowance is how long a daemon may take over a rename that comes before an upload is due.
const renameAllowance = 3 * time.Second

// holdUploads stops the uploads at and below a secured name, until release is called. It is no
// reason for the rename to fail if that cannot be done.
func (t *task) holdUploads(p state.Place) (release func()) {
	var held []openUpload
	release = func() {
		for _, u := range held {
			t.closeUpload(u)
		}
	}
	n := t.st.Child(p)
	if t.s.Traits.Linger == 0 || n == 0 || !t.st.Bound(p.Parent) || t.isBeingWritten(n) || t.uploadIsFarOff(n) {
		return release
	}
	top := t.st.PathAt(p)
	for _, upload := range t.uploadsAt(top) {
		if upload.Path != "" && len(t.uploadsAt(path.Join(top, upload.Path))) == 0 {
			continue // It has ended while those before it were stopped.
		}
		entry, err := t.peekPath(t.st.DaemonID(p.Parent), path.Join(p.Name, upload.Path))
		if err != nil || fileType(entry.Attr) != unix.S_IFREG || entry.Attr.Size != upload.Size || t.isBeingWritten(t.st.ByDaemonID(entry.Node)) {
			continue // It is another file, or one that is not uploaded before its close.
		}
		if !upload.New && upload.Path == "" && t.stoppingRemoves(entry) {
			t.awaitUpload(top)
		} else if u, err := t.stopUpload(entry); err == nil {
			held = append(held, u)
		} else if !errors.Is(err, errSevered) {
			t.config.Log.Warn("cannot stop a file's upload for a rename; the store may keep its old name",
				"file", path.Join(top, upload.Path), "error", err)
		}
	}
	return release
}

func (t *task) uploadsAt(path string) []Upload {
	reports, err := t.askCache(CacheQuestion{Paths: [][]byte{[]byte(path)}})
	if err != nil {
		return nil
	}
	return reports[0].Uploads
}

// stoppingRemoves stops an upload for a moment, and reports whether that has removed the stored
// file, as it does if the upload was overwriting it in place. The daemon cannot rename the file then.
func (t *task) stoppingRemoves(entry wire.EntryOut) bool {
	u, err := t.stopUpload(entry)
	if err != nil {
		return false
	}
	t.closeUpload(u)
	return t.putTimeBack(entry) != nil // For a closed file, the daemon sets it in the store.
}

// awaitUpload waits for a file's next upload to end, or at least to have had time to begin.
func (t *task) awaitUpload(path string) {
	for began := t.now; t.now-began-t.config.GiveUp < t.s.Traits.Linger && !t.req.Abandoned && len(t.uploadsAt(path)) > 0; {
		if t.sleep() != nil {
			return
		}
	}
}

// openUpload is a file that the relay has opened, by the daemon's IDs.
type openUpload struct{ node, handle uint64 }

// isBeingWritten reports whether the daemon has a node open, and has changed it through that handle.
func (t *task) isBeingWritten(n state.NodeRef) bool {
	if n == 0 || t.st.Nodes.At(n).File == 0 {
		return false
	}
	for h, handle := range t.st.HandlesOf(t.st.Nodes.At(n).File) {
		if handle.Flags&(state.Pending|state.Closing) == state.Pending && t.handleBound(h) {
			return true
		}
	}
	return false
}

// uploadIsFarOff reports whether this daemon was sent a write to the file so lately that it will
// not start the upload during a rename.
func (t *task) uploadIsFarOff(n state.NodeRef) bool {
	f := t.st.Nodes.At(n).File
	if f == 0 || t.st.Files.At(f).Flags&state.Dirty == 0 {
		return false
	}
	age := time.Since(time.Unix(0, t.st.Files.At(f).WrittenAt))
	return age >= 0 && age < min(t.s.Traits.Linger-renameAllowance, t.now-t.s.readyAt)
}

// stopUpload opens a file and has the daemon take it for changed. A write of no bytes past the end
// does that, and cannot collide with an application's write.
func (t *task) stopUpload(entry wire.EntryOut) (openUpload, error) {
	body, err := t.call(wire.OpOpen, entry.Node, wire.Encode(wire.OpenIn{Flags: unix.O_RDWR}), nil)
	if err != nil {
		return openUpload{}, err
	}
	u := openUpload{node: entry.Node, handle: wire.Get[wire.OpenOut](body).Handle}
	if entry.Attr.Size > 0 {
		err = t.touchLastByte(entry, u.handle, false)
	}
	// If the upload ends just as the file is opened, the daemon caches it as it was before. Changing
	// it now would store that, and only another daemon will see it as it is.
	if errors.Is(err, errMistaken) {
		t.sever("an upload ended as its file was opened, and it now mistakes that file's size")
		return u, errSevered
	}
	if err == nil {
		_, err = t.call(wire.OpWrite, u.node, wire.Encode(wire.IOIn{Handle: u.handle, Offset: entry.Attr.Size + 1}), nil)
	}
	if err == nil {
		err = t.putTimeBack(entry)
	}
	if err != nil {
		t.closeUpload(u)
	}
	return u, err
}

func (t *task) putTimeBack(entry wire.EntryOut) error {
	in := wire.SetattrIn{Valid: wire.SetMtime, Mtime: entry.Attr.Mtime, MtimeNsec: entry.Attr.MtimeNsec}
	_, err := t.call(wire.OpSetattr, entry.Node, wire.Bytes(&in), nil)
	return err
}

// closeUpload lets the daemon queue the upload again. If it does not, the cache goes on showing that.
func (t *task) closeUpload(u openUpload) {
	_, _ = t.call(wire.OpRelease, u.node, wire.Encode(wire.ReleaseIn{Handle: u.handle, Flags: unix.O_RDWR}), nil)
}
