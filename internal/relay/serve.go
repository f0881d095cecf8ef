package relay

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// serve takes the task's request as far as the daemon lets it. Each handler either
// answers and returns nil, or returns the error to answer with.
func (t *task) serve() {
	err := t.dispatch()
	if errors.Is(err, unix.ENOENT) && t.forgetLinked() {
		err = t.dispatch()
	}
	t.wrapUp(err)
}

func (t *task) wrapUp(err error) {
	q := t.req
	if err != nil && q.Displaced != 0 && t.hidden(q.Displaced) {
		// It failed before it came as far as the daemon that hid the file.
		hidden, _ := t.hiddenPlace(q.Displaced)
		places := t.placesOf(q)
		err = t.putBack(state.Place{Parent: hidden.Parent, Name: places[len(places)-1].Name}, err)
	}
	switch {
	case errors.Is(err, errSevered):
		q.active, q.daemonUnique, q.forwarded, q.doubted = false, 0, false, false
		t.disrupt(q)
	case err != nil:
		t.conclude(errnoOf(err), nil)
	}
}

func errnoOf(err error) syscall.Errno {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return unix.EIO
}

func (t *task) dispatch() error {
	q := t.req
	n, h, err := t.subject()
	if err != nil {
		return err
	}
	t.awaitSeal(n)
	switch {
	case q.Op == wire.OpFlush:
		return t.flush(n, h)
	case t.isPlaceholder(n):
		return t.servePlaceholder(n)
	case t.losses.damage != "" && changesStore(&q.message):
		return unix.EROFS
	case q.Op == wire.OpWrite && t.isLost(n):
		return unix.EIO
	case q.Op == wire.OpOpen && t.isLost(n) && !t.replaces(wire.Get[wire.OpenIn](q.Body).Flags):
		return unix.EIO
	}
	if err := t.awaitFilesBelow(n); err != nil {
		return err
	}
	if altersContent(&q.message) { // The room that it finds would not outlast a sync.
		t.awaitFree(latchKey{kind: latchSync, node: n})
	}
	if err := t.awaitRoom(); err != nil {
		return err
	}
	if err := t.reachFor(n, h, altersContent(&q.message) || q.Op == wire.OpFsync); err != nil {
		return err
	}
	if err := t.recallFolders(n); err != nil {
		return err
	}
	switch q.Op {
	case wire.OpLookup:
		return t.find(n)
	case wire.OpGetattr, wire.OpStatx:
		return t.stat(n, h)
	case wire.OpMknod, wire.OpMkdir, wire.OpSymlink, wire.OpLink:
		return t.makeName(n)
	case wire.OpUnlink, wire.OpRmdir:
		return t.removeName(n)
	case wire.OpRename, wire.OpRename2:
		return t.rename(n)
	case wire.OpOpen, wire.OpOpendir:
		return t.open(n)
	case wire.OpCreate, wire.OpTmpfile:
		return t.create(n)
	case wire.OpWrite, wire.OpSetattr, wire.OpFallocate:
		return t.alter(n, h)
	case wire.OpSetxattr, wire.OpRemovexattr:
		return t.alterXattr(n)
	case wire.OpCopyRange, wire.OpCopyRange64:
		return t.copyRange(n, h)
	case wire.OpFsync:
		return t.fsync(n, h)
	case wire.OpReaddir, wire.OpReaddirplus:
		return t.list(n, h)
	case wire.OpSetlk, wire.OpSetlkw:
		return t.setLock(n, h)
	case wire.OpIoctl:
		return t.ioctl(n, h)
	case wire.OpPoll:
		shm.Set(t.st.Arena, &t.st.Handles.At(h).Waiter, wire.Get[wire.PollIn](q.Body).Waiter)
		t.st.FlagHandle(h, state.Polled, 0)
		return t.passThrough(n, h)
	default:
		return t.passThrough(n, h)
	}
}

// subject returns the node and the handle, if any, that the request is about.
func (t *task) subject() (state.NodeRef, state.HandleRef, error) {
	q := t.req
	n, err := t.node(q.Node)
	if err != nil {
		return 0, 0, err
	}
	if at, ok := q.HandleAt(); ok {
		if q.handle = t.st.Handles.Find(wire.Get[uint64](q.Body[at:])); q.handle == 0 {
			return 0, 0, unix.EBADF
		}
	}
	return n, q.handle, nil
}

// node pins and returns the node that the kernel calls id.
func (t *task) node(id uint64) (state.NodeRef, error) {
	n := t.st.Nodes.Find(id)
	if n == 0 {
		return 0, unix.ESTALE
	}
	t.pin(n)
	return n, nil
}

// reachFor makes a node and its handle, if any, known to the daemon. For a write,
// a handle that has lost writes gives EIO, whatever else is wrong.
func (t *task) reachFor(n state.NodeRef, h state.HandleRef, writing bool) error {
	err := t.reach(n)
	switch {
	case h == 0, errors.Is(err, errSevered):
		return err
	case writing && t.st.Handles.At(h).Flags&state.Lost != 0:
		return unix.EIO
	case err != nil:
		return err
	}
	return t.reachHandle(n, h)
}

// translated returns the request's body with the daemon's handle in place of ours.
func (t *task) translated(h state.HandleRef) (fixed, rest []byte) {
	fixed, rest = t.req.Split()
	if h == 0 {
		return fixed, rest
	}
	handle := t.st.Handles.At(h)
	at, _ := t.req.HandleAt()
	fixed = slices.Clone(fixed)
	wire.Put(fixed[at:], handle.DaemonID)
	if t.req.Op == wire.OpWrite && handle.Flags&state.Positioned != 0 {
		in := wire.Get[wire.IOIn](fixed)
		in.Flags &^= unix.O_APPEND
		wire.Put(fixed, in)
	}
	return fixed, rest
}

// pass sends the request itself, with the given body, and awaits the answer.
func (t *task) pass(n state.NodeRef, fixed, rest []byte) ([]byte, error) {
	q := t.req
	if q.Abandoned {
		return nil, unix.EINTR
	}
	header := q.InHeader
	header.Unique, header.Node = t.s.nextUnique(), t.st.DaemonID(n)
	q.daemonUnique = header.Unique
	body, err := t.roundTrip(header, fixed, rest)
	if !errors.Is(err, errSevered) {
		q.daemonUnique = 0
	}
	return body, err
}

// apply is pass for a request that changes something: from here until its answer,
// nobody knows whether it took effect.
func (t *task) apply(n state.NodeRef, fixed, rest []byte) ([]byte, error) {
	if t.s.severed {
		return nil, errSevered
	}
	if !t.req.Abandoned {
		t.setPhase(state.Sent)
	}
	return t.pass(n, fixed, rest)
}

func (t *task) passThrough(n state.NodeRef, h state.HandleRef) error {
	fixed, rest := t.translated(h)
	body, err := t.pass(n, fixed, rest)
	if err == nil {
		t.answerAsIs(body)
	}
	return err
}

func (t *task) stat(n state.NodeRef, h state.HandleRef) error {
	fixed, rest := t.translated(h)
	body, err := t.pass(n, fixed, rest)
	if err != nil {
		return err
	}
	if t.req.Op == wire.OpStatx {
		out := wire.Get[wire.StatxOut](body)
		shown := t.present(n, wire.Attr{Ino: out.Ino, Nlink: out.Nlink})
		out.Ino, out.Nlink = shown.Ino, shown.Nlink
		wire.Put(body, out)
	} else {
		out := wire.Get[wire.AttrOut](body)
		t.observe(n, out.Attr)
		out.Attr = t.present(n, out.Attr)
		wire.Put(body, out)
	}
	t.answerAsIs(body)
	return nil
}

func (t *task) setLock(n state.NodeRef, h state.HandleRef) error {
	fixed, rest := t.translated(h)
	if _, err := t.pass(n, fixed, rest); err != nil {
		return err
	}
	in := wire.Get[wire.LockIn](t.req.Body)
	if t.req.Abandoned && in.Type != unix.F_UNLCK {
		// Its caller is gone, perhaps past the close that would have unlocked it.
		undo := wire.Get[wire.LockIn](fixed)
		undo.Type, in.Type = unix.F_UNLCK, unix.F_UNLCK
		if _, err := t.call(wire.OpSetlk, t.st.DaemonID(n), wire.Bytes(&undo), nil); err != nil {
			return err
		}
	}
	t.st.SetLock(h, in)
	t.answer(nil)
	return nil
}

// ioctl sends a command again only if it says that it merely reads, or is one of
// those that set a file's flags. What any other does is the daemon's secret.
func (t *task) ioctl(n state.NodeRef, h state.HandleRef) error {
	const directionShift, reads, setFsxattr = 30, 2, 0x401c5820
	command := wire.Get[wire.IoctlIn](t.req.Body).Command
	if command>>directionShift == reads {
		return t.passThrough(n, h)
	}
	if t.req.Phase == state.Sent && command != unix.FS_IOC_SETFLAGS && command != setFsxattr {
		t.config.Log.Warn("an ioctl was in flight when the daemon died, and may or may not have taken effect", "file", t.st.Path(n))
		return unix.EIO
	}
	defer t.endChange(t.beginChange(n, effect{}))
	fixed, rest := t.translated(h)
	body, err := t.apply(n, fixed, rest)
	if err == nil {
		t.answer(body)
	}
	return err
}
