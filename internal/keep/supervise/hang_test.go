package supervise

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// looksUntilHung returns zero if a daemon that changes so at each look is never taken for hung.
func looksUntilHung(w *HangWatch, change func(*Vitals)) int {
	now := Vitals{Asleep: true, Bytes: 1 << 40, Ticks: 1 << 20}
	w.Begin(now)
	for look := 1; look < 1000; look++ {
		change(&now)
		if _, hung := w.Look(now); hung {
			return look
		}
	}
	return 0
}

func defaultWatch() *HangWatch { return &HangWatch{Patience: time.Minute, Step: 15 * time.Second} }

func TestOnlyADaemonThatSleepsAndDoesNextToNothingIsHung(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Vitals)
		looks  int
	}{
		"nothing":             {func(*Vitals) {}, 4},
		"heartbeats":          {func(v *Vitals) { v.Bytes += 1000; v.Ticks += 5 }, 4},
		"a slow upload":       {func(v *Vitals) { v.Bytes += 15 << 10 }, 0},
		"connections end":     {func(v *Vitals) { v.Bytes -= 1 << 20 }, 0},
		"it computes":         {func(v *Vitals) { v.Ticks += 300 }, 0},
		"it is frozen":        {func(v *Vitals) { v.Asleep = false }, 0},
		"nothing is known":    {func(v *Vitals) { *v = Vitals{} }, 0},
		"it is often held up": {func(v *Vitals) { v.Asleep = !v.Asleep }, 8},
	} {
		if got := looksUntilHung(defaultWatch(), c.change); got != c.looks {
			t.Errorf("%s: it is hung at look %d, want %d", name, got, c.looks)
		}
	}
}

func TestEachRestartDoublesThePatienceUntilItIsLongAgo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, restarts := defaultWatch(), rapid.IntRange(0, 7).Draw(t, "restarts")
		for range restarts {
			w.Restarted()
		}
		if got := looksUntilHung(w, func(*Vitals) {}); got != 4<<restarts {
			t.Fatalf("it is hung at look %d", got)
		}
		w.restartedAt -= Instant(2 * time.Hour << restarts)
		if got := looksUntilHung(w, func(*Vitals) {}); got != 4 {
			t.Fatalf("long after, it is hung at look %d", got)
		}
	})
}
