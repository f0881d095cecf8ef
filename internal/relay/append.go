package relay

import (
	"bytes"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// placeAppend gives an O_APPEND write the offset at which it will really land, which
// is where a replay must put it. The kernel's offset is only the size that it last
// saw, and the file may have changed since, in the store or through another name.
// It reports whether the last daemon has made the append already.
func (t *task) placeAppend(n state.NodeRef, h state.HandleRef) (landed bool, err error) {
	q := t.req
	in := wire.Get[wire.IOIn](q.Body)
	switch {
	case q.Op != wire.OpWrite || in.Flags&unix.O_APPEND == 0 || in.IOFlags&wire.WriteFromCache != 0:
		return false, nil
	case q.Phase != state.Sent:
		in.Offset, err = t.endOf(n, h, in.Offset)
	case t.st.Handles.At(h).Flags&state.Positioned == 0:
		in.Offset, landed, err = t.findAppend(n, h, in.Offset)
	}
	if err == nil && in.Offset != wire.Get[wire.IOIn](q.Body).Offset {
		t.st.Save(q.Body[:wire.IOInSize])
		wire.Put(q.Body, in)
	}
	return landed, err
}

// aloneFor is how long a file that was seen to have no other appender is taken to have none.
const aloneFor = 20 * time.Millisecond

// endOf returns the end of a file, given where the kernel thinks that it is.
func (t *task) endOf(n state.NodeRef, h state.HandleRef, kernelsEnd uint64) (uint64, error) {
	node := t.st.Nodes.At(n)
	dirty := func() bool { return t.st.Files.At(node.File).Flags&state.Dirty != 0 }
	end := kernelsEnd
	alone, appended := t.s.appendedAlone[h]
	if appended && t.now-alone < aloneFor && !dirty() && node.Flags&state.Shared == 0 {
		return end, nil
	}
	if !dirty() {
		if err := t.refreshSize(n, h); err != nil {
			return 0, err
		}
	}
	if !dirty() || node.Flags&state.Shared != 0 {
		body, err := t.call(wire.OpGetattr, t.st.DaemonID(n), wire.Encode(wire.GetattrIn{Flags: 1, Handle: t.st.Handles.At(h).DaemonID}), nil)
		if errors.Is(err, errSevered) {
			return 0, err
		} else if err == nil {
			attr := wire.Get[wire.AttrOut](body).Attr
			t.observe(n, attr)
			// A smaller size can also be from a daemon that lags behind its own writes.
			shrunk := !dirty() && (!appended || !t.keepsHistory()) && t.s.changing[n] == 0 && (t.s.Traits.StableInodes || node.Flags&state.Shared != 0)
			if attr.Size > end || shrunk {
				end = attr.Size
			}
			if !appended || alone != 0 {
				t.s.appendedAlone[h] = t.now
			}
			if appended && end != kernelsEnd {
				t.s.appendedAlone[h] = 0
			}
		}
	}
	if dirty() && end > node.Size && t.s.changing[n] == 0 {
		// Someone else has appended, so our earlier appends may not be where the journal says.
		if err := t.store(n); errors.Is(err, errSevered) {
			return 0, err
		}
		if dirty() && t.st.Files.At(node.File).Tail.Bytes != t.st.Files.At(node.File).Head.Bytes {
			t.unprotect(node.File, errors.New("another writer appends to it too"))
		}
	}
	return end, nil
}

// findAppend looks for an append that the last daemon had in hand, from the offset that it was given.
// It returns where that is, or else where it will land now. Others may have appended meanwhile.
func (t *task) findAppend(n state.NodeRef, h state.HandleRef, offset uint64) (at uint64, landed bool, err error) {
	_, data := t.req.Split()
	attr, err := t.daemon().Stat(history.Node(t.st.DaemonID(n)))
	if err != nil || attr.Size <= offset || t.s.Traits.BlockSize != 0 && attr.Size <= offset+uint64(len(data)) {
		return offset, false, unlessSevered(err)
	}
	file, done, err := t.reader(n, h)
	defer done()
	tail := make([]byte, min(attr.Size-offset, history.LargestSeen))
	if err == nil {
		_, err = file.Read(tail, offset)
	}
	if errors.Is(err, errSevered) {
		return 0, false, err
	} else if err != nil { // its size must tell
		tail = data[:min(len(data), len(tail))]
	}
	if found := bytes.Index(tail, data); found >= 0 {
		return offset + uint64(found), true, nil
	} else if !bytes.HasPrefix(data, tail) {
		return attr.Size, false, nil
	}
	// It was cut short.
	return offset, false, (&daemonFile{task: t, node: t.st.DaemonID(n), handle: t.st.Handles.At(h).DaemonID}).Truncate(offset)
}
