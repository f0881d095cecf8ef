//go:build !nodriver

package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/internal/drill/scene"
	"github.com/belay-storage/belay/internal/report"
)

// drillCluster has the flags that both drills and the clean-up after them take.
type drillCluster struct {
	reach    *clusterFlags
	commands scene.Commands
	patience time.Duration
	yes      bool
}

func (o *drillCluster) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.commands.Power, "power", "", "a shell `COMMAND` that takes 'off NODE' and 'on NODE' ($BELAY_DRILL_POWER)")
	flags.StringVar(&o.commands.Partition, "partition", "", "a shell `COMMAND` that takes 'cut NODE' and 'heal NODE' ($BELAY_DRILL_PARTITION)")
	flags.StringVar(&o.commands.StaleAPI, "stale-api", "", "a shell `COMMAND` that takes 'freeze NODE', 'use NODE' and 'restore NODE' ($BELAY_DRILL_STALE_API)")
	flags.DurationVar(&o.patience, "patience", 3*time.Minute, "how long a start, a failover or a detach may take")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	o.reach = addClusterFlags(flags, "namespace")
}

// connect also returns how to name the cluster to a person.
func (o *drillCluster) connect() (scene.Cluster, string, error) {
	if o.patience < time.Second {
		return scene.Cluster{}, "", errors.New("--patience must be at least 1s")
	}
	client, cluster, err := clientOf(o.reach)
	if err != nil {
		return scene.Cluster{}, "", err
	}
	commands := scene.Commands{
		Power:     cmp.Or(o.commands.Power, os.Getenv("BELAY_DRILL_POWER")),
		Partition: cmp.Or(o.commands.Partition, os.Getenv("BELAY_DRILL_PARTITION")),
		StaleAPI:  cmp.Or(o.commands.StaleAPI, os.Getenv("BELAY_DRILL_STALE_API")),
	}
	name := cmp.Or(cluster.context, "(none)") + " at " + cluster.config.Host
	return scene.Cluster{Config: cluster.config, Client: client, Commands: commands, Patience: o.patience}, name, nil
}

func newDrillCleanCommand() *cobra.Command {
	var o drillCluster
	var watched string
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Undo the faults of drills that ended early, and remove what they left",
		Long: `Undo the faults of drills that ended early, and remove their pods, volumes and
namespaces. Drills that are still running are left alone. To bring a node back,
it needs the command that the drill had.`,
		Example: "  belay drill clean --power ./power.sh",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The kubeconfig's current context may be another by the time that a watchdog is needed.
			cluster, name, err := o.connect()
			if err != nil {
				return err
			}
			if watched != "" {
				signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
				heard, _ := io.ReadAll(cmd.InOrStdin()) // However it ends, the drill has.
				if bytes.HasSuffix(heard, []byte(dismissal)) {
					return nil
				}
				fmt.Fprintln(cmd.OutOrStdout(), "The drill died, and its watchdog cleans up.")
				// This needs no API server. Whatever fails here is tried again below.
				_ = cluster.UndoWitnessed(cmd.Context(), heard)
			}
			return cleanDrills(cmd, cluster, name, watched, o.yes)
		},
	}
	o.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&watched, watchFlag, "", "")
	cmd.Flags().Lookup(watchFlag).Hidden = true
	return cmd
}

func cleanDrills(cmd *cobra.Command, cluster scene.Cluster, name, run string, yes bool) (failures error) {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	all, err := cluster.Leftovers(ctx, run)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Context: %s\n", report.Printable(name))
	if orphans, err := cluster.Orphans(ctx); err != nil {
		return err
	} else if len(orphans) > 0 && run == "" {
		fmt.Fprintf(out, "These volumes of earlier drills are yours to look at and delete: %s\n", report.Printable(strings.Join(orphans, ", ")))
	}
	for _, l := range all {
		state := "is left over"
		if l.Alive {
			state = "is still running, and is left alone"
		} else if len(l.Faults) > 0 {
			state += ", with faults to undo: " + strings.Join(l.Faults, ", ")
		}
		fmt.Fprintln(out, report.Printable(fmt.Sprintf("%s (%s) %s", l.Namespace, l.Drill, state)))
	}
	if all = slices.DeleteFunc(all, func(l scene.Leftover) bool { return l.Alive }); len(all) == 0 {
		fmt.Fprintln(out, "There is nothing to clean.")
		return nil
	}
	if err := consent(cmd, yes, "Undo their faults, and delete those namespaces with their volumes?"); err != nil {
		return err
	}
	for _, l := range all {
		err := cluster.Clean(ctx, l.Namespace, func(line string) { fmt.Fprintln(out, report.Printable(line)) })
		failures = errors.Join(failures, err, cluster.AwaitClean(ctx, l.Run))
	}
	if failures == nil {
		fmt.Fprintln(out, "All is clean.")
	}
	return failures
}
