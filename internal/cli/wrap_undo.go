//go:build !nodriver

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/belay-storage/belay/internal/wrap"
)

func newUnwrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unwrap {daemonset/NAME | -f FILE}",
		Short: "Take a CSI driver out of Belay's wrapper",
		Long: `Give a wrapped node plugin its original manifest back, with every change that was made since.

In a cluster this replaces the plugin's pods, which severs their mounts. So it lists the pods
that use them, and asks. With -f, or with manifests on standard input, it prints them unwrapped.`,
		Example: `  belay unwrap -n kube-system daemonset/csi-s3
  belay unwrap -f wrapped.yaml`,
	}
	subject := addWrapSubject(cmd)
	cmd.Args = subject.parse
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if subject.inFiles() {
			return unwrapFiles(cmd, subject)
		}
		if err := subject.connect(cmd); err != nil {
			return err
		}
		plan, err := subject.target.PlanUnwrap(cmd.Context())
		if err != nil {
			return err
		}
		return subject.carryOut(cmd, plan, "unwrapped")
	}
	return cmd
}

func unwrapFiles(cmd *cobra.Command, subject *wrapSubject) error {
	found := false
	out, err := subject.rewrite(cmd, func(set *appsv1.DaemonSet) (*appsv1.DaemonSet, error) {
		found = found || wrap.Touched(&set.Spec.Template) || wrap.Labelled(set.ObjectMeta) || wrap.Labelled(set.Spec.Template.ObjectMeta)
		original, err := wrap.UnwrapDaemonSet(set)
		if err != nil {
			return nil, fmt.Errorf("daemonset/%s cannot be unwrapped: %w", set.Name, err)
		}
		return original, nil
	})
	if err != nil {
		return err
	}
	if !found {
		fmt.Fprintln(cmd.ErrOrStderr(), "belay: the manifests have no wrapped DaemonSet, and are printed as they are")
	}
	_, err = cmd.OutOrStdout().Write(out)
	return err
}
