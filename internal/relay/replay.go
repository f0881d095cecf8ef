package relay

import (
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// errDamaged says that the journal itself cannot be read, so no retry can help.
var errDamaged = errors.New("the journal is unreadable")

// replay applies a file's journal through one handle, which is answerable for all of
// it from then on.
func (t *task) replay(n state.NodeRef, h state.HandleRef) error {
	handle := t.st.Handles.At(h)
	file := t.st.Files.At(handle.File)
	var unflushed state.HandleFlags
	for other, o := range t.st.HandlesOf(handle.File) {
		if o.Flags&state.Pending != 0 {
			unflushed |= o.Flags & state.Unflushed
			t.st.FlagHandle(other, 0, state.Pending)
		}
	}
	t.st.Handles.Edit(h).First = file.Head
	if t.st.Files.Edit(handle.File).WrittenAt = time.Now().UnixNano(); settled(file) {
		file.ClosedAt = 0 // it is being written again
	}
	t.st.FlagHandle(h, state.Pending|unflushed, 0)

	err := t.rewind(n, h)
	if err == nil {
		err = (&replayer{task: t, node: n, handle: h}).run(file)
	}
	// What was flushed before is flushed again, so that readers find it stored.
	if err == nil && (handle.Flags&state.Unflushed == 0 || handle.Flags&state.Closing != 0) {
		if err = t.flushHandle(n, h); err == nil {
			t.st.FlagHandle(h, 0, state.Unflushed)
		}
	}
	switch {
	case err == nil, errors.Is(err, errSevered):
		return err
	case errors.Is(err, errDamaged):
		t.lose(handle.File, err.Error())
		return nil
	case t.handleBound(h) && file.Locks == 0:
		if err := t.releaseHandle(n, h); err != nil {
			return err
		}
	}
	// The caller gets EIO: the daemon's own error is about a write that it never made.
	return errors.New("replay its writes: " + err.Error())
}

// rewind opens the handle to replay through. A daemon that stores only at close may
// take nothing but a new file written from its start, so it gets one if we have it all.
func (t *task) rewind(n state.NodeRef, h state.HandleRef) error {
	file := t.st.Files.At(t.st.Handles.At(h).File)
	whole := file.Flags&state.Whole != 0 && t.st.Nodes.At(n).Flags&state.Shared == 0
	if t.handleBound(h) || !whole || t.s.Traits.honoursFsync() {
		return t.reopen(n, h, 0)
	}
	t.widen(n, emptying())
	if t.agreed(wire.FeatureAtomicTrunc) {
		return t.reopen(n, h, unix.O_TRUNC)
	}
	if err := t.reopen(n, h, 0); err != nil {
		return err
	}
	in := wire.SetattrIn{Valid: wire.SetSize | wire.SetHandle, Handle: t.st.Handles.At(h).DaemonID}
	_, err := t.call(wire.OpSetattr, t.st.DaemonID(n), wire.Bytes(&in), nil)
	if errors.Is(err, unix.ENOSYS) {
		return nil
	}
	return err
}

// replayer sends a journal's entries, with runs of writes and truncations merged.
type replayer struct {
	*task
	node   state.NodeRef
	handle state.HandleRef

	draft  draft
	head   wire.IOIn // of a write in the draft
	caller wire.Caller
}

func (p *replayer) run(file *state.File) error {
	for reader := p.st.Journal.Read(&file.Journal); ; {
		entry, position, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return p.sendDraft()
		}
		var msg message
		if err == nil {
			msg, err = wire.ParseRequest(entry)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", errDamaged, err)
		case msg.Op == wire.OpWrite && position < file.Emptied:
		case msg.Op == wire.OpWrite, onlyTruncates(&msg):
			err = p.add(&msg)
		default:
			if err = p.sendDraft(); err == nil {
				err = p.send(&msg)
			}
		}
		if err != nil {
			return err
		}
	}
}

func onlyTruncates(msg *message) bool {
	return effectOf(msg).truncates && wire.Get[wire.SetattrIn](msg.Body).Valid&(wire.SetMode|wire.SetOwner) == 0
}

func (p *replayer) add(msg *message) error {
	if p.draft.full() {
		if err := p.sendDraft(); err != nil {
			return err
		}
	}
	// Mapped pages are written in nobody's name.
	if p.draft.empty() || msg.Caller != (wire.Caller{}) {
		p.caller = msg.Caller
	}
	if msg.Op == wire.OpSetattr {
		p.draft.truncate(effectOf(msg).size)
		return nil
	}
	_, data := msg.Split()
	p.head = wire.Get[wire.IOIn](msg.Body)
	p.draft.write(p.head.Offset, data)
	return nil
}

func (p *replayer) sendDraft() error {
	d := p.draft
	p.draft = draft{}
	if d.truncated {
		if err := p.truncate(d.least); err != nil {
			return err
		}
	}
	size := d.least
	for offset, data := range d.runs(int(p.st.Mount.Agreed.MaxWrite)) {
		if err := p.writeAt(offset, data); err != nil {
			return err
		}
		size = max(size, offset+uint64(len(data)))
	}
	if d.truncated && size != d.size {
		return p.truncate(d.size)
	}
	return nil
}

func (p *replayer) truncate(size uint64) error {
	in := wire.SetattrIn{Valid: wire.SetSize, Size: size}
	return p.send(&message{InHeader: wire.InHeader{Op: wire.OpSetattr, Caller: p.caller}, Body: wire.Bytes(&in)})
}

func (p *replayer) writeAt(offset uint64, data []byte) error {
	in := p.head
	in.Handle, in.Offset, in.Flags = p.st.Handles.At(p.handle).DaemonID, offset, in.Flags&^unix.O_APPEND
	for len(data) > 0 {
		in.Size = uint32(len(data))
		e := effect{content: true, size: in.Offset + uint64(in.Size), bytes: uint64(in.Size)}
		body, err := p.sendAs(wire.InHeader{Op: wire.OpWrite, Caller: p.caller}, e, wire.Bytes(&in), data)
		if err != nil {
			return err
		}
		written := wire.Count(wire.OpWrite, body)
		if written == 0 {
			return io.ErrShortWrite
		}
		data, in.Offset = data[written:], in.Offset+written
	}
	return nil
}

func (p *replayer) send(msg *message) error {
	daemonID := p.st.Handles.At(p.handle).DaemonID
	switch msg.Op {
	case wire.OpFallocate:
		wire.Put(msg.Body, daemonID)
	case wire.OpSetattr:
		in := wire.Get[wire.SetattrIn](msg.Body)
		if in.Valid&(wire.SetSize|wire.SetHandle) != 0 {
			in.Valid, in.Handle = in.Valid|wire.SetHandle, daemonID
		}
		wire.Put(msg.Body, in)
	default:
	}
	_, err := p.sendAs(msg.InHeader, effectOf(msg), msg.Body, nil)
	// A change of owner or attribute may well refuse to be made twice.
	if !altersContent(msg) && (denied(err) || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENODATA)) {
		return nil
	}
	return err
}

func (p *replayer) sendAs(header wire.InHeader, e effect, fixed, rest []byte) ([]byte, error) {
	body, err := p.mending(p.node, p.handle, e, func() ([]byte, error) {
		header.Unique, header.Node = p.s.nextUnique(), p.st.DaemonID(p.node)
		return p.roundTrip(header, fixed, rest)
	})
	if err == nil {
		p.crash(CrashDuringReplay)
	}
	return body, err
}
