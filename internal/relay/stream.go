package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
)

// Some daemons upload a new file as it is written, and never open it for writing again. A stream is
// a file that could be such a one: it is being written from its start through a write-only handle.
// Closing it in the daemon would end it for the application too.

// access is what the relay has found out about the daemon.
type access uint8

const (
	accessUnknown access = iota
	accessRandom
	accessStreamsOnly
)

// streamOf returns the bytes of the stream that a handle writes, or nil.
func (r *Relay) streamOf(h state.HandleRef) *history.Content {
	handle := r.st.Handles.At(h)
	if handle.OpenFlags&unix.O_ACCMODE != unix.O_WRONLY || handle.Flags&(state.Closing|state.Lost) != 0 {
		return nil
	}
	if content := r.history.tree.Content(r.st.Path(r.st.Files.At(handle.File).Node)); content != nil && content.FromStart() {
		return content
	}
	return nil
}

// largestStream returns a handle that has written to a stream, or zero, and how much.
func (r *Relay) largestStream() (largest state.HandleRef, written uint64) {
	for h := range r.st.Handles.All() {
		if content := r.streamOf(h); content != nil && content.Written() > written {
			largest, written = h, content.Written()
		}
	}
	return largest, written
}

// learnAccess reads back the end of a stream, which a daemon that has sent it on cannot give.
func (t *task) learnAccess(node uint64, size uint64) {
	if t.access != accessUnknown || size == 0 {
		return
	}
	file, err := t.daemon().open(node, unix.O_RDONLY)
	read := 0
	if err == nil {
		read, err = file.Read(make([]byte, 1), size-1)
		_ = file.Close() // nothing was written
	}
	switch {
	case t.s.severed, lostConnection(err):
	case read == 1, errors.Is(err, unix.EACCES): // such daemons have no modes
		t.access = accessRandom
	default:
		t.access = accessStreamsOnly
	}
}

// TakeOver keeps a stream that a repair has made again open for its application.
func (d daemonStore) TakeOver(path string, file history.File) bool {
	n := d.nodeAt(path)
	opened, ok := file.(*daemonFile)
	if !ok || n == 0 || d.st.Nodes.At(n).File == 0 {
		return false
	}
	h := d.writerOf(d.st.Nodes.At(n).File)
	if h == 0 || d.streamOf(h) == nil {
		return false
	}
	if d.learnAccess(opened.node, d.streamOf(h).FinalSize()); d.access == accessRandom {
		return false
	}
	d.s.takenOver[h] = opened.handle
	return true
}

// restream writes a stream again from its start, if its daemon has refused to go on with it after
// a restart. It returns the refusal if that cannot help.
func (t *task) restream(n state.NodeRef, h state.HandleRef, refusal error) error {
	content := t.streamOf(h)
	if content == nil && t.st.Nodes.At(n).Size == 0 { // it was opened before the last checkpoint
		content = history.NewContent(0)
	}
	if !history.RefusesRandomWrites(refusal) || content == nil || !content.Whole() {
		return refusal
	}
	if t.handleBound(h) {
		if err := t.releaseHandle(n, h); err != nil {
			return err
		}
	}
	file, err := t.daemon().open(t.st.DaemonID(n), unix.O_WRONLY|unix.O_TRUNC)
	if err == nil {
		if !t.opensTruncate() {
			err = unlessSevered(file.Truncate(0))
		}
		if err == nil {
			err = content.Rewrite(t.source, file, true)
		}
		if err == nil {
			t.access = accessStreamsOnly
			t.bindHandle(h, file.handle, unix.O_WRONLY, file.implicit)
			return nil
		}
		err = errors.Join(err, file.Close())
	}
	if errors.Is(err, errSevered) {
		return errSevered
	}
	t.acceptLosses(history.Report{Losses: []history.Loss{{Path: t.st.Path(n), Reason: "the daemon would not go on with it: " + err.Error(), Content: content}}})
	return unix.EIO
}
