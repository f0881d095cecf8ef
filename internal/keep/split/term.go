package split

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

// term is one spell of having the relay lock. Giving way is a crash at a quiet moment.
// The pod's monitor protects its fields.
type term struct {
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
	// These record the core's events.
	paused, drained, atRisk bool
	drainLoss               string
	// failure is why a trial failed, and fatal why the core did.
	failure string
	fatal   error
}

// serveTerm takes the relay lock, and serves until another pod's turn comes or the mount ends.
func (p *podRelay) serveTerm() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	waiting, stopWaiting := context.WithCancel(ctx)
	go func() {
		p.await(waiting, func() bool { return !p.wanted() })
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
	t := &term{podRelay: p, stopCore: func() {}, downSince: supervise.Now()}
	p.update(func() {
		t.id, t.settings = p.kit.ID, cmp.Or(p.pod.Settings, p.kit.Settings)
		switch p.Relaying, p.LastExit, p.Loss = p.kit.ID != "", "", ""; {
		case p.launcher == nil:
			p.LastExit = "the volume has no mount pod"
		case p.kit.Established:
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

// ours says that the pod still has the kit which this term began with.
func (t *term) ours() bool { return t.id != "" && t.kit.ID == t.id }

// note records progress, unless that now concerns another kit.
func (t *term) note(change func()) {
	t.update(func() {
		if t.ours() {
			change()
		}
	})
}

// provisional says that the daemon has not proved itself, so that its failure is final.
func (t *term) provisional() bool { return !t.kit.Established || t.task == taskTry && !t.ready }

func (t *term) broken() bool { return !t.ours() || t.failure != "" || t.fatal != nil }

// hold returns when the term is over, with the verb that ends its daemon.
func (t *term) hold(ctx context.Context) verb {
	t.await(ctx, func() bool { return t.broken() || !t.wanted() || t.kit.mounted() })
	if err := t.startCore(); err != nil {
		t.update(func() {
			if t.provisional() {
				t.failure = err.Error()
			} else {
				t.fatal = err
			}
		})
	}
	for {
		var broken, wanted bool
		t.await(ctx, func() bool {
			broken, wanted = t.broken() || t.core == nil, t.wanted()
			return broken || !wanted || t.kit.EndBy != 0 && t.launcher != nil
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
			t.awaitFor(ctx, relayPatience, t.broken)
			t.note(func() {
				if t.wanted() {
					t.Clinging = ""
				}
			})
		}
	}
}

func (t *term) startCore() error {
	var own kit
	var err error
	t.note(func() {
		if t.kit.mounted() && t.wanted() {
			own, err = t.kit.duplicate()
		}
	})
	if own.ID == "" {
		return err
	}
	device, err := keep.UnpolledDevice(own.fds[kitDevice])
	state, spill := os.NewFile(uintptr(own.fds[kitState]), "state"), os.NewFile(uintptr(own.fds[kitSpill]), "spill")
	release := func() {
		_ = errors.Join(device.Close(), state.Close(), spill.Close())
		link.CloseAll(own.fds[kitLock])
	}
	ledger := keep.WriteLedger(t.holderDir, t.log)
	var core *relay.Relay
	if err == nil {
		core, err = relay.New(relay.Config{
			Device: device, State: state, Spill: spill, GiveUp: t.settings.GiveUp, HangTimeout: t.settings.HangTimeout,
			ForeignCallers: true, Log: t.log,
			Events:       func(event relay.Event) { t.update(func() { t.hear(event) }) },
			OpenNotifier: func() (io.WriteCloser, error) { return t.notifiers(device) },
			AtRisk: func(files []relay.FileStatus) {
				ledger(files)
				t.update(func() { t.atRisk = len(files) > 0 })
			},
		})
	}
	if err != nil {
		release()
		return fmt.Errorf("this pod's relay cannot take the mount: %w", err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		err := core.Run()
		t.update(func() { t.fatal = err })
	})
	t.update(func() {
		t.core, t.stopCore = core, func() {
			core.Close()
			running.Wait()
			release()
		}
	})
	return nil
}

func (t *term) hear(event relay.Event) {
	run := t.daemon
	if run == nil || run.number != event.Run {
		run = &daemonRun{}
	}
	switch event.Kind {
	case relay.EventPaused:
		t.paused = true
	case relay.EventDrained:
		t.drained, t.drainLoss = true, cmp.Or(event.Reason, t.drainLoss)
	case relay.EventUnmounted:
		if t.ours() && t.kit.EndBy == 0 {
			t.kit.EndBy = supervise.After(cmp.Or(t.pod.UnmountTimeout, keep.DefaultUnmountTimeout))
		}
	case relay.EventGreeted:
		run.greeted = true
	case relay.EventServing:
		run.served = true
	case relay.EventDaemonLost, relay.EventDismissed:
		run.lost, run.left = cmp.Or(event.Reason, "it was dismissed"), event.Left
	}
}

// status asks the core, which must have been started.
func (t *term) status(ctx context.Context) (relay.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, relayPatience)
	defer cancel()
	return t.core.Status(ctx)
}

// watchRisk keeps the report up to date. It sleeps while the mount serves and holds nothing.
func (t *term) watchRisk(ctx context.Context) {
	for t.await(ctx, func() bool { return t.core != nil && (t.atRisk || !t.Serving || t.risk != risk{}) }) {
		if status, err := t.status(ctx); err == nil {
			t.note(func() { t.risk = riskOf(status) })
		}
		if !sleep(ctx, riskEvery) {
			return
		}
	}
}

// quiesce holds new requests back, unless ending the daemon would lose a write.
func (t *term) quiesce(ctx context.Context) bool {
	exposed := func() string {
		status, _ := t.status(ctx) // A core that does not answer is best replaced.
		if !status.Serving && !view(&t.monitor, func() bool { return t.Serving }) {
			return ""
		}
		return riskOf(status).Unprotected
	}
	files := exposed()
	if files == "" {
		t.update(func() { t.paused = false })
		t.core.Pause()
		t.awaitFor(ctx, t.settings.PausePatience(), func() bool { return t.paused })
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

// finish lets go of the mount and ends the daemon. The next daemon waits for its lock, so the
// next relay need not.
func (t *term) finish(ending verb, unlock func()) {
	run := t.daemon
	patience := t.settings.GiveUp / 4
	if ending == verbDismiss {
		t.dismiss(run)
		patience = view(&t.monitor, func() time.Duration { return -t.kit.EndBy.Elapsed() })
	}
	t.stopCore()
	t.update(func() { t.ready = false })
	if ending != verbDismiss {
		t.note(t.resign)
		unlock()
	}
	var ended endedNotice
	if run != nil {
		ended = t.endRun(run, ending, patience)
	}
	t.note(func() {
		if ended.Busy {
			t.Loss = joinReasons(t.Loss, "the daemon was still busy when its time was up, so closed files that it had not stored may be lost")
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

// resign reports that the term is over, and whether it was a failed trial.
func (t *term) resign() {
	t.progress = progress{Served: t.Served, Loss: t.Loss, Rejected: t.failure}
	if t.failure == "" {
		return
	}
	t.log.Error("this pod's daemon did not come to serve", "reason", t.failure)
	t.retryAfter = min(max(2*t.retryAfter, firstRetry), lastRetry)
	time.AfterFunc(t.retryAfter, func() {
		t.note(func() {
			if t.kit.Established {
				t.Rejected = ""
			}
		})
	})
}
