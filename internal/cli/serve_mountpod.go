//go:build linux && !nodriver

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// The controller and the node plugin run these commands, but for acknowledge, which is a person's.
// Mount pods outlive releases, so their names stay.

const (
	standByCommand = "stand-by"
	measureCommand = "measure"
	listCommand    = "list"
)

func newInternalServeCommands() []*cobra.Command {
	return append(newWrapperCommands(), []*cobra.Command{
		newServeRelayCommand(), newServeLauncherCommand(), newServeSecretCommand(), newServeAcknowledgeCommand(),
		{
			Use: standByCommand, Short: "Answer the callers of a volume that has no mount pod", Hidden: true, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return inpod.RunStandBy(cmd.Context()) },
		},
		{
			Use: measureCommand + " PATH", Short: "Print a file system's usage", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error { return mount.WriteUsage(cmd.OutOrStdout(), args[0]) },
		},
		{
			Use: listCommand + " PATH", Short: "Say whether listing a folder gives EIO", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error { return mount.WriteBroken(cmd.OutOrStdout(), args[0]) },
		},
	}...)
}

// newContainerCommand returns the first process of a container in a mount pod.
func newContainerCommand(use, short string, run func(context.Context, inpod.Pod) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilTerminated(cmd.Context())
			defer stop()
			pod, err := inpod.ParsePod(os.Getenv(inpod.PodVariable))
			if err != nil {
				return err
			}
			proc.ShedSoon()
			return run(ctx, pod)
		},
	}
}

func newServeRelayCommand() *cobra.Command {
	var config inpod.RelayConfig
	cmd := newContainerCommand("relay", "Be a mount pod's relay", func(ctx context.Context, pod inpod.Pod) error {
		config.Pod = pod
		return inpod.RunRelay(ctx, config)
	})
	addHolderDirFlag(cmd, &config.HolderDir)
	addLauncherDirFlag(cmd, &config.LauncherDir)
	cmd.Flags().StringVar(&config.ReadyAddress, "ready", ":"+strconv.Itoa(inpod.ReadyPort), "listen at `ADDRESS` while this pod has the mount")
	return cmd
}

func newServeLauncherCommand() *cobra.Command {
	var config inpod.LauncherConfig
	cmd := newContainerCommand("launcher", "Run a mount pod's daemon", func(ctx context.Context, pod inpod.Pod) error {
		config.Pod = pod
		return inpod.RunLauncher(ctx, config)
	})
	addLauncherDirFlag(cmd, &config.LauncherDir)
	cmd.Flags().StringVar(&config.SecretsDir, "secrets-dir", inpod.SecretsPath, "put the Secret's files in `DIR`")
	return cmd
}

func newServeSecretCommand() *cobra.Command {
	var holderDir string
	cmd := &cobra.Command{
		Use: "secret", Short: "Pass a volume's Secret from standard input to the node plugin", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			const largest = 4 << 20 // A Secret holds 1 MiB.
			var secret inpod.Secret
			if json.NewDecoder(io.LimitReader(cmd.InOrStdin(), largest)).Decode(&secret) != nil {
				return errors.New("standard input is not a JSON object of base64 values") // The decoder's error may quote it.
			}
			return inpod.Deliver(holderDir, secret)
		},
	}
	addHolderDirFlag(cmd, &holderDir)
	return cmd
}

func newServeAcknowledgeCommand() *cobra.Command {
	var holderDir string
	cmd := &cobra.Command{
		Use:   "acknowledge [PATH...]",
		Short: "Accept the loss of a volume's files, from its mount pod",
		Long: `This is belay acknowledge for a FUSE volume. Run it in the container relay of the
volume's mount pod. A PATH is relative to the volume's top.`,
		Example: `  kubectl exec -n belay-system MOUNT-POD -c relay -- belay serve acknowledge reports/may.csv`,
		RunE: func(cmd *cobra.Command, args []string) error {
			count, err := inpod.Acknowledge(holderDir, args)
			if err != nil {
				return err
			}
			return reportAcknowledged(cmd.OutOrStdout(), count, args)
		},
	}
	addHolderDirFlag(cmd, &holderDir)
	return cmd
}

func addHolderDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "holder-dir", inpod.HolderPath, "the volume's holder folder `DIR`")
}

func addLauncherDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "launcher-dir", inpod.LauncherPath, "the volume's launcher folder `DIR`")
}
