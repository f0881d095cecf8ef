package try

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// instant is a kind of moment at which the daemon is killed.
type instant string

const (
	afterChange  instant = "right after each kind of change"
	duringChange instant = "in the middle of each kind of change"
	duringRead   instant = "while files are read"
	duringReturn instant = "again while it comes back"
)

// instantPatience is how long the kills at one kind of instant may take, for a daemon that is slow
// to start. The changes that are left then get their kill at the next kind.
const instantPatience = 12 * time.Second

var errNoRestart = errors.New("the daemon does not come back")

// storm kills the daemon of a kept mount.
type storm struct {
	mount  *keptMount
	result *Result
	// pauses and starts have an entry for each recovery, in milliseconds.
	pauses, starts []float64
}

// killUnderBelay measures a kept mount, works on it through kills, and has a plain mount judge the outcome.
func (t *trial) killUnderBelay(ctx context.Context) error {
	t.Progress("Mounting under Belay, to measure the cost")
	under := &t.result.UnderBelay
	var s *storm
	err := t.withKeptMount(ctx, func(m *keptMount) (err error) {
		t.result.Cost.Kept, err = measure(ctx, t.path("cost-kept"))
		if err == nil {
			err = each(t.kept, (*activity).begin)
		}
		if err != nil {
			return fmt.Errorf("under Belay, before any kill: %w", err)
		}
		s = &storm{mount: m, result: &t.result}
		if err := t.killAtEachInstant(ctx, s); err != nil {
			under.Problems = append(under.Problems, t.describe(err))
		}
		if status, err := m.status(); err == nil {
			under.Lost = append(under.Lost, status.Lost...)
			if status.Damage != "" {
				t.noteDamage(status.Damage)
			}
		}
		return ctx.Err()
	})
	if refusal, ok := errors.AsType[unmountError](err); ok {
		under.Problems, err = append(under.Problems, "at the unmount: "+t.describe(refusal)), nil
	}
	if err != nil {
		return err
	}
	t.result.Restart.MedianPauseMs, t.result.Restart.MedianStartMs = median(s.pauses), median(s.starts)
	t.result.Restart.LongestPauseMs = slices.Max(append(s.pauses, 0))
	t.Progress("Mounting without Belay, to see what the store has")
	// After a failed call an activity's record is no longer exact.
	exact := len(under.Problems) == 0
	err = t.inspect(ctx, func() {
		for _, a := range t.kept {
			if err := a.check(); err != nil && exact {
				under.Problems = append(under.Problems, "in the store afterwards: "+t.describe(err))
			}
		}
	})
	under.Held = len(under.Problems) == 0 && len(under.Lost) == 0 && t.result.Damage == nil
	return err
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// killAtEachInstant stops at the first failed call or wrong answer.
func (t *trial) killAtEachInstant(ctx context.Context, s *storm) error {
	next := 0
	for _, when := range []instant{afterChange, duringChange, duringRead, duringReturn} {
		t.Progress("Killing the daemon " + string(when))
		began := time.Now()
		for done := 0; done < len(t.kept) && time.Since(began) < instantPatience; done++ {
			a := t.kept[next%len(t.kept)]
			next++
			if err := errors.Join(s.disturb(ctx, a, when), a.rest()); err != nil {
				return fmt.Errorf("%s, killed %s: %w", a.change, when, err)
			}
			if err := a.check(); err != nil {
				return fmt.Errorf("%s, after a kill %s: %w", a.change, when, err)
			}
		}
	}
	return nil
}

// disturb does some of an activity's work, with a kill at the given kind of instant.
func (s *storm) disturb(ctx context.Context, a *activity, when instant) error {
	const mostSteps = 12
	// One step shows how long a step takes, so that the kill can fall inside a later one.
	began := time.Now()
	if err := a.work(1); err != nil {
		return err
	}
	if when == afterChange || when == duringReturn {
		if err := s.kill(ctx, when == duringReturn); err != nil {
			return err
		}
		return a.work(1)
	}
	busy := func() error { return a.work(1) }
	if when == duringRead {
		if err := a.rest(); err != nil {
			return err
		}
		busy = a.check
	}
	status, found := s.mount.await(ctx, serving)
	if !found {
		return errNoRestart
	}
	delay := rand.N(min(time.Since(began), time.Second) + 1) //nolint:gosec // Any spread will do.
	killed := make(chan error, 1)
	go func() { killed <- s.killFrom(ctx, status, delay, false) }()
	var err error
	for step := 0; step < mostSteps && err == nil && len(killed) == 0; step++ {
		err = busy()
	}
	return errors.Join(<-killed, err)
}

func (s *storm) kill(ctx context.Context, twice bool) error {
	status, found := s.mount.await(ctx, serving)
	if !found {
		return errNoRestart
	}
	return s.killFrom(ctx, status, 0, twice)
}

// killFrom kills the daemon that before names, and perhaps its successor, and waits until the mount serves.
func (s *storm) killFrom(ctx context.Context, before onhost.Status, delay time.Duration, twice bool) error {
	time.Sleep(delay)
	s.signal(before.DaemonPID)
	successor := func(status onhost.Status) bool {
		return status.Restarts > before.Restarts && status.DaemonPID != 0 && status.DaemonPID != before.DaemonPID
	}
	if twice {
		if status, found := s.mount.await(ctx, successor); found {
			time.Sleep(rand.N(time.Duration(before.LastPauseMs*float64(time.Millisecond)) + 1)) //nolint:gosec // Any spread will do.
			s.signal(status.DaemonPID)
			// That may have been a parent that was leaving anyway, so no further restart is awaited.
			before.DaemonPID = status.DaemonPID
		}
	}
	status, found := s.mount.await(ctx, func(status onhost.Status) bool { return successor(status) && serving(status) })
	if s.result.Restart.Works = found; !found {
		return fmt.Errorf("%w: %s", errNoRestart, status.LastExit)
	}
	if !twice {
		s.pauses, s.starts = append(s.pauses, status.LastPauseMs), append(s.starts, status.LastDaemonStartMs)
	}
	return nil
}

// signal kills a process, unless Belay has just restarted it for reasons of its own.
func (s *storm) signal(pid int) {
	if process, err := proc.Inspect(pid); err == nil && process.Signal(unix.SIGKILL) == nil {
		s.result.UnderBelay.Kills++
	}
}
