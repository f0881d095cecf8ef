package supervise

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// activity tells a daemon that is at work from one that merely has not exited. Belay cannot ask
// a daemon that it does not know, so it watches the bytes that it moves and the time that it computes.
type activity struct {
	since time.Time
	// counted is what each process had done at countedAt.
	counted   map[proc.ID]work
	countedAt time.Time
}

// work is what a process has done since its start. A tick is a hundredth of a second.
type work struct{ bytes, ticks int }

// This much in a second is what timers cause. Go's runtime, for one, keeps reading its cgroup's limit.
const idleBytes, idleTicks = 256, 10

// idleFor returns how long the same processes have been seen to do next to nothing.
func (a *activity) idleFor(daemon []proc.Process) time.Duration {
	now := map[proc.ID]work{}
	for _, process := range daemon {
		done := work{bytes: bytesMoved(process.PID), ticks: processorTicks(process.PID)}
		before, seen := a.counted[process.ID]
		if now[process.ID] = done; !seen || done.bytes > before.bytes+idleBytes || done.ticks > before.ticks+idleTicks {
			a.since, a.countedAt = time.Now(), time.Time{}
		}
	}
	if len(now) != len(a.counted) {
		a.since, a.countedAt = time.Now(), time.Time{}
	}
	if time.Since(a.countedAt) > time.Second {
		a.counted, a.countedAt = now, time.Now()
	}
	return time.Since(a.since)
}

// bytesMoved adds up rchar and wchar of proc_pid_io(5).
func bytesMoved(pid int) int {
	var read, written int
	text, _ := os.ReadFile(proc.Path(pid, "io")) // One that does not show them is judged by its time.
	_, _ = fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", &read, &written)
	return read + written
}

// processorTicks adds up utime and stime of proc_pid_stat(5).
func processorTicks(pid int) int {
	const user, system = 11, 12
	text, _ := os.ReadFile(proc.Path(pid, "stat")) // It may have exited.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= system {
		return 0
	}
	inUser, _ := strconv.Atoi(fields[user])
	inSystem, _ := strconv.Atoi(fields[system])
	return inUser + inSystem
}

// catchesSIGTERM says whether a process has a handler for it.
func catchesSIGTERM(process proc.Process) bool { return inSignalSet(process, "SigCgt", unix.SIGTERM) }

// Unkilled is true of a process that has not been sent SIGKILL.
func Unkilled(process proc.Process) bool { return !inSignalSet(process, "ShdPnd", unix.SIGKILL) }

func inSignalSet(process proc.Process, name string, signal unix.Signal) bool {
	mask, _ := proc.StatusField(process.PID, name)
	set, _ := strconv.ParseUint(mask, 16, 64)
	return set&(1<<(signal-1)) != 0
}

// waitsForLock says whether a thread of the process is blocked on a file lock.
func waitsForLock(process proc.Process) bool {
	threads, _ := filepath.Glob(proc.Path(process.PID, "task/*/wchan")) // The pattern is valid.
	for _, thread := range threads {
		function, _ := os.ReadFile(thread) // It may have exited.
		for _, name := range []string{"lock_inode_wait", "lock_file_wait", "fcntl_setlk"} {
			if bytes.Contains(function, []byte(name)) {
				return true
			}
		}
	}
	return false
}
