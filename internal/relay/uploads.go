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
	t.mendTime()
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
		t.noteTime(path.Join(top, upload.Path), entry.Attr)
		u, err := t.stopUpload(entry)
		switch {
		case errors.Is(err, errSevered):
			return release
		case err != nil:
			t.config.Log.Warn("cannot stop a file's upload for a rename; the store may keep its old name",
				"file", path.Join(top, upload.Path), "error", err)
		case t.putTimeBack(entry) != nil && upload.Path == "" && !t.s.severed:
			// The upload was overwriting the stored file in place, and has removed it. The daemon
			// can neither set that file's time nor rename it.
			t.closeUpload(u)
			t.dropTimeNote()
			t.awaitUpload(top)
		default:
			held = append(held, u)
		}
		if t.s.severed {
			return release
		}
		t.dropTimeNote()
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

// awaitUpload waits for a file's next upload to end, or at least to have had time to begin.
func (t *task) awaitUpload(path string) {
	for began := t.now; t.now-began-t.config.GiveUp < t.s.Traits.Linger && !t.req.Abandoned && len(t.uploadsAt(path)) > 0; {
		if t.sleep() != nil {
			return
		}
	}
}

// openUpload is a file that the relay has opened, by the daemon's IDs.
type openUpload struct {
	node, handle uint64
	flags        uint32
}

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

// stopUpload has the daemon take a file for changed, and leaves it open for reading. A write of no
// bytes past the end does that, and cannot collide with an application's write. It sets the time.
func (t *task) stopUpload(entry wire.EntryOut) (openUpload, error) {
	reader, err := t.openUpload(entry, unix.O_RDONLY)
	if err != nil {
		return reader, err
	}
	// The daemon turns to its cache only at the first use of a handle.
	if entry.Attr.Size > 0 {
		err = t.touchLastByte(entry, reader.handle, false)
	} else {
		_, err = t.call(wire.OpRead, reader.node, wire.Encode(wire.IOIn{Handle: reader.handle, Size: 1}), nil)
	}
	// If the upload ends just then, the daemon caches the file as it was before. Changing it now
	// would store that, and only another daemon will see it as it is.
	if errors.Is(err, errMistaken) {
		t.sever("an upload ended as its file was opened, and it now mistakes that file's size")
		return reader, errSevered
	}
	var writer openUpload
	if err == nil {
		writer, err = t.openUpload(entry, unix.O_RDWR)
	}
	if err == nil {
		_, err = t.call(wire.OpWrite, writer.node, wire.Encode(wire.IOIn{Handle: writer.handle, Offset: entry.Attr.Size + 1}), nil)
		t.closeUpload(writer)
	}
	if err != nil {
		t.closeUpload(reader)
	}
	return reader, err
}

func (t *task) openUpload(entry wire.EntryOut, flags uint32) (openUpload, error) {
	body, err := t.call(wire.OpOpen, entry.Node, wire.Encode(wire.OpenIn{Flags: flags}), nil)
	return openUpload{node: entry.Node, handle: wire.Get[wire.OpenOut](body).Handle, flags: flags}, err
}

// closeUpload closes a file. The last close queues its upload, and the cache shows if that fails.
func (t *task) closeUpload(u openUpload) {
	_, _ = t.call(wire.OpRelease, u.node, wire.Encode(wire.ReleaseIn{Handle: u.handle, Flags: u.flags}), nil)
}
