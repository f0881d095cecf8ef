//go:build !nodriver

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/overview"
	"github.com/belay-storage/belay/internal/report"
)

// addClusterStatus gives `belay status` the flag --cluster, which takes the place of its own work.
func addClusterStatus(cmd *cobra.Command, format *statusFormat) {
	var chosen bool
	clusterOnly := pflag.NewFlagSet("", pflag.ContinueOnError)
	reach := addClusterFlags(clusterOnly, "cluster")
	clusterOnly.Lookup("namespace").Usage = "show only the claims of this `NAMESPACE`"
	cmd.Flags().BoolVar(&chosen, "cluster", false, "show the cluster's volumes, and not this machine's mounts")
	cmd.Flags().AddFlagSet(clusterOnly)
	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, args []string) (err error) {
		clusterOnly.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && !chosen {
				err = fmt.Errorf("--%s goes with --cluster", flag.Name)
			}
		})
		if chosen && (len(args) > 0 || cmd.Flags().Changed("state-dir")) {
			return errors.New("a mount point and --state-dir do not go with --cluster")
		}
		return err
	})
	onMachine := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !chosen {
			return onMachine(cmd, args)
		}
		return showClusterStatus(cmd, reach, *format)
	}
}

func showClusterStatus(cmd *cobra.Command, reach *clusterFlags, format statusFormat) error {
	const metricsPatience, complaints = 15 * time.Second, 5
	target, err := reach.target()
	if err != nil {
		return err
	}
	config := forPerson(target.config, cmd.ErrOrStderr())
	config.QPS, config.Burst = 200, 200 // Each node has two pods to ask.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	rows, unheard, err := overview.Read(cmd.Context(), client, metricsPatience)
	if err != nil {
		return err
	}
	for _, problem := range unheard[:min(len(unheard), complaints)] {
		sayLine(cmd.ErrOrStderr(), "belay: %v", problem)
	}
	if len(unheard) > complaints {
		sayLine(cmd.ErrOrStderr(), "belay: nor from %s", report.Counted(len(unheard)-complaints, "other pod"))
	}
	rows = slices.DeleteFunc(rows, func(row overview.Row) bool { return target.namespaceGiven && row.Namespace != target.namespace })
	if format == statusJSON {
		err = report.JSON(cmd.OutOrStdout(), rows)
	} else {
		err = writeClusterStatus(cmd.OutOrStdout(), rows)
	}
	for _, row := range rows {
		if row.Mount != nil && row.LostCount > 0 {
			err = errors.Join(err, fmt.Errorf("the volume %s has lost changes to %s on the node %s: see its Events",
				row.Volume, report.Counted(int(row.LostCount), "file"), row.Node))
		}
	}
	return err
}

func writeClusterStatus(out io.Writer, rows []overview.Row) error {
	if len(rows) == 0 {
		_, err := fmt.Fprintln(out, "Belay has no volume there.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CLAIM\tNODE\tSTATE\tRESTARTS\tNOT DURABLE\tMOUNT POD\tVOLUME")
	for _, row := range rows {
		var restarts, undurable string
		if row.Mount != nil {
			restarts, undurable = strconv.FormatInt(row.Restarts, 10), report.Size(row.UndurableBytes)
		}
		cells := []string{strings.Trim(row.Namespace+"/"+row.Claim, "/"), row.Node, string(row.State), restarts, undurable, strings.Join(row.MountPods, ","), row.Volume}
		for i, cell := range cells {
			cells[i] = cmp.Or(report.Printable(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
