package guarantees

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// manyFiles is more than the relay opens again before it serves.
const manyFiles = 100

func numbered(i int) string { return fmt.Sprintf("folder/%03d", i) }

// numberedFiles each hold their own name.
func numberedFiles() harness.Tree {
	tree := harness.Tree{"folder/": nil}
	for i := range manyFiles {
		tree[numbered(i)] = []byte(numbered(i))
	}
	return tree
}

func (s scene) openNumbered(flags int) (open []*os.File) {
	s.t.Helper()
	for i := range manyFiles {
		open = append(open, s.open(numbered(i), flags))
	}
	return open
}

// killAndHoldAnOpen returns once the next daemon is stuck in the first OPEN that it gets.
func (s scene) killAndHoldAnOpen() {
	s.t.Helper()
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Open, Action: scripted.Hold}))
	_, err := s.Kill(harness.RoleDaemon)
	s.must(err)
	harness.Eventually(s.t, s.control().Sprung)
}

func TestCallAfterAKillWaitsOnlyForTheFilesThatItNeeds(t *testing.T) {
	s := kept(t, scripted.Daemon(), numberedFiles())
	open := s.openNumbered(unix.O_RDONLY)
	s.killAndHoldAnOpen()
	s.must(s.result(call(func() error {
		_, err := reread(open[manyFiles-1])
		return errors.Join(err, harness.WriteFile(s.Path("new"), nil))
	})))

	// A change to their folder needs all of them.
	renaming := call(func() error { return unix.Rename(s.Path("folder"), s.Path("moved")) })
	s.await(func(now harness.Status) bool { return now.OldestRequest == "RENAME" && now.OldestRequestMs > 100 })
	if s.stillWaits(renaming); len(s.calls(scripted.Rename)) > 0 {
		t.Fatal("the folder was renamed before its files were open again")
	}
	s.must(errors.Join(s.control().Release(), s.result(renaming)))

	// Those that nobody has used are open too, and so outlive their names.
	s.must(os.RemoveAll(s.Store.Path("moved")))
	for i, file := range open {
		got := make([]byte, len(numbered(i)))
		_, err := file.ReadAt(got, 0)
		s.must(errors.Join(err, harness.SameBytes(got, []byte(numbered(i)))))
	}
}

func TestLockOfOneOfManyOpenFilesIsTakenBeforeAnyCallIsServed(t *testing.T) {
	s := kept(t, scripted.Daemon(), numberedFiles())
	open := s.openNumbered(unix.O_RDWR)
	s.must(unix.Flock(fd(open[manyFiles-1]), unix.LOCK_EX))
	s.killAndHoldAnOpen()
	asking := call(func() error { return unix.Statfs(s.Dir, new(unix.Statfs_t)) })
	s.await(func(now harness.Status) bool { return now.OldestRequestMs > 100 })
	if opens := len(s.calls(scripted.Open)); opens != manyFiles+1 {
		t.Errorf("the new daemon got %d opens, want only that of the locked file", opens-manyFiles)
	}
	s.must(errors.Join(s.control().Release(), s.result(asking)))
}

// The end of a mapping releases a file with no FLUSH, which would have waited for it to be open again.
func TestFileThatIsReleasedWhileItIsOpenedAgainIsClosedInTheDaemon(t *testing.T) {
	s := kept(t, scripted.Daemon(), numberedFiles())
	var mappings [][]byte
	for _, file := range s.openNumbered(unix.O_RDONLY) {
		mapping, err := unix.Mmap(fd(file), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
		s.must(errors.Join(err, file.Close()))
		mappings = append(mappings, mapping)
	}
	s.killAndHoldAnOpen()
	for _, mapping := range mappings {
		s.must(unix.Munmap(mapping))
	}
	s.await(func(now harness.Status) bool { return now.Handles == 1 })
	s.must(s.control().Release())
	daemon := s.await(func(now harness.Status) bool { return now.Handles == 0 && now.Whole() }).DaemonPID
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", daemon))
	s.must(err)
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, s.Store.Path("folder")+"/") {
			t.Errorf("the daemon still has %s open", target)
		}
	}
}

func TestManyOpenFilesKeepTheirWritesThroughKillsInARow(t *testing.T) {
	acrossKills(t, []harness.Daemon{harness.Dummyfs(), scripted.Daemon()}, numberedFiles(), func(s scene) {
		want, open := numberedFiles(), s.openNumbered(unix.O_WRONLY|unix.O_APPEND)
		for round := range 2 {
			for i := round; i < manyFiles; i += 10 {
				s.write(open[i], "+")
				want[numbered(i)] = append(want[numbered(i)], '+')
			}
			_, err := s.Kill(s.victim)
			s.must(err)
		}
		for _, file := range open {
			s.must(file.Close())
		}
		s.stores(want)
	})
}
