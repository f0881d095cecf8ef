package contract

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// breakable fails to start while there is a marker "broken".
const breakable = `if [ -e broken ]; then echo out of order >&2; exit 1; fi; exec "$@"`

func TestFirstDaemonThatFailsGetsNoSecondTry(t *testing.T) {
	onBoth(t, harness.Dummyfs(), func(s *scene) {
		err := s.tryMount(s.behind(`echo start >>starts; echo no such bucket; exit 3`))
		if err == nil {
			s.t.Fatal("it is mounted")
		}
		s.has(err.Error(), "status 3 before it mounted", "no such bucket")
		if starts, _ := os.ReadFile(s.marker("starts")); string(starts) != "start\n" {
			s.t.Errorf("the daemon's starts are %q", starts)
		}
	})
}

func TestKillsArePausesAndManyAreACrashLoop(t *testing.T) {
	onBoth(t, harness.Dummyfs(), func(s *scene) {
		s.mount(s.store.Argv)
		file := s.begin()
		for range 4 {
			s.killDaemon()
		}
		if s.inCrashLoop() || strings.Contains(s.log(), "crash loop") {
			s.t.Error("four kills are taken for a crash loop")
		}
		s.killDaemon()
		s.awaitLog("crash loop: the daemon has failed 5 times")
		s.await("the crash loop is shown", s.inCrashLoop)
		s.complete(file)
	})
}

func TestDaemonInTheBackgroundRestartsThoughItsHelperStays(t *testing.T) {
	onBoth(t, harness.FuseZip(), func(s *scene) {
		s.mount(s.behind(`shift 2; setsid sleep 600 & exec fuse-zip "$@"`))
		file := s.begin()
		// The helper must not be taken for a daemon that is saving.
		s.killDaemon()
		_, err := file.WriteString("+end")
		s.must(err)
	})
}

func TestCallersAreFreedWhileTheDaemonStaysAwayAndLoseNothing(t *testing.T) {
	onBoth(t, harness.Dummyfs(), func(s *scene) {
		s.settings.GiveUp = 500 * time.Millisecond
		s.mount(s.behind(breakable))
		file := s.begin()
		s.must(harness.WriteFile(s.marker("broken"), nil))
		s.signal(s.daemon(), syscall.SIGKILL)
		s.await("calls fail with EIO", func() bool { return errors.Is(s.call(), syscall.EIO) })
		s.awaitLog("sh: out of order")
		s.must(os.Remove(s.marker("broken")))
		harness.Eventually(s.t, s.call)
		s.complete(file)
	})
}

func TestCheckpointIsNoFailure(t *testing.T) {
	for _, daemon := range []harness.Daemon{lazyfs.Daemon(lazyfs.AtExit), harness.FuseZip()} {
		t.Run(daemon.Name, func(t *testing.T) {
			onBoth(t, daemon, func(s *scene) {
				s.settings.Journal = relay.Limits{Memory: 4 << 20}
				s.mount(s.store.Argv)
				want := harness.Tree{}
				for i := range 24 {
					name := fmt.Sprint("file-", i)
					want[name] = harness.Noise(uint64(i), 256<<10)
					s.must(harness.WriteFile(filepath.Join(s.dir, name), want[name]))
				}
				s.awaitLog("checkpoint: restarting")
				if _, lost := s.end(); lost || strings.Contains(s.log(), `msg="restarting the daemon"`) || strings.Contains(s.log(), "DaemonRestarted") {
					s.t.Error("a checkpoint was taken for a failure")
				}
				s.must(s.store.Holds(want))
			})
		})
	}
}

func TestStoppedProcessOfBelayGoesOnAndSaysSo(t *testing.T) {
	for name, process := range map[string]func(keeper) int{"relay": keeper.relay, "launcher": keeper.launcher} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, harness.Dummyfs(), func(s *scene) {
				s.settings.GiveUp = 6 * time.Second
				s.mount(s.store.Argv)
				file, daemon := s.begin(), s.daemon()
				s.signal(process(s.keeper), syscall.SIGSTOP)
				s.signal(daemon, syscall.SIGKILL)
				s.awaitLog("was stopped")
				harness.Eventually(s.t, s.call)
				s.complete(file)
			})
		})
	}
}

func TestFailedReplacementLeavesTheOldDaemon(t *testing.T) {
	for cause, script := range map[string]string{
		"no such bucket":                   `echo no such bucket; exit 3`,
		"only a new mount can change them": `exec "$@" -r`,
	} {
		t.Run(cause, func(t *testing.T) {
			onBoth(t, harness.Bindfs(), func(s *scene) {
				s.mount(s.store.Argv)
				file := s.begin()
				s.has(fmt.Sprint(s.replace(s.behind(script))), cause)
				s.complete(file)
			})
		})
	}
}
