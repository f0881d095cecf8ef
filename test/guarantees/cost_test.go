package guarantees

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// messages returns how many the relay sends, to the daemon and to the kernel, during a job.
func (s scene) messages(job func()) int {
	s.t.Helper()
	path := fmt.Sprintf("/proc/%d/io", s.status().RelayPID)
	writes := func() (count int) {
		text, err := os.ReadFile(path)
		s.must(err)
		_, rest, _ := strings.Cut(string(text), "syscw:")
		_, err = fmt.Sscan(rest, &count)
		s.must(err)
		return count
	}
	before := writes()
	job()
	return writes() - before
}

func TestRemovingAHardLinkCostsTheSameHoweverManyThereAre(t *testing.T) {
	const links, mostForEach = 200, 20
	for _, daemon := range []harness.Daemon{harness.Gocryptfs(), harness.FuseOverlayfs()} {
		t.Run(daemon.Name, func(t *testing.T) {
			s := kept(t, daemon, nil)
			s.must(harness.WriteFile(s.Path("file"), []byte("text")))
			for i := range links {
				s.must(unix.Link(s.Path("file"), s.Path(strconv.Itoa(i))))
			}
			sent := s.messages(func() {
				for i := range links {
					s.must(unix.Unlink(s.Path(strconv.Itoa(i))))
				}
			})
			if sent > links*mostForEach {
				t.Errorf("removing %d links took %d messages", links, sent)
			}
			s.shows("file", "text")
		})
	}
}

func TestOpenFileKeepsItsLastNameThoughAnotherClientRemovedTheOthers(t *testing.T) {
	s := kept(t, harness.Dummyfs(), files("a", "text"))
	file := s.open("a", unix.O_RDONLY)
	s.must(errors.Join(unix.Link(s.Path("a"), s.Path("b")), unix.Link(s.Path("a"), s.Path("c"))))
	s.must(errors.Join(unix.Unlink(s.Store.Path("b")), unix.Unlink(s.Store.Path("c")), unix.Unlink(s.Path("a"))))
	s.crash()
	s.reads(file, "text")
}

func TestDaemonWithoutFlushIsAskedOnce(t *testing.T) {
	const closes = 200
	s := kept(t, harness.Bindfs(), files("file", "text"))
	file := s.open("file", unix.O_RDONLY)
	sent := s.messages(func() {
		for range closes {
			other, err := unix.Dup(fd(file))
			s.must(errors.Join(err, unix.Close(other)))
		}
	})
	if sent > closes*3/2 {
		t.Errorf("%d closes took %d messages", closes, sent)
	}
}

func TestDaemonThatStoresAtOnceGetsWritesOfManyPages(t *testing.T) {
	const pages = 1024
	s := kept(t, harness.Bindfs(), nil)
	data := harness.Noise(1, pages*os.Getpagesize())
	if sent := s.messages(func() { s.must(harness.WriteFile(s.Path("file"), data)) }); sent > pages {
		t.Errorf("writing %d pages took %d messages", pages, sent)
	}
	s.stores(harness.Tree{"file": data})
}

// Load can only make the processes run less often, so it cannot fail this.
func TestIdleMountComesToRest(t *testing.T) {
	t.Parallel()
	s := kept(t, harness.Bindfs(), nil)
	s.must(harness.WriteFile(s.Path("file"), []byte("text")))
	status := s.status()
	// Each thread's line changes whenever that has run.
	runs := func() (all string) {
		for _, pid := range []int{s.Foreground.PID, status.HolderPID, status.RelayPID} {
			threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
			s.must(err)
			for _, thread := range threads {
				line, _ := os.ReadFile(thread) // It may have exited.
				all += string(line)
			}
		}
		return all
	}
	if runs() == "" {
		harness.Skip(t, "needs a kernel with schedstat")
	}
	harness.Eventually(t, func() error {
		before := runs()
		if time.Sleep(time.Second); runs() != before {
			return errors.New("a process of the mount wakes up in every second")
		}
		return nil
	})
}
