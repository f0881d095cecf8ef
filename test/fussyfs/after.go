package fussyfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// tick is the time between two rounds of a habit that repeats.
const tick = 50 * time.Millisecond

// afterMount runs while the daemon serves. An error from it ends the daemon.
func (d *daemon) afterMount() error {
	var err error
	switch d.habit {
	case Daemonizes:
		return nil // The parent approves.
	case UnmountsWhenIdle:
		if err := d.approve(); err != nil {
			return err
		}
		return d.unmountWhenIdle()
	case WatchesItsInode:
		d.checkInode()
		go d.watchInode()
	case TestsARemount:
		err = runProgram("mount", "-i", "-o", "remount", d.mountpoint)
	case UsesItsMount:
		err = d.useMount()
	default:
	}
	if err != nil {
		return err
	}
	return d.approve()
}

func (d *daemon) checkInode() {
	var stat unix.Statx_t
	// Asking past the kernel's cache makes it likely that a kill finds a call under way.
	err := unix.Statx(unix.AT_FDCWD, d.mountpoint, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &stat)
	if !errors.Is(err, unix.EINTR) && (err != nil || stat.Ino != 1) {
		die(fmt.Sprintf("the mount point has inode %d (%v)", stat.Ino, err))
	}
}

func (d *daemon) watchInode() {
	for range time.Tick(tick) {
		d.doomed.Store(os.Remove(d.inHome(doomFile)) == nil)
		d.checkInode()
	}
}

func (d *daemon) unmountWhenIdle() error {
	for told := false; ; time.Sleep(tick) {
		if _, err := os.Stat(d.inHome(idleFile)); err != nil {
			continue
		}
		err := unix.Unmount(d.mountpoint, 0)
		if errors.Is(err, unix.EPERM) {
			err = runProgram("fusermount3", "-u", d.mountpoint)
		}
		if err == nil {
			return nil
		}
		// fusermount gives the reason only in words.
		if !strings.Contains(err.Error(), "busy") {
			return fmt.Errorf("unmount: %w", err)
		}
		if !told {
			fmt.Fprintln(os.Stderr, Busy)
			told = true
		}
	}
}

// ownMount returns the entry of the daemon's mount in the mount table.
func (d *daemon) ownMount() (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != d.mountpoint, false })
	if err != nil {
		return nil, err
	}
	if len(mounts) != 1 || mounts[0].FSType != "fuse.fussyfs" || mounts[0].Source != d.store {
		return nil, fmt.Errorf("the mount table has %d entries at %s, and not just mine", len(mounts), d.mountpoint)
	}
	return mounts[0], nil
}

func (d *daemon) useMount() error {
	if _, err := d.ownMount(); err != nil {
		return err
	}
	name := fmt.Sprint("probe-of-", os.Getpid())
	if err := harness.WriteFile(filepath.Join(d.mountpoint, name), []byte(name)); err != nil {
		return err
	}
	for _, dir := range []string{d.mountpoint, d.store} {
		got, err := harness.ReadFile(filepath.Join(dir, name))
		if err = errors.Join(err, harness.SameBytes(got, []byte(name))); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(d.mountpoint, name))
}

// cleanUp goes on after each failure. The lazy unmounts come last, as they leave nothing to aim at.
func (d *daemon) cleanUp() {
	_ = unix.Mount("", d.mountpoint, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	if mount, err := d.ownMount(); err == nil {
		_ = os.WriteFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", mount.Minor), []byte("1"), 0o200)
	}
	_ = unix.Unmount(d.mountpoint, unix.MNT_FORCE)
	_ = runProgram("fusermount3", "-u", d.mountpoint)
	// Some daemons do not look in PATH.
	_ = runProgram("/bin/fusermount3", "-u", "-z", d.mountpoint)
	_ = unix.Unmount(d.mountpoint, unix.MNT_FORCE|unix.MNT_DETACH)
}

func runProgram(name string, args ...string) error {
	if out, err := exec.CommandContext(context.Background(), name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("run %s: %w: %s", name, err, out)
	}
	return nil
}
