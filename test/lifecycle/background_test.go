package lifecycle

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// detachedMount is a mount whose processes outlive the command that has made it.
type detachedMount struct{ bareMount }

func newDetachedMount(t *testing.T, daemon harness.Daemon) detachedMount {
	t.Helper()
	m := detachedMount{newBareMount(t, harness.NewStore(t, daemon, nil))}
	abort := func() { _ = unix.Unmount(m.Dir, unix.MNT_FORCE|unix.MNT_DETACH) }
	watchdog := time.AfterFunc(2*time.Minute, abort)
	t.Cleanup(func() {
		watchdog.Stop()
		abort()
		for _, pid := range m.processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if t.Failed() {
			t.Logf("the log:\n%s", m.backgroundLog())
		}
	})
	return m
}

// mark is a variable that every process of the mount inherits.
func (m detachedMount) mark() string { return "TEST_MOUNT=" + filepath.Dir(m.Dir) }

func (m detachedMount) processes() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		var pid int
		environ, _ := os.ReadFile(path)
		if _, err := fmt.Sscanf(path, "/proc/%d/", &pid); err == nil && strings.Contains(string(environ), m.mark()+"\x00") {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (m detachedMount) logPath() string {
	paths, _ := filepath.Glob(filepath.Join(m.StateDir, "*.log"))
	return strings.Join(paths, "")
}

func (m detachedMount) backgroundLog() string {
	text, _ := os.ReadFile(m.logPath())
	return string(text)
}

// inBackground is the command line with --background. A script has it as "$@".
func (m detachedMount) inBackground(t *testing.T, script string) harness.Command {
	t.Helper()
	command := m.command(t)
	command.Argv = slices.Concat([]string{"bash", "-c", script, "bash"}, slices.Insert(command.Argv, 2, "--background"))
	command.Env = append(slices.Clone(command.Env), m.mark())
	return command
}

const plainly = `exec "$@"`

func (m detachedMount) wantNothingLeft(t *testing.T) {
	t.Helper()
	if pids := m.processes(); len(pids) > 0 || harness.Mounted(m.Dir) {
		t.Fatalf("processes %v are left; mounted: %v", pids, harness.Mounted(m.Dir))
	}
}

func (m detachedMount) awaitNothingLeft(t *testing.T) {
	t.Helper()
	awaitDeath(t, m.processes()...)
	m.wantNothingLeft(t)
}

func TestBackgroundReturnsOnceTheMountWorksAndLetsGoOfTheCaller(t *testing.T) {
	t.Parallel()
	m := newDetachedMount(t, wrapped(harness.Dummyfs(), `env >"$HOME/env"; ls -l /proc/$$/fd >"$HOME/fds"; echo warming up; sleep 1; exec "$@"`))
	result := must(harness.Run(m.inBackground(t, `out=$("$@" 2>&1 7>&1) && echo "$out"`)))(t)
	status := must(m.Status())(t)
	if !status.Whole() {
		t.Fatalf("the command has returned, and the status is %+v", status)
	}
	contains(t, result.Stdout, "warming up")
	for name, leak := range map[string]string{"env": "BELAY_BACKGROUND", "fds": "socket:"} {
		if text := string(must(os.ReadFile(filepath.Join(m.Store.Home, name)))(t)); strings.Contains(text, leak) {
			t.Errorf("the daemon has inherited %s:\n%s", leak, text)
		}
	}
	if mode := must(os.Stat(m.logPath()))(t).Mode(); mode != 0o600 {
		t.Errorf("the log has the mode %v", mode)
	}

	again, _ := harness.Run(m.inBackground(t, plainly))
	wantOneMessage(t, again, "already mounted")
	must(m.Restart(harness.RoleHolder))(t)
	wantWorking(t, m.Mount)
	must(control(m.Mount, "unmount"))(t)
	m.wantNothingLeft(t)
	contains(t, m.backgroundLog(), "warming up", "replacing the holder", "unmounted")
}

func TestBackgroundFailsWithTheDaemonsError(t *testing.T) {
	t.Parallel()
	m := newDetachedMount(t, wrapped(harness.Dummyfs(), `echo no such bucket >&2; exit 3`))
	result, _ := harness.Run(m.inBackground(t, plainly))
	if _, message, _ := strings.Cut(result.Stderr, "belay: "); result.Code != 1 {
		t.Fatalf("the exit status is %d", result.Code)
	} else {
		contains(t, message, "status 3", "no such bucket")
	}
	m.wantNothingLeft(t)
}

func TestBackgroundPassesOnInputAndDescriptors(t *testing.T) {
	t.Parallel()
	m := newDetachedMount(t, wrapped(harness.Dummyfs(), `cat - /dev/fd/3 /dev/fd/5 /dev/fd/63 >"$HOME/read"; exec "$@"`))
	must(harness.Run(m.inBackground(t, `echo in | "$@" 3< <(echo three) 5< <(echo five) 63< <(echo high)`)))(t)
	contains(t, string(must(os.ReadFile(filepath.Join(m.Store.Home, "read")))(t)), "in\nthree\nfive\nhigh\n")
}

func TestBackgroundAsksForAPasswordAtTheTerminal(t *testing.T) {
	t.Parallel()
	harness.Require(t, "script")
	m := newDetachedMount(t, wrapped(harness.Dummyfs(), `stty -echo; printf Password: >/dev/tty; read -r word; [ "$word" = sesame ] && exec "$@"`))
	const typing = `cd; { until grep -qs Password: screen; do sleep 0.1; done; echo sesame; until [ -e done ]; do sleep 0.1; done; } |
{ SHELL=$BASH script -qefc "${*@Q}" /dev/null >screen; status=$?; : >done; cat screen >&2; exit $status; }`
	must(harness.Run(m.inBackground(t, typing)))(t)
	// The terminal is gone by now.
	must(m.Restart(harness.RoleDaemon))(t)
	wantWorking(t, m.Mount)
	if log := m.backgroundLog(); strings.Contains(log, "sesame") {
		t.Errorf("the password is in the log")
	}
}

func TestBackgroundMountIsAbandonedWithItsCommand(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			m := newDetachedMount(t, wrapped(harness.Dummyfs(), `echo warming up; sleep 50; exec "$@"`))
			command := m.inBackground(t, plainly)
			command.Stderr = m.log
			waiting := must(harness.Launch(command))(t)
			harness.Eventually(t, func() error {
				if !strings.Contains(m.logged(), "warming up") {
					return errors.New("the waiting command shows nothing")
				}
				return nil
			})
			if waiting.Signal(sig); sig == syscall.SIGKILL {
				m.awaitNothingLeft(t)
				return
			}
			wantExit(t, waiting, 1)
			contains(t, m.logged(), "abandoned")
			m.wantNothingLeft(t)
		})
	}
}

func TestBackgroundLogIsBounded(t *testing.T) {
	t.Parallel()
	m := newDetachedMount(t, harness.Dummyfs())
	must(harness.Run(m.inBackground(t, plainly)))(t)
	harness.Check(t, os.Truncate(m.logPath(), 20<<20))
	harness.Eventually(t, func() error {
		if size := must(os.Stat(m.logPath()))(t).Size(); size > 4<<20 {
			return fmt.Errorf("the log has %d bytes", size)
		}
		return nil
	})
	must(control(m.Mount, "unmount"))(t)
	contains(t, m.backgroundLog(), "unmounted")
}

func TestBackgroundPutsNoLogInTheMountPoint(t *testing.T) {
	t.Parallel()
	m := newDetachedMount(t, harness.Dummyfs())
	m.StateDir = m.Path("state")
	result, _ := harness.Run(m.inBackground(t, plainly))
	wantOneMessage(t, result, "lies in the mount point")
	wantEmpty(t, m.Dir)
}

func TestSystemdIsToldWhenTheMountWorks(t *testing.T) {
	for _, how := range []string{"foreground", "background"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			m := newDetachedMount(t, wrapped(harness.Dummyfs(), `echo "socket: $NOTIFY_SOCKET." >"$HOME/saw"; sleep 1; exec "$@"`))
			address, command := filepath.Join(m.Store.Home, "notify"), m.command(t)
			if how == "background" {
				address, command = "@"+address, m.inBackground(t, plainly)
			}
			systemd := must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address}))(t)
			defer systemd.Close()
			command.Env = append(command.Env, "NOTIFY_SOCKET="+address)
			m.launch(t, command)

			message := make([]byte, 256)
			harness.Check(t, systemd.SetDeadline(time.Now().Add(harness.Patience)))
			var pid int
			must(fmt.Sscanf(string(message[:must(systemd.Read(message))(t)]), "MAINPID=%d\nREADY=1\n", &pid))(t)
			if status := must(m.Status())(t); !status.Whole() {
				t.Fatalf("systemd was told, and the status is %+v", status)
			}
			contains(t, string(must(os.ReadFile(filepath.Join(m.Store.Home, "saw")))(t)), "socket: .")
			// systemd stops the service with a signal to that process.
			signal(t, pid, syscall.SIGTERM)
			awaitDeath(t, pid)
			m.wantNothingLeft(t)
		})
	}
}
