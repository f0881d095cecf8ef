package guarantees

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

func unavailable(s harness.Status) bool { return s.State == harness.Unavailable }

func TestCallersGetAnErrorAfterGiveUpAndTheMountComesBack(t *testing.T) {
	for name, wrap := range map[string]func(harness.Daemon) harness.Daemon{"slow to start": gated, "failing to start": failingWhileGated} {
		t.Run(name, func(t *testing.T) {
			s := kept(t, wrap(harness.Dummyfs()), files("victim", "text"), "--give-up", "500ms")
			file, root := s.open("file", unix.O_RDWR|unix.O_CREAT), s.open(".", unix.O_RDONLY)
			s.write(file, "acknowledged")
			s.takeDown()
			s.fails("a waiting write", s.result(call(func() error { _, err := file.WriteString(" and refused"); return err })), unix.EIO)
			s.await(unavailable)
			s.fails("mkdir", unix.Mkdirat(fd(root), "refused", 0o755), unix.EIO)
			s.fails("unlink", unix.Unlink(s.Path("victim")), unix.EIO)
			if !harness.Mounted(s.Dir) {
				t.Fatal("the mount has gone")
			}
			s.bringBack()
			s.write(file, " and later")
			s.must(file.Close())
			s.stores(files("victim", "text", "file", "acknowledged and later"))
		})
	}
}

func TestRequestInFlightThatIsRefusedIsNotSentAgain(t *testing.T) {
	s := kept(t, gated(scripted.Daemon()), nil, "--give-up", "500ms")
	s.must(harness.WriteFile(gatePath(s.Store), nil))
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.DieBefore}))
	s.fails("mkdir", unix.Mkdir(s.Path("refused"), 0o755), unix.EIO)
	s.must(s.control().Sprung())
	s.bringBack()
	s.must(unix.Mkdir(s.Path("later"), 0o755))
	s.must(s.Unmount())
	s.must(s.Store.Holds(files("later/", "")))
}

func TestFileClosedWhileTheDaemonIsAwayIsStoredOrReported(t *testing.T) {
	s := kept(t, gated(harness.Dummyfs()), nil, "--give-up", "500ms")
	file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
	s.write(file, "acknowledged")
	s.takeDown()
	s.fails("close", file.Close(), unix.EIO)
	s.bringBack()
	s.stores(files("file", "acknowledged"))
	s.await(func(now harness.Status) bool { return now.Handles == 0 && nothingAtRisk(now) })
}

func TestWaitingCallerCanBeKilledAndItsCallIsDropped(t *testing.T) {
	for _, sig := range []unix.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGINT} {
		t.Run(unix.SignalName(sig), func(t *testing.T) {
			// With the absence of the name cached, the request that waits is the MKDIR itself.
			s := kept(t, gated(scripted.Daemon(scripted.LongCache)), nil, "--give-up", "10m")
			s.fails("access", unix.Access(s.Path("dropped"), unix.F_OK), unix.ENOENT)
			s.takeDown()
			p := s.launch("mkdir", s.Path("dropped"))
			s.awaitBlocked(p.PID)
			s.await(func(now harness.Status) bool { return now.Requests > 0 })
			p.Signal(sig)
			code, err := p.Wait(harness.Patience)
			s.must(err)
			if code != 128+int(sig) {
				t.Errorf("the caller ended with %d, want death by %v", code, sig)
			}
			s.bringBack()
			s.must(s.Unmount())
			s.must(s.Store.Holds(nil))
		})
	}
}

// A process flushes its files as it exits, and no signal can interrupt that.
func TestIdleProcessWithAnOpenFileCanBeKilledWhileTheDaemonIsAway(t *testing.T) {
	s := kept(t, gated(harness.Bindfs()), nil, "--give-up", "1s")
	p := s.launch("sh", "-c", `exec 3>"$0" && exec sleep 600`, s.Path("file"))
	harness.Eventually(t, func() error {
		name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID))
		return errors.Join(err, harness.SameBytes(name, []byte("sleep\n")))
	})
	s.takeDown()
	p.Signal(unix.SIGKILL)
	_, err := p.Wait(harness.Patience)
	s.must(err)
}

func TestHandledSignalDoesNotFailAWaitingCall(t *testing.T) {
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, unix.SIGUSR1)
	defer signal.Stop(handled)
	s := kept(t, gated(harness.Bindfs()), nil)
	file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
	s.takeDown()
	// These are bare system calls: package os would hide an EINTR by trying again.
	callers := []caller{
		call(func() error { return unix.Mkdir(s.Path("folder"), 0o755) }),
		call(func() error { _, err := unix.Write(fd(file), []byte("text")); return err }),
	}
	for _, c := range callers {
		s.awaitBlocked(c.tid)
	}
	s.await(func(now harness.Status) bool { return now.Requests >= len(callers) })
	for _, c := range callers {
		s.must(unix.Tgkill(os.Getpid(), c.tid, unix.SIGUSR1))
	}
	// The relay has had the interrupts by the time that it has answered for its status.
	s.status()
	s.bringBack()
	for _, c := range callers {
		s.must(s.result(c))
	}
	s.must(file.Close())
	s.stores(files("file", "text", "folder/", ""))
}

func TestInterruptReachesALiveDaemon(t *testing.T) {
	s := kept(t, scripted.Daemon(), nil)
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.Stall}))
	p := s.launch("mkdir", s.Path("folder"))
	harness.Eventually(t, s.control().Sprung)
	p.Signal(unix.SIGKILL)
	_, err := p.Wait(harness.Patience)
	s.must(err)
	s.await(func(now harness.Status) bool { return now.Requests == 0 && now.Restarts == 0 })
	s.must(s.Store.Holds(nil))
}

func TestHungDaemonIsRestartedAfterTheHangTimeout(t *testing.T) {
	t.Run("one request", func(t *testing.T) {
		s := kept(t, scripted.Daemon(), nil, "--hang-timeout", "1s")
		s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.Stall}))
		s.must(unix.Mkdir(s.Path("folder"), 0o755))
		s.await(func(now harness.Status) bool { return now.Restarts > 0 })
		s.stores(files("folder/", ""))
	})
	t.Run("stopped process", func(t *testing.T) {
		s := kept(t, harness.Dummyfs(), nil, "--hang-timeout", "1s")
		file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
		s.write(file, "before ")
		hung := s.status().DaemonPID
		s.must(unix.Kill(hung, unix.SIGSTOP))
		s.write(file, "after")
		s.must(file.Close())
		s.stores(files("file", "before after"))
		s.await(func(now harness.Status) bool { return now.Restarts > 0 && !harness.Alive(hung) })
	})
}

// The stalled mkdir on the second mount is the clock: by its restart, the lock has
// been awaited for longer than the timeout.
func TestWaitingForALockIsNotAHang(t *testing.T) {
	s := kept(t, scripted.Daemon(), files("file", "text"), "--hang-timeout", "1s")
	owner, other := s.open("file", unix.O_RDWR), s.open("file", unix.O_RDWR)
	s.must(flock(unix.LOCK_EX | unix.LOCK_NB)(owner))
	waiter := call(func() error { return flock(unix.LOCK_EX)(other) })
	s.awaitBlocked(waiter.tid)
	clock := kept(t, scripted.Daemon(), nil, "--hang-timeout", "2s")
	s.must(clock.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.Stall}))
	s.must(unix.Mkdir(clock.Path("folder"), 0o755))
	s.must(flock(unix.LOCK_UN)(owner))
	s.must(s.result(waiter))
	if restarts := s.status().Restarts; restarts != 0 {
		t.Errorf("the daemon was restarted %d times", restarts)
	}
}
