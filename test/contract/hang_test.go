package contract

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
)

// With this give-up time, a daemon may be silent and idle for 1.5 s. A restart on a busy machine may outlast it.
const shortGiveUp = time.Second

func (s *scene) mountImpatiently() {
	s.t.Helper()
	s.settings.GiveUp = shortGiveUp
	s.mount(s.store.Argv)
}

func (s *scene) mkdir(name string) error { return os.Mkdir(filepath.Join(s.dir, name), 0o755) }

// spares requires that the daemon outlives a disturbance, and that nothing is lost.
func (s *scene) spares(disturb func(daemon int)) {
	s.t.Helper()
	s.mountImpatiently()
	file, daemon := s.begin(), s.daemon()
	if disturb(daemon); s.daemon() != daemon || strings.Contains(s.log(), "it hung") {
		s.t.Fatal("the daemon was restarted")
	}
	s.complete(file)
}

// Wait outlasts the first patience at every try, so it ends only because that grows.
func TestDaemonThatAnswersNothingAndDoesNothingIsRestartedWithoutALoop(t *testing.T) {
	for _, name := range []string{busyfs.Deadlock, busyfs.Wait} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, busyfs.Daemon(), func(s *scene) {
				s.mountImpatiently()
				file := s.begin()
				s.await("the folder is made", func() bool { err := s.mkdir(name); return err == nil || errors.Is(err, os.ErrExist) })
				if name == busyfs.Deadlock {
					s.awaitLog("it hung: it answered nothing")
				}
				s.must(os.Remove(filepath.Join(s.dir, name)))
				s.complete(file)
			})
		})
	}
}

func TestBusyDaemonIsLeftAlone(t *testing.T) {
	for _, name := range []string{busyfs.WaitAside, busyfs.Upload} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, busyfs.Daemon(), func(s *scene) {
				s.spares(func(int) { s.must(errors.Join(s.mkdir(name), os.Remove(filepath.Join(s.dir, name)))) })
			})
		})
	}
}

func TestStoppedDaemonIsContinuedForACaller(t *testing.T) {
	onBoth(t, harness.Bindfs(), func(s *scene) {
		s.spares(func(daemon int) {
			s.signal(daemon, syscall.SIGSTOP)
			s.must(s.call())
			s.awaitLog("the daemon was stopped")
		})
	})
}

// freezer is a way to freeze a cgroup. It is there if its root has the file "sign".
type freezer struct{ root, sign, file, on, off string }

func TestFrozenDaemonIsNotHung(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]freezer{
		"v1":           {"/sys/fs/cgroup/freezer", "tasks", "freezer.state", "FROZEN", "THAWED"},
		"v2":           {"/sys/fs/cgroup", "cgroup.controllers", "cgroup.freeze", "1", "0"},
		"v2 beside v1": {"/sys/fs/cgroup/unified", "cgroup.controllers", "cgroup.freeze", "1", "0"},
	} {
		if syscall.Access(filepath.Join(f.root, f.sign), unix.F_OK) == nil && syscall.Access(f.root, unix.W_OK) == nil {
			t.Run(name, func(t *testing.T) { onBoth(t, harness.Bindfs(), f.freezeDuringACall) })
		}
	}
}

func (f freezer) freezeDuringACall(s *scene) {
	group, err := os.MkdirTemp(f.root, "belay-test-")
	s.must(err)
	s.t.Cleanup(func() { s.await("the cgroup is removed", func() bool { return os.Remove(group) == nil }) })
	set := func(file, value string) { s.must(os.WriteFile(filepath.Join(group, file), []byte(value), 0)) }
	s.spares(func(daemon int) {
		set("cgroup.procs", fmt.Sprint(daemon))
		set(f.file, f.on)
		answered := make(chan error, 1)
		go func() { answered <- s.call() }()
		time.Sleep(busyfs.Takes)
		set(f.file, f.off)
		s.must(<-answered)
	})
}

func TestHungDaemonKeepsWritesThatOnlyItHas(t *testing.T) {
	onBoth(t, busyfs.Daemon(), func(s *scene) {
		s.settings.Journal = relay.Limits{}
		s.mountImpatiently()
		s.begin()
		daemon, answered := s.daemon(), make(chan error, 1)
		go func() { answered <- s.mkdir(busyfs.Deadlock) }()
		s.awaitLog("seems to hang, and is not restarted")
		if !harness.Alive(daemon) {
			s.t.Error("the daemon is gone")
		}
		s.signal(daemon, syscall.SIGKILL)
		<-answered
	})
}
