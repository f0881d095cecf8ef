package relay

import (
	"testing"
	"time"
)

// machine is what a spinner sees, and counts its polls.
type machine struct {
	wanted, polls int
	limited       bool
}

func (m *machine) spinner() *spinner {
	return &spinner{cores: 2, wanted: func() int { return m.wanted }, unlimited: func() bool { return !m.limited }}
}

// answers returns a poll that finds a message at once, or gives up at once.
func (m *machine) answers(ready bool) func() (bool, bool) {
	return func() (bool, bool) { m.polls++; return ready, !ready }
}

func TestLoopPollsOnlyWithAFreeCoreAndNoLimit(t *testing.T) {
	for name, c := range map[string]struct {
		machine
		want int
	}{
		"a core for each task":  {machine{wanted: 2}, 100},
		"a task without a core": {machine{wanted: 3}, 0},
		"an unknown load":       {machine{}, 0},
		"a CPU limit":           {machine{wanted: 1, limited: true}, 0},
	} {
		s := c.spinner()
		for range 100 {
			s.try(0, false, c.answers(true))
		}
		if c.polls != c.want {
			t.Errorf("with %s the loop polled %d times, want %d", name, c.polls, c.want)
		}
	}
}

func TestPollingEndsAsSoonAsTheCoreIsWanted(t *testing.T) {
	m := &machine{wanted: 1}
	m.spinner().try(0, false, func() (ready, over bool) {
		m.polls, m.wanted = m.polls+1, m.wanted+1
		return false, m.polls == 100
	})
	if m.polls != 2 {
		t.Errorf("the loop polled %d times, and the core was wanted after 2", m.polls)
	}
}

func TestLimitThatIsSetLaterEndsThePolling(t *testing.T) {
	m := &machine{wanted: 1}
	s := m.spinner()
	s.try(time.Hour, false, m.answers(true))
	m.limited = true
	if s.try(time.Hour+limitHoldsFor, false, m.answers(true)); m.polls != 1 {
		t.Errorf("the loop polled %d times, want only the one before the limit", m.polls)
	}
}

func TestSlowStoreIsHardlyPolledForAndItsCallerStillIs(t *testing.T) {
	const calls = 10_000
	store, caller := &machine{wanted: 1}, &machine{}
	s := store.spinner()
	for range calls {
		s.try(0, true, store.answers(false))
		s.try(0, false, caller.answers(true))
	}
	if store.polls > calls/100 || caller.polls != calls {
		t.Errorf("of %d waits each, the loop polled in %d for the store and %d for the caller", calls, store.polls, caller.polls)
	}
}

func TestRunnableTasksAreReadFromTheLoad(t *testing.T) {
	for text, want := range map[string]int{"0.57 6.07 11.92 13/412 90210\n": 13, "0.00 0.00 0.00 0/0 0\n": 0, "": 0} {
		if got := runnableIn([]byte(text)); got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
	}
}
