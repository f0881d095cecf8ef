//go:build linux && !nodriver

package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/mountpod"
)

// newServeUnmountedCommand is run by the controller in a relay's container. Mount pods outlive releases, so its name stays.
func newServeUnmountedCommand() *cobra.Command {
	var holderDir string
	cmd := &cobra.Command{
		Use: mountpod.UnmountedCommand, Short: "Say by the exit status whether the node has a mount of a mount pod's volume", Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			mounted, err := inpod.Mounted(holderDir)
			switch {
			case err != nil:
				return err
			case mounted:
				return &exitError{status: mountpod.ExitMounted, cause: errors.New("the volume is mounted, or its daemon is still storing what it holds")}
			}
			return &exitError{status: mountpod.ExitUnmounted}
		},
	}
	addHolderDirFlag(cmd, &holderDir)
	return cmd
}
