//go:build !nodriver

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/fence"
	"github.com/belay-storage/belay/internal/report"
)

type fenceOptions struct {
	cluster         *clusterFlags
	list, lift, yes bool
	deletedNode     bool
	reason          string
	format          statusFormat
}

func newFenceCommand() *cobra.Command {
	o := fenceOptions{format: statusTable}
	cmd := &cobra.Command{
		Use:   "fence NODE",
		Short: "Attest that a node is off, so that its volumes may fail over",
		Long: `Attest that a node is switched off. Its volumes are then detached, although it never
released them, and it gets the out-of-service taint, on which Kubernetes replaces
its pods.

Switch the node off first. One that is only cut off goes on writing, and a volume
with two writers loses data. A node whose kubelet is heard from is refused, but
silence proves nothing.

The fence and its taint are lifted when the node's kubelet is back.`,
		Example: `  belay fence n2 --reason "powered off at the console"
  belay fence --list
  belay fence --lift n2`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case o.list && o.lift:
				return errors.New("give --list or --lift, not both")
			case o.list:
				return cobra.NoArgs(cmd, args)
			case len(args) != 1:
				return errors.New("name one node, or give --list")
			case len(validation.IsDNS1123Subdomain(args[0])) > 0:
				return fmt.Errorf("%q is not the name of a node", args[0])
			case len(o.reason) > 1024:
				return errors.New("--reason may have at most 1024 bytes")
			case cmd.Flags().Changed("output"):
				return errors.New("--output goes with --list")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, cluster, err := clientOf(o.cluster)
			if err != nil {
				return err
			}
			fences := fence.Fences{Client: client}
			if fences.Namespace, err = fenceNamespace(ctx, client, cluster); err != nil {
				return err
			}
			switch {
			case o.list:
				return o.writeList(ctx, cmd, fences)
			case o.lift:
				return liftFence(ctx, cmd, fences, args[0])
			}
			return o.attest(ctx, cmd, fences, args[0])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.list, "list", false, "list the nodes that are fenced")
	flags.BoolVar(&o.lift, "lift", false, "withdraw the node's fence and its taint")
	flags.BoolVar(&o.deletedNode, "deleted", false, "fence a node of which the cluster has no trace")
	flags.StringVar(&o.reason, "reason", "", "a `TEXT` to keep with the fence")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	flags.VarP(&o.format, "output", "o", "table or json, for --list")
	o.cluster = addClusterFlags(flags)
	flags.Lookup("namespace").Usage = "Belay's `NAMESPACE` (default where it is installed)"
	return cmd
}

// fenceNamespace finds Belay: a fence in another namespace would taint the node, free nothing and never be lifted.
func fenceNamespace(ctx context.Context, client kubernetes.Interface, cluster target) (string, error) {
	list, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/name=belay,app.kubernetes.io/component in (controller,guard)",
	})
	if err != nil && !apierrors.IsForbidden(err) {
		return "", fmt.Errorf("find Belay in the cluster: %w", err)
	}
	var found []string
	if err == nil {
		for _, deployment := range list.Items {
			found = append(found, deployment.Namespace)
		}
	}
	slices.Sort(found)
	switch found = slices.Compact(found); {
	case cluster.namespaceGiven && len(found) > 0 && !slices.Contains(found, cluster.namespace):
		return "", fmt.Errorf("the namespace %s does not have Belay, which is in %s", cluster.namespace, report.Enumerate(found))
	case cluster.namespaceGiven:
		return cluster.namespace, nil
	case len(found) == 1:
		return found[0], nil
	case err != nil, slices.Contains(found, "belay-system"):
		return "belay-system", nil
	}
	return "", errors.New("cannot tell where Belay is installed: give its namespace with --namespace")
}

func (o *fenceOptions) attest(ctx context.Context, cmd *cobra.Command, fences fence.Fences, node string) error {
	attachments, err := fences.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the node's volumes: %w", err)
	}
	var volumes []string
	for _, attachment := range attachments.Items {
		if name := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == node && name != nil {
			volumes = append(volumes, *name)
		}
	}
	_, err = fences.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	deleted := apierrors.IsNotFound(err)
	if deleted && len(volumes) == 0 && !o.deletedNode {
		return fmt.Errorf("the cluster has no node %s, and no volume attached to one: check the name or, if `belay pool list` shows it as a holder, give --deleted", node)
	}
	// Read before the question, so that the answer covers all that the node did until its last heartbeat.
	beat, err := fences.AwaitSilence(ctx, node, func(patience time.Duration) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Kubernetes has not given %s up yet. Listening for its kubelet for %s...\n", node, patience.Round(time.Second))
	})
	if err != nil {
		return err
	}
	question := fmt.Sprintf("Attached to %s: %s.\nIf it is still running, a volume may get two writers and lose data. Is %[1]s switched off?",
		node, cmp.Or(report.Enumerate(volumes), "no volume"))
	if err := consent(cmd, o.yes, question); err != nil {
		return err
	}
	if err := fences.Attest(ctx, fence.Attestation{Node: node, Source: fence.Operator, Reason: o.reason, Heartbeat: beat}); err != nil {
		return err
	}
	taint := ", and has the taint " + corev1.TaintNodeOutOfService
	if deleted {
		taint = ""
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s is fenced%s. Its volumes may now go to other nodes. The fence is lifted when its kubelet is back.\n", node, taint)
	return nil
}

func liftFence(ctx context.Context, cmd *cobra.Command, fences fence.Fences, node string) error {
	_, found, err := fences.Read(ctx, node)
	if err == nil {
		err = fences.Lift(ctx, node)
	}
	switch {
	case err != nil:
		return err
	case found:
		fmt.Fprintf(cmd.OutOrStdout(), "The fence of %s is lifted. Volumes that were taken from it stay detached.\n", node)
	default:
		fmt.Fprintf(cmd.OutOrStdout(), "%s is not fenced.\n", node)
	}
	return nil
}

func (o *fenceOptions) writeList(ctx context.Context, cmd *cobra.Command, fences fence.Fences) error {
	all, unread := fences.List(ctx)
	switch {
	case len(all) == 0 && unread != nil:
		return unread
	case o.format == statusJSON:
		return errors.Join(report.JSON(cmd.OutOrStdout(), append([]fence.Attestation{}, all...)), unread)
	case len(all) == 0:
		fmt.Fprintln(cmd.OutOrStdout(), "No node is fenced.")
		return nil
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tSINCE\tBY\tREASON")
	for _, a := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", report.Printable(a.Node), a.Time.Format(time.RFC3339), report.Printable(string(a.Source)), cmp.Or(report.Printable(a.Reason), "-"))
	}
	return errors.Join(table.Flush(), unread)
}
