package inpod

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// retireGrace is how long a daemon that has nothing to save has to exit by itself, when another is to follow.
const retireGrace = 100 * time.Millisecond

// allowance says whether what is left of a run may exit in its own time, and how long that may take.
// If so, the relay has asked for the run's end.
func (r *launched) allowance(told context.Context) (patience time.Duration, allowed bool) {
	saves := supervise.View(&r.Monitor, func() bool { return r.saves })
	if saves && !r.gone() && r.parting(false) != supervise.Killed {
		// An exit status may follow from a dismissal, of which the relay is about to tell.
		supervise.Sleep(told, relayPatience)
	}
	switch ending := supervise.View(&r.Monitor, func() *request { return r.ending }); {
	case ending == nil:
		return 0, false
	case ending.Verb == verbDismiss:
		return ending.Patience, true
	case saves && (ending.Verb == verbRetire || ending.Left && r.serverRuns()):
		return r.Pod.unmountTimeout(), true
	default:
		return retireGrace, ending.Verb == verbRetire
	}
}

// letFinish gives a daemon whose socket is closed time to exit, and says whether that was enough.
func (r *launched) letFinish(patience time.Duration) bool {
	deadline := supervise.After(patience)
	farewell := supervise.Farewell{
		Processes: func() []proc.Process { return r.reaper.Descendants(everything) },
		Deadline:  func() supervise.Instant { return deadline },
	}
	r.Update(func() { farewell.SavesAtExit, farewell.Server = r.saves, r.server })
	return farewell.Wait()
}

func (r *launched) serverRuns() bool {
	server := supervise.View(&r.Monitor, func() proc.ID { return r.server })
	return r.parting(false) != supervise.Killed && slices.ContainsFunc(r.reaper.Descendants(everything), func(p proc.Process) bool {
		return !p.Exiting && (p.ID == server || server == proc.ID{})
	})
}

// parting judges the exits so far.
func (r *launched) parting(cutShort bool) supervise.Parting {
	if cutShort {
		return supervise.Killed
	}
	if r.gone() {
		r.reaper.Kill(context.Background(), everything) // This returns once the last exit has been reported.
	}
	return supervise.View(&r.Monitor, func() supervise.Parting {
		exits := slices.DeleteFunc(slices.Clone(r.exits), func(exit proc.Exit) bool { return exit.PID != r.first && exit.PID != r.server.PID })
		return supervise.Judge(exits, r.server.PID, r.libfuse)
	})
}

// followServer keeps track of the process that has the socket, which changes when a daemon puts
// itself in the background. The relay cannot say: it is in another PID namespace.
func (r *launched) followServer(ctx context.Context, socket string) {
	// The socket may be on its way from a stand-in, or its process on the way to another parent.
	const looks, interval = 50, 20 * time.Millisecond
	if !supervise.View(&r.Monitor, func() bool { return r.saves }) {
		return
	}
	for misses := 0; misses < looks; misses++ {
		server, hidden := r.holderOf(socket)
		found := server != proc.ID{}
		if found || hidden {
			r.Update(func() { r.server = server })
		}
		if found {
			misses = 0
			if server.Wait(ctx) != nil {
				return
			}
		} else if !supervise.Sleep(ctx, interval) {
			return
		}
	}
}

// holderOf returns the first process with that descriptor. hidden says that one does not show its own.
func (r *launched) holderOf(socket string) (holder proc.ID, hidden bool) {
	for _, process := range r.reaper.Descendants(everything) {
		if process.Exiting || strings.Contains(process.Name, "fuserm") {
			continue
		}
		entries, err := os.ReadDir(proc.Path(process.PID, "fd"))
		hidden = hidden || errors.Is(err, os.ErrPermission)
		for _, entry := range entries {
			if target, err := os.Readlink(proc.Path(process.PID, "fd/"+entry.Name())); err == nil && target == socket {
				return process.ID, false
			}
		}
	}
	return proc.ID{}, hidden
}
