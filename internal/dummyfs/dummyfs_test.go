package dummyfs_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/dummyfs"
	"github.com/belay-storage/belay/test/harness"
)

// daemon serves from the test binary, so that the race detector watches it.
func daemon() harness.Helper {
	return harness.Helper{Name: "dummyfs", Run: func(args []string) error {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		return dummyfs.Serve(ctx, dummyfs.Config{Backing: args[0], Mountpoint: args[1], Log: os.Stderr})
	}}
}

func TestMain(m *testing.M) { harness.Main(m, daemon()) }

func mountBacked(t *testing.T) *harness.Mount {
	t.Helper()
	return harness.Plain(t, harness.Daemon{Name: "backed", Configure: func(s *harness.Store) error {
		s.Argv = daemon().Argv(s.Dir, "{}")
		return nil
	}})
}

// written returns the new file "file", open, after writing text to it.
func written(t *testing.T, m *harness.Mount, text string) *os.File {
	t.Helper()
	file, err := harness.Open(m.Path("file"), unix.O_RDWR|unix.O_CREAT, 0o644)
	harness.Check(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.WriteString(text)
	harness.Check(t, err)
	return file
}

func holds(path, want string) error {
	got, err := harness.ReadFile(path)
	return errors.Join(err, harness.SameBytes(got, []byte(want)))
}

// statAfresh asks the daemon, not the kernel's cache.
func statAfresh(t *testing.T, path string) unix.Statx_t {
	t.Helper()
	var st unix.Statx_t
	harness.Check(t, unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st))
	return st
}

func expectCleanEnd(t *testing.T, m *harness.Mount) {
	t.Helper()
	code, err := m.Foreground.Wait(harness.Patience)
	if err != nil || code != 0 || m.Log() != "" || harness.Mounted(m.Dir) {
		t.Errorf("exit status %d (%v), log %q, mounted %t", code, err, m.Log(), harness.Mounted(m.Dir))
	}
}

func TestWithoutBackingItServesOneReadOnlyFile(t *testing.T) {
	m := harness.Plain(t, harness.Daemon{Name: "greeting", Configure: func(s *harness.Store) error {
		s.Argv = daemon().Argv("", "{}")
		return nil
	}})
	tree, err := harness.ReadTree(m.Dir)
	harness.Check(t, errors.Join(err, tree.Match(harness.Tree{"dummy-file.txt": []byte("Hello world!\n")})))
	if mode := statAfresh(t, m.Path("dummy-file.txt")).Mode; mode != unix.S_IFREG|0o444 {
		t.Errorf("the mode is %o", mode)
	}
	for _, name := range []string{"dummy-file.txt", "new"} {
		if err := harness.WriteFile(m.Path(name), nil); !errors.Is(err, unix.EROFS) {
			t.Errorf("writing %s gave %v, want EROFS", name, err)
		}
	}
	if !dummyfs.Mounted(m.Dir) {
		t.Error("the mount table does not show the subtype")
	}
	harness.Check(t, m.Unmount())
	expectCleanEnd(t, m)
}

func TestPosixSuite(t *testing.T) {
	m := mountBacked(t)
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		switch name {
		case "Tmpfile": // dummyfs has no O_TMPFILE.
		case "FcntlFlockLocksFile": // It expects one process's locks to conflict, which the kernel's do not.
		case "XAttrLarge": // It tests the backing file system's limit.
		default:
			t.Run(name, func(t *testing.T) {
				harness.Check(t, os.Mkdir(m.Path(name), 0o755))
				posixtest.All[name](t, m.Path(name))
			})
		}
	}
}

func TestBufferedWritesAreVisibleButNotStored(t *testing.T) {
	m := mountBacked(t)
	file := written(t, m, "hello")
	_, err := file.WriteAt([]byte("world, cut"), 7)
	harness.Check(t, errors.Join(err, file.Truncate(12), os.Link(m.Path("file"), m.Path("link"))))
	for _, name := range []string{"file", "link"} {
		harness.Check(t, holds(m.Path(name), "hello\x00\x00world"))
		if got, want := statAfresh(t, m.Path(name)), statAfresh(t, m.Store.Path(name)); got.Size != 12 || got.Ino != want.Ino {
			t.Errorf("%s has size %d and inode number %d, want 12 and %d", name, got.Size, got.Ino, want.Ino)
		}
	}
	harness.Check(t, holds(m.Store.Path("file"), string(make([]byte, 12))))
}

func TestWritesAreStoredBy(t *testing.T) {
	for name, act := range map[string]func(*os.File) error{
		"fsync": (*os.File).Sync,
		"close": (*os.File).Close,
		"a reader's fsync": func(file *os.File) error {
			reader, err := harness.Open(file.Name(), unix.O_RDONLY, 0)
			return errors.Join(err, reader.Sync(), reader.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := mountBacked(t)
			file := written(t, m, "hello")
			harness.Check(t, holds(m.Store.Path("file"), ""))
			harness.Check(t, act(file))
			harness.Check(t, holds(m.Store.Path("file"), "hello"))
		})
	}
}

func TestAKillLosesTheWritesSinceTheLastFsync(t *testing.T) {
	m := mountBacked(t)
	file := written(t, m, "synced")
	harness.Check(t, file.Sync())
	_, err := file.WriteString(", buffered")
	harness.Check(t, err)
	m.Foreground.Signal(syscall.SIGKILL)
	_, err = m.Foreground.Wait(harness.Patience)
	harness.Check(t, errors.Join(err, holds(m.Store.Path("file"), "synced")))
}

func TestSigtermStoresBuffersAndUnmountsThoughBusy(t *testing.T) {
	m := mountBacked(t)
	written(t, m, "hello")
	m.Foreground.Signal(syscall.SIGTERM)
	expectCleanEnd(t, m)
	harness.Check(t, holds(m.Store.Path("file"), "hello"))
}

func TestAMappingThatOutlivesItsDescriptorIsStored(t *testing.T) {
	m := mountBacked(t)
	file := written(t, m, "hello")
	mapped, err := unix.Mmap(int(file.Fd()), 0, 5, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	harness.Check(t, errors.Join(err, file.Close()))
	mapped[0] = 'j'
	harness.Check(t, unix.Munmap(mapped))
	harness.Eventually(t, func() error { return holds(m.Store.Path("file"), "jello") })
}

func TestAFileWithoutANameStillWorks(t *testing.T) {
	m := mountBacked(t)
	file := written(t, m, "hello")
	harness.Check(t, errors.Join(os.Remove(file.Name()), file.Chmod(0o600), file.Truncate(4), file.Sync()))
	info, err := file.Stat()
	if err != nil || info.Size() != 4 || info.Mode() != 0o600 {
		t.Errorf("fstat gave %v, %v", info, err)
	}
}

func TestStoringDoesNotUndoAChosenTime(t *testing.T) {
	m := mountBacked(t)
	file := written(t, m, "hello")
	chosen := time.Unix(1_000_000_000, 0)
	harness.Check(t, errors.Join(os.Chtimes(file.Name(), chosen, chosen), file.Close()))
	if got := statAfresh(t, m.Store.Path("file")).Mtime.Sec; got != chosen.Unix() {
		t.Errorf("the modification time is %d", got)
	}
}

func TestAFullStoreFailsTheFsyncUntilThereIsRoom(t *testing.T) {
	m := harness.Plain(t, harness.Daemon{Name: "small", Configure: func(s *harness.Store) error {
		s.Argv = daemon().Argv(s.Dir, "{}")
		return unix.Mount("tmpfs", s.Dir, "tmpfs", 0, "size=8k")
	}})
	defer func() { harness.Check(t, unix.Unmount(m.Store.Dir, unix.MNT_DETACH)) }()
	text := strings.Repeat("x", 64<<10)
	file := written(t, m, text)
	if err := file.Sync(); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("fsync gave %v, want ENOSPC", err)
	}
	harness.Check(t, unix.Mount("", m.Store.Dir, "", unix.MS_REMOUNT, "size=1m"))
	harness.Check(t, errors.Join(file.Close(), holds(m.Store.Path("file"), text)))
}

func TestCallsInAFolderSurviveItsRenames(t *testing.T) {
	m := mountBacked(t)
	harness.Check(t, harness.Tree{"a/b/file": nil}.Write(m.Dir))
	folder, err := unix.Open(m.Path("a/b"), unix.O_PATH|unix.O_CLOEXEC, 0)
	harness.Check(t, err)
	defer unix.Close(folder)
	var renames sync.WaitGroup
	defer renames.Wait()
	renames.Go(func() {
		for range 200 {
			if err := errors.Join(os.Rename(m.Path("a"), m.Path("z")), os.Rename(m.Path("z"), m.Path("a"))); err != nil {
				t.Error(err)
			}
		}
	})
	for range 1000 {
		harness.Check(t, unix.Fchmodat(folder, "file", 0o600, 0))
	}
}

func TestBadArgumentsAreExplained(t *testing.T) {
	folder := t.TempDir()
	file, missing := filepath.Join(folder, "file"), filepath.Join(folder, "missing")
	harness.Check(t, os.WriteFile(file, nil, 0o600))
	harness.Require(t)
	for want, args := range map[string][]string{
		"mount point: stat " + missing: {"", missing},
		file + " is not a folder":      {"", file},
		"backing folder " + missing:    {missing, folder},
	} {
		if result, _ := harness.Run(harness.Command{Argv: daemon().Argv(args...)}); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%q gave %+v, want %q", args, result, want)
		}
	}
}
