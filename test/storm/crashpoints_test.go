package storm

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/harness"
)

func TestRelayDiesAtEachCrashPoint(t *testing.T) {
	for _, point := range relay.CrashPoints() {
		daemons := []harness.Daemon{harness.Dummyfs()}
		if point != relay.CrashAfterSpill && point != relay.CrashDuringReplay { // bindfs has no journal.
			daemons = append(daemons, harness.Bindfs())
		}
		for _, daemon := range daemons {
			t.Run(string(point)+"/"+daemon.Name, func(t *testing.T) {
				// The bulk job outgrows the journal's memory, which makes it spill.
				jobs := append(jobsFor(daemon), wholeFiles("bulk", 2, 3<<20))
				c := startCrew(t, daemon, harness.Options{Flags: []string{"--journal-memory", "1MiB"}}, jobs)
				random := rand.New(rand.NewPCG(seed(t), 0))
				for range 5 {
					harness.Check(t, c.advance())
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
					crashAt(t, c, point)
				}
				c.finish(t)
			})
		}
	}
}

// crashAt arms a crash point, and waits until it has cost the mount its relay.
func crashAt(t *testing.T, c *crew, point relay.CrashPoint) {
	t.Helper()
	m := c.mount
	before, err := m.Await(harness.Status.Whole)
	harness.Check(t, err)
	harness.Check(t, m.ArmCrash(string(point)))
	inRecovery := point == relay.CrashDuringSettle || point == relay.CrashDuringReplay
	harness.Eventually(t, func() error {
		if m.CrashFired() || c.failure() != nil {
			return nil
		}
		if inRecovery {
			_, err := m.Restart(harness.RoleDaemon)
			harness.Check(t, err)
		}
		return errors.New("the crash point has not fired")
	})
	harness.Check(t, c.failure())
	_, err = m.Await(func(s harness.Status) bool {
		return s.RelayPID != before.RelayPID && s.Restarts > before.Restarts && s.Whole()
	})
	harness.Check(t, err)
}
