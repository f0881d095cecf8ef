//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/background"
	"github.com/belay-storage/belay/internal/fstab"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/utab"
	"github.com/belay-storage/belay/internal/report"
)

// The names under which mount(8) and umount(8) run this program.
const (
	mountHelper   = "mount." + fstab.Type
	unmountHelper = "u" + mountHelper
)

// Those two pass a helper's exit status on, so it must be one of theirs.
const (
	exitHelperUsage   = 1
	exitHelperFailure = 32
)

func helperUsage(err error) error { return &exitError{status: exitHelperUsage, cause: err} }

// helperStatus prints a helper's error, and returns its exit status.
func helperStatus(name string, err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	failure, chosen := errors.AsType[*exitError](err)
	if !chosen {
		failure = &exitError{status: exitHelperFailure, cause: err}
	}
	if failure.cause != nil {
		fmt.Fprintf(stderr, "%s: %s\n", name, report.Lines(err.Error()))
	}
	return failure.status
}

// unmountEntries are the entries that send umount(8) to umount.belay.
func unmountEntries() utab.Helper { return utab.Helper{Name: fstab.Type, Table: utab.Path} }

// runMountHelper turns a line into a command line of `belay mount`, so that it has every flag and check of that.
// self is the path under which this program was run.
func runMountHelper(self string, args []string, stderr io.Writer) error {
	line, err := fstab.ParseMount(args)
	if err != nil {
		return helperUsage(err)
	}
	if os.Geteuid() != 0 {
		return helperUsage(errors.New("only root can mount this line, because umount would not wait for another user's daemon: use `belay mount --background`"))
	}
	if err := fstab.PrepareProcess(); err != nil {
		return err
	}
	if _, err := exec.LookPath(strings.TrimSuffix(self, mountHelper) + unmountHelper); err != nil {
		return helperUsage(fmt.Errorf("umount would not wait for the daemon without %s: link that name to belay too, beside %s", unmountHelper, self))
	}
	// The mount is only a part of whatever service has run mount(8).
	background.TakeSystemd()
	waiter, err := background.FindWaiter()
	if err != nil {
		return err
	}
	if line.Target, err = fusemount.Canonical(line.Target); err != nil {
		return err
	}
	cmd := mountCommand(func(_ *cobra.Command, config onhost.Config) error {
		switch {
		case line.Fake:
			return nil
		case waiter != nil:
			return keepLine(waiter, line, config, stderr)
		}
		_, err := startInBackground(config, stderr)
		return err
	})
	if err := applyLine(cmd, line); err != nil {
		return helperUsage(err)
	}
	return cmd.RunE(cmd, cmd.Flags().Args())
}

// applyLine gives `belay mount` the line's flags and arguments, and checks them.
func applyLine(cmd *cobra.Command, line fstab.Mount) error {
	var args []string
	for _, option := range line.Options.Belay {
		switch flag := cmd.Flags().Lookup(option.Name); {
		case flag == nil:
			return fmt.Errorf("the option %s.%s is unknown: `belay mount --help` lists the flags that can follow the dot", fstab.Type, option.Name)
		case option.HasValue:
			args = append(args, "--"+option.Name+"="+option.Value)
		case flag.NoOptDefVal == "":
			return fmt.Errorf("the option %s.%s needs a value", fstab.Type, option.Name)
		default:
			args = append(args, "--"+option.Name)
		}
	}
	daemon, err := line.Command(launch.Placeholder)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(append(append(args, line.Target, "--"), daemon...)); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

// keepLine keeps a line's mount, and its entry in libmount's table for just as long.
func keepLine(waiter *background.Waiter, line fstab.Mount, config onhost.Config, stderr io.Writer) error {
	config.Source = line.Source
	defer warn(stderr, func() error { return unmountEntries().Prune(line.Target) })
	return keepForWaiter(waiter, config, func() error {
		if err := unmountEntries().Add(line.Target, line.Options.Recorded...); err != nil {
			return fmt.Errorf("the mount is given up, because umount would not wait for its daemon: %w", err)
		}
		return nil
	})
}

// runUnmountHelper is `belay unmount` for umount(8).
func runUnmountHelper(args []string, stderr io.Writer) error {
	call, err := fstab.ParseUnmount(args)
	if err != nil {
		return helperUsage(err)
	}
	target, err := fusemount.Canonical(call.Target)
	if err != nil {
		return err
	}
	before, err := fusemount.At(target)
	if err != nil {
		return err
	}
	refusal := unmountAndPrune(onhost.Client{}, target, call.Force, keep.DefaultUnmountTimeout, stderr)
	if refusal == nil || !call.Lazy {
		return refusal
	}
	// If the mount is gone, the error is about a loss, and what is on top now is another's.
	if now, err := fusemount.At(target); err != nil || len(before) == 0 || len(now) == 0 || now[0] != before[0] {
		return refusal
	}
	if err := mount.Detach(target); err != nil {
		return errors.Join(refusal, err)
	}
	fmt.Fprintf(stderr, "%s: %s is detached, but its daemon may not have stored everything yet: `belay status` lists it until it ends\n",
		unmountHelper, report.Printable(target))
	warn(stderr, func() error { return unmountEntries().Prune(target) })
	return nil
}
