package relay

import (
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// For a daemon that Belay knows, each open file has a journal of its own: the requests that changed it
// since it was last durable, in the order of their answers. Only a prefix is ever dropped.

// journals reports whether changes to files go into their own journals.
func (t *task) journals() bool { return t.s.Traits.Durability != DurableAtOnce && !t.keepsHistory() }

// record journals a change that the daemon has acknowledged. With no entry, the
// change is one that cannot be replayed.
func (t *task) record(n state.NodeRef, h state.HandleRef, entry []byte, e effect) {
	st := t.st
	node := st.Nodes.At(n)
	fromStart := node.Size == 0 && e.bytes > 0 && e.size == e.bytes
	if e.truncates || e.size > node.Size {
		shm.Set(st.Arena, &node.Size, e.size)
	}
	if e.truncates && e.size == 0 {
		t.emptied(n)
	}
	t.widen(n, e)
	f := node.File
	if f == 0 || node.IsDir() || (st.Files.At(f).Flags&state.Dirty == 0 && !t.journals()) {
		t.rememberContent(n, entry, e)
		if f != 0 && e.content && t.s.Traits.Durability == DurableAtOnce && t.s.changing[n] == 0 {
			shm.Set(st.Arena, &st.Files.At(f).MinSize, min(st.Files.At(f).MaxSize, node.Size))
		}
		if h != 0 && e.content {
			st.FlagHandle(h, state.Unflushed, 0)
		}
		return
	}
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
	t.st.Flag(file.Node, state.Written, state.KnowsMtime|state.KnowsCtime)
	if !t.journals() {
		return
	}
	file.Flags |= state.Dirty | state.Created | state.Whole
	file.Mode, file.MinSize, file.WrittenAt = mode, 0, time.Now().UnixNano()
	t.markPending(h, file.Tail)
	file.Tail.Changes++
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
func (r *Relay) keep(f state.FileRef, entry []byte) {
	file := r.st.Files.At(f)
	if file.Flags&state.Unprotected != 0 {
		return
	}
	err := errors.New("the daemon would not read back what it copied")
	if entry != nil {
		err = r.st.Journal.Append(&file.Journal, entry)
	}
	if err != nil {
		r.unprotect(f, err)
	}
}

func (r *Relay) unprotect(f state.FileRef, reason error) {
	file := r.st.Files.At(f)
	if file.Flags&state.Unprotected == 0 {
		r.st.FlagFile(f, state.Unprotected, 0)
		r.st.Journal.Trim(&file.Journal, file.Journal.Tail)
		r.risk.changed = true
		r.config.Log.Warn("the journal cannot hold a file's writes; they will be lost if the daemon dies before it stores them",
			"file", r.st.Path(file.Node), "reason", reason)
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
		delete(r.session.guards, file.Node)
	}
	delete(r.replays, f)
	r.touch(file.Node)
	r.risk.changed = true
}

// lose gives up on a file's recent writes, and sees that its users hear of it.
func (r *Relay) lose(f state.FileRef, reason string) {
	r.loseAs(r.st.Path(r.st.Files.At(f).Node), f, reason)
}

func (r *Relay) loseAs(path string, f state.FileRef, reason string) {
	file := r.st.Files.At(f)
	for h := range r.st.HandlesOf(f) {
		r.st.FlagHandle(h, state.Lost, state.Pending|state.Unflushed)
	}
	if file.Flags&state.Hidden == 0 {
		if plan, _ := r.planReplay(f); plan.content.Written() > 0 {
			r.rescueContent(path, plan.content, plan.source)
		}
		r.markLost(path, reason)
	} else {
		r.config.Log.Error("writes to a removed file are lost; its descriptors give EIO", "reason", reason)
	}
	r.clean(f)
}
