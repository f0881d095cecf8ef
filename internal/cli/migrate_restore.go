//go:build !nodriver

package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay-storage/belay/internal/migrate"
)

func newRestorePolicyCommand() *cobra.Command {
	var options migrate.RestoreOptions
	var dryRun, yes bool
	other := &clusterFlags{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	cmd := &cobra.Command{
		Use:   "restore-policy [VOLUME]...",
		Short: "Give imported volumes their original reclaim policy back",
		Long: `End a move: give the volumes of a namespace, or those named, the reclaim policy that they
had before it. From then on, deleting a claim here can destroy its data, whoever else uses
it. Name the other cluster, and this makes sure that it no longer has the volumes.`,
		Example: `  belay migrate restore-policy -n shop --other-context old
  belay migrate restore-policy -A --dry-run`,
	}
	flags, claims := addClusterFlags(cmd.Flags()), addClaimFlags(cmd)
	cmd.Flags().StringVar(&other.overrides.CurrentContext, "other-context", "", "refuse volumes that the cluster of this `CONTEXT` still has")
	cmd.Flags().StringVar(&other.rules.ExplicitPath, "other-kubeconfig", "", "reach that cluster by this `FILE`")
	cmd.Flags().BoolVar(&options.UndoExport, "undo-export", false, "also take volumes that were exported from this cluster, because the move is given up")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cluster, at, err := openMigration(cmd, flags)
		if err != nil {
			return err
		}
		if options.Selection, err = claims.selection(at); err != nil {
			return err
		}
		if other.overrides.CurrentContext != "" || other.rules.ExplicitPath != "" {
			if other.rules.ExplicitPath == "" {
				other.rules = flags.rules
			}
			otherCluster, _, err := openMigration(cmd, other)
			if err != nil {
				return fmt.Errorf("find the other cluster: %w", err)
			}
			options.Other = &otherCluster
		}
		options.Volumes = args
		plan, err := cluster.PlanRestore(cmd.Context(), options)
		if err != nil {
			return err
		}
		if len(plan.Steps)+len(plan.Conflicts) == 0 {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "No volume has a policy to restore in %s.\n", describeSelection(options.Selection))
			return err
		}
		switch err := writePlan(cmd.OutOrStdout(), at, &plan.Plan); {
		case err != nil:
			return err
		case len(plan.Conflicts) > 0:
			return errors.New("nothing was changed, because of the conflicts in the plan: mend them, or name the other volumes")
		case dryRun || plan.Changes() == 0:
			return nil
		}
		if err := consent(cmd, yes, "Deleting these claims will then destroy their data, unless the policy is Retain. Go ahead?"); err != nil {
			return err
		}
		return plan.Run(cmd.Context())
	}
	return cmd
}
