package supervise

import (
	"time"

	"golang.org/x/sys/unix"
)

// Instant is a reading of the monotonic clock, which means the same in every process.
type Instant time.Duration

// Now reads the clock.
func Now() Instant {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // Cannot fail for this clock.
	return Instant(clock.Nano())
}

// After returns the instant that lies a duration ahead, or a century if that is less.
func After(d time.Duration) Instant { return Now() + Instant(min(d, 100*365*24*time.Hour)) }

// Elapsed is negative for an instant that lies ahead.
func (i Instant) Elapsed() time.Duration { return time.Duration(Now() - i) }
