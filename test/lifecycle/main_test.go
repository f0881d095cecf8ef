// Package lifecycle tests how a kept mount starts, is controlled, is upgraded and ends,
// through the belay binary alone.
package lifecycle

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

func TestMain(m *testing.M) {
	// The tests that run side by side mostly wait, so more may run than there are processors.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	harness.Main(m, lazyfs.Helper(), fussyfs.Helper())
}

// must ends the test on an error, as in must(harness.Scratch())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		harness.Check(t, err)
		return value
	}
}

func belay(t *testing.T) string {
	t.Helper()
	harness.Require(t)
	return must(harness.Binary())(t)
}

// control runs a belay command on a mount, with the arguments after its mount point.
func control(m *harness.Mount, verb string, args ...string) (harness.Result, error) {
	return harness.Belay(slices.Concat([]string{verb, "--state-dir", m.StateDir, m.Dir}, args)...)
}

// launchControl is control without the wait.
func launchControl(t *testing.T, m *harness.Mount, verb string, args ...string) *harness.Process {
	t.Helper()
	return must(harness.Launch(harness.Command{Argv: slices.Concat([]string{belay(t), verb, "--state-dir", m.StateDir, m.Dir}, args)}))(t)
}

// wantOneMessage checks that a command failed with one message, which holds each of the words.
func wantOneMessage(t *testing.T, result harness.Result, words ...string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
	messages := slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "  ") })
	if result.Code == 0 || len(messages) != 1 || !strings.HasPrefix(result.Stderr, "belay: ") {
		t.Fatalf("want a failure with one message, got status %d and:\n%s", result.Code, result.Stderr)
	}
	contains(t, result.Stderr, words...)
}

// wantRefusal runs a belay command on a mount, and checks it as wantOneMessage does.
func wantRefusal(t *testing.T, m *harness.Mount, args []string, words ...string) {
	t.Helper()
	result, _ := control(m, args[0], args[1:]...)
	wantOneMessage(t, result, words...)
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

func wantExit(t *testing.T, process *harness.Process, want int) {
	t.Helper()
	if code := must(process.Wait(harness.Patience))(t); code != want {
		t.Fatalf("the exit status is %d, want %d", code, want)
	}
}

// wantGone checks that nothing is left of a mount: no mount, no process and no state.
func wantGone(t *testing.T, m *harness.Mount) {
	t.Helper()
	if harness.Mounted(m.Dir) {
		t.Errorf("%s is still mounted", m.Dir)
	}
	if pids := m.Processes(); len(pids) > 0 {
		t.Errorf("processes %v are left", pids)
	}
	wantEmpty(t, m.StateDir)
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("%s still holds %v", dir, entries)
	}
}

// wantWorking checks that a new file reaches the store and reads back.
func wantWorking(t *testing.T, m *harness.Mount) {
	t.Helper()
	status := must(m.Await(harness.Status.Whole))(t)
	name := fmt.Sprintf("probe-%d", status.Restarts)
	harness.Check(t, harness.WriteFile(m.Path(name), []byte(name)))
	harness.Check(t, harness.SameBytes(must(harness.ReadFile(m.Path(name)))(t), []byte(name)))
}

func wantStored(t *testing.T, m *harness.Mount, name string, want []byte) {
	t.Helper()
	harness.Check(t, harness.SameBytes(must(m.Store.Read())(t)[name], want))
}

// writeAndHold writes a new file and leaves it open.
func writeAndHold(t *testing.T, path string, data []byte) *os.File {
	t.Helper()
	file := must(harness.Open(path, unix.O_RDWR|unix.O_CREAT, 0o644))(t)
	t.Cleanup(func() { _ = file.Close() })
	must(file.Write(data))(t)
	return file
}

func procPath(pid int, entry string) string { return fmt.Sprintf("/proc/%d/%s", pid, entry) }

func signal(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	if pid <= 0 {
		t.Fatalf("there is no process to send %v", sig)
	}
	harness.Check(t, syscall.Kill(pid, sig))
}

// suspend stops a process, and returns once it is stopped.
func suspend(t *testing.T, pid int) {
	t.Helper()
	signal(t, pid, syscall.SIGSTOP)
	harness.Eventually(t, func() error {
		threads, _ := filepath.Glob(procPath(pid, "task/*/status"))
		for _, thread := range threads {
			if status, err := os.ReadFile(thread); err == nil && !strings.Contains(string(status), "State:\tT") {
				return errors.New("a thread still runs")
			}
		}
		return nil
	})
}

func awaitDeath(t *testing.T, pids ...int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if slices.ContainsFunc(pids, harness.Alive) {
			return fmt.Errorf("one of %v still runs", pids)
		}
		return nil
	})
}

// wrapped runs a daemon from a shell script, which has its command line as "$@".
func wrapped(daemon harness.Daemon, script string) harness.Daemon {
	return edited(daemon, func(argv []string) []string { return append([]string{"sh", "-c", script, "sh"}, argv...) })
}

// breakable is a daemon that fails to start while the file "broken" is in its store's Home.
func breakable(daemon harness.Daemon) harness.Daemon {
	return wrapped(daemon, `if [ -e "$HOME/broken" ]; then echo out of order >&2; exit 1; fi; exec "$@"`)
}

// breakDaemon kills a breakable daemon for good, and returns what mends it.
func breakDaemon(t *testing.T, m *harness.Mount) (mend func()) {
	t.Helper()
	marker := filepath.Join(m.Store.Home, "broken")
	harness.Check(t, harness.WriteFile(marker, nil))
	before := must(m.Kill(harness.RoleDaemon))(t)
	must(m.Await(func(s harness.Status) bool { return s.Restarts > before.Restarts }))(t)
	return func() { harness.Check(t, os.Remove(marker)) }
}

func edited(daemon harness.Daemon, edit func(argv []string) []string) harness.Daemon {
	configure := daemon.Configure
	daemon.Configure = func(s *harness.Store) error {
		err := configure(s)
		s.Argv = edit(s.Argv)
		return err
	}
	return daemon
}

func with(daemon harness.Daemon, args ...string) harness.Daemon {
	return edited(daemon, func(argv []string) []string { return append(argv, args...) })
}

func without(daemon harness.Daemon, flag string) harness.Daemon {
	return edited(daemon, func(argv []string) []string {
		return slices.DeleteFunc(argv, func(arg string) bool { return arg == flag })
	})
}

// mountOver mounts for the length of a test, in the suite's private namespace.
func mountOver(t *testing.T, source, target, fsType string, flags uintptr) {
	t.Helper()
	harness.Check(t, unix.Mount(source, target, fsType, flags, ""))
	t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
}
