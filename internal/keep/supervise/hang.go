package supervise

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// Vitals are what the kernel says of a daemon that answers nothing. In a pod they travel between two containers.
type Vitals struct {
	// Asleep says that each of its threads waits for something that it has chosen to wait for. That is
	// false of one that is frozen or traced, or waits for a processor, a disk or a file lock, and when nothing is known.
	Asleep bool `json:"asleep,omitempty"`
	// Continued says that it had been stopped by a signal, and has been continued.
	Continued bool `json:"continued,omitempty"`
	// Bytes and Ticks count what its present processes and connections have moved and computed.
	Bytes int `json:"bytes,omitempty"`
	Ticks int `json:"ticks,omitempty"`
}

// Examine reads a daemon's Vitals. It continues a stopped one, which loses less than a restart would.
func Examine(daemon []proc.Process) (vitals Vitals) {
	vitals.Bytes, _ = proc.TCPBytes(daemon) // A kernel that does not tell leaves the other counts.
	vitals.Asleep = len(daemon) > 0
	for _, process := range daemon {
		vitals.Asleep = vitals.Asleep && !isHeldUp(process) && !waitsForLock(process)
		vitals.Continued = vitals.Continued || process.Stopped
		vitals.Bytes += bytesMoved(process.PID)
		vitals.Ticks += processorTicks(process.PID)
	}
	Continue(daemon)
	return vitals
}

// isHeldUp says whether a thread of the process would run if the machine let it.
func isHeldUp(process proc.Process) bool {
	threads, _ := filepath.Glob(proc.Path(process.PID, "task/*")) // The pattern is valid.
	return slices.ContainsFunc(threads, func(thread string) bool {
		id, _ := strconv.Atoi(filepath.Base(thread))
		state, _ := proc.StatusField(id, "State")
		// A thread that cgroup v1 has frozen has the state D. Under v2 it sleeps where it would take a signal.
		function, _ := os.ReadFile(filepath.Join(thread, "wchan")) // It may have exited.
		return strings.IndexAny(state, "RDt") == 0 || strings.HasPrefix(string(function), "do_freezer_trap") || string(function) == "get_signal"
	})
}

// HangWatch tells a silent daemon that is at work from one that does nothing.
//
// A daemon with one thread may do nothing for long, because it waits for its store. That looks just
// like a deadlock. So each restart doubles the patience, and a request that is merely slow gets its time.
type HangWatch struct {
	// Patience is how long a daemon may do nothing, and Step how much time lies between two looks.
	Patience, Step time.Duration

	last Vitals
	// idle is the time since the daemon was last seen at work, and done the little that it has done since.
	idle time.Duration
	done work
	// restarts counts the recent ones, of which the last was at restartedAt.
	restarts    int
	restartedAt Instant
}

// Begin takes the first look of a silence.
func (w *HangWatch) Begin(now Vitals) {
	const remembered = 60
	if w.last, w.idle, w.done = now, 0, (work{}); w.restartedAt.Elapsed()/remembered > w.patience() {
		w.restarts = 0
	}
}

// Look takes a later one. It returns how long the daemon has done nothing, and whether that is too long.
func (w *HangWatch) Look(now Vitals) (idle time.Duration, hung bool) {
	if now == (Vitals{}) {
		return w.idle, false
	}
	// A count falls when a process or a connection ends, and that is work too.
	w.done.bytes += max(now.Bytes-w.last.Bytes, w.last.Bytes-now.Bytes)
	w.done.ticks += max(now.Ticks-w.last.Ticks, w.last.Ticks-now.Ticks)
	switch w.last = now; {
	case float64(w.done.bytes) > idleBytes*w.patience().Seconds(), float64(w.done.ticks) > idleTicks*w.patience().Seconds():
		w.idle, w.done = 0, work{}
	case now.Asleep:
		w.idle += w.Step
	}
	return w.idle, now.Asleep && w.idle >= w.patience()
}

// Restarted notes that the daemon was taken for hung.
func (w *HangWatch) Restarted() { w.restarts, w.restartedAt = w.restarts+1, Now() }

func (w *HangWatch) patience() time.Duration {
	const fewestLooks, mostDoublings = 4, 10
	return min(max(w.Patience, fewestLooks*w.Step), 24*time.Hour) << min(w.restarts, mostDoublings)
}
