package inpod

import (
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

// Status describes a volume's mount. Its counts begin when the holder does.
type Status struct {
	// Device is the number of the file system, and zero unless a daemon has served it and a hand-over is left.
	Device uint64
	// Serving says that calls are answered, and GaveUp that they fail for want of a daemon.
	Serving, GaveUp bool
	// StartTimeout is that of the pod which has the mount, or zero.
	StartTimeout time.Duration
	// Ending says that the mount is unmounted, and Unfinished what the daemon has yet to store.
	Ending     bool
	Unfinished string

	Restarts         int
	Pause, LastPause time.Duration
	// LastExit is why the daemon last had to start.
	LastExit string
	// CrashLoop says that the daemon keeps failing.
	CrashLoop string
	// LastWords is the end of the daemon's output, once the mount has ended.
	LastWords string
	// Unchecked says why no daemon could confirm what the last one stored as the mount ended.
	Unchecked string

	UndurableBytes int64
	// Unprotected names the files in that condition.
	Unprotected string
	// Losses has the rescue folder's path on the node.
	Losses keep.Losses
	// RollFailure says why the newest pod does not have the mount.
	RollFailure string
}

// Status never waits for a relay.
func (h *Holder) Status() Status {
	return supervise.View(&h.Monitor, func() Status {
		status := Status{Restarts: h.history.restarts, Pause: h.history.pause, LastPause: h.history.lastPause, LastExit: h.history.lastExit}
		if !h.handover.Established {
			status.LastWords, status.Unchecked = h.history.lastWords, h.history.unchecked
			return status
		}
		current := h.current()
		status.Device, status.Serving, status.GaveUp = h.handover.Mount.Device, current.Serving, current.GaveUp
		status.StartTimeout = current.Settings.StartTimeout
		status.Ending, status.Unfinished = h.handover.EndBy != 0, current.Unfinished
		status.UndurableBytes, status.Unprotected = current.UndurableBytes, current.Unprotected
		status.Losses = keep.Losses{Files: current.Lost, Count: current.LostCount, Damage: current.Damage}
		if current.Lost != "" {
			status.Losses.Count = max(current.LostCount, 1) // The relay of an earlier release does not count.
		}
		if current.Rescued {
			status.Losses.Rescue = h.rescue()
		}
		if !current.Serving && current.LastExit != "" {
			status.LastExit = current.LastExit
		}
		status.RollFailure, status.CrashLoop = current.Clinging, current.Failures.CrashLoop()
		for _, p := range h.peers {
			if rejected(h.handover.handoverFacts, p.condition) && !p.Relaying {
				status.RollFailure = p.Rejected
			}
		}
		return status
	})
}

// history is what a holder has seen of a mount's outages.
type history struct {
	restarts                       int
	pause, lastPause               time.Duration
	lastExit, lastWords, unchecked string
	// downSince is zero while a daemon serves.
	downSince supervise.Instant
}

func (y *history) observe(handover handoverFacts, current condition) {
	switch {
	case current.Serving || !handover.Established:
		y.downSince = 0
	case y.downSince == 0:
		y.downSince = supervise.Now()
	}
}

// count notes the daemons that came to serve between two bulletins of one relay.
func (y *history) count(before, now condition) {
	starts := now.Served
	if before.Handover.ID == now.Handover.ID {
		starts -= before.Served
	}
	if starts <= 0 || now.LastExit == "" {
		return
	}
	// A relay that was itself away cannot know since when.
	y.lastPause, y.lastExit = now.LastPause, now.LastExit
	if y.downSince != 0 {
		y.lastPause = max(y.lastPause, y.downSince.Elapsed())
	}
	y.restarts += starts
	y.pause += y.lastPause
}
