package relay

import (
	"errors"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A checkpoint is a clean restart of the daemon, which is the one way to make any daemon store what
// it holds. The next daemon then shows all of the history, and the history can end.

const (
	// A history is due to end at any of these sizes, which keep a recovery short.
	dueBytes, dueEntries, dueObjects = 256 << 20, 500_000, 20_000
	// overdue is how many times larger it may grow while the moment is bad.
	overdue = 4
	// quiescePatience is how long a checkpoint holds callers back for requests in the daemon's hands.
	quiescePatience = 3 * time.Second
	mostMisses      = 6
)

// checkpoint is the relay's plan for the next one.
type checkpoint struct {
	// preparing says that its task runs, and holding that this holds new requests back.
	preparing, holding bool
	// doubting says that it is for a removed name that the daemon has shown.
	doubting bool
	// dismissedAt is when the daemon was told to exit, until the next one serves.
	dismissedAt time.Duration
	// notBefore is the earliest time for the next, and notEvenUrgent for one that a full journal asks for.
	notBefore, notEvenUrgent time.Duration
	// took is how long the last paused the mount, and replayTime how long recoveries have spent on this history.
	took, replayTime time.Duration
	// dueAt and synced count entries: when the history fell due, and when the last round of syncs that ended began.
	dueAt, synced int
	// unstorable counts the history's first changes, which not even a clean exit has stored.
	unstorable int
}

func (c *checkpoint) historyEnded() { c.replayTime, c.dueAt, c.synced, c.unstorable = 0, 0, 0, 0 }

// unproven reports whether a checkpoint could prove anything.
func (r *Relay) unproven() bool {
	return r.history.tree.Size().Changes > r.checkpoint.unstorable && r.losses.damage == ""
}

func (r *Relay) historyBytes() uint64 { return r.st.Mount.Contents.Tail - r.st.Mount.Contents.Head }

// checkpointDue reports whether the history should end at the next good moment.
func (r *Relay) checkpointDue() bool {
	c, size := &r.checkpoint, r.history.tree.Size()
	return r.unproven() && (r.historyBytes() > min(dueBytes, r.st.Journal.Capacity()/2) || size.Incomplete > 0 ||
		size.Entries > dueEntries || size.Objects-c.unstorable > dueObjects || c.replayTime > max(time.Second, 2*c.took))
}

// considerCheckpoint starts one if it is time, and reports whether one is being prepared.
func (r *Relay) considerCheckpoint(full bool) bool {
	c := &r.checkpoint
	wanted := full && r.unproven() || r.checkpointDue()
	if !wanted || c.preparing || !r.serving() || r.drain != notAsked || r.now < c.notEvenUrgent {
		return c.preparing
	}
	size := r.history.tree.Size()
	if c.dueAt == 0 {
		c.dueAt = size.Entries
	}
	urgent := full || size.Entries > overdue*dueEntries || size.Objects-c.unstorable > overdue*dueObjects
	// A daemon that has stored everything by the time that it is dismissed keeps the pause short.
	if !urgent && (r.now < c.notBefore || c.synced < c.dueAt || r.st.Locks.Len() > 0) {
		return false
	}
	stream, written := r.largestStream()
	if stream != 0 && (r.access == accessStreamsOnly || !urgent && written > size.Written/2) {
		return false
	}
	r.beginCheckpoint(urgent)
	return true
}

func (r *Relay) beginCheckpoint(urgent bool) {
	c := &r.checkpoint
	c.preparing = true
	r.spawn(func(t *task) {
		if t.prepareCheckpoint(urgent) && t.takeLeave() == nil {
			t.s.checkpointed, c.dismissedAt = true, t.now
			t.config.Log.Info("restarting the daemon cleanly, so that it stores what it holds", "changes", t.history.tree.Size().Changes)
			t.destroy()
		}
		c.preparing, c.holding = false, false
		c.notBefore = t.now + time.Second
		t.serveBacklog()
	})
}

// prepareCheckpoint holds new requests back, and reports whether to go on.
func (t *task) prepareCheckpoint(urgent bool) bool {
	if t.checkpoint.holding = true; t.drain != notAsked {
		return true
	}
	for began := t.now; t.scheduler.busy > t.idleTasks()+1; {
		if t.s.restoring {
			began = t.now
		} else if t.now-began > quiescePatience {
			if urgent {
				break
			}
			t.checkpoint.dueAt, t.checkpoint.notEvenUrgent = 0, t.now+quiescePatience
			return false
		}
		if t.pauseBriefly() != nil {
			return false
		}
	}
	if h, _ := t.largestStream(); h != 0 {
		if n := t.st.Files.At(t.st.Handles.At(h).File).Node; t.st.Bound(n) {
			t.learnAccess(t.st.DaemonID(n), t.streamOf(h).FinalSize())
		}
		if written := t.history.tree.Size().Written; t.access != accessRandom && written > 0 {
			return false
		}
	}
	return t.pause == notAsked && t.drain == notAsked
}

// idleTasks counts the tasks that have nothing in the daemon's hands which a pause must wait for.
func (r *Relay) idleTasks() (idle int) {
	for _, q := range r.requests {
		if q.active && (q.Op == wire.OpSetlkw || q.awaitsRoom) {
			idle++
		}
	}
	return idle
}

// awaitRoom holds a request back for a checkpoint: one that the journal needs to take its bytes, or
// one that is due and would otherwise have to wait for another stream to end.
func (t *task) awaitRoom() error {
	q := t.req
	if !t.keepsHistory() || !changesStore(&q.message) {
		return nil
	}
	if err := t.noteWitnesses(); err != nil {
		return err
	}
	bytes := 0
	if q.Op == wire.OpWrite {
		bytes = 2 * len(q.Body) // with those that it overwrites
	} else if q.Op != wire.OpCreate && q.Op != wire.OpOpen {
		return nil
	}
	// A new file comes at a better moment than the write that would not fit.
	full := t.historyBytes() > t.st.Journal.Capacity()/4*3 && bytes == 0 ||
		bytes > 0 && t.historyBytes() > 0 && !t.st.Journal.Fits(bytes*(1+t.s.writing)+state.ChunkSize)
	if bytes > 0 && !full || !t.considerCheckpoint(full) {
		return nil
	}
	return t.awaitCheckpoint()
}

// awaitCheckpoint returns errSevered if the one that is being prepared comes about.
func (t *task) awaitCheckpoint() error {
	q := t.req
	q.awaitsRoom = true
	defer func() { q.awaitsRoom = false }()
	for t.checkpoint.preparing {
		if err := t.pauseBriefly(); err != nil {
			return err
		}
	}
	return nil
}

// takeLeave prepares a daemon that keeps changes for its clean exit. It fails only if the daemon dies.
func (t *task) takeLeave() error {
	if !t.keepsHistory() {
		return nil
	}
	if t.unproven() && !t.st.Mount.Replayed && !t.s.Traits.SoleClient && t.st.Requests.Len() <= t.waitingRequests() {
		yielded, losses, err := t.history.tree.Overtaken(t.daemon(), t.source)
		if errors.Is(err, errSevered) {
			return err
		}
		for _, c := range yielded {
			t.remember(c)
		}
		t.acceptLosses(history.Report{Losses: losses})
	}
	for _, h := range slices.Collect(t.st.Handles.All()) {
		if !t.st.Handles.Has(h) || !t.handleBound(h) || t.s.closing[h] || t.inUse(h) {
			continue
		}
		handle := t.st.Handles.At(h)
		n := t.st.Files.At(handle.File).Node
		if t.who = handle.Opener; handle.Writable() {
			if err := t.flushHandle(n, h); errors.Is(err, errSevered) {
				return err
			}
		}
		if handle.Flags&state.Closing == 0 {
			t.st.Handles.Edit(h).Release = wire.ReleaseIn{Flags: handle.OpenFlags}
		}
		if err := t.releaseHandle(n, h); err != nil {
			return err
		}
	}
	t.markDown()
	t.st.EditMount().SavingUntil = int64(t.now + SavePatience)
	return nil
}

// waitingRequests counts those that cannot have changed the store.
func (r *Relay) waitingRequests() (count int) {
	for _, q := range r.requests {
		if q.Phase == state.Waiting && q.Move.Node == 0 {
			count++
		}
	}
	return count
}

// destroy tells the daemon that its mount is over, and closes its socket.
func (t *task) destroy() {
	if _, err := t.call(wire.OpDestroy, 0, nil, nil); !errors.Is(err, errSevered) {
		t.sever("")
	}
}

// endSaving starts the give-up time of callers who have waited for a dismissed daemon to exit.
func (r *Relay) endSaving() {
	if r.st.Mount.SavingUntil != 0 {
		m := r.st.EditMount()
		if m.SavingUntil = 0; m.DownSince != 0 {
			m.DownSince = int64(r.now)
		}
	}
}

// checkpointServed notes that a daemon serves again.
func (r *Relay) checkpointServed() {
	c := &r.checkpoint
	r.session.believed, c.doubting = c.doubting && c.dismissedAt != 0, false
	if misses := r.st.Mount.Misses; misses > 0 && (r.session.AfterCleanExit || c.dismissedAt != 0) {
		c.notEvenUrgent = r.now + time.Second<<misses
	}
	if c.dismissedAt != 0 {
		c.took, c.dismissedAt, c.dueAt, c.replayTime = r.now-c.dismissedAt, 0, 0, 0
		c.notBefore = r.now + 2*c.took
	}
}
