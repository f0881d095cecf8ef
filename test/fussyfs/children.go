package fussyfs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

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

// openDevice opens /dev/fuse so that a child inherits it under the same number, as after a fork.
func (d *daemon) openDevice() (err error) {
	if d.device, err = unix.Open("/dev/fuse", unix.O_RDWR, 0); err != nil {
		return fmt.Errorf("open /dev/fuse: %w", err)
	}
	return nil
}

func (d *daemon) mountFromChild(args []string) error {
	if err := d.openDevice(); err != nil {
		return err
	}
	if err := childCommand(args, "--device", strconv.Itoa(d.device)).Run(); err != nil {
		return fmt.Errorf("mount from a child: %w", err)
	}
	return nil
}

// supervise returns once a child has exited by itself.
func (d *daemon) supervise(args []string) error {
	if err := d.openDevice(); err != nil {
		return err
	}
	if err := d.mountDevice(); err != nil {
		return err
	}
	for {
		child := childCommand(args, "--device", strconv.Itoa(d.device))
		if err := child.Run(); child.ProcessState == nil || child.ProcessState.Exited() {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (d *daemon) mountDevice() error {
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,max_read=131072", d.device, os.Getuid(), os.Getgid())
	return unix.Mount(d.store, d.mountpoint, "fuse.fussyfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}
