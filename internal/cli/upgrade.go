//go:build linux

package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/onhost"
)

func newUpgradeCommand() *cobra.Command {
	var client onhost.Client
	var traits *daemons.Traits
	cmd := &cobra.Command{
		Use:   "upgrade [flags] MOUNTPOINT [-- NEW DAEMON ARG...]",
		Short: "Move a live mount to this binary, or to another daemon",
		Long: `Move a live mount to the Belay binary that runs this command, and restart its
daemon, with a new command line if one is given. Applications see a pause. If the
new processes fail to start, the old ones go on.

A new daemon must serve the same files, with the same access options. It runs in
this working directory, with the environment that the mount was made with.

Declared traits belong to the daemon's command line: a new one has only those of
--traits. Without a new one, --traits replaces them, and otherwise they stay.`,
		Example: `  # After installing a new belay or a new daemon
  belay upgrade /mnt/s3

  # Change the daemon's arguments
  belay upgrade /mnt/s3 -- rclone mount remote: {} --dir-cache-time 1h`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash < 0 && len(args) == 1 || dash == 1 && len(args) > 1 {
				return nil
			}
			return errors.New("want a mount point, and after -- the new daemon's command line if it changes")
		},
		ValidArgsFunction: completeMountpoint(&client),
		RunE: func(_ *cobra.Command, args []string) error {
			return client.Upgrade(args[0], args[1:], traits)
		},
	}
	addTraitsFlag(cmd, &traits)
	addStateDirFlag(cmd, &client.StateDir)
	return cmd
}
