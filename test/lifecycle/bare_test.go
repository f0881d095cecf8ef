package lifecycle

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// bareMount is a mount whose command line the test writes itself.
type bareMount struct {
	*harness.Mount
	log string
}

func newBareMount(t *testing.T, store *harness.Store) bareMount {
	t.Helper()
	harness.Require(t)
	home := must(harness.Scratch())(t)
	m := bareMount{&harness.Mount{Dir: filepath.Join(home, "mnt"), StateDir: filepath.Join(home, "state"), Store: store}, filepath.Join(home, "log")}
	harness.Check(t, os.Mkdir(m.Dir, 0o755))
	return m
}

func (m bareMount) launch(t *testing.T, command harness.Command) {
	t.Helper()
	if command.Stderr == "" {
		command.Stderr = m.log
	}
	m.Foreground = must(harness.Launch(command))(t)
	foreground := m.Foreground
	t.Cleanup(func() {
		_ = unix.Unmount(m.Dir, unix.MNT_FORCE|unix.MNT_DETACH)
		foreground.Signal(syscall.SIGTERM)
		if _, err := foreground.Wait(harness.Patience); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the log:\n%s", m.logged())
		}
	})
}

func (m bareMount) start(t *testing.T, command harness.Command) {
	t.Helper()
	m.launch(t, command)
	must(m.Await(harness.Status.Whole))(t)
}

// command is the usual command line for the mount.
func (m bareMount) command(t *testing.T) harness.Command {
	t.Helper()
	return harness.Command{Argv: append([]string{belay(t), "mount", "--state-dir", m.StateDir, m.Dir, "--"}, m.Store.Argv...), Env: m.Store.Env}
}

func (m bareMount) logged() string {
	text, _ := os.ReadFile(m.log)
	return string(text)
}
