package storm

import (
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

// podStorm is a volume of the CSI driver, and what may befall it while a copy of its kit is left.
type podStorm struct {
	*rand.Rand
	volume *rig.Volume
	store  *harness.Store
	pod    *rig.Pod
}

func (s *podStorm) dawdle() { time.Sleep(time.Duration(s.IntN(150)) * time.Millisecond) }

func (s *podStorm) restart(container *rig.Container) {
	container.Kill()
	container.Start()
}

// succeed starts the next pod, and does something to the old one while they change over.
func (s *podStorm) succeed(meanwhile func(old *rig.Pod)) {
	old := s.pod
	s.pod = s.volume.StartPod(s.store)
	s.dawdle()
	meanwhile(old)
	s.pod.AwaitReady()
	old.Terminate()
}

func (s *podStorm) faults() map[string]func() {
	return map[string]func(){
		"plugin": s.volume.RestartPlugin,
		"relay":  func() { s.restart(s.pod.Relay) },
		"relay twice": func() {
			s.restart(s.pod.Relay)
			s.dawdle()
			s.restart(s.pod.Relay)
		},
		"daemon's container": func() { s.restart(s.pod.Daemon) },
		"daemon, with no plugin": func() {
			s.volume.KillPlugin()
			for _, pid := range s.pod.Daemon.Children() {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have gone with its parent.
			}
			s.volume.RestartPlugin()
		},
		"pod deleted": func() {
			old := s.pod
			old.Terminate()
			s.succeed(func(*rig.Pod) {})
			old.AwaitExit()
		},
		"pod lost": func() {
			s.pod.Kill()
			s.pod = s.volume.StartPod(s.store)
		},
		"old pod, in a roll":   func() { s.succeed((*rig.Pod).Kill) },
		"new relay, in a roll": func() { s.succeed(func(*rig.Pod) { s.restart(s.pod.Relay) }) },
		"plugin, in a roll":    func() { s.succeed(func(*rig.Pod) { s.volume.RestartPlugin() }) },
	}
}

func TestStormOverPluginAndMountPods(t *testing.T) {
	// Most faults are several kills, and each starts whole containers.
	daemon, count := harness.SSHFS(), max(20, kills(t)/4)
	harness.Require(t, "sqlite3")
	jobs := []job{renamer(true), appender(unix.O_APPEND), sqlite(), overwriter(), unlinker(), lister()}
	s := &podStorm{Rand: rand.New(rand.NewPCG(seed(t), 0)), store: seededStore(t, daemon, jobs)}
	s.volume = rig.NewNode(t).NewVolume("storm", 2*time.Minute+time.Duration(count)*10*time.Second)
	s.pod = s.volume.StartPod(s.store)
	c := startCrewAt(t, site{dir: s.volume.Use(), store: s.store, unmount: s.volume.Leave}, daemon, jobs)
	faults := s.faults()
	names := slices.Sorted(maps.Keys(faults))
	for round := range count {
		if round%len(names) == 0 {
			s.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		}
		name := names[round%len(names)]
		faults[name]()
		s.pod.AwaitReady()
		if err := c.advance(); err != nil {
			t.Fatalf("after fault %d (%s) with seed %d: %v", round+1, name, seed(t), err)
		}
	}
	c.finish(t)
}
