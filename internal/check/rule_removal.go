package check

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

var removalNotJudged = &Rule{
	Name: "removal-not-judged", Severity: Warning, Scope: OnChange,
	Summary: "The deletion of something that may own claims which the input does not show",
	Harm: "An Application, a Kustomization or a HelmRelease takes along what it deployed, and many operators delete a resource's claims with it. " +
		"Belay cannot tell whether this one has any, because its source is not in the input or its kind is not known.",
	Fix:   "List the claims in its namespace before you merge. To have it judged, add its source or its rendered chart to the input, or describe its kind with `--knowledge`.",
	Quiet: "It is only info for what deploys from elsewhere. Of unknown kinds, it judges those with the fields of a claim, and the summary counts the rest.",
}

// reportDeletions reports the claims that go with something else, and those that an operator, a chart or a StatefulSet has made.
func (d *change) reportDeletions() {
	for _, x := range d.deleted.order {
		o := x.object
		if d.deleted.of[o] != x || d.replaced[o] {
			continue
		}
		namespace := d.deleted.namespaces[d.old.own.NamespaceOf(o)]
		if claim, ok := manifest.As[corev1.PersistentVolumeClaim](o); ok && !x.dropped {
			// Otherwise it is told of with the resource that made it.
			if x.parent == nil || !slices.ContainsFunc(d.old.own.Makes(x.parent.object), func(m Made) bool { return m.GoWithOwner }) {
				d.reportLoss(x, x.story(), []corev1.PersistentVolumeReclaimPolicy{d.old.claimBacking(claim).policy}, Error, "")
			}
		} else if w := d.old.set.Workload(o); w != nil && len(w.ClaimTemplates) > 0 {
			d.reportTemplates(x, namespace, w)
		} else if o.IsCustom() && (!o.Live || namespace == nil) {
			d.reportMade(x, namespace)
		}
	}
}

func (d *change) reportTemplates(x, namespace *deletion, w *manifest.Workload) {
	var names []string
	var policies []corev1.PersistentVolumeReclaimPolicy
	for i := range w.ClaimTemplates {
		template := &w.ClaimTemplates[i]
		names, policies = append(names, template.Name+"-"+w.Name+"-*"), append(policies, d.old.classBacking(w.Object, template).policy)
	}
	switch whenDeleted, _ := retention(w); {
	case w.Live && (namespace != nil || slices.ContainsFunc(d.old.set.Dependents(w.Object), func(o *manifest.Object) bool { return o.Kind == manifest.KindClaim })):
		// Each of its claims is reported itself.
	case namespace != nil:
		d.reportLoss(inNamespace(x, namespace), fmt.Sprintf("%s The claims %s of %s go with their namespace.", namespace.story(), enumerate(names), short(w.Object)), policies, Error, "")
	case whenDeleted:
		d.reportLoss(x, fmt.Sprintf("%s Its claims %s go with it, because whenDeleted is Delete.", x.story(), enumerate(names)), policies, Error, "set whenDeleted to Retain")
	default:
		d.reportNewNamespace(x, names)
	}
}

func inNamespace(x, namespace *deletion) *deletion {
	return &deletion{object: x.object, parent: namespace, doubtful: namespace.doubtful}
}

func (d *change) reportMade(x, namespace *deletion) {
	o, deployer := x.object, d.old.own.Deployer(x.object)
	made := d.old.own.Makes(o)
	if deployer != nil && deployer.Target != "" {
		namespace = d.deleted.namespaces[deployer.Target]
	}
	if deployer != nil && namespace == nil && deployer.Orphans() != "" {
		return
	}
	var lost, left []string
	var policies []corev1.PersistentVolumeReclaimPolicy
	var reason Made
	for _, m := range made {
		if !m.GoWithOwner && namespace == nil {
			left = append(left, m.Names())
			continue
		}
		lost, reason = append(lost, m.Names()), m
		policies = append(policies, d.old.classBacking(o, &corev1.PersistentVolumeClaim{Spec: m.Spec}).policy)
	}
	switch why := d.old.own.WhyUnjudged(o); {
	case lost != nil && namespace != nil:
		d.reportLoss(inNamespace(x, namespace), fmt.Sprintf("%s The claims of %s go with their namespace: %s.", namespace.story(), short(o), enumerate(lost)), policies, Error, "")
	case lost != nil && reason.Guess != "":
		d.reportLoss(x, fmt.Sprintf("%s Its values ask for storage: %s. If the chart makes a plain claim of that, and not a StatefulSet's, it goes with the release.",
			x.story(), enumerate(lost)), policies, Warning, "have the chart annotate the claim with helm.sh/resource-policy: keep")
	case lost != nil:
		d.reportLoss(x, fmt.Sprintf("%s %s: %s.", x.story(), capitalized(reason.Reason), enumerate(lost)), policies, Error, reason.keep)
	case left != nil && d.reportLeftBehind(x, left):
	case why != "" && deployer != nil:
		d.reportUnjudged(x, why, Info)
	case why != "" && asksForStorage(o.Fields.Get("spec")):
		d.reportUnjudged(x, "it asks for storage, and "+why, Warning)
	}
}

func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

// reportOn puts a finding about a deletion where the new files still have the object. The annotation silences it on any object of the chain.
func (d *change) reportOn(x *deletion, f Finding) {
	if next := d.pairs.counterpart(x.object); next != nil {
		f.Object, f.Position = next, next.Position
	}
	var related []*manifest.Object
	for _, link := range x.chain() {
		related = append(related, link.object)
	}
	d.next.report(f, related...)
}

func (d *change) reportUnjudged(x *deletion, why string, severity Severity) {
	d.reportOn(x, removalNotJudged.On(x.object, fmt.Sprintf("%s It is not known whether claims go with it: %s.", x.story(), why),
		"List the claims in its namespace before you merge, and see that none that matters is its own.").As(severity))
}

// reportLoss reports claims that are deleted. Keep says how to prevent that, if the claims' maker has a way.
func (d *change) reportLoss(x *deletion, story string, policies []corev1.PersistentVolumeReclaimPolicy, severity Severity, keep string) {
	harm := "Unless the volume is retained, the data is destroyed."
	if len(policies) > 1 || x.object.Kind != manifest.KindClaim {
		harm = "Unless the volumes are retained, the data is destroyed."
	}
	if !slices.ContainsFunc(policies, func(p corev1.PersistentVolumeReclaimPolicy) bool { return p != corev1.PersistentVolumeReclaimRetain }) {
		severity, harm = Warning, "Retain keeps the data, but in a Released volume that no new claim can bind to."
	}
	if x.doubtful {
		severity = Warning
	}
	if keep == "" && x.by != nil {
		keep = "give " + x.by.Substitute(short(x.object)) + " " + x.by.KeepAdvice()
	}
	fix := "Undo that. To go ahead and keep the data, first set each volume to Retain."
	if keep != "" {
		fix = fmt.Sprintf("Undo that. To go ahead and keep the data, first %s, in a change of its own, or set each volume to Retain.", keep)
	}
	if x.parent != nil && d.pairs.counterpart(x.object) != nil {
		story += " That it is still in the manifests does not save it."
	}
	d.reportOn(x, claimRemoved.On(x.object, story+" "+harm, fix).As(severity))
}

// reportLeftBehind reports a resource or a release whose claims outlive it, if a new one takes its place and will not find them.
func (d *change) reportLeftBehind(x *deletion, claims []string) bool {
	o := x.object
	heirs := []*manifest.Object{d.pairs.counterpart(o)}
	if heirs[0] == nil {
		heirs = slices.DeleteFunc(slices.Clone(d.added[o.Kind]), func(n *manifest.Object) bool {
			was, is := d.old.own.Deployer(o), d.next.own.Deployer(n)
			return n.Group() != o.Group() || was != nil && is != nil && chartOf(was) != chartOf(is) ||
				n.Name != o.Name && d.next.own.NamespaceOf(n) != d.old.own.NamespaceOf(o)
		})
	}
	if len(heirs) != 1 {
		return false
	}
	heir := heirs[0]
	made := d.next.own.Makes(heir)
	if len(made) == 0 || claimNamespace(d.old.own, o) == claimNamespace(d.next.own, heir) &&
		slices.ContainsFunc(made, func(m Made) bool { return slices.Contains(claims, m.Names()) }) {
		return false
	}
	d.next.report(claimReplaced.On(heir,
		fmt.Sprintf("It takes the place of %s under another name or namespace, so it gets new, empty claims. The data stays behind in %s.", o.Ref, enumerate(claims)),
		"Keep the old name and namespace, or restore the data into the new claims.").As(Warning), o)
	return true
}

// claimNamespace is where a resource's or a release's claims are.
func claimNamespace(own *Ownership, o *manifest.Object) string {
	if deployer := own.Deployer(o); deployer != nil && deployer.Target != "" {
		return deployer.Target
	}
	return own.NamespaceOf(o)
}

func chartOf(d *gitops.Deployer) string {
	return d.Fields.Text("spec.chart.spec.chart") + d.Fields.Text("spec.source.chart") + d.Fields.Text("spec.sources.chart")
}

// reportNewNamespace reports a StatefulSet that is written as before, and that its deployer now puts in another namespace.
func (d *change) reportNewNamespace(x *deletion, claims []string) {
	if !x.dropped || x.by == nil {
		return
	}
	if i := slices.IndexFunc(x.by.Members, func(n *manifest.Object) bool { return n.Ref == x.object.Ref }); i >= 0 && x.by.Members[i] != x.object {
		d.next.report(claimReplaced.On(x.by.Members[i],
			fmt.Sprintf("%s now deploys it to the namespace %s, where it gets new, empty claims. The data stays behind in %s.", short(x.by.Object), x.by.Target, enumerate(claims)),
			"Keep the old namespace, or restore the data into the new claims."), x.by.Object)
	}
}
