package relay

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/cgroup"
)

// Waking an idle core is most of the cost of a small operation, so the loop may poll for the next
// message instead of sleeping. It does so only with time that nobody else could use: while each task
// that wants a core has one, and never under a CPU limit, which polling would use up.

const (
	// spinFor is how long after a message the loop may poll.
	spinFor = 250 * time.Microsecond
	// mostSkipped bounds the waits that pass without polling, which double with each poll that is in vain.
	mostSkipped = 255
	// limitHoldsFor is how long the last look at the CPU limit counts. A limit can be set at any time.
	limitHoldsFor = time.Second
)

// spinner decides whether the loop may poll.
type spinner struct {
	// cores is how many this process may run on, and wanted counts the machine's tasks that run or
	// wait for a core, or returns zero if it cannot.
	cores  int
	wanted func() int
	// unlimited reports whether this process is known to have no CPU limit.
	unlimited func() bool
	stopped   func()

	limited   bool
	lookAgain time.Duration
	// An answer from a distant store never comes in time, though the caller's next request does. So
	// the two kinds of wait are judged apart.
	forAnswer, forRequest backoff
}

// backoff skips ever more tries while they fail.
type backoff struct{ skip, span int }

func (b *backoff) due() bool {
	if b.skip > 0 {
		b.skip--
		return false
	}
	return true
}

func (b *backoff) note(succeeded bool) {
	if succeeded {
		b.span = 0
	} else {
		b.skip, b.span = b.span, min(2*b.span+1, mostSkipped)
	}
}

// newSpinner returns nil where the loop must never poll.
func newSpinner() *spinner {
	if runtime.NumCPU() == 1 {
		return nil
	}
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// LXCFS puts a file of its own there, which counts only the container's tasks.
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil || system.Type != unix.PROC_SUPER_MAGIC {
		_ = unix.Close(fd)
		return nil
	}
	text := make([]byte, 128)
	return &spinner{
		cores:     runtime.NumCPU(),
		wanted:    func() int { return runnableIn(text[:readStart(fd, text)]) },
		unlimited: func() bool { return cgroup.HasNoCPULimit(os.DirFS("/")) },
		stopped:   func() { _ = unix.Close(fd) },
	}
}

func (s *spinner) stop() {
	if s != nil {
		s.stopped()
	}
}

// runnableIn returns the number before the slash in /proc/loadavg, or zero.
func runnableIn(loadavg []byte) int {
	before, _, _ := bytes.Cut(loadavg, []byte("/"))
	count, _ := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	return count
}

// try calls poll until that reports a message or that the time is over, or until the core is wanted.
func (s *spinner) try(now time.Duration, awaitsAnswer bool, poll func() (ready, over bool)) (ready bool) {
	tries := &s.forRequest
	if awaitsAnswer {
		tries = &s.forAnswer
	}
	if !tries.due() {
		return false
	}
	if now >= s.lookAgain {
		s.limited, s.lookAgain = !s.unlimited(), now+limitHoldsFor
	}
	for over := false; !ready && !over && !s.limited && s.coreIsFree(); {
		ready, over = poll()
	}
	tries.note(ready)
	return ready
}

func (s *spinner) coreIsFree() bool {
	wanted := s.wanted()
	return wanted > 0 && wanted <= s.cores
}

// spin polls for a moment after a message, if it may, and reports whether a descriptor became ready.
func (r *Relay) spin(fds *[pollCount]unix.PollFd) bool {
	if r.spinner == nil || r.poller == nil || r.now-r.activeAt >= spinFor || len(r.requests) > 1 {
		return false
	}
	return r.spinner.try(r.now, r.session != nil && len(r.session.calls) > 0, func() (ready, over bool) {
		if r.poller.peek(fds) {
			return true, false
		}
		// A task may be queued on this core although another is idle.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		r.now = r.clock.now()
		return false, r.now-r.activeAt >= spinFor
	})
}
