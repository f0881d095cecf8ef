package contract

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// slowSave makes the first run of lazyfs silent for 6 s while it saves. Its store is ruined if that
// is cut short. The script then prints more than a pipe holds, and leaves the marker "saved".
const slowSave = `mkdir once 2>/dev/null || exec "$@"
for arg; do shift; [ "$arg" = 0s ] && arg=6s; set -- "$@" "$arg"; done
"$@" && seq 30000 && : >saved`

func TestDaemonThatSavesAtItsExitIsLeftToFinish(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*scene){
		"its relay is killed":    func(s *scene) { s.killRelay() },
		"it is replaced":         func(s *scene) { s.must(s.replace(s.store.Argv)) },
		"its replacement fails":  func(s *scene) { s.has(s.replace(s.behind("exit 3")).Error(), "status 3") },
		"the mount is unmounted": func(*scene) {},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, lazyfs.Daemon(lazyfs.AtExit), func(s *scene) {
				s.settings.GiveUp = 11 * time.Second // A trial gets half of this, which is less than the save takes.
				s.mount(s.behind(slowSave))
				file := s.begin()
				disturb(s)
				s.complete(file)
				_, err := os.Stat(s.marker("saved"))
				s.must(err)
			})
		})
	}
}

func TestStoppedDaemonIsContinuedAtTheEnd(t *testing.T) {
	onBoth(t, lazyfs.Daemon(lazyfs.AtExit), func(s *scene) {
		s.mount(s.store.Argv)
		s.must(s.begin().Close())
		s.must(s.call())
		s.signal(s.daemon(), syscall.SIGSTOP)
		if told, lost := s.end(); lost {
			s.t.Fatal(told)
		}
		s.must(s.store.Holds(harness.Tree{"file": []byte("begun")}))
	})
}

// The daemon is one that has nothing to save. Its script stays, and needs two seconds after SIGTERM.
func TestWhatOutstaysItsMountGetsSIGTERMAndTime(t *testing.T) {
	onBoth(t, harness.Bindfs(), func(s *scene) {
		s.mount(s.behind(`"$@"; trap 'sleep 2; : >tidied; exit' TERM; while :; do sleep 0.1; done`))
		s.complete(s.begin())
		_, err := os.Stat(s.marker("tidied"))
		s.must(err)
	})
}

func TestEndOfADaemonThatStartsOnlyOnceSucceedsWithAWarning(t *testing.T) {
	for _, daemon := range []harness.Daemon{lazyfs.Daemon(lazyfs.AtExit), harness.FuseZip()} {
		t.Run(daemon.Name, func(t *testing.T) {
			onBoth(t, daemon, func(s *scene) {
				s.settings.GiveUp = time.Second
				s.mount(s.behind(breakable))
				file := s.begin()
				s.must(harness.WriteFile(s.marker("broken"), nil))
				s.has(s.complete(file), "could not be checked", "status 1")
			})
		})
	}
}
