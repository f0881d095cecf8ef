package storm

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

func TestStormOfCutSSHConnections(t *testing.T) {
	cuts := min(fewKills(t), 100)
	for name, args := range map[string][]string{"default": nil, "reconnect": {"-o", "reconnect"}} {
		t.Run(name, func(t *testing.T) {
			daemon := harness.SSHFSOverSSH(args...)
			c := startCrew(t, daemon, harness.Options{Watchdog: watchdogFor(cuts)}, jobsFor(daemon))
			random := rand.New(rand.NewPCG(seed(t), 0))
			for cut := range cuts {
				if err := c.advance(); err != nil {
					t.Fatalf("after %d cuts with seed %d: %v", cut, seed(t), err)
				}
				time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
				harness.Eventually(t, c.store.CutConnections)
			}
			c.finish(t)
		})
	}
}
