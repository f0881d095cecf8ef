package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// The suite's mounts are private, so the kernel passes nothing on to a daemon's namespace.
func TestDaemonsNamespaceFollowsTheMachine(t *testing.T) {
	t.Parallel()
	earlier := harness.NewMount(t, harness.NewStore(t, harness.Bindfs(), nil), harness.Options{Plain: true})
	store := harness.NewStore(t, harness.Bindfs(), harness.Tree{"disk/": nil})
	m := harness.NewMount(t, store, harness.Options{})
	table := procPath(must(m.Status())(t).DaemonPID, "mountinfo")

	// A daemon whose mount is kept alive elsewhere does not exit.
	harness.Check(t, earlier.Unmount())

	disk := filepath.Join(store.Argv[len(store.Argv)-2], "disk")
	mountOver(t, "later", disk, "tmpfs", 0)
	harness.Eventually(t, func() error {
		if !strings.Contains(string(must(os.ReadFile(table))(t)), disk) {
			return errors.New("the daemon does not see the new mount")
		}
		return nil
	})
	harness.Check(t, harness.WriteFile(m.Path("disk/file"), []byte("data")))
	harness.Check(t, harness.SameBytes(must(os.ReadFile(filepath.Join(disk, "file")))(t), []byte("data")))

	harness.Eventually(t, func() error { return unix.Unmount(m.Dir, 0) })
	wantExit(t, m.Foreground, 0)
}

func TestDaemonMayMountOverItsOwnSource(t *testing.T) {
	t.Parallel()
	m := newBareMount(t, harness.NewStore(t, harness.Bindfs(), nil))
	harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
	m.start(t, harness.Command{Argv: []string{belay(t), "mount", "--state-dir", m.StateDir, m.Dir, "--", "bindfs", m.Dir, m.Dir}})
	must(m.Restart(harness.RoleDaemon))(t)
	harness.Check(t, harness.SameBytes(must(harness.ReadFile(m.Path("file")))(t), []byte("data")))
}

func TestScriptThatRemovesItsMountPointLeavesTheApplicationsMount(t *testing.T) {
	t.Parallel()
	m := harness.Kept(t, wrapped(harness.Bindfs(), `for dir; do :; done; rmdir "$dir"; mkdir -p "$dir"; exec "$@"`))
	must(m.Restart(harness.RoleDaemon))(t)
	if wantWorking(t, m); !harness.Mounted(m.Dir) {
		t.Error("the mount is gone")
	}
}
