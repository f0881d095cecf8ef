//go:build linux && !nodriver

package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/csiproxy"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/volume"
)

// `belay wrap` puts these commands in another driver's manifest. That outlives releases, so their names and flags stay.

func newWrapperCommands() []*cobra.Command {
	return []*cobra.Command{
		newServeWrapperCommand(),
		{
			Use: "install DIR", Short: "Copy this program into a folder", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return proc.InstallSelf(filepath.Join(args[0], "belay")) },
		},
		{
			Use: "hook -- COMMAND...", Short: "Run a wrapped plugin's lifecycle hook", Hidden: true, Args: cobra.MinimumNArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return inplugin.RunHook(args) },
		},
	}
}

const (
	// wrapperGiveUp outlasts kubelet's longest back-off, which is five minutes.
	wrapperGiveUp = 6 * time.Minute
	// wrapperJournalMemory is small because it counts toward the plugin's limit. The rest goes to the node's disk.
	wrapperJournalMemory = 4 << 20
)

func newServeWrapperCommand() *cobra.Command {
	config := inplugin.Config{Settings: keep.Settings{StartTimeout: 2 * time.Minute, Journal: relay.Limits{Memory: wrapperJournalMemory, Spill: relay.MaxSpill}}}
	var container, runDir string
	cmd := &cobra.Command{
		Use: "wrapper --driver NAME -- COMMAND...", Short: "Run a node plugin, and keep its FUSE mounts", Hidden: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && container == "" {
				return errors.New("want the plugin's command line, or --image-of")
			}
			return cmp.Or(inplugin.CheckDriver(config.Driver), requirePositive("give-up", config.Settings.GiveUp))
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			ctx, stop := untilTerminated(cmd.Context())
			defer stop()
			if config.Command = args; container != "" {
				if config.Command, err = csiproxy.ImageCommand(ctx, runDir, os.Getenv(volume.WrapperPodVariable), container, args); err != nil {
					return err
				}
				_ = mount.Detach(runDir) // The plugin has no use for the node's /run, which has the mounts of every container.
			}
			return runWrapper(ctx, config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Driver, "driver", "", "the `NAME` that joins this plugin to the mounts of the last")
	flags.StringVar(&config.Socket, "socket", "csi.sock", "the `NAME` of the plugin's socket")
	flags.StringVar((*string)(&config.StateDir), "state-dir", volume.WrapperStateDir, "the holder's state folder `DIR`")
	flags.DurationVar(&config.Settings.GiveUp, "give-up", wrapperGiveUp, "how long a call waits for the daemon to come back before it fails")
	flags.StringVar(&container, "image-of", "", "put the entry point of this `CONTAINER`'s image in front of the command line")
	flags.StringVar(&runDir, "run-dir", volume.WrapperRunDir, "the folder `DIR` with the container runtime's socket")
	return cmd
}

func runWrapper(ctx context.Context, config inplugin.Config) error {
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	config.Log = log.With("from", "belay")
	supervise.StayAwake("wrapper", config.Settings.GiveUp, config.Log)
	proc.ShedSoon()
	wrapper, err := inplugin.NewWrapper(config)
	if err != nil {
		return err
	}
	exit, err := wrapper.Run(ctx, csiproxy.New(wrapper))
	switch {
	case err != nil || exit == nil || exit.Success():
		return err
	case exit.Status.Signaled():
		return &exitError{status: 128 + int(exit.Status.Signal())}
	}
	return &exitError{status: exit.Status.ExitStatus()}
}
