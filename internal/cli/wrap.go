//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

func newWrapCommand() *cobra.Command {
	var options wrap.Options
	cmd := &cobra.Command{
		Use:   "wrap {daemonset/NAME | -f FILE}",
		Short: "Keep the FUSE mounts of another CSI driver through its restarts",
		Long: `Put another driver's node plugin under Belay's wrapper. Its FUSE mounts then survive the
plugin's crashes and upgrades, with no change to its image, its volumes or its applications.

In a cluster this replaces the plugin's pods once, which severs the mounts that they have now.
So it lists the pods that use them, and asks. With -f, or with manifests on standard input,
it prints them with each node plugin wrapped, and needs no cluster.`,
		Example: `  belay wrap -n kube-system daemonset/csi-s3

  # Sever nothing: replace each node's plugin once the node is drained
  belay wrap -n kube-system daemonset/csi-s3 --on-drain

  # Change the manifests instead
  belay wrap -f driver.yaml | kubectl apply -f -`,
	}
	subject := addWrapSubject(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&options.Container, "container", "c", "", "take the container `NAME` for the plugin, and for where its daemons run")
	flags.StringVar(&options.Settings.Image, "image", "", "take Belay from this `IMAGE` (default the holder's, or with -f this release's)")
	flags.StringArrayVar(&options.PullSecrets, "image-pull-secret", nil, "pull it with the Secret `NAME` of the driver's namespace (repeatable)")
	flags.StringVar(&options.Settings.StateDir, "state-dir", "", "with -f, the holder's `DIR` on each node (default "+volume.DefaultWrapDir+")")
	flags.StringVar(&options.Settings.RuntimeDir, "runtime-dir", "", "the `DIR` on each node with the container runtime's socket (default "+wrap.DefaultRuntimeDir+")")
	flags.StringArrayVar(&options.Entrypoint, "entrypoint", nil, "a `WORD` of the image's entry point, so that the runtime is not asked (repeatable)")
	flags.DurationVar(&options.GiveUp, "give-up", 0, "fail a mount's calls after this `TIME` without a daemon (default the wrapper's)")
	flags.StringVar(&subject.target.BelayNamespace, "belay-namespace", "", "the holder's `NAMESPACE` (default the guard's, or belay-system)")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, dir := range []string{options.Settings.StateDir, options.Settings.RuntimeDir} {
			if dir != "" && !path.IsAbs(dir) {
				return fmt.Errorf("%q is not an absolute path on a node", dir)
			}
		}
		if options.GiveUp < 0 {
			return errors.New("--give-up must not be negative")
		}
		return subject.parse(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if subject.inFiles() {
			options.Defaults.Image = currentBuild().image(releaseRepository)
			return wrapFiles(cmd, subject, options)
		}
		if err := subject.connect(cmd); err != nil {
			return err
		}
		plan, err := subject.target.PlanWrap(cmd.Context(), options)
		if err != nil {
			return err
		}
		return subject.carryOut(cmd, plan, "wrapped")
	}
	return cmd
}

// wrapFiles prints nothing unless some plugin was wrapped. A chart may well have another that cannot be, as for Windows.
func wrapFiles(cmd *cobra.Command, subject *wrapSubject, options wrap.Options) error {
	var notes, refused, others []string
	wrapped := 0
	out, err := subject.rewrite(cmd, func(set *appsv1.DaemonSet) (*appsv1.DaemonSet, error) {
		template, plugin, err := wrap.Wrap(&set.Spec.Template, set.Name, options)
		if refusal, is := errors.AsType[*wrap.RefusalError](err); is {
			if line := fmt.Sprintf("daemonset/%s cannot be wrapped: %s", set.Name, refusal.Why); refusal.NotAPlugin {
				others = append(others, line)
			} else {
				refused = append(refused, line)
			}
			return set, nil
		} else if err != nil {
			return nil, err
		}
		wrapped++
		notes = append(notes, pluginNotes(set, template, plugin)...)
		set = set.DeepCopy()
		set.Spec.Template = *template
		return set, nil
	})
	switch {
	case err != nil:
		return err
	case wrapped == 0 && len(refused) > 0:
		return errors.New(strings.Join(refused, "\n"))
	case wrapped == 0:
		return errors.New(strings.Join(append([]string{"the manifests have no DaemonSet of a CSI node plugin"}, others...), "\n"))
	}
	for _, note := range append(refused, notes...) {
		fmt.Fprintf(cmd.ErrOrStderr(), "belay: %s\n", report.Printable(note))
	}
	_, err = cmd.OutOrStdout().Write(out)
	return err
}

func pluginNotes(set *appsv1.DaemonSet, wrapped *corev1.PodTemplateSpec, plugin wrap.Plugin) (notes []string) {
	if plugin.SystemdForGeeseFS {
		notes = append(notes, "daemonset/"+set.Name+": "+wrap.SystemdNote)
	}
	if len(set.Spec.Template.Spec.ImagePullSecrets) == 0 && len(wrapped.Spec.ImagePullSecrets) > 0 {
		notes = append(notes, "daemonset/"+set.Name+": a pod that names a pull secret gets none from its service account, so name those too, if it has any")
	}
	return notes
}

// releaseRepository is the image's name without a tag. A release's build sets it with the linker's -X.
var releaseRepository string

// taggedVersion matches a release's tag, and not the pseudo-version of a commit that has none.
var taggedVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[a-z]+\.?\d*)?$`)

// image is the chart's default image for this build: a release's, or else the one that `make image` builds.
func (v buildVersion) image(repository string) string {
	tag := strings.ReplaceAll(strings.TrimPrefix(string(v), "v"), "+", "_")
	switch {
	case repository != "":
		return repository + ":" + tag
	case taggedVersion.MatchString(string(v)):
		return "belay:" + tag
	}
	return "belay:lab"
}
