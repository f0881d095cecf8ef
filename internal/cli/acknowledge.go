//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/report"
)

func newAcknowledgeCommand() *cobra.Command {
	var client onhost.Client
	cmd := &cobra.Command{
		Use:   "acknowledge [flags] MOUNTPOINT [PATH...]",
		Short: "Accept the loss of files, so that they can be opened again",
		Long: `Take files off the list of losses that belay status shows. They then show whatever
the store has. A PATH is absolute, or relative to the mount point, and a folder
stands for all that is in it.

Without a PATH, accept every loss, and let a store that seems damaged be changed
again. The rescue folder stays until you delete it.

For a wrapped driver's volume, MOUNTPOINT may be the PersistentVolume's name.`,
		Example: `  belay acknowledge /mnt/s3 reports/may.csv
  belay acknowledge /mnt/s3`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeMountpoint(&client),
		RunE: func(cmd *cobra.Command, args []string) error {
			count, err := acknowledge(client, args[0], args[1:])
			if err != nil {
				return err
			}
			return reportAcknowledged(cmd.OutOrStdout(), count, args[1:])
		},
	}
	addStateDirFlag(cmd, &client.StateDir)
	return cmd
}

// reportAcknowledged fails for paths that name no loss, which may be a slip of the keyboard.
func reportAcknowledged(out io.Writer, count int, paths []string) error {
	if count == 0 && len(paths) > 0 && !slices.Contains(paths, ".") {
		return errors.New("no lost file is at or under " + report.Enumerate(paths))
	}
	_, err := fmt.Fprintf(out, "Acknowledged the loss of %s.\n", report.Counted(count, "file"))
	return err
}
