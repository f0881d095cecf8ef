package relay

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A file's journal is the requests that changed it since it was last durable, in the
// order of their answers. Applying them all again gives the same file, whichever of
// them the store already has. Only a prefix is ever dropped, which keeps that true.

// record journals a change that the daemon has acknowledged. With no entry, the
// change is one that cannot be replayed.
func (t *task) record(n state.NodeRef, h state.HandleRef, entry []byte, e effect) {
	st := t.st
	node := st.Nodes.At(n)
	fromStart := node.Size == 0 && e.bytes > 0 && e.size == e.bytes
	if e.truncates || e.size > node.Size {
		shm.Set(st.Arena, &node.Size, e.size)
	}
	f := node.File
	if f == 0 || node.IsDir() {
		return
	}
	t.widen(n, e)
	if h == 0 && e.content {
		h = t.writerOf(f) // the kernel truncates for O_TRUNC without naming the handle
	}
	file := st.Files.At(f)
	if file.Flags&state.Dirty == 0 {
		if h == 0 || !e.content {
			return // a daemon holds nothing back for a file that nobody is writing
		}
		st.FlagFile(f, state.Dirty, 0)
		if fromStart {
			st.FlagFile(f, state.Whole, 0)
		}
	}
	at, staysSettled := file.Tail, h == 0 && settled(file)
	if h != 0 && e.content {
		t.markPending(h, at)
	}
	t.keep(f, entry)
	st.Files.Edit(f).Tail = state.Mark{Position: file.Journal.Tail, Bytes: at.Bytes + e.bytes, Changes: at.Changes + 1}
	if staysSettled {
		file.Closed = file.Tail
	}
	t.risk.changed = true
	switch {
	case file.Flags&state.Unprotected != 0:
	case !e.content, e.truncates && wire.Get[wire.SetattrIn](entry[wire.InHeaderSize:]).Valid&wire.SetMode != 0:
		file.Flags |= state.HasMetadata
	case e.truncates && e.size == 0:
		file.Emptied, file.Flags = at.Position, file.Flags|state.Whole
		if covered := t.s.coverage[n]; covered != nil {
			covered.from = 0
		}
		if file.Flags&state.HasMetadata == 0 {
			file.Head = at
			st.Journal.Trim(&file.Journal, at.Position)
		}
	}
}

func (t *task) recordCreation(h state.HandleRef, mode uint32) {
	file := t.st.Files.Edit(t.st.Handles.At(h).File)
	file.Flags |= state.Dirty | state.Created | state.Whole
	file.Mode, file.MinSize, file.WrittenAt = mode, 0, time.Now().UnixNano()
	t.markPending(h, file.Tail)
	file.Tail.Changes++
	t.st.Flag(file.Node, state.Written, state.KnowsMtime|state.KnowsCtime)
}

func (t *task) markPending(h state.HandleRef, at state.Mark) {
	handle := t.st.Handles.At(h)
	if handle.Flags&state.Pending == 0 {
		shm.Set(t.st.Arena, &handle.First, at)
		shm.Set(t.st.Arena, &t.st.Files.At(handle.File).Writer, handle.Opener)
	}
	t.st.FlagHandle(h, state.Pending|state.Unflushed, 0)
}

// keep stores an entry. If it cannot, the earlier ones go too: replayed without it,
// they could undo what the store has.
func (t *task) keep(f state.FileRef, entry []byte) {
	file := t.st.Files.At(f)
	if file.Flags&state.Unprotected != 0 {
		return
	}
	err := errors.New("the daemon would not read back what it copied")
	if entry != nil {
		err = t.st.Journal.Append(&file.Journal, entry)
	}
	if err != nil {
		t.unprotect(f, err)
	}
}

func (t *task) unprotect(f state.FileRef, reason error) {
	file := t.st.Files.At(f)
	if file.Flags&state.Unprotected == 0 {
		t.st.FlagFile(f, state.Unprotected, 0)
		t.st.Journal.Trim(&file.Journal, file.Journal.Tail)
		t.risk.changed = true
		t.config.Log.Warn("the journal cannot hold a file's writes; they will be lost if the daemon dies before it stores them",
			"file", t.st.Path(file.Node), "reason", reason)
	}
}

// writerOf returns the handle that is most likely to be writing a file, or zero.
func (r *Relay) writerOf(f state.FileRef) state.HandleRef {
	var best state.HandleRef
	bestScore := 0
	for h, handle := range r.st.HandlesOf(f) {
		if !handle.Writable() || handle.Flags&state.Lost != 0 {
			continue
		}
		score := 1
		if handle.Flags&state.Pending != 0 {
			score += 2
		}
		if handle.Flags&state.Closing == 0 {
			score++
		}
		if score > bestScore {
			best, bestScore = h, score
		}
	}
	return best
}

// fsync serves FSYNC.
func (t *task) fsync(n state.NodeRef, h state.HandleRef) error {
	before := t.st.Files.At(t.st.Handles.At(h).File).Tail
	fixed, rest := t.translated(h)
	// After ENOSYS the kernel would stop sending FSYNC, and it could not report a loss.
	if _, err := t.pass(n, fixed, rest); err == nil {
		t.synced(h, before)
	} else if !errors.Is(err, unix.ENOSYS) {
		return err
	}
	t.answerAsIs(nil)
	return nil
}

// synced takes note of a successful fsync, which covers the handle's changes before a mark.
func (t *task) synced(h state.HandleRef, before state.Mark) {
	handle := t.st.Handles.At(h)
	if t.s.Traits.Durability != DurableAtFsync {
		return
	}
	if t.st.Files.At(handle.File).Tail.Changes == before.Changes {
		t.st.FlagHandle(h, 0, state.Pending)
	} else if handle.First.Changes < before.Changes {
		shm.Set(t.st.Arena, &handle.First, before)
	}
	t.trim(handle.File)
}

// store syncs a file's writes, if the daemon's fsync counts.
func (t *task) store(n state.NodeRef) error {
	// While the latch is held, no handle of the file is being closed.
	defer t.latchAll(latchKey{kind: latchOpen, node: n})()
	f := t.st.Nodes.At(n).File
	if f == 0 || t.s.Traits.Durability != DurableAtFsync {
		return nil
	}
	for h, handle := range t.st.HandlesOf(f) {
		if handle.Flags&state.Pending != 0 && t.handleBound(h) {
			before := t.st.Files.At(f).Tail
			if _, err := t.call(wire.OpFsync, t.st.DaemonID(n), wire.Encode(wire.FsyncIn{Handle: handle.DaemonID}), nil); err != nil {
				return err
			}
			t.synced(h, before)
		}
	}
	t.trim(f)
	return nil
}

// trim drops what the daemon's rule says is durable by now.
func (t *task) trim(f state.FileRef) {
	file := t.st.Files.At(f)
	if file.Flags&state.Dirty == 0 || file.Epoch != t.st.Mount.Epoch {
		return
	}
	rule := t.s.Traits.Durability
	if rule == DurableAtLastClose && (file.Handles != 0 || t.s.opening[file.Node] != 0 || t.lingers(f)) {
		return
	}
	durable := file.Tail
	for _, handle := range t.st.HandlesOf(f) {
		pending := handle.Flags&state.Pending != 0
		if rule != DurableAtFsync && (pending || handle.Writable()) {
			return
		}
		if pending && handle.First.Changes < durable.Changes {
			durable = handle.First
		}
	}
	switch {
	case t.s.Traits.BlockSize != 0 && (durable != file.Tail || t.s.changing[file.Node] != 0):
		// Later changes rely on the blocks that earlier entries cover.
	case durable == file.Tail:
		t.clean(f)
		if t.s.changing[file.Node] == 0 {
			shm.Set(t.st.Arena, &file.MinSize, min(file.MaxSize, t.st.Nodes.At(file.Node).Size))
		}
	case durable.Changes > file.Head.Changes:
		t.dropBefore(f, durable)
	}
}

func (r *Relay) dropBefore(f state.FileRef, durable state.Mark) {
	file := r.st.Files.Edit(f)
	file.Head, file.Flags = durable, file.Flags&^(state.Created|state.Whole)
	r.st.Journal.Trim(&file.Journal, durable.Position)
}

// clean empties a file's journal.
func (r *Relay) clean(f state.FileRef) {
	file := r.st.Files.Edit(f)
	r.st.Journal.Trim(&file.Journal, file.Journal.Tail)
	file.Head, file.ClosedAt = file.Tail, 0
	file.Flags &= state.Unlocked | state.Hidden
	if former := file.Former; former != 0 {
		file.Former = 0
		r.collect(r.st.RemoveLink(former))
	}
	if r.session != nil {
		delete(r.session.coverage, file.Node)
	}
	r.touch(file.Node)
	r.risk.changed = true
}

// lose gives up on a file's recent writes, and sees that its users hear of it.
func (r *Relay) lose(f state.FileRef, reason string) {
	r.loseAs(r.st.Path(r.st.Files.At(f).Node), f, reason)
}

func (r *Relay) loseAs(path string, f state.FileRef, reason string) {
	file := r.st.Files.At(f)
	r.config.Log.Error("writes to a file are lost; write, fsync and close fail with EIO until it is opened again",
		"file", path, "bytes", file.Tail.Bytes-file.Head.Bytes, "reason", reason)
	told := false
	for h, handle := range r.st.HandlesOf(f) {
		r.st.FlagHandle(h, state.Lost, state.Pending|state.Unflushed)
		told = told || (handle.Writable() && handle.Flags&state.Closing == 0)
	}
	if !told && file.Flags&state.Hidden == 0 {
		r.st.EditMount().Abandoned++
	}
	r.clean(f)
}
