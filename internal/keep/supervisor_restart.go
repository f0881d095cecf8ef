package keep

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

// outcome is how a run ended by itself.
type outcome struct {
	// failure has no Exit if the restart is nobody's fault, or not the daemon's.
	failure   launch.Ended
	servedFor time.Duration
}

// keepDaemon restarts the daemon until ctx ends, or one fails that gets no second try. It leaves the last one running.
func (s *Supervisor) keepDaemon(ctx context.Context) {
	var backoff supervise.Backoff
	for s.Await(ctx, func() bool { return s.config.Keeper.Situation().CanLaunch }) && ctx.Err() == nil {
		last := s.runDaemon(ctx)
		reason := last.failure.Exit
		if reason == "" {
			continue
		}
		delay := backoff.Failed
		if last.servedFor > 0 {
			delay = func() time.Duration { return backoff.Worked(last.servedFor) }
		} else if last.failure.Output != "" && s.config.QuotesOutput {
			reason += "; it said: " + last.failure.LastWords()
		}
		var final bool
		s.change(func() {
			s.checkpoint.NextFailed()
			s.noteDown(supervise.Now())
			if s.progress.LastExit, final = reason, s.config.Keeper.Situation().Provisional(); final {
				s.progress.Failed = &last.failure
			} else {
				s.countFailure()
			}
		})
		if final {
			return
		}
		wait := delay()
		s.config.Log.Warn("restarting the daemon", "reason", reason, "delay", wait)
		supervise.Sleep(ctx, wait)
	}
}

func (s *Supervisor) countFailure() {
	before := s.progress.Failures.CrashLoop()
	if s.progress.Failures = s.progress.Failures.With(supervise.Now()); before == "" && s.progress.Failures.CrashLoop() != "" {
		s.config.Log.Error("crash loop: "+s.progress.Failures.CrashLoop(), "daemon", s.config.Name, "reason", s.progress.LastExit)
	}
}

// runDaemon returns once a run is over, or ctx has ended.
func (s *Supervisor) runDaemon(ctx context.Context) (result outcome) {
	r, err := s.startRun()
	if err != nil {
		return outcome{failure: launch.Ended{Exit: err.Error()}}
	}
	refusal := s.admit(ctx, r)
	if refusal == nil && s.awaitServing(ctx, r) {
		began := time.Now()
		s.Await(ctx, func() bool { return r.over() || r.unmounted && s.config.Keeper.Situation().EndBy == 0 })
		result.servedFor = time.Since(began)
	}
	if ctx.Err() != nil {
		return outcome{}
	}
	down := supervise.Now()
	// A daemon may exit before the relay has said that it was dismissed.
	s.AwaitFor(ctx, RelayPatience, func() bool { return r.lost != "" || !r.saves() || !r.served || r.unmounted })
	var last run
	var now Situation
	s.change(func() {
		last, now = *r, s.config.Keeper.Situation()
		s.noteDown(down)
	})
	switch {
	case last.checkpoint:
		result.failure = s.awaitCheckpoint(r)
		return result
	case last.orphaned:
		s.config.Log.Warn("restarting the daemon once it has exited", "reason", last.lost)
		s.endRun(r, launch.Ending{Verb: launch.Retire}, false)
		return outcome{}
	case last.unmounted && last.served && now.EndBy == 0:
		result.failure = s.grantUnmount(r, last.signalled)
		return result
	}
	// A daemon that never got to the relay must not end the patience that awaitCheckpoint has left it.
	if now.Relay != nil && (last.socket == nil || now.EndBy == 0) {
		now.Relay.Detach("its run is over")
	}
	result.failure = s.endFailure(r, last, refusal)
	return result
}

// endFailure ends a run that has failed, and says why it did.
func (s *Supervisor) endFailure(r *run, last run, refusal error) (ended launch.Ended) {
	how := launch.Ending{Verb: launch.Kill}
	switch dropped := last.lost != "" && !last.left; {
	case refusal == nil && dropped:
		refusal = errors.New(s.config.Name + " was dropped: " + last.lost)
	case !last.saves():
	case refusal != nil:
		how = s.leisurely(r)
	default:
		how.Left = last.greeted // Until then it has had no change to store.
	}
	ended = s.endRun(r, how, false)
	switch {
	case refusal != nil:
		ended.Exit = refusal.Error()
	case ended.Exit == "":
		ended.Exit = s.config.Name + " closed its device"
	}
	return ended
}

// awaitCheckpoint lets a daemon exit that the relay has dismissed. It returns a failure only if that went wrong.
func (s *Supervisor) awaitCheckpoint(r *run) (failure launch.Ended) {
	s.config.Log.Info("checkpoint: restarting the daemon, so that it stores what it holds")
	begun := &supervise.Checkpoint{}
	s.change(func() { s.checkpoint, s.progress.LastExit = begun, supervise.CheckpointText })
	ended := s.endRun(r, s.leisurely(r), true)
	var now Situation
	s.change(func() {
		begun.Parted(ended.Parting)
		now = s.config.Keeper.Situation()
	})
	// In an ending no caller waits, and the relay must not give up on what a clean exit has stored.
	if now.Relay != nil && (now.EndBy == 0 || !ended.Parting.Clean()) {
		now.Relay.Detach("its checkpoint is over")
	}
	if ended.Parting == supervise.Killed {
		failure.Exit = cmp.Or(ended.Exit, s.config.Name+" was killed") + " during a checkpoint"
	}
	return failure
}

// grantUnmount does for a daemon what the kernel would have done at its unmount. One that has had no
// signal, and then exits cleanly, has meant it. Any other was tidying up, and is restarted.
func (s *Supervisor) grantUnmount(r *run, signalled bool) (failure launch.Ended) {
	s.change(func() { s.progress.LastExit = s.config.Name + " unmounted" })
	r.relay.Pause()
	ended := s.dismiss(r)
	r.relay.Detach("it has unmounted")
	r.relay.Resume()
	if signalled || !ended.Parting.Clean() {
		return launch.Ended{Exit: cmp.Or(ended.Exit, s.config.Name+" unmounted, and ended")}
	}
	s.change(func() { s.progress.Withdrawals++ })
	return failure
}
