package keep

import (
	"os"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// activity tells a daemon that is saving its data from one that merely has not exited.
// Belay cannot ask a daemon that it does not know, so it watches the bytes that it moves.
type activity struct {
	counters string
	since    instant
}

// quietFor returns how long the daemon's processes have been seen to read and write nothing.
func (a *activity) quietFor(reaper *proc.Reaper) time.Duration {
	var counters strings.Builder
	for _, process := range reaper.Descendants(ofDaemon) {
		text, _ := os.ReadFile(proc.Path(process.PID, "io")) // One that cannot be read counts as quiet.
		bytesMoved, _, _ := strings.Cut(string(text), "syscr:")
		counters.WriteString(bytesMoved)
	}
	if a.since == 0 || counters.String() != a.counters {
		a.counters, a.since = counters.String(), now()
	}
	return a.since.elapsed()
}
