package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
)

// forBothUsers runs some cases side by side, as root and as an ordinary user.
func forBothUsers[T any](t *testing.T, cases map[string]T, run func(t *testing.T, c T, user uint32)) {
	t.Helper()
	bindDevice(t, 0o666)
	harness.Require(t, "fusermount3")
	for name, c := range cases {
		for who, user := range map[string]uint32{"root": 0, "an ordinary user": nobody} {
			t.Run(name+" as "+who, func(t *testing.T) {
				t.Parallel()
				run(t, c, user)
			})
		}
	}
}

func keptBy(t *testing.T, user uint32, daemon harness.Daemon) *harness.Mount {
	t.Helper()
	return harness.NewMount(t, harness.NewStore(t, daemon, nil), harness.Options{User: user})
}

// diary is a file that stays open, and gets a line after each thing that happens to its mount.
type diary struct {
	m    *harness.Mount
	file *os.File
	want []byte
}

func openDiary(t *testing.T, m *harness.Mount) *diary {
	t.Helper()
	d := &diary{m: m}
	harness.Check(t, m.AsOwner(func() (err error) {
		d.file, err = harness.Open(m.Path("diary"), unix.O_WRONLY|unix.O_CREAT, 0o644)
		return err
	}))
	t.Cleanup(func() { _ = d.file.Close() })
	d.note(t, "opened")
	return d
}

func (d *diary) note(t *testing.T, event string) {
	t.Helper()
	d.want = append(d.want, event+"\n"...)
	harness.Check(t, d.m.AsOwner(func() error { _, err := d.file.WriteString(event + "\n"); return err }))
}

func (d *diary) outlive(t *testing.T, roles ...harness.Role) {
	t.Helper()
	for _, role := range roles {
		must(d.m.Restart(role))(t)
		d.note(t, "killed the "+string(role))
	}
}

func (d *diary) close(t *testing.T) {
	t.Helper()
	harness.Check(t, d.m.AsOwner(d.file.Close))
}

// finish closes the file, unmounts, and looks for each line in the store.
func (d *diary) finish(t *testing.T) {
	t.Helper()
	d.close(t)
	harness.Check(t, d.m.Unmount())
	wantGone(t, d.m)
	wantStored(t, d.m, "diary", d.want)
}

func awaitLog(t *testing.T, m *harness.Mount, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if !strings.Contains(m.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

func wantRestarts(t *testing.T, m *harness.Mount, want int) {
	t.Helper()
	if status := must(m.Await(harness.Status.Whole))(t); status.Restarts != want {
		t.Fatalf("want %d restarts, got %+v", want, status)
	}
}

func TestCommandWithTheRealPathIsKept(t *testing.T) {
	harness.Require(t, "bindfs")
	for name, script := range map[string]string{
		"absolute":            `exec "$1" mount --state-dir "$2" "$3" -- bindfs "$4" "$3"`,
		"relative":            `cd "$3/.." && exec "$1" mount --state-dir "$2" mnt -- bindfs -f "$4" mnt/`,
		"in a script":         `export AT="$3"; exec "$1" mount --state-dir "$2" "$3" -- sh -c 'exec bindfs -f "$0" "$AT"' "$4"`,
		"by way of a symlink": `ln -s "$3" "$3.link" && exec "$1" mount --state-dir "$2" "$3.link" -- bindfs -f "$4" "$3.link"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newBareMount(t, harness.NewStore(t, harness.Bindfs(), nil))
			m.start(t, harness.Command{Argv: []string{"sh", "-c", script, "sh", belay(t), m.StateDir, m.Dir, m.Store.Dir}})
			d := openDiary(t, m.Mount)
			d.outlive(t, harness.RoleDaemon, harness.RoleHolder)
			d.finish(t)
		})
	}
}

func TestFolderWithFilesIsRefusedAsWithoutBelay(t *testing.T) {
	// Debian's rclone mounts over files.
	daemons := map[string]harness.Daemon{"rclone": harness.CurrentRclone(), "fussyfs": fussyfs.Daemon(fussyfs.WantsABareFolder)}
	forBothUsers(t, daemons, func(t *testing.T, daemon harness.Daemon, user uint32) {
		m, err := harness.Start(harness.NewStore(t, daemon, nil), harness.Options{User: user, Covered: harness.Tree{"file": nil}})
		if err == nil {
			t.Fatal(errors.Join(errors.New("the files are mounted over"), m.Close()))
		}
		contains(t, err.Error(), "not empty", "exit status 1")
	})
}

func TestFolderWithFilesIsCoveredIfTheDaemonAllows(t *testing.T) {
	daemons := map[string]harness.Daemon{"rclone": with(harness.Rclone(), "--allow-non-empty")}
	forBothUsers(t, daemons, func(t *testing.T, daemon harness.Daemon, user uint32) {
		covered := harness.Tree{"file": []byte("covered")}
		m := harness.NewMount(t, harness.NewStore(t, daemon, nil), harness.Options{User: user, Covered: covered})
		d := openDiary(t, m)
		d.outlive(t, harness.RoleDaemon)
		d.finish(t)
		harness.Check(t, must(harness.ReadTree(m.Dir))(t).Match(covered))
	})
}

func TestRcloneInTheBackgroundFindsItsMount(t *testing.T) {
	// The shell notes how the process that waits for the mount has ended.
	daemon := wrapped(with(harness.Rclone(), "--daemon", "--daemon-wait", "30s"), `"$@"; echo "rclone returned $?" >>"$HOME/returns"`)
	forBothUsers(t, map[string]harness.Daemon{"rclone": daemon}, func(t *testing.T, daemon harness.Daemon, user uint32) {
		m := keptBy(t, user, daemon)
		d := openDiary(t, m)
		for starts := 1; starts <= 2; starts++ {
			if starts > 1 {
				d.outlive(t, harness.RoleDaemon)
			}
			harness.Eventually(t, func() error {
				returns, err := os.ReadFile(filepath.Join(m.Store.Home, "returns"))
				return errors.Join(err, harness.SameBytes(returns, []byte(strings.Repeat("rclone returned 0\n", starts))))
			})
		}
		wantRestarts(t, m, 1)
		d.finish(t)
	})
}

func TestDaemonThatWatchesItsInodeIsContent(t *testing.T) {
	daemons := map[string]harness.Daemon{"fussyfs": fussyfs.Daemon(fussyfs.WatchesItsInode)}
	forBothUsers(t, daemons, func(t *testing.T, daemon harness.Daemon, user uint32) {
		m := keptBy(t, user, daemon)
		d := openDiary(t, m)
		awaitApprovals(t, m, 1)
		wantRestarts(t, m, 0)
		if user == 0 {
			// The thread that waits for the answer keeps the dead daemon from exiting.
			harness.Check(t, fussyfs.Doom(m.Store))
		} else {
			// This daemon is shown an empty mount, whose calls never reach it.
			must(m.Kill(harness.RoleDaemon))(t)
		}
		awaitApprovals(t, m, 2)
		d.note(t, "the daemon died")
		wantRestarts(t, m, 1)
		d.finish(t)
	})
}

func awaitApprovals(t *testing.T, m *harness.Mount, want int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := fussyfs.Approvals(m.Store); got != want {
			return fmt.Errorf("%d runs of the daemon were content, want %d", got, want)
		}
		return nil
	})
}

func TestCallersWaitForASlowStartAndLandInTheMount(t *testing.T) {
	slow := wrapped(harness.Dummyfs(), `touch "$HOME/started"; until [ -e "$HOME/go" ]; do sleep 0.02; done; exec "$@"`)
	forBothUsers(t, map[string]harness.Daemon{"dummyfs": slow}, func(t *testing.T, daemon harness.Daemon, user uint32) {
		m := newBareMount(t, harness.NewStore(t, daemon, nil))
		if user != 0 {
			giveToNobody(t, m.Store.Home, filepath.Dir(m.Dir))
		}
		command := m.command(t)
		command.UID, command.GID = user, user
		m.launch(t, command)
		harness.Eventually(t, func() error { _, err := os.Stat(filepath.Join(m.Store.Home, "started")); return err })
		caller := must(harness.Launch(harness.Command{
			Argv: []string{"sh", "-c", `printf early >"$0"`, m.Path("file")}, UID: user, GID: user, Stderr: m.log,
		}))(t)
		awaitOpening(t, caller)
		harness.Check(t, harness.WriteFile(filepath.Join(m.Store.Home, "go"), nil))
		wantExit(t, caller, 0)
		must(m.Await(harness.Status.Whole))(t)
		harness.Check(t, m.Unmount())
		wantStored(t, m.Mount, "file", []byte("early"))
		wantEmpty(t, m.Dir)
	})
}

// awaitOpening returns once a process sleeps in a call to FUSE.
func awaitOpening(t *testing.T, caller *harness.Process) {
	t.Helper()
	harness.Eventually(t, func() error {
		place, err := os.ReadFile(procPath(caller.PID, "wchan"))
		if caller.Exited() || strings.Contains(string(place), "fuse") || strings.Contains(string(place), "request_wait") {
			return nil
		}
		return errors.Join(fmt.Errorf("the caller is in %q", place), err)
	})
	if caller.Exited() {
		t.Fatal("the caller did not wait for the daemon")
	}
}

func TestLibfuseWritesItsRepliesWhenItMayNotSplice(t *testing.T) {
	// A reply of this size is worth a splice, and fits a pipe as it is.
	const files, size = 16, 32 << 10
	seed := harness.Tree{}
	for i := range files {
		seed[fmt.Sprint(i)] = harness.Noise(uint64(i), size)
	}
	store := harness.NewStore(t, harness.FuseOverlayfs(), seed)
	// The kernel counts the bytes that a process writes, and not those that it splices.
	writtenToRead := func(m *harness.Mount, pid int) (written int) {
		harness.Check(t, must(harness.ReadTree(m.Dir))(t).Match(seed))
		var read int
		must(fmt.Sscanf(string(must(os.ReadFile(procPath(pid, "io")))(t)), "rchar: %d\nwchar: %d", &read, &written))(t)
		harness.Check(t, m.Unmount())
		return written
	}
	plain := harness.NewMount(t, store, harness.Options{Plain: true})
	if written := writtenToRead(plain, plain.Foreground.PID); written >= files*size {
		t.Fatalf("fuse-overlayfs does not splice on a plain mount: it wrote %d bytes", written)
	}
	kept := harness.NewMount(t, store, harness.Options{})
	if written := writtenToRead(kept, must(kept.Status())(t).DaemonPID); written < files*size {
		t.Errorf("fuse-overlayfs wrote %d bytes of %d, and so spliced the rest", written, files*size)
	}
}

func TestDiskDaemonsOutliveAnUpgrade(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.NTFS(), harness.NTFSImage(), harness.ExFAT()} {
		t.Run(daemon.Name, func(t *testing.T) {
			t.Parallel()
			m := harness.Kept(t, daemon)
			d := openDiary(t, m)
			must(control(m, "upgrade"))(t)
			d.note(t, "upgraded")
			result, _ := upgradeWith(belay(t), m, "false", "{}")
			wantOneMessage(t, result, "goes on as before")
			d.note(t, "failed to upgrade")
			d.outlive(t, harness.RoleHolder)
			d.finish(t)
		})
	}
}

func TestCrashLoopIsSaidThoughCallersSeeOnlyPauses(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	d := openDiary(t, m)
	d.outlive(t, slices.Repeat([]harness.Role{harness.RoleDaemon}, 4)...)
	if report := must(control(m, "status", "-o", "json"))(t).Stdout; strings.Contains(report, "crashLoop") {
		t.Fatalf("after four failures the status is:\n%s", report)
	}
	signal(t, must(m.Status())(t).DaemonPID, syscall.SIGKILL)
	status := must(m.Await(func(s harness.Status) bool { return s.Restarts == 5 && s.Whole() }))(t)
	if status.CrashLoop == "" {
		t.Fatalf("after five failures the status is %+v", status)
	}
	awaitLog(t, m, status.CrashLoop)
	contains(t, must(control(m, "status"))(t).Stdout, status.CrashLoop)
	d.finish(t)
}
