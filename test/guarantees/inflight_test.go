package guarantees

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// flight is an operation that the daemon dies over.
type flight struct {
	title string
	// op and name pick the request that the daemon dies at.
	op   scripted.Op
	name string
	// open is held open for appending meanwhile, and passed to do.
	open string
	do   func(s scene, file *os.File) error
	// errno is the true outcome. gone and now say how the store changes.
	errno unix.Errno
	gone  []string
	now   harness.Tree
}

func flightSeed() harness.Tree {
	return files("a", "AAA", "b", "BB", "empty/", "", "full/", "", "full/c", "C")
}

func move(from, to string, flags uint) func(scene, *os.File) error {
	return func(s scene, _ *os.File) error {
		return unix.Renameat2(unix.AT_FDCWD, s.Path(from), unix.AT_FDCWD, s.Path(to), flags)
	}
}

func onPath(name string, f func(string) error) func(scene, *os.File) error {
	return func(s scene, _ *os.File) error { return f(s.Path(name)) }
}

// thenReads checks that the open file is still the same one after a change.
func thenReads(change func(scene, *os.File) error, want string) func(scene, *os.File) error {
	return func(s scene, file *os.File) error {
		err := change(s, file)
		s.reads(file, want)
		return err
	}
}

func nameFlights() []flight {
	return []flight{
		{title: "mkdir", op: scripted.Mkdir, now: files("new/", ""), do: onPath("new", func(p string) error { return unix.Mkdir(p, 0o755) })},
		{title: "mknod", op: scripted.Mknod, now: files("new", ""), do: onPath("new", func(p string) error { return unix.Mkfifo(p, 0o644) })},
		{title: "symlink", op: scripted.Symlink, now: files("new", "a"), do: onPath("new", func(p string) error { return unix.Symlink("a", p) })},
		{title: "link", op: scripted.Link, now: files("new", "AAA"), do: func(s scene, _ *os.File) error { return unix.Link(s.Path("a"), s.Path("new")) }},
		{title: "O_EXCL", op: scripted.Create, now: files("new", "text"), do: func(s scene, _ *os.File) error {
			file := s.open("new", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
			s.write(file, "text")
			return file.Close()
		}},
		{title: "unlink", op: scripted.Unlink, gone: []string{"a"}, do: onPath("a", unix.Unlink)},
		{title: "unlink of an open file", op: scripted.Rename, open: "a", gone: []string{"a"}, do: thenReads(onPath("a", unix.Unlink), "AAA")},
		{title: "last close of an unlinked file", op: scripted.Unlink, open: "a", gone: []string{"a"}, do: onPath("a", unix.Unlink)},
		{title: "rmdir", op: scripted.Rmdir, gone: []string{"empty/"}, do: onPath("empty", unix.Rmdir)},
		{title: "rmdir of a full folder", op: scripted.Rmdir, errno: unix.ENOTEMPTY, do: onPath("full", unix.Rmdir)},
	}
}

func renameFlights() []flight {
	a, moved := []string{"a"}, []string{"full/", "full/c"}
	return []flight{
		{title: "rename", op: scripted.Rename, gone: a, now: files("full/new", "AAA"), do: move("a", "full/new", 0)},
		{title: "rename of an open file", op: scripted.Rename, open: "a", gone: a, now: files("new", "AAA"), do: thenReads(move("a", "new", 0), "AAA")},
		{title: "rename over a file", op: scripted.Rename, gone: a, now: files("b", "AAA"), do: move("a", "b", 0)},
		{title: "rename over an open file", op: scripted.Rename, name: "a", open: "b", gone: a, now: files("b", "AAA"), do: thenReads(move("a", "b", 0), "BB")},
		{title: "first step of a rename over an open file", op: scripted.Rename, open: "b", gone: a, now: files("b", "AAA"), do: thenReads(move("a", "b", 0), "BB")},
		{
			title: "rename of a folder with an open file", op: scripted.Rename, open: "full/c",
			gone: moved, now: files("empty/c", "C"), do: thenReads(move("full", "empty", 0), "C"),
		},
		{title: "rename over a full folder", op: scripted.Rename, errno: unix.ENOTEMPTY, do: move("empty", "full", 0)},
		{title: "RENAME_NOREPLACE", op: scripted.Rename, gone: a, now: files("new", "AAA"), do: move("a", "new", unix.RENAME_NOREPLACE)},
		{title: "RENAME_EXCHANGE", op: scripted.Rename, now: files("a", "BB", "b", "AAA"), do: move("a", "b", unix.RENAME_EXCHANGE)},
		{
			title: "RENAME_EXCHANGE of an open file", op: scripted.Rename, open: "a",
			now: files("a", "BB", "b", "AAA"), do: thenReads(move("a", "b", unix.RENAME_EXCHANGE), "AAA"),
		},
	}
}

func dataFlights() []flight {
	appendThen := func(next func(*os.File) error) func(scene, *os.File) error {
		return func(s scene, file *os.File) error { s.write(file, "+1"); return next(file) }
	}
	again := func(file *os.File) error { _, err := file.WriteString("+2"); return err }
	return []flight{
		{title: "append", op: scripted.Write, open: "a", now: files("a", "AAA+1+2"), do: appendThen(again)},
		{title: "fsync", op: scripted.Fsync, open: "a", now: files("a", "AAA+1"), do: appendThen((*os.File).Sync)},
		{title: "close", op: scripted.Flush, open: "a", now: files("a", "AAA+1"), do: appendThen(func(*os.File) error { return nil })},
		{title: "truncate", op: scripted.Setattr, open: "a", now: files("a", "A+2"), do: appendThen(func(file *os.File) error {
			return errors.Join(file.Truncate(1), again(file))
		})},
		{title: "fallocate", op: scripted.Fallocate, open: "a", now: files("a", "AAA\x00\x00"), do: func(_ scene, file *os.File) error {
			return unix.Fallocate(fd(file), 0, 0, 5)
		}},
		{title: "O_TRUNC", op: scripted.Open, now: files("a", "z"), do: onPath("a", func(p string) error { return harness.WriteFile(p, []byte("z")) })},
	}
}

func attributeFlights() []flight {
	// Each starts with user.old set, and ends with the stored attribute as wanted.
	change := func(attribute, want string, f func(path string) error) func(scene, *os.File) error {
		return func(s scene, _ *os.File) error {
			s.must(unix.Setxattr(s.Store.Path("a"), "user.old", []byte("old"), 0))
			err := f(s.Path("a"))
			if got := xattr(s.Store.Path("a"), attribute); got != want {
				s.t.Errorf("the stored %s is %q, want %q", attribute, got, want)
			}
			return err
		}
	}
	create := func(attribute string) func(string) error {
		return func(p string) error { return unix.Setxattr(p, attribute, []byte("new"), unix.XATTR_CREATE) }
	}
	remove := func(attribute string) func(string) error {
		return func(p string) error { return unix.Removexattr(p, attribute) }
	}
	absent := unix.ENODATA.Error()
	return []flight{
		{title: "XATTR_CREATE", op: scripted.Setxattr, do: change("user.new", "new", create("user.new"))},
		{title: "XATTR_CREATE of an existing one", op: scripted.Setxattr, errno: unix.EEXIST, do: change("user.old", "old", create("user.old"))},
		{title: "removexattr", op: scripted.Removexattr, name: "user.old", do: change("user.old", absent, remove("user.old"))},
		{title: "removexattr of a missing one", op: scripted.Removexattr, name: "user.new", errno: unix.ENODATA, do: change("user.new", absent, remove("user.new"))},
	}
}

// xattr returns an attribute's value, or the text of the error.
func xattr(path, attribute string) string {
	buf := make([]byte, 4096)
	n, err := unix.Getxattr(path, attribute, buf)
	if err != nil {
		return err.Error()
	}
	return string(buf[:n])
}

func TestOperationInFlightTakesEffectOnceAndReportsItsOutcome(t *testing.T) {
	for _, flights := range [][]flight{nameFlights(), renameFlights(), dataFlights(), attributeFlights()} {
		for _, f := range flights {
			for _, action := range []scripted.Action{scripted.DieBefore, scripted.DieAfter} {
				t.Run(fmt.Sprintf("%s/%s", f.title, action), func(t *testing.T) {
					f.fly(kept(t, scripted.Daemon(), flightSeed()), action)
				})
			}
		}
	}
}

func (f flight) fly(s scene, action scripted.Action) {
	var file *os.File
	if f.open != "" {
		file = s.open(f.open, unix.O_RDWR|unix.O_APPEND)
	}
	s.must(s.control().Arm(scripted.Trap{Op: f.op, Name: f.name, Action: action}))
	if err := f.do(s, file); f.errno != 0 {
		s.fails(f.title, err, f.errno)
	} else {
		s.must(err)
	}
	if file != nil {
		s.must(file.Close())
	}
	harness.Eventually(s.t, s.control().Sprung)
	s.await(func(now harness.Status) bool { return now.Restarts == 1 && now.Whole() })
	want := flightSeed()
	for _, name := range f.gone {
		delete(want, name)
	}
	maps.Copy(want, f.now)
	s.stores(want)
	seen, err := harness.ReadTree(s.Dir)
	s.must(errors.Join(err, seen.Match(want)))
}

func TestPlainMountReportsFailureForAnAppliedOperation(t *testing.T) {
	s := newScene(t, scripted.Daemon(), nil, harness.Options{Plain: true})
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.DieAfter}))
	s.fails("mkdir", unix.Mkdir(s.Path("new"), 0o755), unix.ECONNABORTED)
	s.stores(files("new/", ""))
}
