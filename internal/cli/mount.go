//go:build linux

package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/relay"
)

func newMountCommand() *cobra.Command {
	var inBackground bool
	cmd := mountCommand(func(cmd *cobra.Command, config onhost.Config) error {
		if inBackground {
			return mountInBackground(config, cmd.ErrOrStderr())
		}
		return mountInForeground(config, cmd.ErrOrStderr())
	})
	cmd.Flags().BoolVar(&inBackground, "background", false, "return once the mount works, and log to a file in the state folder")
	return cmd
}

// mountCommand has the flags that describe a mount, which are also the options of an fstab line.
func mountCommand(run func(*cobra.Command, onhost.Config) error) *cobra.Command {
	var config onhost.Config
	settings := &config.Settings
	memory, spill := byteSize(64<<20), byteSize(relay.MaxSpill)
	cmd := &cobra.Command{
		Use:   "mount [flags] MOUNTPOINT -- DAEMON ARG...",
		Short: "Mount a FUSE daemon and keep the mount alive",
		Long: `Run a FUSE daemon and keep its mount alive when it dies. Put this command in
front of the one that mounts today. In that, {} may stand for the mount point.
The daemon needs no change, and may put itself in the background.

The command stays in the foreground and logs to standard error. SIGINT and SIGTERM
unmount, once the daemon has stored what it holds. With --background it returns
once the mount works, or fails with the daemon's error.

In /etc/fstab, change a type such as fuse.sshfs to belay.sshfs.`,
		Example: `  belay mount /mnt/s3 -- rclone mount remote: /mnt/s3
  belay mount --background --give-up 5m ~/server -- sshfs me@server:/home/me {}

  # Also restart a daemon that leaves a request unanswered for a minute
  belay mount --hang-timeout 1m /mnt/bucket -- s3fs bucket {}`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.ArgsLenAtDash() != 1 || len(args) < 2 || args[0] == "":
				return errors.New("want a mount point, then --, then the daemon's command line")
			case settings.HangTimeout < 0:
				return errors.New("--hang-timeout must not be negative")
			}
			return cmp.Or(requirePositive("give-up", settings.GiveUp), requirePositive("start-timeout", settings.StartTimeout))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			config.Mountpoint, config.Daemon = args[0], args[1:]
			settings.Journal = relay.Limits{Memory: int64(memory), Spill: int64(spill)}
			return run(cmd, config)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&settings.GiveUp, "give-up", time.Minute, "how long a call waits for the daemon to come back before it fails")
	flags.DurationVar(&settings.HangTimeout, "hang-timeout", 0, "restart even a busy daemon that leaves a request unanswered this long (default never)")
	flags.DurationVar(&settings.StartTimeout, "start-timeout", time.Minute, "how long the daemon may take to mount")
	flags.Var(&memory, "journal-memory", "memory for writes that the daemon has not stored")
	flags.Var(&spill, "journal-spill", "disk space for such writes, encrypted, once that memory is full")
	flags.Lookup("journal-spill").DefValue = "what is free, less a reserve"
	addTraitsFlag(cmd, &config.Traits)
	addStateDirFlag(cmd, &config.StateDir)
	return cmd
}
