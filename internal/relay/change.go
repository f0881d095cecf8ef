package relay

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// effect is what a change does to a file's content. The zero value leaves it alone.
type effect struct {
	content bool
	// size is what the file grows to at least, or with truncates, becomes.
	size      uint64
	truncates bool
	// bytes is how much data the change carries.
	bytes uint64
}

func emptying() effect { return effect{content: true, truncates: true} }

func effectOf(msg *message) effect {
	switch msg.Op {
	case wire.OpWrite:
		in := wire.Get[wire.IOIn](msg.Body)
		return effect{content: true, size: in.Offset + uint64(in.Size), bytes: uint64(in.Size)}
	case wire.OpFallocate:
		if in := wire.Get[wire.FallocateIn](msg.Body); in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
			return effect{content: true, size: in.Offset + in.Length}
		}
		return effect{content: true}
	case wire.OpSetattr:
		if in := wire.Get[wire.SetattrIn](msg.Body); in.Valid&wire.SetSize != 0 {
			return effect{content: true, size: in.Size, truncates: true}
		}
	default:
	}
	return effect{}
}

func altersContent(msg *message) bool { return effectOf(msg).content }

// synthetic returns a request that the kernel did not send, for the journal.
func synthetic(op wire.Op, who wire.Caller, fixed, rest []byte) []byte {
	header := wire.InHeader{Len: uint32(wire.InHeaderSize + len(fixed) + len(rest)), Op: op, Caller: who}
	return slices.Concat(wire.Bytes(&header), fixed, rest)
}

func truncation(who wire.Caller) []byte {
	return synthetic(wire.OpSetattr, who, wire.Encode(wire.SetattrIn{Valid: wire.SetSize}), nil)
}

// beginChange allows for a change in what identifies a file, before the daemon can
// make it. It returns the node, for endChange.
func (t *task) beginChange(n state.NodeRef, e effect) state.NodeRef {
	t.awaitFree(latchKey{kind: latchSync, node: n})
	t.s.changing[n]++
	t.st.Flag(n, state.Written, state.KnowsMtime|state.KnowsCtime)
	t.widen(n, e)
	if f := t.st.Nodes.At(n).File; f != 0 && e.content && t.s.Traits.Linger > 0 {
		shm.Set(t.st.Arena, &t.st.Files.At(f).WrittenAt, time.Now().UnixNano())
	}
	return n
}

func (t *task) endChange(n state.NodeRef) {
	countDown(t.s.changing, n)
	t.touch(n)
}

// touch voids the attributes of a node that are on their way from the daemon.
func (r *Relay) touch(n state.NodeRef) {
	shm.Set(r.st.Arena, &r.st.Nodes.At(n).ChangedAt, uint32(r.st.Mount.Seq))
}

func (t *task) widen(n state.NodeRef, e effect) {
	if f := t.st.Nodes.At(n).File; f != 0 && e.content {
		file := t.st.Files.At(f)
		shm.Set(t.st.Arena, &file.MaxSize, max(file.MaxSize, e.size))
		if e.truncates {
			shm.Set(t.st.Arena, &file.MinSize, min(file.MinSize, e.size))
		}
	}
}

// awaitTurn waits until no earlier change can land on top of one that is made now.
// The kernel sees to that, except for a change whose caller was killed, or that went
// through another name. Whatever the error, the turn must be released.
func (t *task) awaitTurn(n state.NodeRef, e effect) (release func(), err error) {
	stray := func() bool {
		for _, q := range t.requests {
			if q.Abandoned && q.daemonUnique != 0 && q.Node == t.st.Nodes.ID(n) && altersContent(&q.message) {
				return true
			}
		}
		return false
	}
	for e.content && t.s.changing[n] != 0 && stray() {
		if err := t.sleep(); err != nil {
			return func() {}, err
		}
	}
	return t.excludeOtherLinks(n, e)
}

// alter serves WRITE, SETATTR and FALLOCATE. Each has the same result when repeated, but for an append.
func (t *task) alter(n state.NodeRef, h state.HandleRef) error {
	q := t.req
	release, err := t.awaitTurn(n, effectOf(&q.message))
	defer release()
	var landed bool
	if err == nil {
		landed, err = t.placeAppend(n, h)
	}
	if err != nil {
		return err
	}
	e := effectOf(&q.message)
	named := h
	if h == 0 {
		if h, err = t.borrowHandle(n, e); err != nil {
			return err
		}
		defer t.returnHandle(h)
	}
	t.makeRoom(e.bytes)
	_, change := t.doubtfulContent(q)
	if err := cmp.Or(t.syncForRoom(n, e.bytes), t.noteBytes(n, h, change)); err != nil {
		return err
	}
	t.beginChange(n, e)
	body := wire.Encode(wire.SizeOut{Size: uint32(e.bytes)})
	if !landed {
		body, err = t.applyChange(n, h, named, e)
	}
	t.endChange(n)
	if err != nil {
		return err
	}
	entry := t.st.Message(q.ref)
	if q.Op == wire.OpWrite && wire.Count(q.Op, body) < e.bytes {
		_, rest := q.Split()
		in := wire.Get[wire.IOIn](q.Body)
		in.Size = uint32(wire.Count(q.Op, body))
		e.size, e.bytes = in.Offset+uint64(in.Size), uint64(in.Size)
		entry = synthetic(q.Op, q.Caller, wire.Bytes(&in), rest[:in.Size])
	}
	t.record(n, h, entry, e)
	t.shortenJournal(n, h)
	if q.Op == wire.OpSetattr {
		out := wire.Get[wire.AttrOut](body)
		t.rememberAttributes(n, wire.Get[wire.SetattrIn](q.Body), out.Attr)
		out.Attr = t.present(n, out.Attr)
		wire.Put(body, out)
	}
	t.answer(body)
	return nil
}

// applyChange sends the task's change with the handle that it names. The journal's is h.
func (t *task) applyChange(n state.NodeRef, h, named state.HandleRef, e effect) ([]byte, error) {
	send := func() ([]byte, error) {
		fixed, rest := t.translated(named)
		return t.apply(n, fixed, rest)
	}
	if t.req.Op == wire.OpWrite {
		t.s.writing++
		defer func() { t.s.writing-- }()
		if t.s.reopened[h] && t.keepsHistory() {
			delete(t.s.reopened, h)
			if body, err := send(); err == nil {
				return body, nil
			} else if err := t.restream(n, h, err); err != nil {
				return nil, err
			}
		}
	}
	if !e.content || t.s.Traits.BlockSize == 0 {
		return send()
	}
	if err := t.coverBlocks(n, h, e); err != nil {
		return nil, err
	}
	if t.req.Phase == state.Sent {
		return t.mending(n, h, e, send)
	}
	return send()
}

// alterXattr serves SETXATTR and REMOVEXATTR. Those that would fail if repeated first
// note whether the attribute exists, which tells a repeat from a true failure.
func (t *task) alterXattr(n state.NodeRef) error {
	q := t.req
	name, creates := q.Name, false
	if q.Op == wire.OpSetxattr {
		var flags uint32
		name, flags = q.Setxattr(t.st.Mount.Agreed.Features())
		creates = flags&unix.XATTR_CREATE != 0
	}
	release, err := t.awaitTurn(n, effect{})
	defer release()
	if err != nil {
		return err
	}
	if err := t.noteXattr(n, name); err != nil {
		return err
	}
	repeated := q.Phase == state.Sent
	if !repeated && (creates || q.Op == wire.OpRemovexattr) {
		_, err := t.call(wire.OpGetxattr, t.st.DaemonID(n), wire.Encode(wire.SizeOut{}, name), nil)
		if errors.Is(err, errSevered) {
			return err
		}
		shm.Set(t.st.Arena, &q.Existed, err == nil)
	}
	t.beginChange(n, effect{})
	_, err = t.apply(n, nil, q.Body)
	t.endChange(n)
	ours := (creates && !q.Existed && errors.Is(err, unix.EEXIST)) ||
		(q.Op == wire.OpRemovexattr && q.Existed && errors.Is(err, unix.ENODATA))
	if err != nil && (!repeated || !ours) {
		return err
	}
	t.record(n, 0, t.st.Message(q.ref), effect{})
	t.rememberXattr(n, name)
	t.answer(nil)
	return nil
}

// copyRange serves COPY_FILE_RANGE. The source may have changed by the time of a
// replay, so the journal gets the bytes that were copied, as writes.
func (t *task) copyRange(from state.NodeRef, source state.HandleRef) error {
	q := t.req
	in := wire.Get[wire.CopyIn](q.Body)
	to, err := t.node(in.ToNode)
	if err != nil {
		return err
	}
	if q.otherHandle = t.st.Handles.Find(in.ToHandle); q.otherHandle == 0 {
		return unix.EBADF
	}
	if err := t.reachFor(to, q.otherHandle, true); err != nil {
		return err
	}
	e := effect{content: true, size: in.ToOffset + in.Length}
	release, err := t.awaitTurn(to, e)
	defer release()
	if err != nil {
		return err
	}
	_, change := t.doubtfulContent(q)
	if err := t.noteBytes(to, q.otherHandle, change); err != nil {
		return err
	}
	defer t.endChange(t.beginChange(to, e))
	in.Handle, in.ToNode, in.ToHandle = t.st.Handles.At(source).DaemonID, t.st.DaemonID(to), t.st.Handles.At(q.otherHandle).DaemonID
	body, err := t.apply(from, wire.Bytes(&in), nil)
	if err != nil {
		return err
	}
	t.s.syncer.copied[to]++
	defer countDown(t.s.syncer.copied, to)
	answer := slices.Clone(body)
	in.Length = wire.Count(q.Op, answer)
	if err := t.recordCopy(from, to, in); err != nil {
		return err
	}
	t.answer(answer)
	return nil
}

func (t *task) recordCopy(from, to state.NodeRef, in wire.CopyIn) error {
	h := t.req.otherHandle
	f := t.st.Handles.At(h).File
	for in.Length > 0 && t.s.Traits.Durability != DurableAtOnce && t.st.Files.At(f).Flags&state.Unprotected == 0 {
		read := wire.IOIn{Handle: in.Handle, Offset: in.Offset, Size: uint32(min(in.Length, uint64(t.st.Mount.Agreed.MaxWrite)))}
		data, err := t.call(wire.OpRead, t.st.DaemonID(from), wire.Bytes(&read), nil)
		if errors.Is(err, errSevered) {
			return err
		} else if len(data) == 0 {
			break
		}
		size := uint64(len(data))
		write := synthetic(wire.OpWrite, t.who, wire.Encode(wire.IOIn{Offset: in.ToOffset, Size: uint32(size)}), data)
		if err := t.syncForRoom(to, size); err != nil {
			return err
		}
		t.record(to, h, write, effect{content: true, size: in.ToOffset + size, bytes: size})
		in.Offset, in.ToOffset, in.Length = in.Offset+size, in.ToOffset+size, in.Length-size
	}
	if in.Length > 0 {
		t.record(to, h, nil, effect{content: true, size: in.ToOffset + in.Length, bytes: in.Length})
	}
	return nil
}
