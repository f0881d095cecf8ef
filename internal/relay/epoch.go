package relay

import (
	"time"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// serving reports whether requests go to a daemon as they arrive.
func (r *Relay) serving() bool {
	return r.session != nil && r.session.ready && r.pause == notAsked && !r.checkpoint.holding
}

// startEpoch begins recovery once there is a daemon, and the kernel has said INIT.
func (r *Relay) startEpoch() {
	s := r.session
	if s == nil || s.started {
		return
	}
	var greeting *request
	if !r.st.Mount.Greeted {
		for _, q := range r.requests {
			if q.Op == wire.OpInit {
				greeting = q
			}
		}
		if greeting == nil {
			return
		}
	}
	s.started = true
	r.spawn(func(t *task) {
		if err := t.recover(); err != nil && !s.severed {
			r.sever(err.Error())
		}
	}).req = greeting
}

// recover takes a new daemon from INIT to serving. Callers wait meanwhile, so none
// of them sees a file before its writes are back.
func (t *task) recover() error {
	if err := t.greet(); err != nil {
		return err
	}
	t.emit(Event{Kind: EventGreeted, Run: t.s.Run, PID: max(t.s.pid, 0)})
	if err := t.checkUntried(); err != nil {
		return err
	}
	t.judgeInodes()
	if err := t.adoptUploads(); err != nil {
		return err
	}
	t.noteDoubtfulChanges()
	if err := t.reconcile(); err != nil {
		return err
	}
	if err := t.settleAll(); err != nil {
		return err
	}
	if err := t.reviewAfterRestart(); err != nil {
		return err
	}
	first, later := t.openFiles()
	t.each(first, (*task).restorePatiently)
	t.discardDropped()
	if t.s.severed {
		return errSevered
	}
	t.importJournals()
	t.s.ready, t.s.readyAt, t.diedAt = true, t.now, 0
	t.checkpointServed()
	if len(t.config.Leftovers) > 0 {
		t.spawn((*task).clearLeftovers)
	}
	t.serveBacklog()
	t.wakePollers()
	t.emit(Event{Kind: EventServing, Run: t.s.Run})
	t.restoreWhileServing(later)
	return nil
}

func (t *task) noteDoubtfulChanges() {
	for _, q := range t.requests {
		if q.Phase == state.Sent && q.Op == wire.OpWrite {
			t.s.doubtful[t.st.Nodes.Find(q.Node)] = true
		}
	}
}

// serveBacklog starts everything that waited for a daemon.
func (r *Relay) serveBacklog() {
	if !r.serving() {
		return
	}
	r.gaveUp = false
	r.st.EditMount().DownSince = 0
	for h := range r.st.Handles.All() {
		if handle := r.st.Handles.At(h); handle.Flags&state.Closing != 0 {
			r.beginClose(h, handle.Release)
		}
	}
	for f := range r.st.Files.All() {
		if file := r.st.Files.At(f); file.Handles == 0 {
			r.spawnRetire(file.Node)
		}
	}
	for _, q := range r.backlog() {
		if !q.active {
			r.start(q)
		}
	}
}

func (r *Relay) markDown() {
	if r.st.Mount.DownSince == 0 {
		m := r.st.EditMount()
		m.DownSince, m.DownWall = int64(r.now), time.Now().UnixNano()
	}
}

// checkProgress reports a pause or a drain once it is complete.
func (r *Relay) checkProgress() {
	if r.pause == underWay && r.scheduler.busy == r.idleTasks() {
		r.pause = reached
		r.emit(Event{Kind: EventPaused})
	}
	if r.drain == underWay {
		r.continueDrain()
	}
}
