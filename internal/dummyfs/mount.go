package dummyfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const devicePath = "/dev/fuse"

// isDevice recognises FUSE's custom for naming the device of a mount that the caller has made.
func isDevice(mountpoint string) bool { return filepath.Dir(mountpoint) == "/dev/fd" }

func resolveMountpoint(path string) (string, error) {
	if isDevice(path) {
		return path, nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, unix.ENOTCONN):
		return "", fmt.Errorf("%s is a dead FUSE mount; clear it with 'fusermount3 -uz %[1]s'", path)
	case err != nil:
		return "", fmt.Errorf("mount point: %w", err)
	case !info.IsDir():
		return "", fmt.Errorf("mount point %s is not a folder", path)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("mount point: %w", err)
	}
	return filepath.EvalSymlinks(absolute)
}

// CheckDevice says why this process cannot open /dev/fuse and what to do about
// it, or returns nil if it can.
func CheckDevice() error {
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		return unix.Close(fd)
	}
	const inContainer = "in a container, pass it in with --device /dev/fuse"
	info, statErr := os.Stat(devicePath)
	if errors.Is(err, unix.EACCES) && statErr == nil {
		return fmt.Errorf("cannot open %s: %w. Its mode is %04o, where most systems have 0666: run this as root, or run 'sudo chmod 666 %[1]s'",
			devicePath, err, info.Mode().Perm())
	}
	return fmt.Errorf("cannot open %s: %w. Load the driver with 'sudo modprobe fuse'; %s", devicePath, err, inContainer)
}

// explainMountFailure finds the cause that go-fuse hides by reporting only its
// last attempt, which is fusermount.
func explainMountFailure(err error) error {
	if deviceErr := CheckDevice(); deviceErr != nil {
		return deviceErr
	}
	if _, missing := Fusermount(); missing != nil {
		return fmt.Errorf("mount(2) failed, and %w", missing)
	}
	return err
}

// Fusermount returns the program through which an ordinary user mounts and unmounts.
func Fusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is not installed (it is in the package fuse3)")
}

// mountID is the kernel's number for a mount.
type mountID int

const noMount mountID = -1

// mountAt returns the topmost dummyfs mount at a resolved path. It reads the mount
// table, and so sends the mount no request.
func mountAt(path string) mountID {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint != path, false
	})
	if err != nil || len(mounts) == 0 {
		return noMount
	}
	top := mounts[len(mounts)-1]
	if top.FSType != "fuse."+Subtype {
		return noMount
	}
	return mountID(top.ID)
}

// Mounted reports whether a dummyfs, alive or dead, is mounted at an absolute path
// without links.
func Mounted(path string) bool {
	return mountAt(path) != noMount
}

// Detach takes the mount at path out of the tree, even if it is busy or dead.
func Detach(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err == nil {
		return nil
	}
	program, missing := Fusermount()
	if !errors.Is(err, unix.EPERM) || missing != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	if said, err := exec.Command(program, "-u", "-z", "--", path).CombinedOutput(); err != nil {
		return fmt.Errorf("unmount %s: %w: %s", path, err, bytes.TrimSpace(said))
	}
	return nil
}
