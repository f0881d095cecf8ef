package relay

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// The relay does not wait for applications to sync. Where the daemon's fsync counts, its own keeps
// a file's journal short. Elsewhere it proves nothing, and still leaves less to put back.

const (
	// syncAfterBytes is how long a file's journal grows before it is synced, and costlySyncAfterBytes
	// the least for a daemon that would store the whole file again.
	syncAfterBytes, costlySyncAfterBytes = 32 << 20, 1 << 30
	// syncEvery is the least time between two rounds of syncs for the history.
	syncEvery = time.Second
)

// syncer is a session's own syncs.
type syncer struct {
	// changed has the IDs of the nodes for the next round, which is due at next.
	changed map[uint64]bool
	next    time.Duration
	inRound bool
	// files has the nodes whose journal is being synced, and handles counts the uses of each handle.
	files   map[state.NodeRef]bool
	handles map[state.HandleRef]int
	// copied counts the changes to a node that the daemon has made, and that are still being journaled.
	copied map[state.NodeRef]int
	// failures has the errors that the relay's syncs took from handles, for their applications' next sync or close.
	failures map[state.HandleRef]error
	// lacks has the requests that the daemon does not implement.
	lacks []wire.Op
}

func newSyncer() syncer {
	return syncer{
		changed: map[uint64]bool{}, files: map[state.NodeRef]bool{}, handles: map[state.HandleRef]int{},
		copied: map[state.NodeRef]int{}, failures: map[state.HandleRef]error{},
	}
}

// syncLater has the next round sync a node.
func (t *task) syncLater(n state.NodeRef) {
	if y := &t.s.syncer; n != 0 {
		if len(y.changed) == 0 {
			y.next = max(y.next, t.now+syncEvery)
		}
		y.changed[t.st.Nodes.ID(n)] = true
	}
}

// considerSync starts a round if it is time. Rounds take at most a fifth of the time, unless a checkpoint waits for one.
func (r *Relay) considerSync() {
	if !r.serving() || r.drain != notAsked || r.session.syncer.inRound {
		return
	}
	y, entries := &r.session.syncer, r.history.tree.Size().Entries
	if len(y.changed) == 0 {
		r.checkpoint.synced = entries
		return
	} else if r.now < y.next && r.checkpoint.synced >= r.checkpoint.dueAt {
		return
	}
	var files, folders []uint64
	for id := range y.changed {
		if n := r.st.Nodes.Find(id); n != 0 && r.st.Nodes.At(n).IsDir() {
			folders = append(folders, id)
		} else {
			files = append(files, id)
		}
	}
	slices.Sort(files)
	y.changed, y.inRound = map[uint64]bool{}, true
	r.spawn(func(t *task) {
		began := t.now
		for _, id := range append(files, folders...) {
			if n := t.st.Nodes.Find(id); t.s.severed || !t.serving() || t.drain != notAsked {
				y.changed[id] = true
			} else if n != 0 {
				t.pin(n)
				t.syncNode(n)
				t.unpinAll()
			}
		}
		if y.inRound, y.next = false, t.now+max(syncEvery, 4*(t.now-began)); t.serving() && !t.s.severed {
			t.checkpoint.synced = entries
		}
	})
}

// syncNode syncs a file or folder that still has a name. The daemon's answer changes nothing.
func (t *task) syncNode(n state.NodeRef) {
	node := t.st.Nodes.At(n)
	op, open, release, flags := wire.OpFsync, wire.OpOpen, wire.OpRelease, uint32(unix.O_RDONLY)
	if node.IsDir() {
		op, open, release, flags = wire.OpFsyncdir, wire.OpOpendir, wire.OpReleasedir, unix.O_DIRECTORY
	} else if node.Type != unix.S_IFREG {
		return
	}
	if slices.Contains(t.s.syncer.lacks, op) {
		return
	}
	for deadline := t.now + syncEvery; !t.maySync(n); {
		if t.now >= deadline || t.pauseBriefly() != nil {
			t.syncLater(n) // The others are not to wait for a file that never rests.
			return
		}
	}
	if t.s.latches[latchKey{kind: latchOpen, node: n}].holders > 0 {
		return
	}
	isOpen, mode := node.File != 0 && !node.IsDir() && t.st.Files.At(node.File).Handles != 0, exclusive
	if isOpen || node.IsDir() {
		mode = shared
	}
	defer t.latchForSync(n, mode)()
	// An open file is synced through its writer's handle. Some daemons would end a stream there, so it waits for its close.
	if isOpen {
		if h := t.writerOf(node.File); h != 0 && t.handleBound(h) && t.st.Handles.At(h).Flags&state.Closing == 0 && t.streamOf(h) == nil {
			t.s.syncer.note(op, t.syncHandle(n, h))
		}
		return
	}
	if !t.st.Bound(n) || !t.st.Within(n, state.Root) {
		return
	}
	body, err := t.call(open, t.st.DaemonID(n), wire.Encode(wire.OpenIn{Flags: flags}), nil)
	handle := wire.Get[wire.OpenOut](body).Handle
	if err == nil || errors.Is(err, unix.ENOSYS) {
		_, err := t.call(op, t.st.DaemonID(n), wire.Encode(wire.FsyncIn{Handle: handle}), nil)
		t.s.syncer.note(op, err)
	}
	if err == nil {
		_, _ = t.call(release, t.st.DaemonID(n), wire.Encode(wire.ReleaseIn{Handle: handle, Flags: flags}), nil)
	}
}

// maySync reports whether a sync that began now would cross no change, or the daemon does not mind.
func (t *task) maySync(n state.NodeRef) bool {
	return t.s.Traits.SyncsBesideWrites || t.s.changing[n] == t.s.syncer.copied[n] && t.s.latches[latchKey{kind: latchSync, node: n}].holders == 0
}

// latchForSync takes a node's open latch, which holds its renames back, and holds its changes back
// too, as the kernel does for an application's sync. A daemon may otherwise take a write that
// crosses the sync for stored, and never store it.
func (t *task) latchForSync(n state.NodeRef, mode latchMode) (release func()) {
	open := latchKey{kind: latchOpen, node: n}
	// A change that is under way may need a latch, so none is held until there is a gap.
	for t.latch(open, mode); !t.maySync(n) && !t.s.severed; t.latch(open, mode) {
		t.unlatch(open)
		_ = t.pauseBriefly() // it fails only if the daemon dies
	}
	allowChanges := func() {}
	if !t.s.Traits.SyncsBesideWrites {
		allowChanges = t.latchAll(latchKey{kind: latchSync, node: n})
	}
	return func() {
		allowChanges()
		t.unlatch(open)
	}
}

func (y *syncer) note(op wire.Op, err error) {
	if errors.Is(err, unix.ENOSYS) {
		y.lacks = append(y.lacks, op)
	}
}

// syncHandle syncs a bound handle on the relay's own behalf, under latchForSync. A daemon may report
// a failed write only once, so a failure is kept for the application.
func (t *task) syncHandle(n state.NodeRef, h state.HandleRef) error {
	y, handle := &t.s.syncer, t.st.Handles.At(h)
	before := t.st.Files.At(handle.File).Tail
	y.handles[h]++
	_, err := t.call(wire.OpFsync, t.st.DaemonID(n), wire.Encode(wire.FsyncIn{Handle: handle.DaemonID}), nil)
	if y.handles[h]--; y.handles[h] == 0 {
		delete(y.handles, h)
	}
	switch {
	case err == nil && y.failures[h] == nil:
		t.synced(h, before)
	case err != nil && t.s.Traits.honoursFsync() && !errors.Is(err, unix.ENOSYS) && !gone(err):
		y.failures[h] = err
	}
	return err
}

// takeFailure returns the error that one of the relay's syncs has taken from a handle, once.
func (y *syncer) takeFailure(h state.HandleRef) error {
	defer delete(y.failures, h)
	return y.failures[h]
}

// shortenJournal syncs a file whose journal has grown long, while its writer goes on if the daemon allows.
func (t *task) shortenJournal(n state.NodeRef, h state.HandleRef) {
	if h == 0 || t.s.Traits.Durability != DurableAtFsync {
		return
	}
	y, file := &t.s.syncer, t.st.Files.At(t.st.Handles.At(h).File)
	limit := min(syncAfterBytes, t.st.Journal.Capacity()/4)
	if t.s.Traits.Buffers {
		limit = max(costlySyncAfterBytes, t.st.Nodes.At(n).Size/2)
	}
	if file.Tail.Position-file.Head.Position < limit || y.files[n] || y.failures[h] != nil {
		return
	}
	y.files[n] = true
	id := t.st.Handles.ID(h)
	t.spawn(func(t *task) {
		defer delete(y.files, n)
		defer t.latchForSync(n, shared)()
		var ids []uint64
		if h := t.st.Handles.Find(id); h != 0 {
			for other := range t.st.HandlesOf(t.st.Handles.At(h).File) {
				ids = append(ids, t.st.Handles.ID(other))
			}
		}
		for _, id := range ids {
			if h := t.st.Handles.Find(id); h != 0 && t.handleBound(h) && t.st.Handles.At(h).Flags&(state.Pending|state.Closing) == state.Pending {
				_ = t.syncHandle(n, h) // the journal stays, and the application is told
			}
		}
	}).pin(n)
}

// syncForRoom syncs files until the journal has room for a change. It fails only if the daemon dies.
func (t *task) syncForRoom(n state.NodeRef, bytes uint64) error {
	if t.s.Traits.Durability != DurableAtFsync || bytes == 0 {
		return nil
	}
	// The journal of a file that is written in blocks can end only while no change is under way.
	if f := t.st.Nodes.At(n).File; t.s.Traits.BlockSize != 0 && f != 0 && t.st.Files.At(f).Tail.Bytes-t.st.Files.At(f).Head.Bytes > syncAfterBytes {
		if err := unlessSevered(t.store(n)); err != nil {
			return err
		}
	}
	fits := func() bool { return t.st.Journal.Fits(2*int(bytes)*(1+t.s.writing) + 2*state.ChunkSize) }
	if fits() {
		return nil
	}
	var dirty []state.NodeRef
	for f := range t.st.Files.All() {
		if file := t.st.Files.At(f); file.Flags&(state.Dirty|state.Unprotected) == state.Dirty && t.restored(file.Node) {
			t.pin(file.Node)
			dirty = append(dirty, file.Node)
		}
	}
	for i := 0; i < len(dirty) && !fits(); i++ {
		if err := unlessSevered(t.store(dirty[i])); err != nil {
			return err
		}
	}
	return nil
}
