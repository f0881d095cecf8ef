package keep

import "time"

// backoff spaces out the starts of a process that keeps dying. The first restart is
// immediate, and so is any after a run of some length: a pause is what callers feel.
type backoff struct {
	// failures counts the runs in a row that never worked.
	failures int
	// flaps counts the runs in a row that worked and were over in a moment.
	flaps int
}

const (
	firstDelay = 20 * time.Millisecond
	maxDelay   = 2 * time.Second

	briefRun  = 100 * time.Millisecond
	freeFlaps = 10
	flapDelay = 20 * time.Millisecond
)

// failed returns the delay after a run that never worked.
func (b *backoff) failed() time.Duration {
	b.failures++
	if b.failures == 1 {
		return 0
	}
	return min(firstDelay<<min(b.failures-2, 16), maxDelay)
}

// worked returns the delay after a run that worked for the given time.
func (b *backoff) worked(duration time.Duration) time.Duration {
	b.failures = 0
	if b.flaps++; duration >= briefRun {
		b.flaps = 0
	}
	if b.flaps > freeFlaps {
		return flapDelay
	}
	return 0
}

// exited returns the delay for one of Belay's own processes, which has failed only if it
// ended soon and by itself.
func (b *backoff) exited(killed bool, lifetime time.Duration) time.Duration {
	if killed || lifetime > maxDelay {
		return b.worked(lifetime)
	}
	return b.failed()
}
