//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/belay-storage/belay/internal/background"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/report"
)

// mountInForeground keeps a mount in this process.
func mountInForeground(config onhost.Config, stderr io.Writer) error {
	systemd := background.TakeSystemd()
	config.Ready = func() { go warn(stderr, func() error { return systemd.Ready(os.Getpid()) }) }
	return onhost.Mount(config)
}

// warn prints the error of a step that the mount can do without.
func warn(stderr io.Writer, step func() error) {
	if err := step(); err != nil {
		fmt.Fprintf(stderr, "belay: %s\n", report.Lines(err.Error()))
	}
}

// startInBackground runs this command line again, which must lead that process to keepForWaiter.
func startInBackground(config onhost.Config, stderr io.Writer) (pid int, err error) {
	log, err := openMountLog(config)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	ctx, stop := untilInterrupted(context.Background())
	defer stop()
	return background.Start(ctx, log, stderr)
}

// openMountLog opens a file in the state folder that the mount will get.
func openMountLog(config onhost.Config) (*background.Log, error) {
	mountpoint, err := fusemount.Canonical(config.Mountpoint)
	if err != nil {
		return nil, err
	}
	client := onhost.Client{StateDir: config.StateDir}
	dir, _, refused := client.NextStateDir()
	switch {
	case dir == "":
		return nil, refused
	case keep.Within(dir, mountpoint):
		return nil, fmt.Errorf("the state folder %s lies in the mount point: choose another with --state-dir", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder: %w", err)
	}
	// Only a folder that exists is checked, and another user may have made this one first.
	if checked, _, refused := client.NextStateDir(); checked != dir {
		return nil, cmp.Or(refused, errors.New("the state folder has just changed: try again"))
	}
	return background.OpenLog(dir, mountpoint)
}

// keepForWaiter keeps a mount in the background process. The command returns only once the
// mount works and then prepare has succeeded.
func keepForWaiter(waiter *background.Waiter, config onhost.Config, prepare func() error) error {
	var unprepared error
	config.Log, config.Terminal = waiter.Log, waiter.PID
	config.Ready = func() {
		if unprepared = prepare(); unprepared != nil {
			background.Abandon()
			return
		}
		waiter.Ready()
	}
	err := onhost.Mount(config)
	if err = errors.Join(unprepared, err); err != nil && waiter.Fail(err) {
		return &exitError{status: exitFailure}
	}
	return err
}

// mountInBackground is both halves of `belay mount --background`.
func mountInBackground(config onhost.Config, stderr io.Writer) error {
	systemd := background.TakeSystemd()
	switch waiter, err := background.FindWaiter(); {
	case err != nil:
		return err
	case waiter != nil:
		return keepForWaiter(waiter, config, func() error { return nil })
	}
	pid, err := startInBackground(config, stderr)
	if err == nil {
		warn(stderr, func() error { return systemd.Ready(pid) })
	}
	return err
}
