// Package contract holds the host's and the pod's use of a daemon's lifecycle to the same scenarios.
package contract

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more may run than there are processors.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(harness.Isolate(harness.Config{Driver: true, Helpers: []harness.Helper{lazyfs.Helper(), busyfs.Helper()}}, m.Run))
}

// keeper is a host or a pod, with one mount.
type keeper interface {
	// start returns the folder that an application uses, or why there is none.
	start(*harness.Store, keep.Settings) (dir string, err error)
	// These are the process that serves, the relay, and the one that starts daemons.
	daemon() int
	relay() int
	launcher() int
	// killRelay returns once the mount serves again.
	killRelay()
	// replace moves the mount to another command, as an upgrade or a roll does.
	replace(argv []string) error
	// end unmounts, and returns what a person is told of it.
	end() (told string, lost bool)
	// inCrashLoop says whether that shows outside the log.
	inCrashLoop() bool
	log() string
}

// scene is a scenario's mount.
type scene struct {
	keeper
	t        *testing.T
	store    *harness.Store
	settings keep.Settings
	dir      string
}

// onBoth runs a scenario on a host and in a pod.
func onBoth(t *testing.T, daemon harness.Daemon, scenario func(*scene)) {
	t.Helper()
	t.Parallel()
	for name, newKeeper := range map[string]func(*testing.T) keeper{"host": newHost, "pod": newPod} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := harness.NewStore(t, daemon, nil)
			settings := keep.Settings{GiveUp: time.Minute, StartTimeout: time.Minute, Journal: relay.Limits{Memory: 64 << 20, Spill: 1 << 30}}
			scenario(&scene{keeper: newKeeper(t), t: t, store: store, settings: settings})
		})
	}
}

func (s *scene) must(err error) {
	s.t.Helper()
	harness.Check(s.t, err)
}

// behind puts a shell script before the daemon, which it finds in "$@". It runs in the store's Home.
func (s *scene) behind(script string) []string {
	return append([]string{"sh", "-c", `cd "$0"; ` + script, s.store.Home}, s.store.Argv...)
}

// mount starts a command that stands for the store's daemon.
func (s *scene) mount(argv []string) {
	s.t.Helper()
	s.must(s.tryMount(argv))
}

func (s *scene) tryMount(argv []string) (err error) {
	store := *s.store
	store.Argv = argv
	s.dir, err = s.start(&store, s.settings)
	return err
}

// begin leaves a new file open, with text that only the daemon and the journal have.
func (s *scene) begin() *os.File {
	s.t.Helper()
	file, err := harness.Open(filepath.Join(s.dir, "file"), unix.O_WRONLY|unix.O_CREAT, 0o644)
	s.must(err)
	s.t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString("begun")
	s.must(err)
	return file
}

// complete requires that the file from begin still works, and that all of it is stored. It returns what the ending told.
func (s *scene) complete(file *os.File) string {
	s.t.Helper()
	_, err := file.WriteString("+end")
	s.must(errors.Join(err, file.Close()))
	told, lost := s.end()
	if lost {
		s.t.Fatal("the ending reports a loss: " + told)
	}
	s.must(s.store.Holds(harness.Tree{"file": []byte("begun+end")}))
	return told
}

func (s *scene) signal(pid int, signal syscall.Signal) {
	s.t.Helper()
	if pid <= 0 {
		s.t.Fatalf("there is no process to send %v", signal)
	}
	s.must(syscall.Kill(pid, signal))
}

// killDaemon returns once another has answered a call.
func (s *scene) killDaemon() {
	s.t.Helper()
	pid := s.daemon()
	s.signal(pid, syscall.SIGKILL)
	s.await("the daemon is gone", func() bool { return !harness.Alive(pid) })
	s.must(s.call())
}

// call makes one that no cache can answer.
func (s *scene) call() error { return unix.Statfs(s.dir, new(unix.Statfs_t)) }

func (s *scene) await(what string, holds func() bool) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if !holds() {
			return fmt.Errorf("it does not hold that %s", what)
		}
		return nil
	})
}

func (s *scene) awaitLog(text string) {
	s.t.Helper()
	s.await("the log says "+text, func() bool { return strings.Contains(s.log(), text) })
}

func (s *scene) has(text string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

func (s *scene) marker(name string) string { return filepath.Join(s.store.Home, name) }
