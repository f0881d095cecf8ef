package fussyfs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// childCommand runs this program again, with more flags before its arguments.
func childCommand(args []string, flags ...string) *exec.Cmd {
	argv := Helper().Argv(slices.Concat([]string{"--child"}, flags, args)...)
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	return cmd
}

func (d *daemon) daemonize(args []string) error {
	child := childCommand(args)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := child.Start(); err != nil {
		return err
	}
	if err := harness.Poll(harness.Patience, func() error { _, err := d.ownMount(); return err }); err != nil {
		_ = child.Process.Kill()
		return err
	}
	return d.approve()
}

// mountFromChild returns a descriptor of /dev/fuse that a child has mounted. The child inherits
// it under the same number, as after a fork.
func (d *daemon) mountFromChild(args []string) (int, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR, 0)
	if err != nil {
		return -1, fmt.Errorf("open /dev/fuse: %w", err)
	}
	if err := childCommand(args, "--device", strconv.Itoa(device)).Run(); err != nil {
		return -1, fmt.Errorf("mount from a child: %w", err)
	}
	return device, nil
}

func (d *daemon) mountDevice() error {
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,max_read=131072", d.device, os.Getuid(), os.Getgid())
	return unix.Mount(d.store, d.mountpoint, "fuse.fussyfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}
