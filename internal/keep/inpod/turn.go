package inpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

const (
	// relayPatience is how long a relay that works may take to answer.
	relayPatience = 2 * time.Second
	// riskEvery is how often the holder hears of writes that are not durable.
	riskEvery = time.Second
	// A failed trial is repeated, at ever longer intervals: each one pauses the applications.
	firstRetry, lastRetry = 15 * time.Second, 30 * time.Minute
)

// turn is one spell of having the relay lock. Giving way is a crash at a quiet moment.
// The pod's monitor protects its fields.
type turn struct {
	*podRelay
	id       string
	settings keep.Settings
	// core is nil until there is a mount. stopCore returns once it has let go of the state.
	core     *relay.Relay
	stopCore func()
	// daemon is the run that has started and not been seen to end.
	daemon    *daemonRun
	runs      uint64
	downSince supervise.Instant
	// These record the core's events. riskStale says that something has happened since watchRisk last looked.
	paused, drained, atRisk, riskStale bool
	drainLoss                          string
	// checkpoint is the last one, until another daemon serves.
	checkpoint *supervise.Checkpoint
	// saving says that a daemon is being left to exit in its own time.
	saving bool
	// tidy says that the mount has ended with every file closed in a daemon.
	tidy bool
	// failure is why a trial failed, and fatal why the core did.
	failure string
	fatal   error
}

// serveTurn takes the relay lock, and serves until another pod's turn comes or the mount ends.
func (p *podRelay) serveTurn() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	waiting, stopWaiting := context.WithCancel(ctx)
	go func() {
		p.Await(waiting, func() bool { return !p.wanted() })
		stopWaiting()
	}()
	fd, err := lock(waiting, filepath.Join(p.holderDir, relayLockName))
	if err != nil && waiting.Err() != nil {
		return nil
	}
	stopWaiting()
	if err != nil {
		return err
	}
	unlock := sync.OnceFunc(func() { link.CloseAll(fd) })
	defer unlock()

	p.log.Info("taking the mount")
	t := &turn{podRelay: p, stopCore: func() {}, downSince: supervise.Now()}
	p.Update(func() {
		t.id, t.settings = p.handover.ID, cmp.Or(p.pod.Settings, p.handover.Settings)
		switch p.Relaying, p.LastExit, p.Loss = p.handover.ID != "", "", ""; {
		case p.launcher == nil:
			p.LastExit = "the volume has no mount pod"
		case p.handover.Established:
			p.LastExit = "its relay or its mount pod was replaced"
		}
	})
	var work sync.WaitGroup
	work.Go(func() { t.keepDaemon(ctx) })
	work.Go(func() { t.watchRisk(ctx) })
	ending := t.hold(ctx)
	cancel()
	work.Wait()
	t.finish(ending, unlock)
	return t.fatal
}

// ours says that the pod still has the hand-over which this turn began with.
func (t *turn) ours() bool { return t.id != "" && t.handover.ID == t.id }

// note records progress, unless that now concerns another hand-over.
func (t *turn) note(change func()) {
	t.Update(func() {
		if t.ours() {
			change()
		}
	})
}

// provisional says that the daemon has not proved itself, so that its failure is final.
func (t *turn) provisional() bool { return !t.handover.Established || t.task == taskTry && !t.ready }

func (t *turn) broken() bool { return !t.ours() || t.failure != "" || t.fatal != nil }

// hold returns when the turn is over, with the verb that ends its daemon.
func (t *turn) hold(ctx context.Context) verb {
	t.Await(ctx, func() bool { return t.broken() || !t.wanted() || t.handover.mounted() })
	if err := t.startCore(); err != nil {
		t.Update(func() {
			if t.provisional() {
				t.failure = err.Error()
			} else {
				t.fatal = err
			}
		})
	}
	for {
		var broken, wanted bool
		t.Await(ctx, func() bool {
			broken, wanted = t.broken() || t.core == nil, t.wanted()
			return broken || !wanted || t.handover.EndBy != 0
		})
		switch {
		case broken:
			return verbKill
		case wanted:
			if t.drain(ctx) {
				return verbDismiss
			}
		case t.quiesce(ctx):
			return verbRetire
		default:
			t.AwaitFor(ctx, relayPatience, t.broken)
			t.note(func() {
				if t.wanted() {
					t.Clinging = ""
				}
			})
		}
	}
}

func (t *turn) startCore() error {
	var own handover
	var err error
	t.note(func() {
		if t.handover.mounted() && t.wanted() {
			own, err = t.handover.duplicate()
		}
	})
	if own.ID == "" {
		return err
	}
	device, err := keep.UnpolledDevice(own.fds[handoverDevice])
	state, spill := os.NewFile(uintptr(own.fds[handoverState]), "state"), os.NewFile(uintptr(own.fds[handoverSpill]), "spill")
	release := func() {
		_ = errors.Join(device.Close(), state.Close(), spill.Close())
		link.CloseAll(own.fds[handoverLock])
	}
	atRiskNote, hidden := keep.NewAtRiskWriter(t.holderDir, t.log), keep.OpenHiddenNotes(t.holderDir, t.id, t.log)
	var core *relay.Relay
	if err == nil {
		core, err = relay.New(relay.Config{
			Device: device, State: state, Spill: spill, GiveUp: t.settings.GiveUp, HangTimeout: t.settings.HangTimeout,
			ForeignCallers: true, Log: t.log,
			Rescue: rescueFolder(t.holderDir, t.id), Hidden: hidden.Note, Leftovers: hidden.Leftovers(),
			Events: func(event relay.Event) {
				atRiskNote.Refresh()
				t.Update(func() { t.hear(event) })
			},
			OpenNotifier: func() (io.WriteCloser, error) { return t.notifiers(device) },
			AtRisk: func(files []relay.FileStatus) {
				atRiskNote.Note(files)
				t.Update(func() { t.atRisk, t.riskStale = len(files) > 0, true })
			},
		})
	}
	if err != nil {
		release()
		return fmt.Errorf("this pod's relay cannot take the mount: %w", err)
	}
	atRiskNote.Follow(core)
	stopListening := t.takeAcknowledgements(core, atRiskNote)
	var running sync.WaitGroup
	running.Go(func() {
		err := core.Run()
		t.Update(func() { t.fatal = err })
	})
	t.Update(func() {
		t.core, t.stopCore = core, func() {
			stopListening()
			core.Close()
			running.Wait()
			if hidden.Flush(); supervise.View(&t.Monitor, func() bool { return t.tidy }) {
				hidden.ForgetOwn()
			}
			release()
		}
	})
	return nil
}

func (t *turn) hear(event relay.Event) {
	run := t.daemon
	if run == nil || run.number != event.Run {
		run = &daemonRun{}
	}
	switch t.riskStale = true; event.Kind {
	case relay.EventPaused:
		t.paused = true
	case relay.EventDrained:
		t.drained, t.drainLoss = true, cmp.Or(event.Reason, t.drainLoss)
	case relay.EventUnmounted:
		if t.ours() && t.handover.EndBy == 0 {
			t.handover.EndBy = supervise.After(t.pod.unmountTimeout())
		}
	case relay.EventCacheQuestion:
		go func(core *relay.Relay) { core.Answer(t.launcher.ask(*event.Question)) }(t.core)
	case relay.EventGreeted:
		run.greeted = true
		t.checkpoint.NextGreeted()
	case relay.EventServing:
		run.served = true
	case relay.EventDaemonLost, relay.EventDismissed, relay.EventCheckpoint:
		run.lost, run.left, run.checkpoint = cmp.Or(event.Reason, "it was dismissed"), event.Left, event.Kind == relay.EventCheckpoint
	}
}

// status asks the core, which must have been started.
func (t *turn) status(ctx context.Context) (relay.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, relayPatience)
	defer cancel()
	return t.core.Status(ctx)
}

// watchRisk keeps the report up to date. It sleeps while the mount serves and holds nothing.
func (t *turn) watchRisk(ctx context.Context) {
	for t.Await(ctx, func() bool { return t.core != nil && (t.atRisk || t.riskStale || !t.Serving || t.risk != risk{}) }) {
		t.Update(func() { t.riskStale = false })
		if status, err := t.status(ctx); err == nil {
			t.note(func() { t.risk = riskOf(status) })
		}
		if !supervise.Sleep(ctx, riskEvery) {
			return
		}
	}
}

// quiesce holds new requests back, unless ending the daemon would lose a write.
func (t *turn) quiesce(ctx context.Context) bool {
	exposed := func() string {
		status, _ := t.status(ctx) // A core that does not answer is best replaced.
		if !status.Serving && !supervise.View(&t.Monitor, func() bool { return t.Serving }) {
			return ""
		}
		return riskOf(status).Unprotected
	}
	files := exposed()
	if files == "" {
		t.Update(func() { t.paused = false })
		t.core.Pause()
		t.AwaitFor(ctx, t.settings.PausePatience(), func() bool { return t.paused })
		if files = exposed(); files == "" {
			return true
		}
		t.core.Resume()
	}
	t.note(func() {
		t.Clinging = "the writes to " + files + " do not fit in the journal, so the daemon stays until they are stored"
	})
	return false
}

// finish lets go of the mount and ends the daemon. The next daemon waits for its lock, so the next
// relay need not. But at a roll, one that saves at its exit goes first: the core has to dismiss it,
// and then knows why the callers wait.
func (t *turn) finish(ending verb, unlock func()) {
	run := t.daemon
	saves := run != nil && supervise.View(&t.Monitor, run.saves)
	var ended endedNotice
	if run != nil && (ending == verbDismiss || ending == verbRetire && saves) {
		t.note(func() { t.Serving = false })
		ended, run = t.dismiss(run), nil
		t.core.Detach("its pod gives way")
	}
	t.stopCore()
	t.Update(func() { t.ready = false })
	if ending != verbDismiss {
		t.note(t.resign)
		unlock()
	}
	switch {
	case run == nil:
	case saves:
		t.endRun(run, t.leisurely(run), 0)
	default:
		t.endRun(run, request{Verb: ending}, 0)
	}
	t.note(func() {
		if ended.Busy {
			t.Loss = joinReasons(t.Loss, "the daemon was still busy when its time was up, and was killed, perhaps while it was saving")
		}
		if t.Loss != "" {
			t.log.Error("not everything is stored", "reason", t.Loss)
		}
		if ending == verbDismiss {
			t.resign()
			t.Ended, t.LastWords = true, ended.Output
			t.log.Info("the mount has ended")
		}
	})
}

// resign reports that the turn is over, and whether it was a failed trial.
func (t *turn) resign() {
	t.progress = progress{Served: t.Served, Loss: t.Loss, Unchecked: t.Unchecked, Rejected: t.failure, risk: risk{Rescued: t.Rescued}}
	if t.failure == "" {
		return
	}
	t.log.Error("this pod's daemon did not come to serve", "reason", t.failure)
	t.retryAfter = min(max(2*t.retryAfter, firstRetry), lastRetry)
	time.AfterFunc(t.retryAfter, func() {
		t.note(func() {
			if t.handover.Established {
				t.Rejected = ""
			}
		})
	})
}
