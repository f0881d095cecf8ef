package guarantees

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// cutShort kills a gated daemon in the middle of a change, while a scripted daemon holds
// one step of it. It lets tear see or alter the store before the next daemon starts,
// and requires the change to succeed.
func (s scene) cutShort(control scripted.Control, step scripted.Trap, change func() error, tear func()) {
	s.t.Helper()
	step.Action = scripted.Hold
	s.must(control.Arm(step))
	c := call(change)
	harness.Eventually(s.t, control.Sprung)
	s.must(harness.WriteFile(gatePath(s.Store), nil))
	before, err := s.Kill(harness.RoleDaemon)
	s.must(err)
	// A daemon that waits for the held step cannot exit until that is answered.
	if control != s.control() {
		s.must(control.Release())
	}
	s.await(func(now harness.Status) bool { return now.State != harness.Serving && !harness.Alive(before.DaemonPID) })
	tear()
	s.stillWaits(c)
	s.bringBack()
	s.must(s.result(c))
}

// endsAs checks both what is stored and what applications see.
func (s scene) endsAs(want harness.Tree) {
	s.t.Helper()
	s.stores(want)
	seen, err := harness.ReadTree(s.Dir)
	s.must(errors.Join(err, seen.Match(want)))
}

func TestHalfRenamedFolderIsMovedToTheEnd(t *testing.T) {
	folder := func(name string) harness.Tree {
		return files(name+"/", "", name+"/a", "A", name+"/b", "B", name+"/sub/", "", name+"/sub/c", "C", name+"/sub/d", "D")
	}
	// An object store's daemon copies each entry, and then deletes the original.
	for _, c := range []struct {
		title   string
		copied  harness.Tree
		deleted []string
	}{
		{"one file moved and one copied", files("new/a", "A", "new/b", "B"), []string{"a"}},
		{"a subfolder half moved", files("new/sub/c", "C"), []string{"sub/c"}},
		{"only the old folder left", folder("new"), []string{"a", "b", "sub/c", "sub/d", "sub"}},
	} {
		t.Run(c.title, func(t *testing.T) {
			s := kept(t, gated(scripted.Daemon()), folder("old"))
			file := s.open("old/sub/d", unix.O_RDWR|unix.O_APPEND)
			rename := func() error { return unix.Rename(s.Path("old"), s.Path("new")) }
			s.cutShort(s.control(), scripted.Trap{Op: scripted.Rename}, rename, func() {
				s.must(c.copied.Write(s.Store.Dir))
				// A copy keeps its time, by which the open file is recognised.
				if _, copied := c.copied["new/sub/d"]; copied {
					info, err := os.Stat(s.Store.Path("old/sub/d"))
					s.must(err)
					s.must(os.Chtimes(s.Store.Path("new/sub/d"), info.ModTime(), info.ModTime()))
				}
				for _, name := range c.deleted {
					s.must(os.Remove(s.Store.Path("old/" + name)))
				}
			})
			s.write(file, "+1")
			s.must(file.Close())
			want := folder("new")
			want["new/sub/d"] = []byte("D+1")
			s.endsAs(want)
		})
	}
}

// fuse2fs renames by linking and unlinking. To rename one link of a file over another does nothing.
func TestRenameThatWasLeftAsTwoLinksIsMadeToTheEnd(t *testing.T) {
	for title, prepare := range map[string]func(s scene) error{
		"stored file":    func(s scene) error { return os.WriteFile(s.Store.Path("from"), []byte("text"), 0o644) },
		"stored symlink": func(s scene) error { return os.Symlink("text", s.Store.Path("from")) },
		"new file":       func(s scene) error { return harness.WriteFile(s.Path("from"), []byte("text")) },
		"new link":       func(s scene) error { return os.Link(s.Path("other"), s.Path("from")) },
	} {
		for _, to := range []string{"free", "taken"} {
			t.Run(title+" to "+to, func(t *testing.T) {
				want := files("other", "text", "taken", "old")
				s := kept(t, gated(scripted.Daemon()), want)
				s.must(prepare(s))
				rename := func() error { return unix.Rename(s.Path("from"), s.Path(to)) }
				s.cutShort(s.control(), scripted.Trap{Op: scripted.Rename}, rename, func() {
					s.must(errors.Join(os.RemoveAll(s.Store.Path(to)), os.Link(s.Store.Path("from"), s.Store.Path(to))))
				})
				if _, err := os.Lstat(s.Store.Path("from")); !errors.Is(err, os.ErrNotExist) {
					t.Fatalf("the store still has the old name: %v", err)
				}
				want[to] = []byte("text")
				s.endsAs(want)
			})
		}
	}
}
