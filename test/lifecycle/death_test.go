package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestMountOutlivesItsForeground(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	file := writeAndHold(t, m.Path("file"), []byte("one "))
	m.Foreground.Signal(syscall.SIGKILL)
	wantExit(t, m.Foreground, 128+int(syscall.SIGKILL))
	must(m.Restart(harness.RoleDaemon))(t)
	must(m.Restart(harness.RoleRelay))(t)
	must(control(m, "upgrade"))(t)
	must(file.WriteString("two"))(t)
	harness.Check(t, file.Close())
	wantRefusal(t, m, append([]string{"mount", "--"}, m.Store.Argv...), "already mounted")
	must(control(m, "unmount"))(t)
	wantGone(t, m)
	wantStored(t, m, "file", []byte("one two"))
}

func TestMountOutlivesItsTerminal(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	m.Foreground.Signal(syscall.SIGHUP)
	must(m.Restart(harness.RoleHolder))(t)
	wantWorking(t, m)
}

func TestLogThatNobodyReadsStopsNothing(t *testing.T) {
	for _, broken := range []bool{false, true} {
		t.Run("broken="+strconv.FormatBool(broken), func(t *testing.T) {
			m := newBareMount(t, harness.NewStore(t, wrapped(harness.Dummyfs(), `seq 200000; exec "$@"`), nil))
			command := m.command(t)
			command.Stderr = m.log + ".pipe"
			harness.Check(t, unix.Mkfifo(command.Stderr, 0o600))
			reader := must(harness.Open(command.Stderr, unix.O_RDONLY|unix.O_NONBLOCK, 0))(t)
			defer func() { _ = reader.Close() }()
			m.start(t, command)
			if broken {
				harness.Check(t, reader.Close())
			}
			for _, role := range harness.Roles() {
				must(m.Restart(role))(t)
			}
			wantWorking(t, m.Mount)
			harness.Check(t, m.Unmount())
		})
	}
}

func TestNoProcessOfADaemonOutlivesItsRestart(t *testing.T) {
	// Each start notes a helper of the one before that still lives, and leaves a new one.
	const script = `cd; if [ -e helper ] && kill -0 "$(cat helper)" 2>/dev/null; then touch overlap; fi
(setsid sleep 600 & echo $! >helper); exec "$@"`
	m := harness.Kept(t, wrapped(harness.Dummyfs(), script))
	for _, role := range harness.Roles() {
		must(m.Restart(role))(t)
	}
	must(control(m, "upgrade"))(t)
	if _, err := os.Stat(filepath.Join(m.Store.Home, "overlap")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a daemon started beside a process of the last: %v", err)
	}
	harness.Check(t, m.Unmount())
	wantGone(t, m)
}

func TestRestartsLeakNoDescriptors(t *testing.T) {
	m := harness.Kept(t, harness.Bindfs())
	count := func(pid int) int { return len(must(os.ReadDir(procPath(pid, "fd")))(t)) }
	first := must(m.Status())(t)
	holder, foreground := count(first.HolderPID), count(m.Foreground.PID)
	for range 10 {
		must(m.Restart(harness.RoleDaemon))(t)
		must(m.Restart(harness.RoleRelay))(t)
	}
	// The first count may have caught a connection or a hand-over in passing, so it is an upper bound.
	harness.Eventually(t, func() error {
		if count(first.HolderPID) > holder || count(m.Foreground.PID) > foreground {
			return errors.New("the holder or the foreground has more descriptors than at first")
		}
		return nil
	})
	daemon := must(m.Status())(t).DaemonPID
	for _, path := range must(filepath.Glob(procPath(daemon, "fd/*")))(t) {
		if target, _ := os.Readlink(path); target == "/dev/fuse" || strings.Contains(target, "memfd") || strings.Contains(target, "seccomp") {
			t.Errorf("the daemon has %s", target)
		}
	}
}

// killEverything kills Belay's processes before any can react. The daemon stays, stopped.
func killEverything(t *testing.T, m *harness.Mount) harness.Status {
	t.Helper()
	status := must(m.Status())(t)
	harness.Eventually(t, func() error {
		text, err := os.ReadFile(filepath.Join(folderOf(t, m), "mount.json"))
		if err == nil && !strings.Contains(string(text), `"pid":`+strconv.Itoa(status.DaemonPID)+",") {
			return errors.New("the daemon is not on record")
		}
		return err
	})
	pids := []int{m.Foreground.PID, status.HolderPID, status.RelayPID}
	for _, pid := range append(pids, status.DaemonPID) {
		suspend(t, pid)
	}
	// From the bottom up: the kernel continues a stopped process whose parent dies.
	for i := range pids {
		signal(t, pids[len(pids)-1-i], syscall.SIGKILL)
	}
	awaitDeath(t, pids...)
	return status
}

func TestNextMountClearsADeadOneAndSaysWhatWasAtRisk(t *testing.T) {
	dead := harness.Kept(t, harness.Dummyfs())
	harness.Check(t, harness.WriteFile(dead.Path("safe"), []byte("stored")))
	writeAndHold(t, dead.Path("draft.txt"), []byte("not stored"))
	awaitLedger(t, dead, "draft.txt")
	left := killEverything(t, dead)
	wantRefusal(t, dead, []string{"status"}, "is dead")

	m := newBareMount(t, dead.Store)
	m.Dir, m.StateDir = dead.Dir, dead.StateDir
	m.start(t, m.command(t))
	contains(t, m.logged(), "dead mount", "may have been lost", "draft.txt")
	if harness.Alive(left.DaemonPID) {
		t.Error("the dead mount's daemon still runs")
	}
	harness.Check(t, harness.SameBytes(must(harness.ReadFile(m.Path("safe")))(t), []byte("stored")))
	harness.Check(t, m.Unmount())
	wantGone(t, dead)
}

func TestUnmountClearsADeadMount(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	killEverything(t, m)
	contains(t, must(control(m, "unmount"))(t).Stderr, "may have been lost")
	wantGone(t, m)
}

// The kernel gives the new mount the numbers of the old, and it has the same type.
func TestRecordOfADeadMountDoesNotCondemnItsSuccessor(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	killEverything(t, m)
	harness.Check(t, unix.Unmount(m.Dir, 0))
	must(harness.Launch(harness.Command{Argv: []string{belay(t), "dummyfs", m.Dir}}))(t)
	greets := func() error {
		_, err := harness.ReadFile(m.Path("dummy-file.txt"))
		return err
	}
	harness.Eventually(t, greets)
	result, _ := control(m, "mount", append([]string{"--"}, m.Store.Argv...)...)
	contains(t, result.Stderr, "already mounted")
	harness.Check(t, greets())
}
