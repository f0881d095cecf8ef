package fussyfs_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) {
	os.Exit(harness.Isolate(harness.Config{NoBinary: true, Helpers: []harness.Helper{fussyfs.Helper()}}, m.Run))
}

func approvedMount(t *testing.T, habit fussyfs.Habit) *harness.Mount {
	t.Helper()
	m := harness.Plain(t, fussyfs.Daemon(habit))
	harness.Eventually(t, func() error {
		if n := fussyfs.Approvals(m.Store); n != 1 {
			return fmt.Errorf("%d runs have approved", n)
		}
		return nil
	})
	return m
}

func wantExit(t *testing.T, m *harness.Mount, want int) {
	t.Helper()
	if code, err := m.Foreground.Wait(harness.Patience); code != want || err != nil {
		t.Fatalf("the exit status is %d (%v), want %d", code, err, want)
	}
}

func wantRefusal(t *testing.T, store *harness.Store, covered harness.Tree, reason string) {
	t.Helper()
	m, err := harness.Start(store, harness.Options{Plain: true, Covered: covered})
	if err == nil {
		t.Fatal(errors.Join(errors.New("the daemon mounted"), m.Close()))
	}
	if !strings.Contains(err.Error(), reason) {
		t.Errorf("want %q in: %v", reason, err)
	}
}

// No habit asks for more than a plain mount gives, so a failure under Belay is Belay's.
func TestEveryHabitIsContentWithAPlainMount(t *testing.T) {
	for _, habit := range fussyfs.Habits() {
		t.Run(string(habit), func(t *testing.T) {
			m := approvedMount(t, habit)
			want := harness.Tree{"d/": nil, "d/file": harness.Noise(1, 300_000)}
			harness.Check(t, errors.Join(want.Write(m.Dir), m.Unmount(), m.Store.Holds(want)))
			if strings.Contains(m.Log(), harness.Password) {
				t.Error("the password is on the screen")
			}
		})
	}
}

func TestStoreThatIsMountedIsRefused(t *testing.T) {
	wantRefusal(t, approvedMount(t, fussyfs.GuardsItsSource).Store, nil, "already mounted")
}

func TestFolderWithFilesIsRefused(t *testing.T) {
	wantRefusal(t, harness.NewStore(t, fussyfs.Daemon(fussyfs.WantsABareFolder), nil), harness.Tree{"file": nil}, "not empty")
}

func TestStartAfterAKillIsRefusedForTheTempFolder(t *testing.T) {
	m := approvedMount(t, fussyfs.WantsAnEmptyTempFolder)
	_, err := m.Kill(harness.RoleDaemon)
	harness.Check(t, err)
	wantRefusal(t, m.Store, nil, "not empty")
}

func TestStartWithoutThePasswordIsRefused(t *testing.T) {
	for _, habit := range []fussyfs.Habit{fussyfs.PasswordFromFile, fussyfs.PasswordFromStdin, fussyfs.PasswordFromTerminal} {
		store := harness.NewStore(t, fussyfs.Daemon(habit), nil)
		store.Password = ""
		wantRefusal(t, store, nil, "read the password")
	}
}

func TestAnotherInodeAtTheMountPointIsFatal(t *testing.T) {
	m := approvedMount(t, fussyfs.WatchesItsInode)
	harness.Check(t, unix.Mount(m.Store.Dir, m.Dir, "", unix.MS_BIND, ""))
	wantExit(t, m, 128+int(syscall.SIGKILL))
}

func TestIdleUnmountWaitsForTheLastClose(t *testing.T) {
	m := approvedMount(t, fussyfs.UnmountsWhenIdle)
	file, err := harness.Open(m.Path("file"), unix.O_WRONLY|unix.O_CREAT, 0o644)
	harness.Check(t, errors.Join(err, fussyfs.Idle(m.Store)))
	harness.Eventually(t, func() error {
		if !strings.Contains(m.Log(), fussyfs.Busy) {
			return errors.New("the daemon has not found its mount busy")
		}
		return nil
	})
	harness.Check(t, file.Close())
	wantExit(t, m, 0)
	if harness.Mounted(m.Dir) {
		t.Error("the mount is left")
	}
}

func TestCleanUpRemovesABusyMount(t *testing.T) {
	m := approvedMount(t, fussyfs.CleansUp)
	file, err := harness.Open(m.Path("file"), unix.O_WRONLY|unix.O_CREAT, 0o644)
	harness.Check(t, err)
	defer func() { _ = file.Close() }()
	m.Foreground.Signal(syscall.SIGTERM)
	wantExit(t, m, 1)
	if harness.Mounted(m.Dir) {
		t.Error("the mount is left")
	}
}
