package relay

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// onlyOnce are the open flags whose work is done once the file is open.
const onlyOnce = unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC

// open serves OPEN and OPENDIR.
func (t *task) open(n state.NodeRef) error {
	truncates := t.truncatesOnOpen(&t.req.message)
	if truncates {
		release, err := t.awaitTurn(n, emptying())
		defer release()
		if err != nil {
			return err
		}
	}
	err := t.openLatched(n, truncates)
	if err != nil && !errors.Is(err, errSevered) && t.st.Nodes.At(n).File != 0 {
		t.spawnRetire(n) // the last close may have left the file for this open
	}
	return err
}

func (r *Relay) truncatesOnOpen(msg *message) bool {
	return msg.Op == wire.OpOpen && wire.Get[wire.OpenIn](msg.Body).Flags&unix.O_TRUNC != 0 && r.opensTruncate()
}

func (t *task) openLatched(n state.NodeRef, truncates bool) error {
	q := t.req
	key := latchKey{kind: latchOpen, node: n}
	t.latch(key, shared)
	defer t.unlatch(key)
	node := t.st.Nodes.At(n)
	if t.st.Crowded() {
		return unix.ENFILE
	}
	if q.Op == wire.OpOpen && node.Link == 0 && (node.File == 0 || !t.inService(node.File)) {
		return unix.ESTALE // it lost its name meanwhile, so the kernel looks the path up again
	}
	t.s.opening[n]++
	defer countDown(t.s.opening, n)

	flags := wire.Get[wire.OpenIn](q.Body).Flags
	if truncates {
		if err := t.noteBytes(n, 0, history.Change{Kind: history.Resized}); err != nil {
			return err
		}
		defer t.endChange(t.beginChange(n, emptying()))
	}
	body, err := t.pass(n, q.Body, nil)
	out, implicit := wire.Get[wire.OpenOut](body), errors.Is(err, unix.ENOSYS)
	if implicit {
		// The kernel would stop telling us of opens. It gets what it would assume.
		out.Flags = wire.OpenKeepCache
		if q.Op == wire.OpOpendir {
			out.Flags |= wire.OpenCacheDir
		}
	} else if err != nil {
		return err
	}
	if !truncates && changesStore(&q.message) && t.keepsHistory() && t.s.Traits.StableInodes {
		// An overlay copies the file up now, which gives it another number.
		if body, err := t.call(wire.OpGetattr, t.st.DaemonID(n), wire.Encode(wire.GetattrIn{}), nil); errors.Is(err, errSevered) {
			return err
		} else if err == nil {
			t.observe(n, wire.Get[wire.AttrOut](body).Attr)
		}
	}
	h := t.addHandle(n, flags, out.Handle, implicit)
	if truncates && !implicit {
		t.record(n, h, truncation(t.who), emptying())
	}
	t.answer(wire.Encode(t.handOut(h, out)))
	return nil
}

func countDown(counts map[state.NodeRef]int, n state.NodeRef) {
	if counts[n]--; counts[n] == 0 {
		delete(counts, n)
	}
}

// opensTruncate reports whether O_TRUNC reaches the daemon with the OPEN, and not as a SETATTR.
func (r *Relay) opensTruncate() bool {
	return r.st.Mount.Agreed.Features()&wire.FeatureAtomicTrunc != 0
}

// create serves CREATE and TMPFILE.
func (t *task) create(parent state.NodeRef) error {
	q := t.req
	in := wire.Get[wire.CreateIn](q.Body)
	place := state.Place{Parent: parent, Name: q.Name}
	if q.Op == wire.OpTmpfile {
		place.Name = "." // which names nothing
	} else {
		defer t.latchAll(nameLatch(place))()
	}
	if t.st.Crowded() {
		return unix.ENFILE
	}
	n, entry, out, err := t.createOnce(place, in)
	if err != nil {
		return err
	}
	h := t.addHandle(n, in.Flags, out.Handle, false)
	if entry.Attr.Size == 0 {
		t.recordCreation(h, in.Mode&^in.Umask)
		if q.Op == wire.OpCreate {
			t.rememberMade(place, entry.Attr, "")
		}
	}
	t.answer(wire.Append(wire.Encode(t.hand(n, entry)), t.handOut(h, out)))
	return nil
}

// createOnce makes and opens the file, or only opens it if an earlier daemon made it.
func (t *task) createOnce(place state.Place, in wire.CreateIn) (n state.NodeRef, entry wire.EntryOut, out wire.OpenOut, err error) {
	var done bool
	if t.req.Op == wire.OpCreate {
		if entry, done, err = t.madeAlready(place, unix.S_IFREG); err != nil {
			return 0, entry, out, err
		}
	}
	if !done {
		repeated := t.req.Phase == state.Sent
		body, failure := t.applyCreate(place, in)
		switch {
		case failure == nil:
			entry, out = wire.Get[wire.EntryOut](body), wire.Get[wire.OpenOut](body[wire.EntryOutSize:])
			err = t.checkNotReused(entry)
		case repeated && errors.Is(failure, unix.EEXIST): // a server may have acted on the last daemon's request meanwhile
			if entry, done, err = t.madeAlready(place, unix.S_IFREG); !done {
				err = cmp.Or(err, failure)
			}
		default:
			err = failure
		}
		if err != nil {
			return 0, entry, out, err
		}
	}
	if n, err = t.admit(place, entry, made); err != nil || !done {
		return n, entry, out, err
	}
	t.st.OpenFile(n)
	if out, err = t.openAgain(n, in.Flags&^onlyOnce); err != nil && !errors.Is(err, errSevered) {
		t.spawnRetire(n)
	}
	return n, entry, out, err
}

// applyCreate sends CREATE. A daemon that died halfway through it may say that the
// file exists although it has no such name, and then O_EXCL has nothing to protect.
func (t *task) applyCreate(place state.Place, in wire.CreateIn) ([]byte, error) {
	repeated := t.req.Phase == state.Sent
	fixed, rest := t.req.Split()
	body, failure := t.apply(place.Parent, fixed, rest)
	if !repeated || !errors.Is(failure, unix.EEXIST) {
		return body, failure
	}
	if _, err := t.probe(place); !gone(err) {
		return nil, cmp.Or(err, failure)
	}
	in.Flags = in.Flags&^unix.O_EXCL | unix.O_TRUNC
	return t.apply(place.Parent, wire.Bytes(&in), rest)
}

func (t *task) addHandle(n state.NodeRef, flags uint32, daemonID uint64, implicit bool) state.HandleRef {
	handle := state.Handle{File: t.st.OpenFile(n), Opener: t.who, OpenFlags: flags, Epoch: t.st.Mount.Epoch, DaemonID: daemonID}
	if implicit {
		handle.Flags = state.Implicit
	}
	return t.st.AddHandle(handle)
}

// handOut returns a handle as the kernel is to see it, or closes it if nobody is waiting.
func (t *task) handOut(h state.HandleRef, out wire.OpenOut) wire.OpenOut {
	const passthrough = 1 << 7
	if t.req.Abandoned {
		t.beginClose(h, wire.ReleaseIn{Flags: t.st.Handles.At(h).OpenFlags})
	}
	return wire.OpenOut{Handle: t.st.Handles.ID(h), Flags: out.Flags &^ passthrough}
}

func (r *Relay) handleBound(h state.HandleRef) bool {
	return r.st.Handles.At(h).Epoch == r.st.Mount.Epoch
}

// reachHandle opens a handle of a bound node again, if this daemon does not know it.
func (t *task) reachHandle(n state.NodeRef, h state.HandleRef) error {
	if t.handleBound(h) {
		return nil
	}
	defer t.latchAll(latchKey{kind: latchRestore, node: n})()
	return t.reopen(n, h, 0)
}

// reopen is reachHandle for a task that has the file's restore latch.
func (t *task) reopen(n state.NodeRef, h state.HandleRef, extra uint32) error {
	if t.handleBound(h) {
		return nil
	}
	if daemonID, ok := t.s.takenOver[h]; ok {
		t.bindHandle(h, daemonID, unix.O_WRONLY, false)
		return nil
	}
	handle, caller := t.st.Handles.At(h), t.who
	t.who = handle.Opener
	flags := t.reopenFlags(n, h)
	out, err := t.openAgain(n, flags|extra)
	t.who = caller
	implicit := errors.Is(err, unix.ENOSYS)
	if err != nil && !implicit {
		if gone(err) {
			return unix.ESTALE
		}
		return t.restream(n, h, err)
	}
	t.bindHandle(h, out.Handle, flags, implicit)
	t.s.reopened[h] = handle.Writable()
	return nil
}

// reopenFlags drops O_APPEND if writes may be sent twice to a daemon that stores whole files, so that
// they land where they did the first time. With any other, an append must stay atomic.
func (t *task) reopenFlags(n state.NodeRef, h state.HandleRef) uint32 {
	handle := t.st.Handles.At(h)
	flags := handle.OpenFlags &^ onlyOnce
	if t.storesWholeFiles() && (t.s.doubtful[n] || t.st.Files.At(handle.File).Flags&state.Dirty != 0) {
		flags &^= unix.O_APPEND
	}
	return flags
}

func (t *task) storesWholeFiles() bool {
	return t.s.Traits.Buffers || t.s.Traits.Durability == DurableAtLastClose
}

func (t *task) bindHandle(h state.HandleRef, daemonID uint64, flags uint32, implicit bool) {
	handle := t.st.Handles.Edit(h)
	handle.Epoch, handle.DaemonID = t.st.Mount.Epoch, daemonID
	handle.Flags &^= state.Implicit | state.Positioned
	if implicit {
		handle.Flags |= state.Implicit
	}
	if (handle.OpenFlags^flags)&unix.O_APPEND != 0 {
		handle.Flags |= state.Positioned
	}
}

// openAgain opens a file that was open before. Its mode may forbid that by now, as
// when it was created read-only, so the owner gets the right for a moment.
func (t *task) openAgain(n state.NodeRef, flags uint32) (wire.OpenOut, error) {
	op, request := wire.OpOpen, wire.Encode(wire.OpenIn{Flags: flags})
	if t.st.Nodes.At(n).IsDir() {
		op = wire.OpOpendir
	}
	body, refusal := t.insist(op, n, request)
	if !errors.Is(refusal, unix.EACCES) || op == wire.OpOpendir {
		return wire.Get[wire.OpenOut](body), refusal
	}
	body, err := t.insist(wire.OpGetattr, n, wire.Encode(wire.GetattrIn{}))
	if err != nil {
		return wire.OpenOut{}, err
	}
	const ownerRights = unix.S_IRUSR | unix.S_IWUSR
	mode := wire.Get[wire.AttrOut](body).Attr.Mode
	if mode&ownerRights == ownerRights {
		return wire.OpenOut{}, refusal
	}
	file := t.st.Files.Edit(t.st.Nodes.At(n).File)
	file.Mode, file.Flags = mode, file.Flags|state.Unlocked
	var out wire.OpenOut
	if err = t.chmod(n, mode|ownerRights); err == nil {
		body, err = t.insist(op, n, request)
		out = wire.Get[wire.OpenOut](body)
	}
	if relockErr := t.relock(n); relockErr != nil {
		return out, relockErr
	}
	return out, err
}

func (t *task) chmod(n state.NodeRef, mode uint32) error {
	t.st.Flag(n, 0, state.KnowsCtime)
	defer t.touch(n)
	_, err := t.insist(wire.OpSetattr, n, wire.Encode(wire.SetattrIn{Valid: wire.SetMode, Mode: mode}))
	return err
}

// relock puts back a mode that openAgain widened. It fails only if the daemon dies.
func (t *task) relock(n state.NodeRef) error {
	f := t.st.Nodes.At(n).File
	if file := t.st.Files.At(f); file.Flags&state.Unlocked != 0 {
		if err := t.chmod(n, file.Mode); errors.Is(err, errSevered) {
			return err
		} else if err != nil {
			t.config.Log.Warn("cannot put a file's mode back", "file", t.st.Path(n), "error", err)
		}
		t.st.FlagFile(f, 0, state.Unlocked)
	}
	return nil
}
