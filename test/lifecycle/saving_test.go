package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// slowArchive is a daemon whose first run is silent for 6 s while it saves, and whose store is
// ruined if that is cut short. Its script then prints more than a pipe holds, and makes "saved".
func slowArchive() harness.Daemon {
	return wrapped(lazyfs.Daemon(lazyfs.AtExit), `cd; mkdir once 2>/dev/null || exec "$@"
for arg; do shift; [ "$arg" = 0s ] && arg=6s; set -- "$@" "$arg"; done
"$@" && seq 30000 && : >saved`)
}

func wantSaved(t *testing.T, m *harness.Mount) {
	t.Helper()
	must(os.Stat(filepath.Join(m.Store.Home, "saved")))(t)
}

func TestDaemonThatSavesAtItsExitIsLeftToFinish(t *testing.T) {
	kill := func(role harness.Role) func(*testing.T, *harness.Mount) {
		return func(t *testing.T, m *harness.Mount) { must(m.Restart(role))(t) }
	}
	for name, disturb := range map[string]func(*testing.T, *harness.Mount){
		"the holder is killed": kill(harness.RoleHolder),
		"the next holder and its relay are killed too": func(t *testing.T, m *harness.Mount) {
			first := must(m.Kill(harness.RoleHolder))(t)
			second := must(m.Await(func(s harness.Status) bool { return s.HolderPID != first.HolderPID && s.Kill(harness.RoleRelay) }))(t)
			must(m.Await(func(s harness.Status) bool { return s.RelayPID != second.RelayPID && s.Kill(harness.RoleHolder) }))(t)
			must(m.AwaitRecovery(first))(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A trial gets half of this, which is less than the save takes.
			m := harness.Kept(t, slowArchive(), "--give-up", "10s")
			harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
			disturb(t, m)
			harness.Check(t, m.Unmount())
			wantGone(t, m)
			wantSaved(t, m)
			wantStored(t, m, "file", []byte("data"))
		})
	}
	t.Run("every process of Belay's is killed", func(t *testing.T) {
		t.Parallel()
		m := harness.Kept(t, slowArchive())
		harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
		killEverything(t, m)
		must(control(m, "unmount"))(t)
		wantGone(t, m)
		wantSaved(t, m)
		wantStored(t, m, "file", []byte("data"))
	})
}

// libfuse saves in its answer to DESTROY, or else once it has closed its device and removed its signal handlers.
func TestArchivesOutliveEveryDeathButTheirOwn(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.FuseZip(), harness.Archivemount(), without(harness.FuseZip(), "-f")} {
		t.Run(daemon.Name, func(t *testing.T) {
			t.Parallel()
			m := harness.Kept(t, daemon)
			want := harness.Tree{}
			for name, disturb := range map[string]func(){
				"relay":   func() { must(m.Restart(harness.RoleRelay))(t) },
				"holder":  func() { must(m.Restart(harness.RoleHolder))(t) },
				"upgrade": func() { must(control(m, "upgrade"))(t) },
				"sigterm": func() {
					before := must(m.Status())(t)
					signal(t, before.DaemonPID, syscall.SIGTERM)
					must(m.AwaitRecovery(before))(t)
				},
			} {
				want[name] = harness.Noise(uint64(len(want)), 2<<20)
				harness.Check(t, harness.WriteFile(m.Path(name), want[name]))
				must(m.Await(func(s harness.Status) bool { return s.Handles == 0 }))(t)
				disturb()
			}
			harness.Check(t, m.Unmount())
			if !strings.Contains(strings.Join(m.Store.Argv, " "), " -f ") {
				m.Store.Argv = append(m.Store.Argv, "-f")
			}
			harness.Check(t, m.Store.Holds(want))
		})
	}
}

func TestCallersAreFreedWhileADaemonSaves(t *testing.T) {
	const script = `cd; "$@"; while [ -e hold ]; do sleep 0.05; done`
	for _, role := range []harness.Role{harness.RoleRelay, harness.RoleHolder} {
		t.Run(string(role), func(t *testing.T) {
			m := harness.Kept(t, wrapped(lazyfs.Daemon(lazyfs.AtExit), script), "--give-up", "300ms")
			hold := filepath.Join(m.Store.Home, "hold")
			harness.Check(t, harness.WriteFile(hold, nil))
			before := must(m.Kill(role))(t)
			awaitDeath(t, before.DaemonPID)
			if err := os.Mkdir(m.Path("dir"), 0o755); !errors.Is(err, syscall.EIO) {
				t.Errorf("a call during the save gives %v, want EIO", err)
			}
			if now := must(m.Status())(t); now.Restarts != before.Restarts {
				t.Errorf("a daemon has started beside the last: %+v", now)
			}
			harness.Check(t, os.Remove(hold))
			wantWorking(t, m)
		})
	}
}

func TestUnmountTellsOfASaveThatItCutsShortAfterTheRelaysDeath(t *testing.T) {
	t.Parallel()
	m := harness.Kept(t, slowArchive())
	harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
	must(m.Kill(harness.RoleRelay))(t)
	wantRefusal(t, m, []string{"unmount", "--force", "--timeout", "1s"}, "had to be killed")
}
