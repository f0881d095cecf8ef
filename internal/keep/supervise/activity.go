package supervise

import (
	"os"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// Activity tells a daemon that is saving its data from one that merely has not exited.
// Belay cannot ask a daemon that it does not know, so it watches the bytes that it moves.
type Activity struct {
	counters string
	since    time.Time
}

// QuietFor returns how long the daemon's processes have been seen to read and write nothing.
func (a *Activity) QuietFor(daemon []proc.Process) time.Duration {
	var counters strings.Builder
	for _, process := range daemon {
		text, _ := os.ReadFile(proc.Path(process.PID, "io")) // One that cannot be read counts as quiet.
		bytesMoved, _, _ := strings.Cut(string(text), "syscr:")
		counters.WriteString(bytesMoved)
	}
	if a.since.IsZero() || counters.String() != a.counters {
		a.counters, a.since = counters.String(), time.Now()
	}
	return time.Since(a.since)
}
