package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

var claimRemoved = &Rule{
	Name: "claim-removed", Severity: Error, Scope: OnChange,
	Summary: "A claim that the change takes away",
	Harm: "Helm, and any tool that prunes, deletes a claim that is no longer in the manifests, and the reclaim policy `Delete` then destroys the volume. " +
		"A claim also goes with its Namespace, with the Application, Kustomization or HelmRelease that deploys it, with many an operator's resource, " +
		"with a StatefulSet that deletes its claims, and when a release's values turn persistence off. A renamed object is a removed one.",
	Fix: "Put it back. To let go of it and keep the data, first mark the claim as one to keep for the tool that deploys it, or set its volume to `Retain`.",
	Quiet: "It is silent if the tool that deploys the claim is told to keep it. It is a warning if the volume is retained, or if the deletion rests on a guess " +
		"or on a sync by hand. Against a cluster, it judges only claims of " +
		"the same Helm release or `app.kubernetes.io/instance` as the input, and, as a warning, those that the input's workloads stop using.",
}

var claimReplaced = &Rule{
	Name: "claim-replaced", Severity: Error, Scope: OnChange,
	Summary: "A rename that leaves the data behind",
	Harm: "A claim with a new name gets a new, empty volume. A StatefulSet's claims are named after it and its template, so renaming either does the same, " +
		"and so does a new namespace or `subPath`. The application starts empty without an error. Its data stays in the old claim, or is destroyed with it.",
	Fix:   "Keep the old name. Or fill the new claim from the old one with `dataSource`, or bind it to the old volume with `volumeName`.",
	Quiet: "It is silent if the new claim has a data source or names the old volume, or if the workload still mounts the old claim somewhere.",
}

var mountRemoved = &Rule{
	Name: "mount-removed", Severity: Error, Scope: OnChange,
	Summary: "A workload that no longer mounts its data",
	Harm: "The path that was on a volume becomes a folder of the container, or an `emptyDir`. The application finds it empty, " +
		"and whatever it writes there is lost with the pod.",
	Fix:   "Put the mount back.",
	Quiet: "It is silent if the workload mounts the same storage at another path, and for mounts that were read-only or belonged to an init container or to one that is gone.",
}

// change compares two states.
type change struct {
	old, next *checker
	pairs     *pairing
	deleted   cascade
	// added holds the new custom resources by their kind.
	added map[manifest.Kind][]*manifest.Object
	// releases holds the Helm releases and instances of the new objects, by namespace.
	releases map[placed]bool
	// replaced holds the old claims that a workload exchanges for another, and the StatefulSets of such templates. dropped holds those that it stops using.
	replaced, dropped map[*manifest.Object]bool
	// changed holds the old workloads that the new state speaks for.
	changed map[*manifest.Object]bool
}

// Compare judges the change from before, which is files or a cluster, to the files after.
func Compare(before, after *manifest.Set, knowledge *Knowledge) []Finding {
	d := &change{
		old: newChecker(Input{Files: before, Knowledge: knowledge}), next: newChecker(Input{Files: after, Knowledge: knowledge}),
		releases: map[placed]bool{}, replaced: map[*manifest.Object]bool{}, dropped: map[*manifest.Object]bool{}, changed: map[*manifest.Object]bool{},
		deleted: cascade{of: map[*manifest.Object]*deletion{}, namespaces: map[string]*deletion{}}, added: map[manifest.Kind][]*manifest.Object{},
	}
	d.pairs = newPairing(d.old.own, d.next.own)
	for _, o := range after.All() {
		d.releases[placed{o.Namespace, releaseOf(o)}] = true
		if old := before.Get(o.Ref); old != nil && old.Kind != manifest.KindNamespace {
			d.releases[placed{old.Namespace, releaseOf(old)}] = true
		}
	}
	// What could not be read would look removed.
	whole := len(after.Problems) == 0
	if whole {
		d.findDeletions()
	}
	var gone []*pod
	for _, w := range before.Workloads() {
		if before.Top(w) != w || isOver(w) {
			continue
		}
		if next := after.Workload(d.pairs.counterpart(w.Object)); next != nil {
			was, is := d.old.pod(w), d.next.pod(next)
			d.compareWorkloads(was, is)
			d.compareTemplates(was, is)
		} else if whole && d.pairs.isRemoved(w.Object) {
			gone = append(gone, d.old.pod(w))
		}
	}
	d.compareRenamed(gone)
	d.compareClaims()
	d.compareCustom()
	d.reportDeletions()
	return d.next.findings
}

// compareCustom judges the operators' resources and the releases that stay.
func (d *change) compareCustom() {
	for _, o := range d.next.own.Objects() {
		if o.IsCustom() && d.pairs.isNew(o) {
			d.added[o.Kind] = append(d.added[o.Kind], o)
		}
	}
	for _, o := range d.old.own.Objects() {
		if !o.IsCustom() || d.deleted.of[o] != nil {
			continue
		}
		next := d.pairs.counterpart(o)
		if was, is := d.old.own.Deployer(o), d.next.own.Deployer(next); was != nil && is != nil {
			d.compareValues(was, is)
		} else if next != nil {
			d.compareResources(o, next)
		}
	}
}

func releaseOf(o *manifest.Object) string {
	return cmp.Or(o.Meta.Annotations["meta.helm.sh/release-name"], o.Meta.Labels["app.kubernetes.io/instance"], o.Meta.Labels["release"])
}

// inScope reports whether the new state would hold an old object if it were to stay. A cluster holds much else.
func (d *change) inScope(o *manifest.Object) bool {
	return !o.Live || releaseOf(o) != "" && d.releases[placed{o.Namespace, releaseOf(o)}] && len(o.Meta.OwnerReferences) == 0
}

// storageOf names the data behind a source: for a claim template, that of the first pod.
func storageOf(p *pod, s *source) (manifest.Ref, bool) {
	switch s.kind {
	case namedClaim:
		return manifest.Ref{Kind: manifest.KindClaim, Namespace: p.Namespace, Name: s.volume.PersistentVolumeClaim.ClaimName}, true
	case claimTemplate:
		return manifest.Ref{Kind: manifest.KindClaim, Namespace: p.Namespace, Name: s.name + "-" + p.Name + "-0"}, true
	default:
		return manifest.Ref{}, false
	}
}

func sameStorage(old *pod, was *source, next *pod, is *source) bool {
	a, claimed := storageOf(old, was)
	b, _ := storageOf(next, is)
	if !claimed {
		return is.kind == was.kind && is.name == was.name
	}
	return a.Name == b.Name && (a.Namespace == b.Namespace || a.Namespace == "" || b.Namespace == "")
}

func (d *change) compareWorkloads(old, next *pod) {
	d.changed[old.Object] = true
	if next.Patched("volumes", "volumeMounts", "volumeClaimTemplates") {
		return
	}
	d.compareScale(old, next)
	d.compareData(old, next)
	judged := map[*source]bool{}
	for _, was := range old.mounts {
		if !was.durable() || !was.writable || was.init || judged[was.source] || was.kind == hostPath && isNodePath(was.volume.HostPath) {
			continue
		}
		same := func(m mount) bool { return sameStorage(old, was.source, next, m.source) }
		is, container := successor(old, was, next)
		if is != nil && same(*is) && is.path == was.path && is.subPath != was.subPath && !d.keepsItsFolder(old, next, is) {
			judged[was.source] = true
			d.next.report(claimReplaced.On(next.Object,
				fmt.Sprintf("At %s, the subPath of the %s changes from %q to %q. The application finds another folder there, and its data stays behind in the old one.",
					was.path, was.source, was.subPath, is.subPath),
				"Keep the old subPath, or move the files on the volume while the application is stopped.").At(is.position))
		}
		// The storage may have moved to another path, or be mounted beside its replacement to be copied.
		copied := is != nil && is.durable()
		if slices.ContainsFunc(next.mounts, func(m mount) bool { return same(m) && (copied || m.container == container) }) {
			continue
		}
		judged[was.source], d.dropped[was.claim] = true, true
		switch {
		case copied:
			d.reportReplaced(old, was, next, *is)
		case container != nil && (is == nil || is.kind != undeclared):
			finding, now := mountRemoved.On(next.Object, "", "Put the mount back."), "a folder of the container"
			if is != nil {
				finding, now = finding.At(is.position), "on the volume "+is.name+", which goes with the pod"
			}
			finding.Message = fmt.Sprintf("Container %s had the %s at %s. After the change that path is %s: the application finds it empty, "+
				"and what it writes there is lost when the pod is replaced.", was.container.Name, was.source, was.path, now)
			d.next.report(finding)
		}
	}
}

// successor returns the mount that holds an old mount's path after the change, and its container. Either may be gone.
func successor(old *pod, was mount, next *pod) (is *mount, container *corev1.Container) {
	containers := next.Pod.Containers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == was.container.Name })
	if i < 0 {
		repository := parseImage(was.container.Image).repository
		i = slices.IndexFunc(containers, func(c corev1.Container) bool { return parseImage(c.Image).repository == repository })
	}
	if i < 0 && (len(containers) != 1 || len(old.Pod.Containers) != 1) {
		return nil, nil
	}
	container = &containers[max(i, 0)]
	for j := range next.mounts {
		if m := &next.mounts[j]; m.container == container && within(was.path, m.path) && (is == nil || len(m.path) > len(is.path)) {
			is = m
		}
	}
	return is, container
}

func (d *change) reportReplaced(old *pod, was mount, next *pod, is mount) {
	from, claimed := storageOf(old, was.source)
	to, toClaim := storageOf(next, is.source)
	// A new claim may be made by hand for a disk or a share that the pod used to name itself.
	if !claimed || carriesOver(was.source, is.spec) {
		return
	}
	if d.replaced[was.claim] = true; was.kind == claimTemplate {
		d.replaced[old.Object] = true
	}
	oldName, newName := "claim "+from.Name, is.String()
	if toClaim {
		newName = "claim " + to.Name
	}
	if toClaim && from.Name == to.Name {
		oldName, newName = oldName+" in namespace "+from.Namespace, newName+" in namespace "+to.Namespace
	}
	fate := "Its data stays behind in the old claim."
	if whenDeleted, _ := retention(old.Workload); was.kind == claimTemplate && whenDeleted && old.Ref != next.Ref ||
		d.deleted.namespaces[old.Namespace] != nil || d.deleted.of[was.claim] != nil && d.inScope(was.claim) {
		fate = "The old claim goes away with the change, and unless its volume is retained, the data is destroyed."
	}
	d.next.report(claimReplaced.On(next.Object,
		fmt.Sprintf("%s was on the %s, and the change puts the %s there. The application starts on other storage, which is empty if it is new. %s", was.path, oldName, newName, fate),
		"Keep the old name. Or fill the new claim from the old one with dataSource, or bind it to the old volume with volumeName.").At(is.source.position), is.claim, was.claim)
}

// carriesOver reports whether a new claim gets the data of an old source.
func carriesOver(was *source, claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil {
		return false
	}
	volume := ""
	if was.persistent != nil {
		volume = was.persistent.Name
	} else if was.spec != nil {
		volume = was.spec.Spec.VolumeName
	}
	return claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil || claim.Spec.VolumeName != "" && (volume == "" || claim.Spec.VolumeName == volume)
}

func (d *change) compareScale(old, next *pod) {
	// Without the field, the number is left to an autoscaler.
	set, ok := next.Value.(*appsv1.StatefulSet)
	if _, whenScaled := retention(next.Workload); ok && whenScaled && set.Spec.Replicas != nil && next.Replicas < old.Replicas && !next.Patched("replicas") {
		d.next.report(claimRemoved.On(next.Object,
			fmt.Sprintf("The change scales the StatefulSet from %d to %d, and whenScaled is Delete. The claims of the pods that go are deleted, "+
				"and unless their volumes are retained, the data is destroyed.", old.Replicas, next.Replicas),
			"Set whenScaled to Retain before you scale down.").At(next.At("spec", "replicas")))
	}
}

// compareRenamed pairs each workload that is gone with a new one that has the same images and mounts lasting storage.
func (d *change) compareRenamed(gone []*pod) {
	likeness := func(w *manifest.Workload) string {
		var images []string
		for _, c := range w.Pod.Containers {
			images = append(images, parseImage(c.Image).repository)
		}
		return strings.Join(images, " ")
	}
	added := map[string][]*manifest.Workload{}
	for _, w := range d.next.set.Workloads() {
		if d.pairs.isNew(w.Object) && !isBatch(w) && len(w.ClaimNames())+len(w.ClaimTemplates) > 0 {
			added[likeness(w)] = append(added[likeness(w)], w)
		}
	}
	for _, old := range gone {
		like := added[likeness(old.Workload)]
		// Outside the release, only the same pod labels show that it is the same application.
		if len(like) == 1 && !isBatch(old.Workload) &&
			(d.inScope(old.Object) || old.Namespace == like[0].Namespace && len(old.PodLabels) > 0 && maps.Equal(old.PodLabels, like[0].PodLabels)) {
			d.compareWorkloads(old, d.next.pod(like[0]))
		}
	}
}

// compareClaims judges the claims that stay, and those that are simply no longer in the manifests.
func (d *change) compareClaims() {
	var removed, added []manifest.Claim
	for _, claim := range d.old.set.Claims() {
		if next, stays := manifest.As[corev1.PersistentVolumeClaim](d.pairs.counterpart(claim.Object)); stays {
			d.compareClaim(claim, next)
		} else if x := d.deleted.of[claim.Object]; x != nil && x.dropped && !d.replaced[claim.Object] && d.isDeclared(claim) {
			removed = append(removed, claim)
		}
	}
	for _, claim := range d.next.set.Claims() {
		if d.pairs.isNew(claim.Object) && len(d.next.set.Users(claim)) == 0 {
			added = append(added, claim)
		}
	}
	for _, claim := range removed {
		b := d.old.claimBacking(claim)
		if len(removed) == 1 && len(added) == 1 && len(d.old.set.Users(claim)) == 0 && isAlike(claim, added[0]) &&
			!carriesOver(&source{spec: claim.Value, backing: b}, added[0].Value) {
			d.next.report(claimReplaced.On(added[0].Object,
				fmt.Sprintf("The claim takes the place of %s under a new name or namespace, so it gets a new, empty volume. "+
					"The old claim goes away with the change, and unless its volume is retained, the data is destroyed.", claim.Ref),
				"Keep the old name, or fill the new claim from the old one with dataSource."), claim.Object)
			continue
		}
		severity, keep := Error, ""
		if !d.inScope(claim.Object) {
			severity = Warning
		}
		x := d.deleted.of[claim.Object]
		if x.by == nil {
			keep = "give the claim the annotation helm.sh/resource-policy: keep"
		}
		d.reportLoss(x, x.story(), []corev1.PersistentVolumeReclaimPolicy{b.policy}, severity, keep)
	}
}

// isDeclared reports whether an old claim came from the manifests that are being changed, and not from a controller.
func (d *change) isDeclared(claim manifest.Claim) bool {
	if len(claim.Meta.OwnerReferences) > 0 {
		return false
	}
	if !claim.Live || claim.Meta.Annotations["meta.helm.sh/release-name"] != "" {
		return d.inScope(claim.Object)
	}
	// A StatefulSet's claims have its labels, and outlive it.
	_, _, numbered := manifest.CutOrdinal(claim.Name)
	if len(d.old.set.Makers(claim.Ref)) > 0 || numbered && !d.dropped[claim.Object] {
		return false
	}
	return d.inScope(claim.Object) || d.dropped[claim.Object] &&
		!slices.ContainsFunc(d.old.set.Users(claim), func(w *manifest.Workload) bool { return !d.changed[d.old.set.Top(w).Object] })
}

func isAlike(a, b manifest.Claim) bool {
	return slices.Equal(a.Value.Spec.AccessModes, b.Value.Spec.AccessModes) && a.Value.Spec.Resources.Requests.Storage().Equal(*b.Value.Spec.Resources.Requests.Storage())
}
