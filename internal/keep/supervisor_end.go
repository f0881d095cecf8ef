package keep

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

const (
	// EndingTick is how often an ending looks at what no event reports.
	EndingTick = 100 * time.Millisecond
	// launcherPatience is how long a launcher that works may take to report the end of a run.
	launcherPatience = 5 * time.Second
)

// Drained is how a drain came out.
type Drained struct {
	// Unfinished says what was not stored when the time was up.
	Unfinished string
	Losses     Losses
	// Unchecked says why no daemon could confirm what the last one stored as it exited.
	Unchecked string
	// Tidy says that every file was closed in a daemon.
	Tidy bool
	// counted is the relay's own account of its losses, in case it gave no other.
	counted string
}

// Problems completes a sentence, and is empty if everything is stored.
func (d Drained) Problems() string {
	if d.Unfinished != "" && d.Unfinished != NoLauncherText {
		d.Unfinished = "the daemon did not store everything in time: " + d.Unfinished
	}
	return JoinReasons(d.Unfinished, cmp.Or(d.Losses.String(), d.counted))
}

// JoinReasons joins two parts of a message, of which either may be empty.
func JoinReasons(a, b string) string { return strings.Trim(a+"; "+b, "; ") }

// Drain waits until every file is closed in the daemon and stored, or the Situation's EndBy has come.
// The daemon is restarted as ever meanwhile. It returns false if interrupted, which runs under the monitor, holds first.
func (s *Supervisor) Drain(interrupted func() bool) (result Drained, done bool) {
	var told Relay
	ctx, began, announced := context.Background(), supervise.Now(), false
	for {
		// Without a launcher this only waits for another keeper, and must not give up on the journal.
		if now := s.situation(); s.config.Launcher != nil {
			if s.config.Launcher.Wake(); now.Relay != told && now.Relay != nil {
				told = now.Relay
				told.Drain()
			}
		}
		var now Situation
		var drained, late, unchecked bool
		s.AwaitFor(ctx, EndingTick, func() bool {
			now = s.config.Keeper.Situation()
			drained, late = s.drained, now.EndBy != 0 && now.EndBy.Elapsed() > 0
			unchecked = !drained && s.checkpoint.CannotBeChecked(late)
			return drained
		})
		unfinished := s.unfinished(now.Relay, drained || unchecked)
		if late || unfinished == "" && (drained || unchecked || began.Elapsed() > supervise.HungAfter) {
			result = Drained{Unfinished: unfinished, Losses: s.account(!drained && !unchecked && unfinished != "")}
			s.Update(func() {
				if result.Tidy, result.counted = drained && s.progress.Serving, s.drainLoss; unchecked {
					result.Unchecked = s.progress.LastExit
				}
			})
			return result, true
		}
		if began.Elapsed() > time.Second {
			s.change(func() {
				if s.progress.Unfinished == "" || unfinished == "" {
					s.progress.Unfinished = unfinished
				}
			})
			if !announced && unfinished != "" {
				announced = true
				s.config.Log.Info("waiting for the daemon to store what it holds", "timeout", (-now.EndBy.Elapsed()).Round(time.Second))
			}
		}
		if s.AwaitFor(ctx, EndingTick, func() bool { return interrupted() || s.drained && !drained }) && supervise.View(s.Monitor, interrupted) {
			return Drained{}, false
		}
	}
}

// NoLauncherText is what a Supervisor without a launcher has left unfinished.
const NoLauncherText = "no mount pod was there to store the last writes"

// unfinished says what the daemon has yet to store.
func (s *Supervisor) unfinished(of Relay, drained bool) (what string) {
	if s.config.Launcher == nil {
		return NoLauncherText
	}
	if !drained {
		if last, err := status(context.Background(), of); err != nil {
			what = "recent writes may be lost, for the relay does not say what is left to store"
		} else if changes := DescribeUnstored(last); changes != "" {
			what = changes + " are not stored"
		}
	}
	if what == "" && supervise.View(s.Monitor, func() bool { return s.parting || s.run != nil && s.run.queued }) {
		what = "the last daemon has not exited"
	}
	return JoinReasons(what, s.config.Launcher.Uploads())
}

// account returns all that the store lacks as the mount ends. With abandon, that includes what the journal still holds.
func (s *Supervisor) account(abandon bool) (losses Losses) {
	ctx, cancel := context.WithTimeout(context.Background(), RescuePatience)
	defer cancel()
	var of Relay
	s.AwaitFor(ctx, RelayPatience, func() bool { of = s.config.Keeper.Situation().Relay; return of != nil })
	_, err := status(ctx, of) // The longer wait is only for a relay that works.
	if err == nil {
		s.change(func() { s.progress.Rescuing = abandon })
		losses, err = of.Account(ctx, abandon)
	}
	if err != nil {
		last, _ := ReadAtRisk(s.config.Folder) // There is none before the first write.
		return LossesOf(last)
	}
	return losses
}

// Account returns a relay's last status, and the file in which it has listed the losses, if a message
// cannot name them all. With abandon, the relay first gives up on what its journal holds.
func Account(ctx context.Context, of *relay.Relay, rescue string, abandon bool) (last relay.Status, list string, err error) {
	ask := of.Status
	if abandon {
		ask = of.Abandon
	}
	last, err = ask(ctx)
	return last, ListLosses(rescue, last.Lost), err
}

// Quiesce holds new requests back, so that another daemon can take over. It returns the files that
// prevent this, whose writes do not fit in the journal and would be lost with the daemon.
func (s *Supervisor) Quiesce(ctx context.Context) (unprotected string) {
	of, began := s.situation().Relay, supervise.Now()
	if of == nil {
		return ""
	}
	exposed := func() string {
		last, _ := status(ctx, of) // A relay that does not answer is best replaced.
		if !last.Serving && !supervise.View(s.Monitor, func() bool { return s.progress.Serving }) {
			return ""
		}
		return DescribeUnprotected(last)
	}
	if unprotected = exposed(); unprotected != "" {
		return unprotected
	}
	s.Update(func() { s.paused = false })
	of.Pause()
	s.AwaitFor(ctx, s.config.Settings.PausePatience(), func() bool { return s.paused || s.config.Keeper.Situation().Relay != of })
	if unprotected = exposed(); unprotected != "" {
		of.Resume()
	} else {
		s.change(func() { s.progress.DownSince = cmp.Or(s.progress.DownSince, began) })
	}
	return unprotected
}

// Finish ends the daemon and starts no other: with Dismiss after Drain, with Retire after Quiesce,
// and otherwise with Kill. It calls stopRelay at the earliest moment at which the daemon can do
// without the relay, since the next relay need not wait for the daemon. The result is Busy if this
// daemon, or the one before it, was killed while it may have been saving.
func (s *Supervisor) Finish(how launch.Verb, stopRelay func()) (ended launch.Ended) {
	s.stop()
	s.keeping.Wait()
	var r *run
	var saves bool
	s.change(func() {
		r, saves = s.run, s.run != nil && s.run.saves()
		s.noteDown(supervise.Now())
	})
	// A daemon that saves at its exit is dismissed by its relay, which then knows why the callers wait.
	if r != nil && (how == launch.Dismiss || how == launch.Retire && saves) {
		ended, r = s.dismiss(r), nil
		if of := s.situation().Relay; of != nil {
			of.Detach("its keeper gives way")
		}
	}
	switch stopRelay(); {
	case r == nil:
	case saves:
		ended = s.endRun(r, s.leisurely(r), false)
	default:
		ended = s.endRun(r, launch.Ending{Verb: how}, false)
	}
	ended.Busy = supervise.View(s.Monitor, func() bool { return s.cutShort })
	return ended
}

// dismiss tells the daemon that the mount is gone, and returns once it has exited or its time is up.
func (s *Supervisor) dismiss(r *run) launch.Ended {
	how, began := s.leisurely(r), supervise.Now()
	last := supervise.View(s.Monitor, func() run { return *r })
	if last.socket == nil && !last.orphaned {
		last.relay.Dismiss()
		patience := how.Patience
		if !last.saves() {
			patience = min(patience, supervise.HungAfter)
		}
		for waiting := true; waiting && began.Elapsed() < patience; patience = min(patience, began.Elapsed()+s.leisurely(r).Patience) {
			s.config.Launcher.Wake()
			waiting = !s.AwaitFor(context.Background(), EndingTick, r.over)
		}
	}
	how.Patience = min(how.Patience-began.Elapsed(), s.leisurely(r).Patience)
	return s.endRun(r, how, true)
}

// leisurely returns the Ending that an unmount would give a run.
func (s *Supervisor) leisurely(r *run) launch.Ending {
	return supervise.View(s.Monitor, func() launch.Ending {
		patience := s.config.UnmountTimeout
		if endBy := s.config.Keeper.Situation().EndBy; endBy != 0 {
			patience = -endBy.Elapsed()
		}
		if !r.greeted { // It has had no change to store.
			patience = min(patience, supervise.HungAfter)
		}
		return launch.Ending{Verb: launch.Dismiss, Patience: patience}
	})
}

// endRun has the launcher end a run, and returns what it says of it. Only with wait does it stay for all of
// the Ending's patience. Otherwise the next run is queued behind a daemon that is saving, or stuck in the kernel.
func (s *Supervisor) endRun(r *run, how launch.Ending, wait bool) (ended launch.Ended) {
	defer r.Release()
	if r.socket != nil {
		_ = r.socket.Close()
	}
	r.End(how)
	deadline := supervise.Now()
	if wait {
		deadline = supervise.After(max(how.Patience, 0))
		s.change(func() { s.parting = true })
	}
	// An unmount that begins meanwhile may leave less time.
	for sooner := true; sooner; {
		var endBy supervise.Instant
		s.AwaitFor(context.Background(), launcherPatience-deadline.Elapsed(), func() bool {
			endBy = s.config.Keeper.Situation().EndBy
			sooner = r.ended == nil && wait && endBy != 0 && endBy < deadline
			return sooner || r.ended != nil
		})
		if sooner {
			deadline = endBy
			r.End(launch.Ending{Verb: launch.Dismiss, Patience: -endBy.Elapsed()})
		}
	}
	s.change(func() {
		if s.run, s.parting = nil, false; r.ended != nil {
			ended = *r.ended
		}
		s.cutShort = s.cutShort || ended.Busy && r.greeted
	})
	return ended
}
