// Package guarantees has a scenario for each promise that a kept mount makes.
package guarantees

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/scripted"
)

func TestMain(m *testing.M) { harness.Main(m, scripted.Helper(), lazyfs.Helper(), posixHelper()) }

// scene is a mount, with shorthands that end the test on an error.
type scene struct {
	*harness.Mount
	t *testing.T
	// victim is the role that crash kills.
	victim harness.Role
}

func newScene(t *testing.T, daemon harness.Daemon, seed harness.Tree, opts harness.Options) scene {
	t.Helper()
	return scene{Mount: harness.NewMount(t, harness.NewStore(t, daemon, seed), opts), t: t, victim: harness.RoleDaemon}
}

func kept(t *testing.T, daemon harness.Daemon, seed harness.Tree, flags ...string) scene {
	t.Helper()
	return newScene(t, daemon, seed, harness.Options{Flags: flags})
}

// acrossKills plays a scenario for each daemon and each role that can die. What a
// holder's death adds to a relay's does not depend on the daemon, so it is played once.
func acrossKills(t *testing.T, daemons []harness.Daemon, seed harness.Tree, play func(scene)) {
	t.Helper()
	for i, daemon := range daemons {
		for _, role := range harness.Roles() {
			if role == harness.RoleHolder && i > 0 {
				continue
			}
			t.Run(daemon.Name+"/"+string(role), func(t *testing.T) {
				s := kept(t, daemon, seed)
				s.victim = role
				play(s)
			})
		}
	}
}

// usualDaemons are a path-based daemon, a remote one, one that buffers writes and
// one that Belay has never heard of.
func usualDaemons() []harness.Daemon {
	return []harness.Daemon{harness.Bindfs(), harness.SSHFS(), harness.Dummyfs(), scripted.Daemon()}
}

// files builds a tree from names and contents in turn.
func files(pairs ...string) harness.Tree {
	tree := harness.Tree{}
	for pair := range slices.Chunk(pairs, 2) {
		tree[pair[0]] = []byte(pair[1])
	}
	return tree
}

func (s scene) must(err error) {
	s.t.Helper()
	harness.Check(s.t, err)
}

func (s scene) fails(what string, err error, want unix.Errno) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("%s returned %v, want %s", what, err, unix.ErrnoName(want))
	}
}

func (s scene) crash() {
	s.t.Helper()
	_, err := s.Restart(s.victim)
	s.must(err)
}

func (s scene) await(ready func(harness.Status) bool) harness.Status {
	s.t.Helper()
	status, err := s.Await(ready)
	s.must(err)
	return status
}

func (s scene) status() harness.Status {
	s.t.Helper()
	status, err := s.Status()
	s.must(err)
	return status
}

func (s scene) open(name string, flags int) *os.File {
	s.t.Helper()
	return s.openPath(s.Path(name), flags)
}

// openPath leaves an unclosed file to its finalizer: a close in a clean-up could
// wait on a mount that a failed test has left paused.
func (s scene) openPath(path string, flags int) *os.File {
	s.t.Helper()
	file, err := harness.Open(path, flags, 0o644)
	s.must(err)
	s.t.Cleanup(func() { runtime.KeepAlive(file) })
	return file
}

func fd(file *os.File) int { return int(file.Fd()) }

func (s scene) write(file *os.File, text string) {
	s.t.Helper()
	_, err := file.WriteString(text)
	s.must(err)
}

// reread reads a whole file from the daemon, not from the page cache.
func reread(file *os.File) ([]byte, error) {
	if err := unix.Fadvise(fd(file), 0, 0, unix.FADV_DONTNEED); err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, 0, 1<<40))
}

func (s scene) reads(file *os.File, want string) {
	s.t.Helper()
	got, err := reread(file)
	s.must(err)
	s.must(harness.SameBytes(got, []byte(want)))
}

func (s scene) shows(name, want string) {
	s.t.Helper()
	got, err := harness.ReadFile(s.Path(name))
	s.must(err)
	s.must(harness.SameBytes(got, []byte(want)))
}

// stores waits for the store to hold want, since a release follows its close.
func (s scene) stores(want harness.Tree) {
	s.t.Helper()
	harness.Eventually(s.t, func() error { return s.Store.Holds(want) })
}

func (s scene) logs(text string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if !strings.Contains(s.Log(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

// statx asks the daemon, whatever the kernel has cached.
func (s scene) statx(dir int, path string) unix.Statx_t {
	s.t.Helper()
	var st unix.Statx_t
	s.must(unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st))
	return st
}

func (s scene) stat(name string) unix.Statx_t {
	s.t.Helper()
	return s.statx(unix.AT_FDCWD, s.Path(name))
}

func (s scene) control() scripted.Control { return scripted.ControlOf(s.Store) }

func (s scene) calls(op scripted.Op) []scripted.Call {
	s.t.Helper()
	calls, err := s.control().Calls(op)
	s.must(err)
	return calls
}

// gated wraps a daemon so that it does not start while a test holds the gate shut.
func gated(daemon harness.Daemon) harness.Daemon {
	return wrapped(daemon, func(store *harness.Store) []string {
		return []string{"sh", "-c", `while [ -e "$0" ]; do sleep 0.02; done; exec "$@"`, gatePath(store)}
	})
}

// failingWhileGated wraps a daemon so that it exits at once while the gate is shut.
func failingWhileGated(daemon harness.Daemon) harness.Daemon {
	return wrapped(daemon, func(store *harness.Store) []string {
		return []string{"sh", "-c", `[ ! -e "$0" ] && exec "$@"`, gatePath(store)}
	})
}

func wrapped(daemon harness.Daemon, prefix func(*harness.Store) []string) harness.Daemon {
	configure := daemon.Configure
	daemon.Configure = func(store *harness.Store) error {
		err := configure(store)
		store.Argv = append(prefix(store), store.Argv...)
		return err
	}
	return daemon
}

func gatePath(store *harness.Store) string { return filepath.Join(store.Home, "gate") }

// takeDown kills a gated daemon, and keeps it away until bringBack.
func (s scene) takeDown() {
	s.t.Helper()
	s.must(harness.WriteFile(gatePath(s.Store), nil))
	before, err := s.Kill(harness.RoleDaemon)
	s.must(err)
	s.await(func(now harness.Status) bool { return now.State != harness.Serving && !harness.Alive(before.DaemonPID) })
}

func (s scene) bringBack() {
	s.t.Helper()
	s.must(os.Remove(gatePath(s.Store)))
	s.await(harness.Status.Whole)
}

// caller is a call that runs on a thread of its own.
type caller struct {
	tid  int
	done chan error
}

// call runs f on a thread that ends with it, so f may change the thread's identity.
func call(f func() error) caller {
	tid, done := make(chan int), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		tid <- unix.Gettid()
		done <- f()
	}()
	return caller{<-tid, done}
}

func (s scene) result(c caller) error {
	s.t.Helper()
	select {
	case err := <-c.done:
		return err
	case <-time.After(harness.Patience):
		s.t.Fatal("the call has not returned")
		return nil
	}
}

func (s scene) stillWaits(c caller) {
	s.t.Helper()
	select {
	case err := <-c.done:
		s.t.Fatalf("the call returned early, with %v", err)
	default:
	}
}

// awaitBlocked waits until a thread sleeps on a FUSE request.
func (s scene) awaitBlocked(tid int) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		where, err := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", tid))
		if err == nil && !strings.Contains(string(where), "request_wait_answer") && !strings.Contains(string(where), "fuse") {
			return fmt.Errorf("thread %d is in %q, not waiting for the mount", tid, where)
		}
		return err
	})
}

func (s scene) launch(argv ...string) *harness.Process {
	s.t.Helper()
	p, err := harness.Launch(harness.Command{Argv: argv})
	s.must(err)
	s.t.Cleanup(func() { p.Signal(unix.SIGKILL) })
	return p
}
