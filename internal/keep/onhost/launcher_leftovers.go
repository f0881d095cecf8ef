package onhost

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// A holder can find a daemon that it has not started: that of a holder which died, or which failed
// its trial. The next run is queued until that daemon is gone. Each function here runs under the monitor.

// outwait is for processes that have been killed.
func (l *launcher) outwait(stragglers []proc.ID) {
	if len(stragglers) == 0 {
		return
	}
	l.Log.Warn("waiting for killed processes of the last daemon, which are stuck in the kernel", "count", len(stragglers))
	l.occupy(func() {
		for _, process := range stragglers {
			for process.Wait(context.Background()) != nil {
				time.Sleep(supervise.MaxDelay)
			}
		}
	})
}

// seeOffTrialDaemon is for what the holder of a failed upgrade has left.
func (l *launcher) seeOffTrialDaemon() {
	l.seeOff(l.Processes, func() { l.Reaper.Kill(context.Background(), ofDaemon) })
}

// seeOffOrphans is for the daemon of a holder that has died.
func (l *launcher) seeOffOrphans(first order) {
	foreground := l.holder.hand.Foreground
	orphans := &supervise.Orphans{Known: first.Stragglers, Adopted: func(process proc.Process) bool {
		if process.Parent != foreground.PID || ofBelay(process) != proc.Spare || slices.Contains(first.ForeignSessions, process.Session) {
			return false
		}
		parent, err := proc.Inspect(process.Parent)
		return err == nil && parent.ID == foreground
	}}
	l.seeOff(orphans.List, func() {
		for orphans.Kill(context.Background()) != nil {
			time.Sleep(supervise.MaxDelay)
		}
	})
}

// seeOff gives a daemon whose relay is gone the time of an unmount.
func (l *launcher) seeOff(list func() []proc.Process, kill func()) {
	h := l.holder
	if daemon := list(); len(daemon) > 0 {
		l.Log.Info("waiting for the last daemon to save what it holds", "pid", daemon[0].PID)
		supervise.AdoptOutput(h.hand.Daemon.name(), h.sink, daemon)
	}
	holdsNothing, usual := !h.hand.Established, supervise.After(keep.DefaultUnmountTimeout)
	if holdsNothing {
		usual = supervise.After(supervise.HungAfter)
	}
	farewell := supervise.Farewell{SavesAtExit: h.hand.SavesAtExit, Server: h.hand.Server, Processes: list, Deadline: func() supervise.Instant {
		hand, _ := h.snapshot()
		return cmp.Or(hand.EndBy, usual)
	}}
	l.occupy(func() {
		if !farewell.Wait() && !holdsNothing {
			l.Log.Error(supervise.CutShortText)
			h.Update(func() { h.daemon.cutShort = true })
		}
		kill()
	})
}

func (l *launcher) occupy(wait func()) {
	h := l.holder
	h.daemon.present = true
	go func() {
		wait()
		h.Update(func() { h.daemon.present = false })
	}()
}
