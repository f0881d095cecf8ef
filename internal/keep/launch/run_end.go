package launch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

const (
	// retireGrace is how long a daemon that has nothing to save has to exit by itself, when another is to follow.
	retireGrace = 100 * time.Millisecond
	// wordPatience is how long the relay may take to say that it has dismissed a daemon.
	wordPatience = 2 * time.Second
)

// conclude ends what is left of a run that has failed, or has been told to end.
func (r *Run) conclude() (ended Ended) {
	r.job.View.Hide() // As after an unmount. Nothing would answer a call there now.
	switch allowed := r.allow(); {
	case allowed:
		if ended.Busy = !r.letFinish(); ended.Busy {
			r.Log.Error(supervise.CutShortText)
		}
		r.monitor.Update(func() {
			if r.ending.Left || r.ending.Verb == Dismiss {
				ended.Exit = r.explain()
			}
		})
	case slices.ContainsFunc(r.Processes(), func(p proc.Process) bool { return !p.Exiting }):
		// A daemon closes its socket a moment before its exit status is there to say why.
		r.monitor.AwaitFor(context.Background(), 20*time.Millisecond, func() bool { return r.failure() != "" })
		ended.Exit = supervise.View(&r.monitor, r.failure)
	default:
		defer func() { ended.Exit = supervise.View(&r.monitor, r.explain) }()
	}
	ended.Parting = r.parting(ended.Busy)
	r.Reaper.Kill(context.Background(), r.Fate)
	return ended
}

// allow says whether what is left of a run may exit in its own time, and sets the deadline for that.
func (r *Run) allow() (allowed bool) {
	saves := supervise.View(&r.monitor, func() bool { return r.saves })
	if saves && !r.gone() && r.parting(false) != supervise.Killed {
		// An exit status may follow from a dismissal, of which the relay is about to tell.
		supervise.Sleep(r.told, wordPatience)
	}
	patience := retireGrace
	switch ending := supervise.View(&r.monitor, func() *Ending { return r.ending }); {
	case ending == nil:
		return false
	case saves && (ending.Verb == Retire || ending.Left && r.serverRuns()):
		patience = r.job.UnmountTimeout
	case ending.Verb == Kill:
		return false
	}
	r.monitor.Update(func() { r.deadline = cmp.Or(r.deadline, supervise.After(patience)) })
	return true
}

// letFinish gives a daemon whose socket is closed time to exit, and says whether that was enough.
func (r *Run) letFinish() bool {
	var follows bool
	farewell := supervise.Farewell{Processes: r.Processes, Deadline: func() supervise.Instant {
		deadline := supervise.View(&r.monitor, func() supervise.Instant { return r.deadline })
		if follows {
			return cmp.Or(r.job.EndBy(), deadline)
		}
		return deadline
	}}
	r.monitor.Update(func() {
		farewell.SavesAtExit, farewell.Server, follows = r.saves, r.server, r.saves && r.certain && r.job.EndBy != nil
	})
	return farewell.Wait()
}

func (r *Run) serverRuns() bool {
	server := supervise.View(&r.monitor, func() proc.ID { return r.server })
	return r.parting(false) != supervise.Killed && slices.ContainsFunc(r.Processes(), func(p proc.Process) bool {
		return !p.Exiting && (p.ID == server || server == proc.ID{})
	})
}

// parting judges the exits so far.
func (r *Run) parting(cutShort bool) supervise.Parting {
	if cutShort {
		return supervise.Killed
	}
	if r.gone() {
		r.Reaper.Kill(context.Background(), r.Fate) // This returns once the last exit has been reported.
	}
	return supervise.View(&r.monitor, func() supervise.Parting {
		exits := slices.DeleteFunc(slices.Clone(r.exits), func(exit proc.Exit) bool { return exit.PID != r.first && exit.PID != r.server.PID })
		return supervise.Judge(exits, r.server.PID, r.libfuse)
	})
}
