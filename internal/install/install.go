package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/guard/removal"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/render/helm"
	"github.com/belay-storage/belay/internal/report"
)

// Options are the choices of an install or an uninstall.
type Options struct {
	// Namespace is empty for where Belay is, or else its default.
	Namespace string
	// Values go on top of the release's, unless ResetValues drops those.
	Values      helm.Values
	ResetValues bool
	// DryRun only says what would change.
	DryRun bool
	// Force goes ahead where pods depend on what is taken away, or where the release's record is in doubt.
	Force bool
	// Patience is for each wait: for the first pods, and for the rollout.
	Patience time.Duration
}

// installation is one run of Install.
type installation struct {
	*Cluster
	Options
	history *history
	chart   *chart.Chart
	live    helm.Live
	// values are the user's, which the record keeps apart from the chart's defaults.
	values helm.Values
	rendering
}

// Install installs or upgrades Belay, and returns its namespace once its pods are Ready.
func (c *Cluster) Install(ctx context.Context, o Options) (namespace string, err error) {
	i := &installation{Cluster: c, Options: o}
	if err := i.prepare(ctx); err != nil {
		return "", err
	}
	obsolete, err := i.obsolete(ctx)
	if err != nil {
		return "", err
	}
	if err := i.refuseHarm(ctx, obsolete); err != nil {
		return "", err
	}
	if o.DryRun {
		return i.history.namespace, i.describe(ctx, obsolete)
	}
	// A rehearsal also comes first, so that a refusal does not wait for pods.
	for _, step := range []func(context.Context) error{i.rehearse, i.prepareNamespace, i.probe, i.applyCRDs} {
		if err := step(ctx); err != nil {
			return "", fmt.Errorf("%w\nThe release is as it was", err)
		}
	}
	return i.history.namespace, i.recorded(ctx, func() error { return i.rollOut(ctx, obsolete) })
}

// prepare finds the release and renders the chart for it.
func (i *installation) prepare(ctx context.Context) (err error) {
	if i.history, err = i.findRelease(ctx, i.Namespace); err != nil {
		return err
	}
	h, last := i.history, i.history.last()
	switch {
	case i.Force:
	case h.running && last == nil:
		return fmt.Errorf("the release %s/%s has lost Helm's record, and with it your values: give them all again, with --force", h.namespace, h.name)
	case last != nil && last.Info.Status.IsPending() && time.Since(last.Info.LastDeployed.Time) < i.Patience:
		return fmt.Errorf("another install or upgrade began at %s: wait for it, or give --force if it was killed", last.Info.LastDeployed.Format(time.RFC3339))
	}
	if i.chart, err = loadChart(i.Build); err != nil {
		return err
	}
	if i.live, err = i.discover(ctx, h.nextVersion()); err != nil {
		return err
	}
	if !i.ResetValues {
		i.values = carriedValues(h.current(), i.Build)
	}
	i.values = i.values.With(i.Values)
	if err := i.render(); err != nil {
		return err
	}
	verb := "Installing"
	if h.running {
		verb = "Upgrading"
	}
	i.Say("%s the release %s in %s, as revision %d, with the image %s:%s.", verb, h.name, h.namespace, h.nextVersion(), i.value("image", "repository"), i.value("image", "tag"))
	return nil
}

func (i *installation) render() (err error) {
	i.rendering, err = render(i.chart, helm.Release{Name: i.history.name, Namespace: i.history.namespace, Values: i.values}, i.live)
	return err
}

// value returns a text as the chart sees it.
func (i *installation) value(path ...string) string {
	return cmp.Or(textAt(i.values, path...), textAt(i.chart.Values, path...))
}

// obsolete returns what earlier revisions have made, and this one lacks.
func (i *installation) obsolete(ctx context.Context) (objects, error) {
	earlier, err := i.history.applied()
	if err != nil {
		return nil, err
	}
	live, err := i.owned(ctx, i.history, earlier.without(i.objects))
	return slices.DeleteFunc(live, asksToStay), err
}

// refuseHarm keeps an upgrade from doing to a part what an uninstall would refuse.
func (i *installation) refuseHarm(ctx context.Context, obsolete objects) error {
	// An attempt that failed may have been applied all the same.
	moved := func(path ...string) bool {
		return slices.ContainsFunc(i.history.sinceComplete(), func(r *revision) bool {
			before := cmp.Or(textAt(r.Config, path...), textAt(r.Chart.Values, path...))
			return before != "" && before != i.value(path...)
		})
	}
	driver := obsolete.has(kindDaemonSet, "belay-node") || moved("stateDir")
	holder := obsolete.has(kindDaemonSet, "belay-holder") || moved("holder", "stateDir")
	if i.Force || !driver && !holder {
		return nil
	}
	dependents, err := removal.Find(ctx, i.Client, i.history.namespace)
	if !driver {
		dependents.Users, dependents.MountPods = nil, nil
	}
	if !holder {
		dependents.Wrapped = nil
	}
	if why := dependents.Objection(); why != "" {
		return fmt.Errorf("these values remove a part that is in use, or move its folder, so nothing was changed: %s. Or give --force", why)
	}
	return err
}

// changes says what applying would do, and fails if the cluster would refuse it or an object is another's.
func (i *installation) changes(ctx context.Context) (created, changed []string, err error) {
	for _, o := range i.objects {
		live, err := i.read(ctx, o)
		switch {
		case err != nil:
			return nil, nil, err
		case i.apiOf(o) == nil && !strings.HasPrefix(o.GetAPIVersion(), "belay.dev/"):
			return nil, nil, fmt.Errorf("these values need the kind %s of %s, which the cluster lacks", o.GetKind(), o.GetAPIVersion())
		case live == nil:
			created = append(created, nameOf(o))
		case !i.history.owns(live):
			return nil, nil, fmt.Errorf("the %s exists, and is not of this release: delete it first", nameOf(o))
		case o.GetKind() == "FuseProfile":
			// Only the new CRD can judge it.
			changed = append(changed, nameOf(o))
		default:
			if differs, err := i.wouldChange(ctx, i.history.marked(o), live); err != nil {
				return nil, nil, err
			} else if differs {
				changed = append(changed, nameOf(o))
			}
		}
	}
	return created, changed, nil
}

func (i *installation) rehearse(ctx context.Context) error {
	_, _, err := i.changes(ctx)
	return err
}

func (i *installation) describe(ctx context.Context, obsolete objects) error {
	created, changed, err := i.changes(ctx)
	if err != nil {
		return err
	}
	for _, name := range created {
		i.Say("  create  %s", name)
	}
	for _, name := range changed {
		i.Say("  update  %s", name)
	}
	for _, o := range obsolete {
		i.Say("  delete  %s", nameOf(o))
	}
	i.Say("Nothing was changed. A real run also applies the CRD, and starts pods that look for kubelet's folder.")
	return nil
}

func (i *installation) prepareNamespace(ctx context.Context) error {
	const label, level = "pod-security.kubernetes.io/enforce", "privileged"
	namespace, err := i.needNamespace(ctx, i.history.namespace)
	if err != nil {
		return err
	}
	// Only the pods of the nodes are privileged.
	if namespace.Labels[label] == level || !slices.ContainsFunc(i.objects, func(o *object) bool { return o.GetKind() == kindDaemonSet }) {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, label, level)
	if _, err := i.Client.CoreV1().Namespaces().Patch(ctx, namespace.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("label the namespace %s for Pod Security: %w", namespace.Name, err)
	}
	i.Say("Labelled the namespace %s with %s=%s.", namespace.Name, label, level)
	return nil
}

func (c *Cluster) needNamespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	namespaces := c.Client.CoreV1().Namespaces()
	namespace, err := kube.Existing(namespaces.Get(ctx, name, metav1.GetOptions{}))
	if namespace == nil && err == nil {
		namespace, err = namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("make the namespace %s: %w", name, err)
	} else if namespace.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the namespace %s is being deleted: try again when it has gone", name)
	}
	return namespace, nil
}

// applyCRDs does what Helm does only at a first install. It returns once their kinds are served.
func (i *installation) applyCRDs(ctx context.Context) error {
	for _, file := range i.chart.CRDObjects() {
		crds, err := parseObjects(string(file.File.Data))
		for _, crd := range crds {
			err = errors.Join(err, i.apply(ctx, crd))
		}
		if err != nil {
			return err
		}
	}
	return await(ctx, i.Patience, func(ctx context.Context) (string, error) {
		if _, err := i.discover(ctx, i.live.Revision); err != nil {
			return "", err
		}
		if at := slices.IndexFunc(i.objects, func(o *object) bool { return i.apiOf(o) == nil }); at >= 0 {
			return "the kind " + i.objects[at].GetKind() + " is not served", nil
		}
		return "", nil
	})
}

// recorded runs a change as a new revision.
func (i *installation) recorded(ctx context.Context, change func() error) error {
	h, now := i.history, helmtime.Now()
	r := &revision{ApplyMethod: "ssa", Release: release.Release{
		Name: h.name, Namespace: h.namespace, Version: h.nextVersion(), Chart: i.chart, Config: i.values, Manifest: i.manifest, Hooks: i.hooks,
		Info: &release.Info{FirstDeployed: now, LastDeployed: now, Status: release.StatusPendingInstall, Description: "belay install is under way"},
	}}
	if last := h.last(); last != nil {
		r.Info.FirstDeployed, r.Info.Status = last.Info.FirstDeployed, release.StatusPendingUpgrade
	}
	if err := i.record(ctx, r); err != nil {
		return err
	}
	err := change()
	// An interrupted run must not leave the release pending, which would lock Helm out.
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		return errors.Join(err, i.setStatus(ctx, r, release.StatusFailed, "belay install failed: "+err.Error()))
	}
	return errors.Join(i.setStatus(ctx, r, release.StatusDeployed, "belay install complete"), i.supersede(ctx, h))
}

func (i *installation) rollOut(ctx context.Context, obsolete objects) error {
	now, later, err := i.stages(ctx)
	if err != nil {
		return err
	}
	// This comes first, while the old guard still runs.
	if err := i.withdraw(ctx, i.history.namespace, obsolete); err != nil {
		return err
	}
	if err := i.applyAll(ctx, now); err != nil {
		return err
	}
	i.Say("Applied %s. Waiting for the pods.", report.Counted(len(now), "object"))
	if err := i.awaitRollout(ctx); err != nil {
		if len(later) > 0 {
			err = fmt.Errorf("%w\nThe guard's policies are not in force, so the cluster's volumes behave as before", err)
		}
		return fmt.Errorf("%w\nRun `belay install` again when that is mended, or `belay uninstall`", err)
	}
	return i.applyAll(ctx, later)
}

// stages holds back the bindings that concern others than the guard itself, unless the trash is in force already.
func (i *installation) stages(ctx context.Context) (now, later objects, err error) {
	trash := i.objects.find(kindBinding, hazard.TrashPolicy)
	if trash == nil {
		return i.objects, nil, nil
	}
	if live, err := i.read(ctx, trash); live != nil || err != nil {
		return i.objects, nil, err
	}
	for _, o := range i.objects {
		if o.GetKind() == kindBinding && !strings.HasPrefix(o.GetName(), "belay-guard-") {
			later = append(later, o)
		}
	}
	return i.objects.without(later), later, nil
}

func (i *installation) applyAll(ctx context.Context, all objects) error {
	for _, o := range all {
		if err := i.apply(ctx, i.history.marked(o)); err != nil {
			return err
		}
	}
	return nil
}
