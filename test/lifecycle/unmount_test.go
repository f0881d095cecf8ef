package lifecycle

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// slowUploads is rclone with a write cache that uploads only after the given delay.
func slowUploads(delay string) harness.Daemon {
	return with(harness.RcloneCached(), "--vfs-write-back", delay)
}

func TestUnmountEndsEveryDaemon(t *testing.T) {
	for _, daemon := range harness.Daemons() {
		t.Run(daemon.Name, func(t *testing.T) {
			m := harness.Kept(t, daemon)
			must(control(m, "unmount"))(t)
			wantGone(t, m)
			wantExit(t, m.Foreground, 0)
		})
	}
}

func TestForcedEndStoresWhatIsOpen(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *harness.Mount){
		"SIGINT":  func(_ *testing.T, m *harness.Mount) { m.Foreground.Signal(syscall.SIGINT) },
		"SIGTERM": func(_ *testing.T, m *harness.Mount) { m.Foreground.Signal(syscall.SIGTERM) },
		"--force": func(t *testing.T, m *harness.Mount) { must(control(m, "unmount", "--force"))(t) },
		"SIGTERM to the holder": func(t *testing.T, m *harness.Mount) {
			signal(t, must(m.Status())(t).HolderPID, syscall.SIGTERM)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := harness.Kept(t, harness.Dummyfs())
			file := writeAndHold(t, m.Path("file"), []byte("written and mapped"))
			mapped := must(unix.Mmap(int(file.Fd()), 0, 7, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
			defer func() { _ = unix.Munmap(mapped) }()
			copy(mapped, "WRITTEN")
			end(t, m)
			wantExit(t, m.Foreground, 0)
			wantGone(t, m)
			wantStored(t, m, "file", []byte("WRITTEN and mapped"))
			if _, err := file.WriteString("late"); err == nil {
				t.Error("a write after the unmount succeeds")
			}
		})
	}
}

func TestUnmountRefusesABusyMount(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	file := writeAndHold(t, m.Path("file"), []byte("one "))
	wantRefusal(t, m, []string{"unmount"}, "busy", "--force")
	must(file.WriteString("two"))(t)
	harness.Check(t, errors.Join(file.Close(), m.Unmount()))
	wantStored(t, m, "file", []byte("one two"))
}

func TestUnmountWhileTheDaemonIsDown(t *testing.T) {
	down := func(t *testing.T, flags ...string) (*harness.Mount, func()) {
		m := harness.Kept(t, breakable(harness.Dummyfs()), flags...)
		writeAndHold(t, m.Path("pending"), []byte("data"))
		return m, breakDaemon(t, m)
	}
	t.Run("is refused, and when forced waits for it", func(t *testing.T) {
		m, mend := down(t)
		wantRefusal(t, m, []string{"unmount"}, "is down", "pending (4 bytes)")
		unmount := launchControl(t, m, "unmount", "--force")
		must(m.Await(func(s harness.Status) bool { return s.State == harness.Unmounting }))(t)
		mend()
		wantExit(t, unmount, 0)
		wantGone(t, m)
		wantStored(t, m, "pending", []byte("data"))
	})
	t.Run("names what is lost at the timeout", func(t *testing.T) {
		m, _ := down(t)
		wantRefusal(t, m, []string{"unmount", "--force", "--timeout", "1s"}, "did not store", "pending")
		wantExit(t, m.Foreground, 1)
		harness.Check(t, os.RemoveAll(wantRescued(t, m, "data")))
		wantGone(t, m)
	})
	t.Run("names what is lost once the relay has given up", func(t *testing.T) {
		m, _ := down(t, "--give-up", "300ms")
		wantRefusal(t, m, []string{"unmount", "--force"}, "changes to pending are lost")
		wantExit(t, m.Foreground, 1)
		harness.Check(t, os.RemoveAll(wantRescued(t, m, "data")))
		wantGone(t, m)
	})
	t.Run("succeeds with nothing to store", func(t *testing.T) {
		m := harness.Kept(t, breakable(harness.Dummyfs()))
		breakDaemon(t, m)
		harness.Check(t, m.Unmount())
		wantGone(t, m)
	})
}

func TestUnmountContinuesAStoppedDaemon(t *testing.T) {
	m := harness.Kept(t, slowUploads("1s"))
	harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
	suspend(t, must(m.Status())(t).DaemonPID)
	harness.Check(t, m.Unmount())
	wantGone(t, m)
	wantStored(t, m, "file", []byte("data"))
}

func TestUnmountWaitsForUploads(t *testing.T) {
	data := harness.Noise(1, 1<<20)
	t.Run("by belay", func(t *testing.T) {
		m := harness.Kept(t, slowUploads("2s"))
		harness.Check(t, errors.Join(harness.WriteFile(m.Path("file"), data), m.Unmount()))
		wantStored(t, m, "file", data)
	})
	t.Run("by umount", func(t *testing.T) {
		m := harness.Kept(t, slowUploads("2s"))
		harness.Check(t, harness.WriteFile(m.Path("file"), data))
		harness.Eventually(t, func() error { return unix.Unmount(m.Dir, 0) })
		wantExit(t, m.Foreground, 0)
		wantGone(t, m)
		wantStored(t, m, "file", data)
	})
	for _, role := range harness.Roles() {
		t.Run("through a kill of the "+string(role), func(t *testing.T) {
			// A file where the folder belongs fails the upload for as long as the test likes.
			m := harness.NewMount(t, harness.NewStore(t, slowUploads("200ms"), harness.Tree{"dir/": nil}), harness.Options{})
			file := writeAndHold(t, m.Path("dir/file"), data)
			harness.Check(t, errors.Join(os.Remove(m.Store.Path("dir")), harness.WriteFile(m.Store.Path("dir"), nil), file.Close()))
			unmount := launchControl(t, m, "unmount")
			before := must(m.Await(func(s harness.Status) bool {
				return s.State == harness.Unmounting && s.UndurableBytes == 0 && s.Kill(role)
			}))(t)
			awaitDeath(t, before.DaemonPID)
			harness.Check(t, os.Remove(m.Store.Path("dir")))
			wantExit(t, unmount, 0)
			wantGone(t, m)
			wantStored(t, m, "dir/file", data)
		})
	}
}

func TestUnmountNamesTheUploadsLeftAtItsTimeout(t *testing.T) {
	m := harness.Kept(t, slowUploads("1h"))
	harness.Check(t, harness.WriteFile(m.Path("report.pdf"), []byte("data")))
	// The first asks for ten minutes, and the second cuts that short.
	m.Foreground.Signal(syscall.SIGTERM)
	must(m.Await(func(s harness.Status) bool { return s.State == harness.Unmounting && !harness.Mounted(m.Dir) }))(t)
	wantRefusal(t, m, []string{"unmount", "--force", "--timeout", "500ms"}, "has not uploaded report.pdf")
	wantExit(t, m.Foreground, 1)
	wantGone(t, m)
}

func TestUnmountLeavesOtherMountsAlone(t *testing.T) {
	t.Run("on top of ours", func(t *testing.T) {
		m := harness.Kept(t, harness.Dummyfs())
		mountOver(t, "tmpfs", m.Dir, "tmpfs", 0)
		harness.Check(t, harness.WriteFile(m.Path("theirs"), nil))
		wantRefusal(t, m, []string{"unmount"}, "another mount covers")
		wantRefusal(t, m, []string{"unmount", "--force"}, "a dead mount stays")
		must(os.Stat(m.Path("theirs")))(t)

		harness.Check(t, unix.Unmount(m.Dir, 0))
		must(control(m, "unmount"))(t)
		wantGone(t, m)
	})
	t.Run("in place of ours", func(t *testing.T) {
		m := harness.Kept(t, harness.Dummyfs())
		writeAndHold(t, m.Path("file"), []byte("data"))
		harness.Check(t, unix.Unmount(m.Dir, unix.MNT_DETACH))
		mountOver(t, "tmpfs", m.Dir, "tmpfs", 0)
		wantRefusal(t, m, []string{"unmount"}, "still in use")
		must(control(m, "unmount", "--force"))(t)
		if !harness.Mounted(m.Dir) {
			t.Error("the other mount is gone")
		}
		wantStored(t, m, "file", []byte("data"))
	})
}

func TestUnmountOfAMountThatHasJustAppearedWaitsForOldUploads(t *testing.T) {
	first := harness.Kept(t, slowUploads("1h"))
	harness.Check(t, harness.WriteFile(first.Path("file"), []byte("data")))
	wantRefusal(t, first, []string{"unmount", "--timeout", "500ms"}, "has not uploaded file")
	first.Store.Argv = append(first.Store.Argv, "--vfs-write-back", "2s")

	m := newBareMount(t, first.Store)
	m.launch(t, m.command(t))
	// Any delay here would let the daemon come to serve first.
	for deadline := time.Now().Add(harness.Patience); !harness.Mounted(m.Dir) && time.Now().Before(deadline); {
	}
	m.Foreground.Signal(syscall.SIGTERM)
	wantExit(t, m.Foreground, 0)
	wantStored(t, m.Mount, "file", []byte("data"))
}
