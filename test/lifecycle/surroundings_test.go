package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// savingAfterwards is a daemon that Belay does not know, in a script that goes on
// writing for a second and a half after it has exited.
func savingAfterwards() harness.Daemon {
	return wrapped(with(harness.Bindfs(), "-o", "subtype=other"), `
		cp "$(command -v "$1")" "$HOME/other.$$" && shift && "$HOME/other.$$" "$@"
		for i in $(seq 30); do echo "$i" >>"$HOME/saving"; sleep 0.05; done
		mv "$HOME/saving" "$HOME/saved"`)
}

func TestUnknownDaemonFinishesSaving(t *testing.T) {
	for _, verb := range []string{"unmount", "upgrade"} {
		t.Run(verb, func(t *testing.T) {
			store := harness.NewStore(t, savingAfterwards(), nil)
			m := harness.NewMount(t, store, harness.Options{})
			must(control(m, verb))(t)
			if _, err := os.Stat(filepath.Join(store.Home, "saved")); err != nil {
				t.Errorf("the daemon was cut short: %v", err)
			}
		})
	}
}

func TestInheritedChildrenAreLeftAlone(t *testing.T) {
	m := newBareMount(t, harness.NewStore(t, harness.Dummyfs(), nil))
	note := filepath.Join(m.Store.Home, "server")
	command := m.command(t)
	command.Argv = append([]string{"sh", "-c", `sleep 600 >/dev/null 2>&1 & echo $! >"$0"; exec "$@"`, note}, command.Argv...)
	m.start(t, command)
	server := must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(note))(t)))))(t)
	must(m.Restart(harness.RoleHolder))(t)
	must(control(m.Mount, "unmount"))(t)
	wantExit(t, m.Foreground, 0)
	if !harness.Alive(server) {
		t.Fatal("a process that was not the mount's was killed")
	}
	signal(t, server, syscall.SIGKILL)
}

func TestUpgradeFromABinaryOnTheMountIsRefused(t *testing.T) {
	store := harness.NewStore(t, harness.Bindfs(), nil)
	m := harness.NewMount(t, store, harness.Options{})
	must(harness.Run(harness.Command{Argv: []string{"cp", belay(t), store.Path("belay")}}))(t)
	result, _ := upgradeWith(m.Path("belay"), m)
	wantOneMessage(t, result, "on the mount itself")
	wantWorking(t, m)
}

func TestSignalUnmountsBelowARenamedFolder(t *testing.T) {
	m := newBareMount(t, harness.NewStore(t, harness.Dummyfs(), nil))
	before, after := m.Dir, m.Dir+".moved"
	m.Dir = filepath.Join(before, "inner")
	harness.Check(t, os.Mkdir(m.Dir, 0o755))
	m.start(t, m.command(t))
	harness.Check(t, os.Rename(before, after))
	m.Foreground.Signal(syscall.SIGTERM)
	wantExit(t, m.Foreground, 0)
	if harness.Mounted(filepath.Join(after, "inner")) {
		t.Error("a dead mount is left")
	}
}

func TestSourceInTheMountPointIsRefusedHoweverItIsSpelled(t *testing.T) {
	m := newBareMount(t, harness.NewStore(t, harness.Bindfs(), nil))
	home := filepath.Dir(m.Dir)
	harness.Check(t, os.Symlink(m.Dir, filepath.Join(home, "alias")))
	harness.Check(t, harness.WriteFile(filepath.Join(m.Dir, "file"), nil))
	for _, source := range []string{"mnt", "./mnt/cache", home + "/alias", "--cache=" + m.Dir + "/cache"} {
		result, _ := harness.Run(harness.Command{Argv: slices.Concat(
			[]string{"sh", "-c", `cd "$0" && exec "$@"`, home},
			[]string{belay(t), "mount", "--state-dir", m.StateDir, "mnt", "--", "bindfs", source, "{}"})})
		wantOneMessage(t, result, "lies in the mount point")
	}
}
