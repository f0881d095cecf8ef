package supervise

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// activity tells a daemon that is at work from one that merely has not exited. Belay cannot ask
// a daemon that it does not know, so it watches the bytes that it moves and the time that it computes.
type activity struct {
	counters string
	ticks    int
	since    time.Time
}

// idleFor returns how long the same processes have been seen to do next to nothing.
func (a *activity) idleFor(daemon []proc.Process) time.Duration {
	const idleTicks = 10 // A tenth of a second, which a runtime's timers may use up.
	var counters strings.Builder
	ticks := 0
	for _, process := range daemon {
		text, _ := os.ReadFile(proc.Path(process.PID, "io")) // One that cannot be read is judged by its time.
		bytesMoved, _, _ := strings.Cut(string(text), "syscr:")
		counters.WriteString(strconv.Itoa(process.PID) + bytesMoved)
		ticks += processorTicks(process.PID)
	}
	if a.since.IsZero() || counters.String() != a.counters || ticks > a.ticks+idleTicks {
		a.counters, a.ticks, a.since = counters.String(), ticks, time.Now()
	}
	return time.Since(a.since)
}

// processorTicks adds up utime and stime of proc_pid_stat(5).
func processorTicks(pid int) int {
	const user, system = 11, 12
	text, _ := os.ReadFile(proc.Path(pid, "stat")) // It may have exited.
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= system {
		return 0
	}
	inUser, _ := strconv.Atoi(fields[user])
	inSystem, _ := strconv.Atoi(fields[system])
	return inUser + inSystem
}

// catchesSIGTERM says whether a process has a handler for it.
func catchesSIGTERM(process proc.Process) bool {
	text, _ := os.ReadFile(proc.Path(process.PID, "status")) // It may have exited.
	_, rest, _ := strings.Cut(string(text), "\nSigCgt:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	caught, _ := strconv.ParseUint(mask, 16, 64)
	return caught&(1<<(unix.SIGTERM-1)) != 0
}
