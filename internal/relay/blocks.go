package relay

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon with a Traits.BlockSize changes part of a block by rewriting all of it.
// Killed halfway, it leaves a block that it cannot read, or none, and so destroys
// bytes that nobody was writing. Before such a change the relay therefore reads the
// block into the journal. A torn block can then be blanked, and the replay rebuilds it.

// coverage is the blocks of a file that its journal can rebuild whole.
type coverage struct {
	from   uint64 // all from this one on
	blocks map[uint64]bool
}

// rewritten returns the blocks that a change to a file of the given size alters in part.
func rewritten(e effect, size, blockSize uint64) []uint64 {
	edges := []uint64{e.size}
	if !e.truncates {
		edges = append(edges, e.size-e.bytes)
	}
	if e.size > size {
		edges = append(edges, size) // its last block is padded
	}
	var blocks []uint64
	for _, edge := range edges {
		if edge%blockSize != 0 {
			blocks = append(blocks, edge/blockSize)
		}
	}
	slices.Sort(blocks)
	return slices.Compact(blocks)
}

// coverBlocks journals the blocks that a change could tear.
func (t *task) coverBlocks(n state.NodeRef, h state.HandleRef, e effect) error {
	blockSize, node := uint64(t.s.Traits.BlockSize), t.st.Nodes.At(n)
	if blockSize == 0 || h == 0 {
		return nil
	}
	covered := t.s.coverage[n]
	if covered == nil {
		covered = &coverage{from: (node.Size + blockSize - 1) / blockSize, blocks: map[uint64]bool{}}
		t.s.coverage[n] = covered
	}
	if e.truncates {
		t.widen(n, effect{content: true, truncates: true, size: e.size / blockSize * blockSize})
	}
	for _, block := range rewritten(e, node.Size, blockSize) {
		if block >= covered.from || covered.blocks[block] {
			continue
		}
		data, err := t.readBlock(n, h, block)
		if errors.Is(err, errSevered) {
			return err
		}
		if covered.blocks[block] {
			continue // a change that overtook this read may have made it stale
		}
		if size := uint64(len(data)); size > 0 {
			entry := synthetic(wire.OpWrite, t.who, wire.Encode(wire.IOIn{Offset: block * blockSize, Size: uint32(size)}), data)
			t.record(n, h, entry, effect{content: true, size: block*blockSize + size})
		}
		covered.blocks[block] = err == nil
	}
	return nil
}

// borrowHandle opens a file for a truncation by path that must be journaled, which takes a handle: one
// that could tear a block, or that only a fleeting cache would have. Otherwise it returns zero.
func (t *task) borrowHandle(n state.NodeRef, e effect) (state.HandleRef, error) {
	blockSize := uint64(t.s.Traits.BlockSize)
	tears := e.truncates && blockSize != 0 && len(rewritten(e, t.st.Nodes.At(n).Size, blockSize)) > 0
	cached := e.truncates && t.config.FleetingCache && t.s.Traits.Linger != 0
	if !tears && !cached || t.st.Crowded() {
		return 0, nil
	}
	key := latchKey{kind: latchOpen, node: n}
	t.latch(key, shared)
	defer t.unlatch(key)
	body, err := t.call(wire.OpOpen, t.st.DaemonID(n), wire.Encode(wire.OpenIn{Flags: unix.O_WRONLY}), nil)
	if errors.Is(err, errSevered) {
		return 0, err
	} else if err != nil {
		return 0, nil //nolint:nilerr // the truncation gives its own answer
	}
	h := t.addHandle(n, unix.O_WRONLY, wire.Get[wire.OpenOut](body).Handle, false)
	// The kernel will never release it, so a successor must find it closing.
	handle := t.st.Handles.Edit(h)
	handle.Release, handle.Flags = wire.ReleaseIn{Flags: unix.O_WRONLY}, state.Closing
	t.req.otherHandle = h
	return h, nil
}

func (t *task) returnHandle(h state.HandleRef) {
	if h != 0 {
		t.req.otherHandle = 0
		t.beginClose(h, t.st.Handles.At(h).Release)
	}
}

func (t *task) readBlock(n state.NodeRef, h state.HandleRef, block uint64) ([]byte, error) {
	size := t.s.Traits.BlockSize
	in := wire.IOIn{Handle: t.st.Handles.At(h).DaemonID, Offset: block * uint64(size), Size: size}
	return t.call(wire.OpRead, t.st.DaemonID(n), wire.Bytes(&in), nil)
}

// mending repeats a change that may have been tried before. If it meets torn blocks,
// it blanks them and tries once more.
func (t *task) mending(n state.NodeRef, h state.HandleRef, e effect, send func() ([]byte, error)) ([]byte, error) {
	body, failure := send()
	blockSize := uint64(t.s.Traits.BlockSize)
	if blockSize == 0 || h == 0 || !e.content || !errors.Is(failure, unix.EIO) {
		return body, failure
	}
	body, err := t.call(wire.OpGetattr, t.st.DaemonID(n), wire.Encode(wire.GetattrIn{}), nil)
	if err != nil {
		return nil, err
	}
	size := wire.Get[wire.AttrOut](body).Attr.Size
	for _, block := range rewritten(e, size, blockSize) {
		if _, err = t.readBlock(n, h, block); errors.Is(err, unix.EIO) {
			err = t.blank(n, h, block*blockSize, size)
		}
		if err != nil {
			return nil, err
		}
	}
	return send()
}

func (t *task) blank(n state.NodeRef, h state.HandleRef, offset, fileSize uint64) error {
	blockSize, daemonID := t.s.Traits.BlockSize, t.st.Handles.At(h).DaemonID
	t.config.Log.Info("rebuilding a block that the daemon's death tore", "file", t.st.Path(n), "offset", offset)
	if offset+uint64(blockSize) < fileSize {
		in := wire.IOIn{Handle: daemonID, Offset: offset, Size: blockSize}
		_, err := t.call(wire.OpWrite, t.st.DaemonID(n), wire.Bytes(&in), make([]byte, blockSize))
		return err
	}
	t.widen(n, effect{content: true, truncates: true, size: offset})
	resize := func(size uint64) error {
		in := wire.SetattrIn{Valid: wire.SetSize | wire.SetHandle, Handle: daemonID, Size: size}
		_, err := t.call(wire.OpSetattr, t.st.DaemonID(n), wire.Bytes(&in), nil)
		return err
	}
	// The change may end before the file does, and the replay may be over.
	size := min(fileSize, t.st.Nodes.At(n).Size)
	if err := resize(offset); err != nil || size <= offset {
		return err
	}
	return resize(size)
}

// fileOf returns a bound handle as package history uses it.
func (t *task) fileOf(n state.NodeRef, h state.HandleRef) history.File {
	handle := t.st.Handles.At(h)
	file := &daemonFile{task: t, node: t.st.DaemonID(n), handle: handle.DaemonID, flags: handle.OpenFlags & unix.O_ACCMODE}
	if t.s.Traits.BlockSize == 0 {
		return file
	}
	return blockFile{file, n, h}
}

// blockFile blanks the torn blocks that it meets. It is used only where the journal can rebuild them.
type blockFile struct {
	*daemonFile
	n state.NodeRef
	h state.HandleRef
}

func (f blockFile) Read(b []byte, offset uint64) (int, error) {
	size, err := f.daemonFile.Read(b, offset)
	if !errors.Is(err, unix.EIO) {
		return size, err
	}
	blockSize := uint64(f.s.Traits.BlockSize)
	for block := offset / blockSize; block*blockSize < offset+uint64(len(b)); block++ {
		if _, err = f.readBlock(f.n, f.h, block); errors.Is(err, unix.EIO) {
			var attr history.Attr
			if attr, err = f.daemon().Stat(history.Node(f.node)); err == nil {
				err = f.blank(f.n, f.h, block*blockSize, attr.Size)
			}
		}
		if err != nil {
			return 0, err
		}
	}
	return f.daemonFile.Read(b, offset)
}

func (f blockFile) Write(b []byte, offset uint64) error {
	e := effect{content: true, size: offset + uint64(len(b)), bytes: uint64(len(b))}
	_, err := f.mending(f.n, f.h, e, func() ([]byte, error) { return nil, f.daemonFile.Write(b, offset) })
	return err
}

func (f blockFile) Truncate(size uint64) error {
	e := effect{content: true, size: size, truncates: true}
	_, err := f.mending(f.n, f.h, e, func() ([]byte, error) { return nil, f.daemonFile.Truncate(size) })
	return err
}
