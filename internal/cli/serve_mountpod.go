//go:build linux && !nodriver

package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/role"
)

// The node plugin's helpers, which internal/role runs.
const (
	standByCommand = role.StandBy
	measureCommand = role.Measure
	listCommand    = role.List
	deniedCommand  = role.Denied
)

// Mount pods outlive releases, so the names of these commands stay.
func newInternalServeCommands() []*cobra.Command {
	return append(newWrapperCommands(), newServeAcknowledgeCommand())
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
	cmd.Flags().StringVar(&holderDir, "holder-dir", inpod.HolderPath, "the volume's holder folder `DIR`")
	return cmd
}
