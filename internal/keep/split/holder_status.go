package split

import "time"

// Status describes a volume's mount. Its counts begin when the holder does.
type Status struct {
	// Device is the number of the file system, and zero unless a daemon has served it and a kit is left.
	Device uint64
	// Serving says that calls are answered, and GaveUp that they fail for want of a daemon.
	Serving, GaveUp bool
	// Ending says that the mount is unmounted, and Unfinished what the daemon has yet to store.
	Ending     bool
	Unfinished string

	Restarts         int
	Pause, LastPause time.Duration
	// LastExit is why the daemon last had to start.
	LastExit string
	// LastWords is the end of the daemon's output, once the mount has ended.
	LastWords string

	UndurableBytes int64
	// Unprotected and Lost name the files in those conditions.
	Unprotected, Lost string
	// RollFailure says why the newest pod does not have the mount.
	RollFailure string
}

// Status never waits for a relay.
func (h *Holder) Status() Status {
	return view(&h.monitor, func() Status {
		status := Status{Restarts: h.history.restarts, Pause: h.history.pause, LastPause: h.history.lastPause, LastExit: h.history.lastExit}
		if !h.kit.Established {
			status.LastWords = h.history.lastWords
			return status
		}
		current := h.current()
		status.Device, status.Serving, status.GaveUp = h.kit.Mount.Device, current.Serving, current.GaveUp
		status.Ending, status.Unfinished = h.kit.EndBy != 0, current.Unfinished
		status.UndurableBytes, status.Unprotected, status.Lost = current.UndurableBytes, current.Unprotected, current.Lost
		if !current.Serving && current.LastExit != "" {
			status.LastExit = current.LastExit
		}
		status.RollFailure = current.Clinging
		for _, p := range h.peers {
			if rejected(h.kit.kitFacts, p.condition) && !p.Relaying {
				status.RollFailure = p.Rejected
			}
		}
		return status
	})
}
