// Package supervise has the parts that every supervisor of a kept mount's processes needs.
package supervise

import "time"

// Backoff spaces out the starts of a process that keeps dying. The first restart is
// immediate, and so is any after a run of some length: a pause is what callers feel.
type Backoff struct {
	// failures counts the runs in a row that never worked.
	failures int
	// flaps counts the runs in a row that worked and were over in a moment.
	flaps int
}

const (
	firstDelay = 20 * time.Millisecond
	// MaxDelay is the longest delay.
	MaxDelay = 2 * time.Second

	briefRun  = 100 * time.Millisecond
	freeFlaps = 10
	flapDelay = 20 * time.Millisecond
)

// Failed returns the delay after a run that never worked.
func (b *Backoff) Failed() time.Duration {
	b.failures++
	if b.failures == 1 {
		return 0
	}
	return min(firstDelay<<min(b.failures-2, 16), MaxDelay)
}

// Worked returns the delay after a run that worked for the given time.
func (b *Backoff) Worked(duration time.Duration) time.Duration {
	b.failures = 0
	if b.flaps++; duration >= briefRun {
		b.flaps = 0
	}
	if b.flaps > freeFlaps {
		return flapDelay
	}
	return 0
}

// Exited returns the delay for one of Belay's own processes, which has failed only if it
// ended soon and by itself.
func (b *Backoff) Exited(killed bool, lifetime time.Duration) time.Duration {
	if killed || lifetime > MaxDelay {
		return b.Worked(lifetime)
	}
	return b.Failed()
}
