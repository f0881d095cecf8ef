package supervise

import (
	"fmt"
	"slices"
	"time"
)

// Failures are the moments at which a daemon has lately failed. Applications see only pauses, so
// one that keeps failing would otherwise go unnoticed.
type Failures []Instant

const (
	// So many failures in so long a time are a crash loop.
	crashLoopCount  = 5
	crashLoopWindow = 10 * time.Minute
	// mostFailures bounds what is remembered.
	mostFailures = 50
)

// With returns the failures and another, and leaves the original as it is.
func (f Failures) With(failure Instant) Failures {
	return slices.Concat(f[max(0, len(f)+1-mostFailures):], Failures{failure})
}

// CrashLoop says that the daemon keeps failing, or returns nothing.
func (f Failures) CrashLoop() string {
	count := len(slices.DeleteFunc(slices.Clone(f), func(failure Instant) bool { return failure.Elapsed() > crashLoopWindow }))
	switch {
	case count < crashLoopCount:
		return ""
	case count == mostFailures:
		return fmt.Sprintf("the daemon has failed %d times or more in the last %.0f minutes", count, crashLoopWindow.Minutes())
	}
	return fmt.Sprintf("the daemon has failed %d times in the last %.0f minutes", count, crashLoopWindow.Minutes())
}
