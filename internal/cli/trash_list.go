//go:build !nodriver

package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/report"
)

func newTrashListCommand(o *trashOptions) *cobra.Command {
	var everywhere bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "Show the volumes in the trash",
		Long:    "Show the volumes of deleted claims, of every namespace unless --namespace is given.",
		Example: `  belay trash list
  belay trash list -n shop -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			t, err := o.open(cmd)
			if err != nil {
				return err
			}
			entries, problems, err := t.List(cmd.Context())
			if err != nil {
				return err
			}
			for _, problem := range problems {
				sayLine(cmd.ErrOrStderr(), "belay: %v", problem)
			}
			if !t.inForce {
				sayLine(cmd.ErrOrStderr(), "belay: the trash is not installed in this cluster, so deleting a claim can destroy its data")
			}
			entries = slices.DeleteFunc(entries, func(e trash.Entry) bool {
				return t.target.namespaceGiven && !everywhere && e.Namespace != t.target.namespace
			})
			if o.format == statusJSON {
				return report.JSON(cmd.OutOrStdout(), append([]trash.Entry{}, entries...))
			}
			return writeTrashTable(cmd.OutOrStdout(), entries, time.Now())
		},
	}
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "show every namespace, even with --namespace")
	return cmd
}

func writeTrashTable(out io.Writer, entries []trash.Entry, now time.Time) error {
	if len(entries) == 0 {
		_, err := fmt.Fprintln(out, "The trash is empty.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLAIM\tSIZE\tUSED\tAGE\tEXPIRES\tSTATE\tCLASS\tVOLUME")
	var size resource.Quantity
	var used int64
	var unmeasured int
	for _, e := range entries {
		usedText := "-"
		if size.Add(e.Size); e.Used != nil {
			used, usedText = used+*e.Used, report.Size(*e.Used)
		} else {
			unmeasured++
		}
		age, expires, volume := "-", "never", e.Volume
		if e.DeletedAt != nil {
			age = duration.HumanDuration(max(0, now.Sub(*e.DeletedAt)))
		}
		switch {
		case e.State == trash.Held:
			expires = "-"
		case e.ExpiresAt != nil && e.ExpiresAt.After(now):
			expires = "in " + duration.HumanDuration(e.ExpiresAt.Sub(now))
		case e.ExpiresAt != nil:
			expires = "now"
		}
		if e.VolumeDeleted {
			volume += " (deleted)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", report.Printable(e.Name().String()), e.Size.String(), usedText, age, expires, e.State,
			report.Printable(cmp.Or(e.Class, "-")), report.Printable(volume))
	}
	total := report.Size(used)
	if unmeasured == len(entries) {
		total = "-"
	} else if unmeasured > 0 {
		total = ">=" + total
	}
	fmt.Fprintf(table, "TOTAL\t%s\t%s\t\n", report.Size(size.Value()), total)
	return table.Flush()
}
