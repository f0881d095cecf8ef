package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// flush serves FLUSH, which the kernel sends for every close of a descriptor.
func (t *task) flush(n state.NodeRef, h state.HandleRef) error {
	handle := t.st.Handles.At(h)
	err := t.restore(n)
	if errors.Is(err, errSevered) {
		return err
	}
	changes := t.st.Files.At(handle.File).Tail.Changes
	// A handle that this daemon never knew has nothing to flush.
	if err == nil && t.handleBound(h) {
		if err = t.passFlush(n, h); errors.Is(err, errSevered) {
			return err
		}
		if !t.req.Abandoned && t.st.Files.At(handle.File).Tail.Changes == changes {
			t.st.FlagHandle(h, 0, state.Unflushed)
		}
	} else if !handle.Writable() {
		err = nil
	}
	owner := wire.Get[wire.FlushIn](t.req.Body).LockOwner
	t.st.DropLocks(handle.File, func(l *state.Lock) bool { return l.Owner == owner && l.Flags&wire.LockFlock == 0 })
	if handle.Flags&state.Lost != 0 && handle.Writable() {
		return unix.EIO
	}
	if err == nil {
		err = t.s.syncer.takeFailure(h)
	}
	if err == nil {
		t.answerAsIs(nil)
	}
	return err
}

// passFlush stops asking a daemon that has no FLUSH, as the kernel would. The kernel itself must go on
// sending it, or a close could not report a loss.
func (t *task) passFlush(n state.NodeRef, h state.HandleRef) error {
	if t.s.lacksFlush && !t.s.severed {
		return nil
	}
	fixed, rest := t.translated(h)
	_, err := t.pass(n, fixed, rest)
	if errors.Is(err, unix.ENOSYS) {
		t.s.lacksFlush = true
		return nil
	}
	return err
}

// release serves RELEASE and RELEASEDIR. No caller waits for those, so the kernel is
// answered at once, and the handle's record carries the work that is left.
func (r *Relay) release(in wire.ReleaseIn) {
	if h := r.st.Handles.Find(in.Handle); h != 0 {
		r.beginClose(h, in)
	}
}

func (r *Relay) beginClose(h state.HandleRef, in wire.ReleaseIn) {
	if r.st.Handles.At(h).Flags&state.Closing == 0 {
		handle := r.st.Handles.Edit(h)
		handle.Release, handle.Flags = in, handle.Flags|state.Closing
	}
	if s := r.session; r.serving() && !s.closing[h] {
		s.closing[h] = true
		r.spawn(func(t *task) {
			_ = t.close(h) // it fails only if the daemon dies, and then the next one is asked
		})
	}
}

func (t *task) close(h state.HandleRef) error {
	handle := t.st.Handles.At(h)
	n := t.st.Files.At(handle.File).Node
	t.pin(n)
	t.who = handle.Opener
	for t.inUse(h) || t.awaited(h) {
		if err := t.pauseBriefly(); err != nil {
			return err
		}
	}
	if err := t.closeLatched(n, h); err != nil {
		return err
	}
	return t.retire(n)
}

// inUse reports whether the daemon is still serving a caller that has left.
func (t *task) inUse(h state.HandleRef) bool {
	for _, q := range t.requests {
		if q.active && !q.awaitsRoom && (q.handle == h || q.otherHandle == h) {
			return true
		}
	}
	return t.s.syncer.handles[h] > 0
}

// awaited reports whether a request that waits for room will use a handle.
func (t *task) awaited(h state.HandleRef) bool {
	for _, q := range t.requests {
		if q.awaitsRoom && q.handle == h {
			return true
		}
	}
	return false
}

func (t *task) closeLatched(n state.NodeRef, h state.HandleRef) error {
	open := latchKey{kind: latchOpen, node: n}
	t.latch(open, shared)
	defer t.unlatch(open)
	handle := t.st.Handles.At(h)
	f := handle.File
	if err := t.restoreToClose(n, h); err != nil {
		return err
	}
	if t.handleBound(h) {
		err := t.s.syncer.takeFailure(h)
		if handle.Flags&state.Unflushed != 0 && (handle.Flags&state.Pending != 0 || !t.journals()) && err == nil {
			// Mapped pages are written after the close that flushed the rest.
			err = t.flushHandle(n, h)
		}
		if errors.Is(err, errSevered) {
			return err
		} else if err != nil && !t.keepsHistory() {
			t.lose(f, "the daemon could not store it at its last close: "+err.Error())
		}
		if handle.Writable() && t.keepsHistory() {
			t.syncLater(n)
		}
		if err = t.sendRelease(n, h); errors.Is(err, errSevered) {
			return err
		}
		t.sealCached(n, err)
	}
	defer t.latchAll(latchKey{kind: latchRestore, node: n})()
	if t.s.severed {
		return errSevered
	}
	if handle.Flags&state.Lost != 0 {
		t.risk.changed = true
	}
	delete(t.s.closing, h)
	delete(t.s.listings, h)
	delete(t.s.takenOver, h)
	delete(t.s.appendedAlone, h)
	t.st.RemoveHandle(h)
	t.trim(f)
	return nil
}

// restoreToClose keeps trying to replay a file's writes for as long as a caller would
// wait, if this handle is their last chance. It fails only if the daemon dies.
func (t *task) restoreToClose(n state.NodeRef, h state.HandleRef) error {
	const ticksBetween = 5
	handle := t.st.Handles.At(h)
	if !t.restored(n) { // another task may be opening this very handle, which must then be released
		t.latchAll(latchKey{kind: latchRestore, node: n})()
	}
	for deadline := t.now + t.config.GiveUp; handle.Writable(); {
		err := t.restore(n)
		if errors.Is(err, errSevered) {
			return err
		} else if err == nil || t.st.Files.At(handle.File).Flags&state.Dirty == 0 {
			break
		}
		if t.now >= deadline {
			defer t.latchAll(latchKey{kind: latchRestore, node: n})()
			t.lose(handle.File, "the daemon would not take it again: "+err.Error())
			break
		}
		for range ticksBetween {
			if err := t.sleep(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *task) flushHandle(n state.NodeRef, h state.HandleRef) error {
	_, err := t.call(wire.OpFlush, t.st.DaemonID(n), wire.Encode(wire.FlushIn{Handle: t.st.Handles.At(h).DaemonID}), nil)
	if errors.Is(err, unix.ENOSYS) {
		return nil
	}
	return err
}

// releaseHandle ends a handle in the daemon. It fails only if the daemon dies.
func (t *task) releaseHandle(n state.NodeRef, h state.HandleRef) error {
	if err := t.sendRelease(n, h); errors.Is(err, errSevered) {
		return err
	}
	return nil
}

// sendRelease is releaseHandle with the daemon's answer. The handle ends whatever that is.
func (t *task) sendRelease(n state.NodeRef, h state.HandleRef) (err error) {
	handle := t.st.Handles.At(h)
	if err := t.closeReader(n, h); err != nil {
		return err
	}
	delete(t.s.reopened, h)
	if handle.Flags&state.Implicit == 0 {
		op, in := wire.OpRelease, handle.Release
		if t.st.Nodes.At(n).IsDir() {
			op = wire.OpReleasedir
		}
		in.Handle = handle.DaemonID
		header := wire.InHeader{Op: op, Unique: t.s.nextUnique(), Node: t.st.DaemonID(n)}
		if _, err = t.roundTrip(header, wire.Bytes(&in), nil); errors.Is(err, errSevered) {
			return err
		}
	}
	t.st.Handles.Edit(h).Epoch = 0
	return err
}

func (r *Relay) spawnRetire(n state.NodeRef) {
	r.spawn(func(t *task) {
		_ = t.retire(n) // it fails only if the daemon dies, and then the next one is asked
	}).pin(n)
}

// retire frees the file of a node that nothing has open.
func (t *task) retire(n state.NodeRef) error {
	if !t.unused(n) {
		return nil
	}
	defer t.latchAll(latchKey{kind: latchOpen, node: n})()
	defer t.latchAll(latchKey{kind: latchRestore, node: n})()
	if t.s.severed {
		return errSevered
	}
	if !t.unused(n) {
		return nil
	}
	f := t.st.Nodes.At(n).File
	if t.trim(f); t.st.Files.At(f).Flags&state.Dirty != 0 {
		return nil // it lingers, or has yet to be restored
	}
	if t.hidden(n) {
		if err := t.removeHidden(n); err != nil {
			return err
		}
	}
	delete(t.s.coverage, n)
	delete(t.s.guards, n)
	t.st.RemoveFile(f)
	return nil
}

func (t *task) unused(n state.NodeRef) bool {
	f := t.st.Nodes.At(n).File
	return f != 0 && t.st.Files.At(f).Handles == 0 && t.st.Files.At(f).Holds == 0 && t.s.opening[n] == 0
}
