package harness_test

import (
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestEveryStoreShowsWhatItsPlainMountWrote(t *testing.T) {
	for _, daemon := range harness.Daemons() {
		t.Run(daemon.Name, func(t *testing.T) {
			want := harness.Tree{"seed/": nil, "seed/a": harness.Noise(1, 70_000)}
			store := harness.NewStore(t, daemon, want)
			m := harness.NewMount(t, store, harness.Options{Plain: true})
			seen, err := harness.ReadTree(m.Dir)
			harness.Check(t, err)
			harness.Check(t, seen.Match(want))
			if daemon.Writes != harness.NoWrites {
				added := harness.Tree{"new/": nil, "new/b": harness.Noise(2, 300_000)}
				harness.Check(t, added.Write(m.Dir))
				maps.Copy(want, added)
			}
			harness.Eventually(t, func() error { return store.Holds(want) })
			harness.Check(t, m.Unmount())
		})
	}
}

func TestWatchdogFreesTheCallerOfAStoppedDaemon(t *testing.T) {
	store := harness.NewStore(t, harness.Bindfs(), nil)
	m, err := harness.Start(store, harness.Options{Plain: true, Watchdog: 3 * time.Second})
	harness.Check(t, err)
	m.Foreground.Signal(syscall.SIGSTOP)
	if _, err := os.Stat(m.Path("file")); err == nil {
		t.Error("a stopped daemon found a file that does not exist")
	}
	harness.Eventually(t, func() error {
		if harness.Mounted(m.Dir) {
			return syscall.EBUSY
		}
		return nil
	})
	if err := m.Close(); err == nil || !strings.Contains(err.Error(), "watchdog") {
		t.Errorf("Close returned %v, want the watchdog's notice", err)
	}
}

func TestMatchNamesEachDifference(t *testing.T) {
	err := harness.Tree{"changed": []byte("ab"), "extra": nil}.Match(harness.Tree{"changed": []byte("ac"), "gone/": nil})
	for _, want := range []string{`"changed": got 2 bytes, want 2; at offset 1`, `"gone/" is missing`, `"extra" is stray`} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Match returned %v, want it to say %s", err, want)
		}
	}
}
