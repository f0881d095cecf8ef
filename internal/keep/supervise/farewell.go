package supervise

import (
	"bytes"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

const (
	// HungAfter is how long a daemon that has nothing to store may take over each step of its exit.
	HungAfter = 5 * time.Second
	// exitGrace is how long such a daemon has before it gets SIGTERM.
	exitGrace = 500 * time.Millisecond
	// serverIdleLimit is how long a daemon that saves at its exit must be idle to get SIGTERM.
	serverIdleLimit = time.Minute
	// restIdleLimit is the same for its script and its helpers, once it has exited itself.
	restIdleLimit = 15 * time.Second
)

// CutShortText tells of a daemon that was killed at its deadline.
const CutShortText = "the daemon was still busy when its time was up, and had to be killed, perhaps while it was saving"

// Farewell is the wait for a daemon whose mount has ended, as far as the daemon can tell.
//
// One that saves at its exit may be rewriting an archive, which any signal could leave in pieces,
// and it may sleep or compute for long meanwhile. libfuse has removed its handlers by then, so
// SIGTERM would be as fatal as SIGKILL. Such a daemon is left alone until the deadline, unless
// it has a handler and seems to be waiting for nothing but the signal, or it is stuck on a lock.
type Farewell struct {
	// SavesAtExit is that of the daemon's relay.Traits.
	SavesAtExit bool
	// Server is the process that served the mount. If it is zero, that may be any of them.
	Server proc.ID
	// Processes lists what is left of the daemon.
	Processes func() []proc.Process
	// Closed, if set, says whether the relay has closed the socket yet. No signal comes before that.
	Closed func() bool
	// Deadline may change during the wait.
	Deadline func() Instant
}

// Wait returns once the daemon is gone, or the caller should kill what is left. It returns false
// if that may cut a save short.
func (f Farewell) Wait() (inTime bool) {
	const longestNap = 50 * time.Millisecond
	var watch activity
	step, closed, terminated := Now(), f.Closed == nil, false
	for nap := time.Millisecond; ; nap = min(nap+nap/4, longestNap) {
		left := f.Processes()
		if len(left) == 0 {
			return true
		}
		if Now() > f.Deadline() {
			return !f.SavesAtExit
		}
		Continue(left)
		if !closed && f.Closed() {
			step, closed = Now(), true
		}
		servers := slices.DeleteFunc(slices.Clone(left), func(p proc.Process) bool { return f.Server != proc.ID{} && p.ID != f.Server })
		now := exitSoFar{saves: f.SavesAtExit, closed: closed, terminated: terminated, serverLeft: len(servers) > 0, waited: step.Elapsed()}
		if f.SavesAtExit {
			now.waited = min(now.waited, watch.idleFor(left))
			now.catches = !slices.ContainsFunc(servers, func(p proc.Process) bool { return !catchesSIGTERM(p) })
			now.locked = now.waited > HungAfter && slices.ContainsFunc(servers, waitsForLock)
		}
		switch now.signal() {
		case unix.SIGKILL:
			return !now.locked
		case unix.SIGTERM:
			step, terminated = Now(), true
			if len(servers) > 0 {
				left = servers // It may need its helpers to finish its work.
			}
			for _, process := range left {
				_ = process.Signal(unix.SIGTERM) // SIGKILL follows if this does nothing.
			}
		default:
		}
		time.Sleep(nap)
	}
}

// exitSoFar is what a Farewell sees at one moment.
type exitSoFar struct {
	saves, closed, terminated bool
	// serverLeft says that the process which served is still there, and catches that it handles SIGTERM.
	serverLeft, catches bool
	// locked says that it is still serving a caller's wait for a lock. That keeps it from getting to
	// its save, and the request that would release the lock can no longer come.
	locked bool
	// waited runs from the last step. For a daemon that saves, any work of its own is a step.
	waited time.Duration
}

// signal returns the one that is due, or zero.
func (e exitSoFar) signal() unix.Signal {
	after := func(limit time.Duration, signal unix.Signal) unix.Signal {
		if e.waited > limit {
			return signal
		}
		return 0
	}
	switch {
	case !e.saves && e.closed && !e.terminated:
		return after(exitGrace, unix.SIGTERM)
	case !e.saves:
		return after(HungAfter, unix.SIGKILL)
	case e.closed && e.locked && !e.terminated:
		return after(HungAfter, unix.SIGTERM)
	case (!e.serverLeft || e.locked) && e.terminated:
		return after(HungAfter, unix.SIGKILL)
	case !e.serverLeft:
		return after(restIdleLimit, unix.SIGTERM)
	case e.closed && e.catches && !e.terminated:
		return after(serverIdleLimit, unix.SIGTERM)
	}
	return 0
}

// Continue wakes the processes that are stopped, which would use up their time and lose what they hold.
func Continue(processes []proc.Process) {
	for _, process := range processes {
		if process.Stopped {
			_ = process.Signal(unix.SIGCONT) // One that may not be signalled is left to the deadline.
		}
	}
}

// Parting is how a daemon ended that was left to exit. The zero value is unknown.
type Parting string

const (
	// Succeeded means that the process which served was seen to exit with status 0, and no script failed.
	Succeeded Parting = "succeeded"
	// Exited means that nothing points to a failure.
	Exited Parting = "exited"
	// Complained means an exit status that may stand for a failure.
	Complained Parting = "complained"
	// Killed means death by a signal.
	Killed Parting = "killed"
)

// Clean says that the daemon has stored what it held, as far as its exit can tell.
func (p Parting) Clean() bool { return p == Succeeded || p == Exited }

// Judge sums up the exits of the process that served and of the one that was started.
// libfuse takes the end of its socket for an error, so that its daemons exit with 1, 7 or 8.
func Judge(exits []proc.Exit, server int, libfuse bool) (parting Parting) {
	some := func(holds func(proc.Exit) bool) bool { return slices.ContainsFunc(exits, holds) }
	switch {
	case len(exits) == 0:
		return ""
	case some(func(e proc.Exit) bool { return e.Status.Signaled() }):
		return Killed
	case some(func(e proc.Exit) bool {
		return !e.Success() && (!libfuse || !slices.Contains([]int{1, 7, 8}, e.Status.ExitStatus()))
	}):
		return Complained
	case some(func(e proc.Exit) bool { return !e.Success() }), !some(func(e proc.Exit) bool { return e.PID == server }):
		return Exited
	}
	return Succeeded
}

// UsesLibfuse says whether a running process has loaded that library.
func UsesLibfuse(pid int) bool {
	maps, _ := os.ReadFile(proc.Path(pid, "maps")) // When in doubt, an exit status is taken at its word.
	return bytes.Contains(maps, []byte("/libfuse"))
}
