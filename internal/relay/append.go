package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// placeAppend gives an O_APPEND write the offset at which it will really land, which
// is where a replay must put it. The kernel's offset is only the size that it last
// saw, and the file may have changed since, in the store or through another name.
func (t *task) placeAppend(n state.NodeRef, h state.HandleRef) error {
	q := t.req
	if q.Op != wire.OpWrite {
		return nil
	}
	in := wire.Get[wire.IOIn](q.Body)
	if in.Flags&unix.O_APPEND == 0 || in.IOFlags&wire.WriteFromCache != 0 || q.Phase == state.Sent {
		return nil
	}
	node := t.st.Nodes.At(n)
	dirty := func() bool { return t.st.Files.At(node.File).Flags&state.Dirty != 0 }
	end := in.Offset
	if !dirty() {
		if err := t.refreshSize(n, h); err != nil {
			return err
		}
	}
	if !dirty() || node.Flags&state.Shared != 0 {
		body, err := t.call(wire.OpGetattr, t.st.DaemonID(n), wire.Encode(wire.GetattrIn{Flags: 1, Handle: t.st.Handles.At(h).DaemonID}), nil)
		if errors.Is(err, errSevered) {
			return err
		} else if err == nil {
			attr := wire.Get[wire.AttrOut](body).Attr
			t.observe(n, attr)
			// A smaller size can also be from a daemon that lags behind its own writes.
			shrunk := !dirty() && t.s.changing[n] == 0 && (t.s.Traits.StableInodes || node.Flags&state.Shared != 0)
			if attr.Size > end || shrunk {
				end = attr.Size
			}
		}
	}
	if dirty() && end > node.Size && t.s.changing[n] == 0 {
		// Someone else has appended, so our earlier appends may not be where the journal says.
		if err := t.store(n); errors.Is(err, errSevered) {
			return err
		}
		if dirty() && t.st.Files.At(node.File).Tail.Bytes != t.st.Files.At(node.File).Head.Bytes {
			t.unprotect(node.File, errors.New("another writer appends to it too"))
		}
	}
	if end != in.Offset {
		in.Offset = end
		t.st.Save(q.Body[:wire.IOInSize])
		wire.Put(q.Body, in)
	}
	return nil
}
