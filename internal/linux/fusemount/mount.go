// Package fusemount makes, finds and removes FUSE mounts, as root or through fusermount.
//
// A FUSE mount whose server hangs holds whoever touches it, so this package learns about
// mounts from the mount table. The one function that asks a mount anything is Severed.
package fusemount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// DevicePath is where the kernel offers FUSE.
const DevicePath = "/dev/fuse"

// SocketVariable names the descriptor over which fusermount returns the device.
const SocketVariable = "_FUSE_COMMFD"

// Runner runs fusermount, as proc.Reaper does.
type Runner interface {
	Run(ctx context.Context, spec proc.Spec) error
}

// CheckDevice explains why this user cannot use FUSE, if that is so.
func CheckDevice() error {
	fd, err := openDevice()
	link.CloseAll(fd)
	return err
}

func openDevice() (int, error) {
	fd, err := unix.Open(DevicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		return fd, nil
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return -1, fmt.Errorf("open %s: %w: load FUSE with `modprobe fuse`, or give this container the device", DevicePath, err)
	case errors.Is(err, os.ErrPermission):
		return -1, fmt.Errorf("open %[1]s: %[2]w: run as root, or have root run `chmod 666 %[1]s`, its mode on most systems", DevicePath, err)
	}
	return -1, fmt.Errorf("open %s: %w", DevicePath, err)
}

// Mount mounts FUSE for this user and returns the device. The kernel's INIT waits in it.
func Mount(ctx context.Context, runner Runner, mountpoint string, options Options) (int, error) {
	if err := CheckDevice(); err != nil {
		return -1, err
	}
	fd, err := MountAsRoot(mountpoint, options)
	if !errors.Is(err, unix.EPERM) {
		return fd, err
	}
	if fd, err = mountByHelper(ctx, runner, mountpoint, options); err != nil {
		return -1, fmt.Errorf("mount %s: %w", mountpoint, err)
	}
	return fd, nil
}

// MountAsRoot is Mount without the help of fusermount.
func MountAsRoot(mountpoint string, options Options) (int, error) {
	fd, err := openDevice()
	if err != nil {
		return -1, err
	}
	call := options.Call(fd, os.Getuid(), os.Getgid())
	if err := unix.Mount(call.Source, mountpoint, call.Type, call.Flags, call.Data); err != nil {
		link.CloseAll(fd)
		return -1, fmt.Errorf("mount %s: %w", mountpoint, err)
	}
	return fd, nil
}

func mountByHelper(ctx context.Context, runner Runner, mountpoint string, options Options) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("make a socket for fusermount: %w", err)
	}
	defer link.CloseAll(pair[:]...)
	if err := runHelper(ctx, runner, []int{pair[1]}, "-o", options.HelperOptions(), "--", mountpoint); err != nil {
		return -1, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("receive the device from fusermount: %w", err)
	}
	fds, err := link.Rights(control[:size])
	if len(fds) != 1 {
		link.CloseAll(fds...)
		return -1, errors.Join(errors.New("fusermount returned no device"), err)
	}
	return fds[0], nil
}

func runHelper(ctx context.Context, runner Runner, files []int, args ...string) error {
	for _, name := range []string{"fusermount3", "fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return runner.Run(ctx, proc.Spec{
				Path: path, Args: append([]string{name}, args...), Files: files,
				Env: []string{SocketVariable + "=3", "LC_ALL=C"},
			})
		}
	}
	return errors.New("this user has no right to mount, and fusermount3 is not on PATH: install the fuse3 package")
}

// Unmount removes the top mount at mountpoint. The error is EBUSY if it is in use.
func Unmount(ctx context.Context, runner Runner, mountpoint string) error {
	return unmount(ctx, runner, mountpoint, 0, "-u")
}

// Detach takes the top mount at mountpoint out of view. Files open on it stay open.
func Detach(ctx context.Context, runner Runner, mountpoint string) error {
	return unmount(ctx, runner, mountpoint, unix.MNT_DETACH, "-uz")
}

func unmount(ctx context.Context, runner Runner, mountpoint string, flags int, helperFlags string) error {
	err := unix.Unmount(mountpoint, flags|unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EPERM) {
		err = runHelper(ctx, runner, nil, helperFlags, "--", mountpoint)
		if err != nil && strings.HasSuffix(strings.ToLower(err.Error()), "resource busy") {
			err = unix.EBUSY
		}
	}
	if err != nil {
		return fmt.Errorf("unmount %s: %w", mountpoint, err)
	}
	return nil
}

// Connected says whether the kernel still serves a mount through the device.
func Connected(device int) bool { return proc.Poll(device)&unix.POLLERR == 0 }
