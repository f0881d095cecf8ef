package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
)

// fsync serves FSYNC.
func (t *task) fsync(n state.NodeRef, h state.HandleRef) error {
	if err := t.s.syncer.takeFailure(h); err != nil {
		return err
	}
	before := t.st.Files.At(t.st.Handles.At(h).File).Tail
	fixed, rest := t.translated(h)
	// After ENOSYS the kernel would stop sending FSYNC, and it could not report a loss.
	if _, err := t.pass(n, fixed, rest); err == nil {
		if err := t.s.syncer.takeFailure(h); err != nil {
			return err
		}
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
	if !t.s.Traits.honoursFsync() {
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
	if !t.s.Traits.honoursFsync() {
		return nil
	}
	// While the latch is held, no handle of the file is being closed.
	defer t.latchForSync(n, exclusive)()
	f := t.st.Nodes.At(n).File
	if f == 0 {
		return nil
	}
	for h, handle := range t.st.HandlesOf(f) {
		if handle.Flags&state.Pending != 0 && t.handleBound(h) {
			if err := t.syncHandle(n, h); err != nil {
				return err
			}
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
		if !t.s.Traits.honoursFsync() && (pending || handle.Writable()) {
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
