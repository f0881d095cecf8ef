package relay

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

func (r *Relay) restored(n state.NodeRef) bool {
	node := r.st.Nodes.At(n)
	return node.File == 0 || node.IsDir() || r.st.Files.At(node.File).Epoch == r.st.Mount.Epoch
}

// restore gives the daemon an open file as its predecessor had it: found, opened,
// locked, and with the journal replayed. A file that is gone counts as restored, and
// is stale. After any other failure the journal is kept, and the next use tries again.
func (t *task) restore(n state.NodeRef) error {
	if t.restored(n) {
		return nil
	}
	defer t.latchAll(latchKey{kind: latchRestore, node: n})()
	if t.s.severed {
		return errSevered
	} else if t.restored(n) {
		return nil
	}
	f, caller := t.st.Nodes.At(n).File, t.who
	file := t.st.Files.At(f)
	if file.Flags&state.Unprotected != 0 {
		t.lose(f, "the journal did not hold them")
	}
	if file.Handles != 0 {
		t.who = t.st.Handles.At(file.Handles).Opener
	}
	path := t.st.Path(n) // a file that is gone has none afterwards
	err := t.rebuild(n, f)
	t.who = caller
	if gone(err) && !t.st.Bound(n) {
		if file.Flags&state.Dirty != 0 {
			t.loseAs(path, f, "it was removed or replaced in the store")
		} else if file.Flags&state.Hidden == 0 && t.inService(f) {
			t.config.Log.Warn("an open file was removed or replaced in the store, and gives ESTALE", "file", path)
		}
		err = nil
	}
	if err == nil {
		shm.Set(t.st.Arena, &file.Epoch, t.st.Mount.Epoch)
	}
	return err
}

// inService reports whether an application still has a file open.
func (r *Relay) inService(f state.FileRef) bool {
	for _, handle := range r.st.HandlesOf(f) {
		if handle.Flags&state.Closing == 0 {
			return true
		}
	}
	return false
}

func (t *task) rebuild(n state.NodeRef, f state.FileRef) error {
	file := t.st.Files.At(f)
	if err := t.dropSuperseded(n); err != nil {
		return err
	}
	var writer state.HandleRef
	if file.Flags&state.Dirty != 0 {
		if writer = t.writerOf(f); writer == 0 {
			writer = t.st.AddHandle(state.Handle{File: f, Opener: file.Writer, OpenFlags: unix.O_WRONLY})
			t.beginClose(writer, wire.ReleaseIn{Flags: unix.O_WRONLY})
		}
		t.who = t.st.Handles.At(writer).Opener
		if err := t.recreate(n, writer); err != nil {
			return err
		}
	}
	if err := t.bind(n); err != nil {
		return err
	}
	if err := t.relock(n); err != nil {
		return err
	}
	if err := t.retakeLocks(n, f); err != nil {
		return err
	}
	if writer != 0 && file.Flags&state.Dirty != 0 {
		if err := t.replay(n, writer); err != nil {
			return err
		}
	}
	// Opened now, the file stays ours whatever happens to its name in the store. A
	// handle that fails here is tried again when it is used.
	for h, handle := range t.st.HandlesOf(f) {
		if handle.Flags&state.Closing == 0 {
			if err := t.reopen(n, h, 0); errors.Is(err, errSevered) {
				return err
			}
		}
	}
	return nil
}

// recreate brings back a name that only the last daemon's memory had. A daemon with
// stable inodes has them from its store, so a name that it lacks was removed there.
func (t *task) recreate(n state.NodeRef, writer state.HandleRef) error {
	node := t.st.Nodes.At(n)
	file := t.st.Files.At(node.File)
	if t.st.Bound(n) || node.Link == 0 || t.s.Traits.StableInodes {
		return nil
	}
	mayBeAbsent := file.Flags&state.Created != 0 || (file.Flags&state.Whole != 0 && !t.s.Traits.honoursFsync())
	if !mayBeAbsent && file.Flags&state.Moved == 0 {
		return nil
	}
	place := t.st.Place(node.Link)
	if err := t.remakeDirectory(place.Parent); err != nil {
		return ignoreGone(err)
	}
	if _, err := t.probe(place); !gone(err) || !t.st.Bound(place.Parent) {
		return ignoreGone(err)
	}
	if moved, err := t.finishRename(file, place); moved || err != nil || !mayBeAbsent {
		return err
	}
	mode := file.Mode
	if mode == 0 {
		mode = 0o600
	}
	t.st.Files.Edit(node.File).ClosedAt = 0 // or the empty file could pass for the one that was closed
	flags := t.reopenFlags(n, writer)
	in := wire.CreateIn{Flags: flags | unix.O_CREAT | unix.O_TRUNC, Mode: mode | unix.S_IFREG}
	body, err := t.call(wire.OpCreate, t.st.DaemonID(place.Parent), wire.Encode(in, place.Name), nil)
	if err != nil {
		return ignoreGone(fmt.Errorf("create it again: %w", err))
	}
	if !t.st.Bound(n) {
		t.attachNode(n, wire.Get[wire.EntryOut](body))
	}
	t.countDaemonLookup(n)
	t.bindHandle(writer, wire.Get[wire.OpenOut](body[wire.EntryOutSize:]).Handle, flags, false)
	return nil
}

func ignoreGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}

// remakeDirectory makes a directory again if this mount made it and it is gone. On
// an object store, a directory may exist only in the daemon until it has a file.
func (t *task) remakeDirectory(n state.NodeRef) error {
	node := t.st.Nodes.At(n)
	if t.st.Bound(n) || node.Link == 0 || node.Flags&state.Made == 0 {
		return nil
	}
	t.pin(n)
	place := t.st.Place(node.Link)
	if err := t.remakeDirectory(place.Parent); err != nil {
		return err
	}
	if _, err := t.probe(place); !errors.Is(err, unix.ENOENT) || !t.st.Bound(place.Parent) {
		return err
	}
	if _, err := t.remakeFolder(t.st.DaemonID(place.Parent), place.Name); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// finishRename makes a rename that the last daemon had put off, if the file is still
// under its former name.
func (t *task) finishRename(file *state.File, to state.Place) (moved bool, err error) {
	if file.Former == 0 || t.s.Traits.honoursFsync() {
		return false, nil
	}
	from := t.st.Place(file.Former)
	if t.st.Child(from) != 0 {
		return false, nil
	}
	attr, err := t.probe(from)
	if err != nil || fileType(attr) != unix.S_IFREG || attr.Size < file.MinSize || attr.Size > file.MaxSize {
		return false, ignoreGone(err)
	}
	_, err = t.call(wire.OpRename, t.st.DaemonID(from.Parent), wire.Encode(t.st.DaemonID(to.Parent), from.Name, to.Name), nil)
	return err == nil, ignoreGone(err)
}

// retakeLocks takes the locks that the last daemon held. If someone else has one by
// now, going on writing could destroy their data, so the file's users get EIO.
func (t *task) retakeLocks(n state.NodeRef, f state.FileRef) error {
	for _, lock := range t.st.LocksOf(f) {
		if t.st.Handles.At(lock.Handle).Flags&state.Closing != 0 {
			continue
		}
		if err := t.reopen(n, lock.Handle, 0); err != nil {
			return err
		}
		in := lock.LockIn
		in.Handle = t.st.Handles.At(lock.Handle).DaemonID
		_, err := t.call(wire.OpSetlk, t.st.DaemonID(n), wire.Bytes(&in), nil)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			t.lose(f, "someone else took its lock while the daemon was down")
			t.st.DropLocks(f, func(*state.Lock) bool { return true })
			return nil
		} else if err != nil {
			return fmt.Errorf("lock it again: %w", err)
		}
	}
	return nil
}
