package lifecycle

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

func buildOfTheLastRelease(t *testing.T) string {
	t.Helper()
	harness.Require(t, "go", "git")
	dir, root := must(harness.Scratch())(t), must(filepath.Abs("../.."))(t)
	log := filepath.Join(dir, "log")
	build := must(harness.Launch(harness.Command{
		Argv: []string{"sh", "-ec", `git -C "$1" archive "$2" | tar -x -C "$3"; go build -C "$3" -tags nodriver -o belay ./cmd/belay`,
			"sh", root, harness.LastRelease, dir},
		Env: []string{"CGO_ENABLED=0", "GOFLAGS=-buildvcs=false"}, Stderr: log,
	}))(t)
	if must(build.Wait(10*time.Minute))(t) != 0 {
		t.Fatalf("build the last release, which a shallow clone lacks: %s", must(os.ReadFile(log))(t))
	}
	return filepath.Join(dir, "belay")
}

func TestMountOfTheLastReleaseIsUpgradedUnderLoad(t *testing.T) {
	harness.SoakOnly(t)
	old := buildOfTheLastRelease(t)
	t.Run("a command line with the real path cannot go back", func(t *testing.T) {
		m := newBareMount(t, harness.NewStore(t, harness.Bindfs(), nil))
		m.start(t, harness.Command{Argv: []string{belay(t), "mount", "--state-dir", m.StateDir, m.Dir, "--", "bindfs", m.Store.Dir, m.Dir}})
		result, _ := upgradeWith(old, m.Mount)
		wantOneMessage(t, result, "needs {}")
	})
	for _, daemon := range []harness.Daemon{harness.Dummyfs(), harness.SSHFS(), harness.Gocryptfs(), harness.RcloneCached(), harness.FuseZip()} {
		t.Run(daemon.Name, func(t *testing.T) {
			m := newBareMount(t, harness.NewStore(t, daemon, nil))
			command := m.command(t)
			command.Argv[0] = old
			m.start(t, command)
			underLoad(t, m.Mount, func() {
				must(upgradeWith(belay(t), m.Mount))(t)
				if running := must(os.Readlink(procPath(must(m.Status())(t).RelayPID, "exe")))(t); running != belay(t) {
					t.Fatalf("the relay runs %s", running)
				}
				must(m.Restart(harness.RoleDaemon))(t)
				must(upgradeWith(belay(t), m.Mount))(t)
				must(m.Restart(harness.RoleRelay))(t)
			})
		})
	}
}
