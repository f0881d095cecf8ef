//go:build linux

package cli

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/fusemount"
)

func newUnmountCommand() *cobra.Command {
	var client onhost.Client
	var force bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "unmount [flags] MOUNTPOINT",
		Short: "Let the daemon finish its uploads, and end a kept mount",
		Long: `Unmount, wait until the daemon has stored what it holds, and end every process of
the mount. If something is lost, or was not stored in time, say what and where its
bytes were rescued, and fail.

A mount that is in use is refused unless forced. Its open files then give errors,
and what was written to them so far is stored. A mount whose processes were all
killed is cleared.`,
		Example: `  belay unmount /mnt/s3
  belay unmount --force --timeout 30s /mnt/s3`,
		Args: func(cmd *cobra.Command, args []string) error {
			return cmp.Or(cobra.ExactArgs(1)(cmd, args), requirePositive("timeout", timeout))
		},
		ValidArgsFunction: completeMountpoint(&client),
		RunE: func(cmd *cobra.Command, args []string) error {
			return unmountAndPrune(client, args[0], force, timeout, cmd.ErrOrStderr())
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "unmount even if the mount is in use or its daemon is down")
	cmd.Flags().DurationVar(&timeout, "timeout", keep.DefaultUnmountTimeout, "how long the daemon may take to store what it holds")
	addStateDirFlag(cmd, &client.StateDir)
	return cmd
}

// unmountAndPrune also removes the entry of a mount from an fstab line. The mount's own process
// does that too, but it may have been killed.
func unmountAndPrune(client onhost.Client, path string, force bool, timeout time.Duration, stderr io.Writer) error {
	mountpoint, err := fusemount.Canonical(path)
	if err != nil {
		return err
	}
	defer warn(stderr, func() error { return unmountEntries().Prune(mountpoint) })
	return client.Unmount(mountpoint, force, timeout)
}
