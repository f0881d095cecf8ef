package lazyfs

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) {
	os.Exit(harness.Isolate(harness.Config{NoBinary: true, Helpers: []harness.Helper{Helper()}}, m.Run))
}

func writeAndSync(t *testing.T, path string) {
	t.Helper()
	file, err := harness.Open(path, unix.O_WRONLY|unix.O_CREAT, 0o644)
	harness.Check(t, err)
	_, err = file.WriteString("synced")
	harness.Check(t, errors.Join(err, file.Sync(), file.Close()))
}

func TestWhatAKillLeaves(t *testing.T) {
	for habit, want := range map[Habit]harness.Tree{
		AtExit:  {},
		Lying:   {},
		OnFsync: {"closed": nil, "synced": []byte("synced")},
	} {
		t.Run(string(habit), func(t *testing.T) {
			m := harness.Plain(t, Daemon(habit))
			harness.Check(t, harness.WriteFile(m.Path("closed"), []byte("closed")))
			writeAndSync(t, m.Path("synced"))
			harness.Check(t, os.Mkdir(m.Path("later"), 0o755))
			_, err := m.Kill(harness.RoleDaemon)
			harness.Check(t, errors.Join(err, m.Store.Holds(want)))
		})
	}
}

func TestAClosedFileIsStoredAfterAWhile(t *testing.T) {
	m := harness.Plain(t, Daemon(AfterClose))
	writeAndSync(t, m.Path("file"))
	harness.Eventually(t, func() error { return m.Store.Holds(harness.Tree{"file": []byte("synced")}) })
}

func TestEveryCleanEndSaves(t *testing.T) {
	ends := map[string]func(*harness.Mount) error{
		"unmount": (*harness.Mount).Unmount,
		"SIGTERM": func(m *harness.Mount) error {
			m.Foreground.Signal(syscall.SIGTERM)
			_, err := m.Foreground.Wait(harness.Patience)
			return err
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			m := harness.Plain(t, SlowArchive(50*time.Millisecond))
			when := time.Unix(1e9, 5)
			harness.Check(t, errors.Join(
				os.Mkdir(m.Path("d"), 0o755), harness.WriteFile(m.Path("a"), []byte("abcdef")), os.Truncate(m.Path("a"), 3),
				os.Rename(m.Path("a"), m.Path("d/a")), os.Link(m.Path("d/a"), m.Path("b")), os.Symlink("b", m.Path("c")),
				os.Chown(m.Path("b"), 7, 8), os.Chmod(m.Path("b"), 0o640), os.Chtimes(m.Path("b"), when, when),
				unix.Setxattr(m.Path("b"), "user.k", []byte("v"), 0)))
			harness.Check(t, end(m))
			harness.Check(t, m.Store.Holds(harness.Tree{"d/": nil, "d/a": []byte("abc"), "b": []byte("abc"), "c": []byte("b")}))

			path := harness.NewMount(t, m.Store, harness.Options{Plain: true}).Path("d/a")
			var stat unix.Stat_t
			value := make([]byte, 1)
			_, err := unix.Getxattr(path, "user.k", value)
			harness.Check(t, errors.Join(err, unix.Stat(path, &stat)))
			if stat.Nlink != 2 || stat.Uid != 7 || stat.Gid != 8 || stat.Mode&0o777 != 0o640 || stat.Mtim.Nano() != when.UnixNano() || value[0] != 'v' {
				t.Errorf("the stored file has %+v and the attribute %q", stat, value)
			}
		})
	}
}

func TestAKillDuringASlowSaveDestroysTheArchive(t *testing.T) {
	m := harness.Plain(t, SlowArchive(time.Hour))
	writeAndSync(t, m.Path("file"))
	m.Foreground.Signal(syscall.SIGTERM)
	harness.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(m.Store.Home, "lazyfs", indexName))
		return err
	})
	_, err := m.Kill(harness.RoleDaemon)
	harness.Check(t, err)
	if tree, err := m.Store.Read(); err == nil {
		t.Errorf("the store still opens, and has %v", tree)
	}
}
