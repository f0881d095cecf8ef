package whatif

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
)

// cause is why an object is deleted. Its parent is nil if a person or Helm asked for it.
type cause struct {
	parent *manifest.Object
	// release names the Helm release that is uninstalled.
	release string
	// deployer is set if the parent is one, and deletes the object as its member.
	deployer *gitops.Deployer
}

// causes holds the objects that an event deletes.
type causes map[*manifest.Object]cause

func (c causes) has(o *manifest.Object) bool {
	_, deleted := c[o]
	return deleted
}

// deletion is one event that deletes objects.
type deletion struct {
	*World
	deleted causes
	// spared holds the objects whose deletion was asked for and does not happen, with the reason.
	spared map[*manifest.Object]sparing
	// reached lists both, in order.
	reached []*manifest.Object
	// namespaces holds the deleted ones by their names.
	namespaces map[string]*manifest.Object
}

type sparing struct {
	cause
	by     Protection
	reason string
}

func (w *World) newDeletion() *deletion {
	return &deletion{World: w, deleted: causes{}, spared: map[*manifest.Object]sparing{}, namespaces: map[string]*manifest.Object{}}
}

func standIn(kind manifest.Kind, name string) *manifest.Object {
	value := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return &manifest.Object{Ref: manifest.Ref{Kind: kind, Name: name}, Meta: &value.ObjectMeta, Value: value}
}

// contents returns what is in a namespace, or of a definition's kind.
func (w *World) contents(o *manifest.Object) []*manifest.Object {
	switch o.Kind {
	case manifest.KindNamespace:
		return w.byNamespace[o.Name]
	case manifest.KindDefinition:
		return w.byResource[o.Name]
	default:
		return nil
	}
}

func (w *World) playDelete(target string) (*deletion, error) {
	objects, err := w.find(target)
	if err != nil {
		return nil, err
	}
	return w.delete(objects...), nil
}

func (w *World) delete(objects ...*manifest.Object) *deletion {
	d := w.newDeletion()
	for _, o := range objects {
		d.request(o, cause{})
	}
	return d
}

// DeleteClaim says what the deletion of one claim does to its data, and is nil if it has none.
func (w *World) DeleteClaim(claim manifest.Claim) *Fate {
	for _, fate := range w.delete(claim.Object).play() {
		if fate.store.claimObject == claim.Object {
			return fate
		}
	}
	return nil
}

func (w *World) playUninstall(target string) (*deletion, error) {
	name, members, err := w.findRelease(target)
	if err != nil {
		return nil, err
	}
	return w.uninstall(name, members), nil
}

func (w *World) uninstall(name string, members []*manifest.Object) *deletion {
	d := w.newDeletion()
	for _, o := range members {
		switch {
		case gitops.HelmKeeps(o):
			d.spare(o, sparing{reason: "Helm leaves " + w.targetOf(o) + ", which has helm.sh/resource-policy: keep."})
		case o.Kind == manifest.KindReplicaSet && len(o.Meta.OwnerReferences) > 0:
			// It has only inherited its Deployment's annotations.
		default:
			d.request(o, cause{release: name})
		}
	}
	return d
}

func (d *deletion) spare(o *manifest.Object, why sparing) {
	if _, known := d.spared[o]; !known && !d.deleted.has(o) {
		d.spared[o], d.reached = why, append(d.reached, o)
	}
}

// request deletes an object, unless the guard refuses.
func (d *deletion) request(o *manifest.Object, why cause) {
	if d.deleted.has(o) {
		return
	}
	if reason := d.refusal(o, why); reason != "" {
		for _, kept := range append([]*manifest.Object{o}, d.contents(o)...) {
			d.spare(kept, sparing{cause: why, by: ByAdmission, reason: reason})
		}
		return
	}
	d.deleted[o], d.reached = why, append(d.reached, o)
	if o.Kind == manifest.KindNamespace {
		d.namespaces[o.Name] = o
	}
}

func (d *deletion) refusal(o *manifest.Object, why cause) string {
	if !d.guard.protected.inForce(nil) {
		return ""
	}
	protected := func(o *manifest.Object) bool {
		return o.Kind == manifest.KindClaim && hazard.Protected(o.Meta) && o.Meta.DeletionTimestamp == nil
	}
	// The policy lets a namespace finish, once it has begun to go, if the trash is there to take over.
	if protected(o) && (why.parent == nil || why.parent.Kind != manifest.KindNamespace || !d.Guarded()) {
		return "The guard refuses to delete " + d.targetOf(o) + ", which is labelled as protected."
	}
	for _, inside := range d.contents(o) {
		name := ""
		if protected(inside) {
			name = inside.Name
		}
		for _, s := range d.touching[inside] {
			if o.Kind == manifest.KindNamespace && s.claimObject == nil && s.claim != nil && hazard.Protected(s.claim) {
				name = s.name
			}
		}
		if name != "" && d.shields(o) {
			return fmt.Sprintf("The guard refuses to delete %s, which holds the protected claim %s.", o.Ref, name)
		}
	}
	return ""
}

// shields reports whether the webhook would refuse to delete a namespace, which may be nil, for a protected claim in it.
func (d *deletion) shields(namespace *manifest.Object) bool {
	return d.guard.running && (namespace == nil || !hazard.Waives(namespace.Meta, "protected"))
}

// play follows the deletions as the namespace controller and the garbage collector do.
func (d *deletion) play() []*Fate {
	for i := 0; i < len(d.reached); i++ { //nolint:intrange // the loop adds to the list
		o := d.reached[i]
		if !d.deleted.has(o) {
			continue
		}
		for _, inside := range d.contents(o) {
			d.request(inside, cause{parent: o})
		}
		for _, dependent := range d.set.Dependents(o) {
			if !slices.ContainsFunc(d.set.Owners(dependent), func(owner *manifest.Object) bool { return !d.deleted.has(owner) }) {
				d.request(dependent, cause{parent: o})
			}
		}
		for _, s := range d.touching[o] {
			if s.claimObject != nil && s.maker != nil && s.maker.Object == o && deletesClaims(s.maker) && len(s.claim.OwnerReferences) == 0 {
				d.request(s.claimObject, cause{parent: o})
			}
		}
		d.followOwnership(o)
	}
	var fates []*Fate
	told := map[*store]int{}
	tell := func(f *Fate) {
		if i, known := told[f.store]; !known {
			told[f.store], fates = len(fates), append(fates, f)
		} else if f.Outcome.rank() < fates[i].Outcome.rank() {
			fates[i] = f
		}
	}
	for _, o := range d.reached {
		for _, s := range d.touching[o] {
			if _, known := told[s]; !known && s.inline == nil {
				tell(d.fateOf(s, o))
			}
		}
		if o.Kind == manifest.KindNamespace && d.deleted.has(o) {
			for _, s := range d.madeIn[o.Name] {
				tell(d.madeFate(s))
			}
		}
	}
	for _, o := range d.reached {
		if d.deleted.has(o) {
			d.sideEffects(o, tell)
		}
	}
	return fates
}

func deletesClaims(w *manifest.Workload) bool {
	set, ok := manifest.As[appsv1.StatefulSet](w.Object)
	return ok && set.Value.Spec.PersistentVolumeClaimRetentionPolicy != nil &&
		set.Value.Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// story begins a fate with the chain of deletions that ends at an object.
func (d *deletion) story(s *store, o *manifest.Object) *Fate {
	f := s.fate()
	for ; o != nil; o = d.deleted[o].parent {
		switch why, name := d.deleted[o], d.targetOf(o); {
		case why.release != "":
			f.stepf("Helm deletes %s with the release %s.", name, why.release)
			if o.Meta.Annotations[releaseAnnotation] == "" && releaseLabel(o) == "" {
				f.assumef("%s is a part of the release, though no label says so.", name)
			}
		case why.parent == nil:
			f.stepf("%s is deleted.", name)
		case why.deployer != nil:
			f.stepf("%s deletes %s with what deploys it.", why.deployer.Tool(), why.deployer.Substitute(name))
			if d.own.Evidence(o) == gitops.ByGuess {
				f.assumef("%s deploys %s, though no label or path says so.", d.targetOf(why.parent), name)
			}
		case o == s.claimObject && why.parent == s.owner:
			f.stepf("%s goes too, because %s.", name, s.made.Reason)
		case why.parent.Kind == manifest.KindNamespace:
			f.stepf("%s goes with its namespace.", name)
		case why.parent.Kind == manifest.KindDefinition:
			f.stepf("%s goes with the definition of its kind.", name)
		default:
			f.stepf("The garbage collector deletes %s with its owner.", name)
		}
	}
	slices.Reverse(f.Steps)
	return f
}

// fateOf is for a store that the deletion has reached by way of an object.
func (d *deletion) fateOf(s *store, via *manifest.Object) *Fate {
	why, spared := d.spared[s.claimObject]
	switch {
	case d.deleted.has(s.claimObject):
		return d.release(d.story(s, s.claimObject))
	case s.claimObject == nil && s.maker != nil && d.deleted.has(s.maker.Object):
		return d.templateFate(s)
	case s.claimObject == nil && s.made != nil:
		return d.madeFate(s)
	case d.deleted.has(s.volume.Object):
		return d.volumeFate(d.story(s, s.volume.Object))
	case spared:
		return d.story(s, why.parent).savedf(why.by, "%s", why.reason)
	case d.deleted.has(via) && s.terminating():
		f := d.story(s, via)
		f.stepf("The claim was deleted earlier, and is held only by its pods.")
		return d.release(f)
	case d.deleted.has(via):
		return d.story(s, via).endf(Safe, "The claim stays, with its data.")
	}
	return d.story(s, d.spared[via].parent).savedf(d.spared[via].by, "%s", d.spared[via].reason)
}

// templateFate is for a claim that files show only as a workload's template.
func (d *deletion) templateFate(s *store) *Fate {
	f, parent := d.story(s, s.maker.Object), d.deleted[s.maker.Object].parent
	withNamespace := parent != nil && parent.Kind == manifest.KindNamespace
	namespace := d.set.Get(manifest.Ref{Kind: manifest.KindNamespace, Name: s.namespace})
	if d.deleted.has(namespace) {
		f, withNamespace = d.story(s, namespace), true
	}
	switch {
	case !withNamespace && !s.ephemeral && !deletesClaims(s.maker):
		return f.endf(Safe, "The claim stays, because a StatefulSet keeps its claims unless whenDeleted is Delete.")
	case d.guard.protected.inForce(nil) && hazard.Protected(s.claim) && (!withNamespace || !d.Guarded() || d.shields(namespace)):
		return f.savedf(ByAdmission, "The guard refuses, because the claim is labelled as protected.")
	case withNamespace:
		f.stepf("The claim goes with its namespace.")
	case s.ephemeral:
		f.stepf("The claim is ephemeral, and goes with its pod.")
	default:
		f.stepf("The claim goes too, because whenDeleted is Delete.")
	}
	return d.release(f)
}

// volumeFate is for a PersistentVolume that is deleted without its claim.
func (d *deletion) volumeFate(f *Fate) *Fate {
	s, pv := f.store, f.store.volume.Value
	_, expires := hazard.Expiry(pv)
	switch {
	case s.claim != nil || pv.Status.Phase == corev1.VolumeBound:
		return f.endf(Safe, "It stays Terminating, and works, for as long as its claim exists.")
	case hazard.InTrash(pv) && d.guard.trash.inForce(d.deleted) && expires:
		return f.savedf(ByTrash, "The trash keeps the data until %s, and can restore it without the object.", pv.Annotations[hazard.ExpiryAnnotation])
	case hazard.InTrash(pv) && d.guard.trash.inForce(d.deleted):
		return f.savedf(ByTrash, "The trash keeps the data, and can restore it without the object.")
	case hazard.Reclaims(pv) && pv.Status.Phase == corev1.VolumeReleased:
		return reclaim(f, pv.Spec.PersistentVolumeReclaimPolicy)
	}
	return f.endf(Stranded, "The data stays on the storage, and nothing in the cluster names it any more.")
}

// release plays what follows the deletion of a claim.
func (d *deletion) release(f *Fate) *Fate {
	s := f.store
	if i := slices.IndexFunc(s.users, func(user *manifest.Workload) bool { return !d.deleted.has(user.Object) }); i >= 0 {
		f.stepf("The claim stays Terminating while %s uses it, and cannot be revived.", d.targetOf(s.users[i].Object))
	}
	policy := policyOf(f)
	if policy == corev1.PersistentVolumeReclaimRetain {
		if d.deleted.has(s.volume.Object) {
			return f.endf(Stranded, "The PersistentVolume is deleted too. Retain leaves the data on the storage, where nothing in the cluster names it.")
		}
		return f.savedf(ByRetain, "The volume becomes Released, and Retain keeps its data. It binds again once its claimRef has no uid.")
	}
	if d.guard.trash.inForce(d.deleted) {
		switch retention := d.retention(f); retention {
		case hazard.RetentionOff:
			f.stepf("The volume skips the guard's trash.")
		case hazard.RetentionForever:
			return f.savedf(ByTrash, "The guard moves the volume to the trash, for good. `belay trash restore %s` brings it back.", f.Claim)
		default:
			return f.savedf(ByTrash, "The guard keeps the volume in the trash for %s. `belay trash restore %s` brings it back.", retention, f.Claim)
		}
	}
	return reclaim(f, policy)
}

// sideEffects tells of the volumes that lose their guard, their node or their driver with an object.
func (d *deletion) sideEffects(o *manifest.Object, tell func(*Fate)) {
	if o == d.guard.trash.policy || o == d.guard.trash.binding {
		for _, s := range d.stores {
			if s.held() {
				tell(d.trashEnds(s, o))
			}
		}
	}
	if o.Kind == manifest.KindNode {
		// The node is in the input, so there is no error.
		fates, _ := d.onNode(o.Name, func(f *Fate, node string, users []*manifest.Workload) *Fate {
			f.Steps = d.story(f.store, o).Steps
			return d.nodeDeleted(f, node, users)
		})
		for _, f := range fates {
			tell(f)
		}
	}
	plugin := d.set.Workload(o)
	if plugin == nil || o.Kind != manifest.KindDaemonSet && o.Kind != manifest.KindPod {
		return
	}
	for _, driver := range d.driversOf(plugin) {
		for _, s := range d.byDriver[driver] {
			mounted := slices.ContainsFunc(s.users, func(user *manifest.Workload) bool {
				return !d.deleted.has(user.Object) && (o.Kind == manifest.KindDaemonSet || user.Pod.NodeName == plugin.Pod.NodeName)
			})
			claimed := s.claimObject != nil && !d.deleted.has(s.claimObject)
			if !mounted && (!claimed || o.Kind != manifest.KindDaemonSet) {
				continue
			}
			f := d.story(s, o)
			if mounted {
				d.pluginEnds(f)
			}
			if o.Kind == manifest.KindDaemonSet {
				f.endf(Stranded, "Until the driver %s is installed again, no node can mount or unmount the volume.", driver)
			}
			tell(f)
		}
	}
}

// trashEnds is for a volume that only the trash's policy holds, of which o is a part.
func (d *deletion) trashEnds(s *store, o *manifest.Object) *Fate {
	if release := d.deleted[o].release; release != "" {
		f := s.fate("The volume's claim is gone, and only the trash's policy keeps it from being released.")
		f.assumef("Helm runs its hooks. With --no-hooks, the volume is reclaimed.")
		return f.savedf(ByTrash, "Before it deletes the release %s, Helm runs `belay trash keep --held`, which keeps the volume for good.", release)
	}
	f := d.story(s, o)
	f.stepf("The volume's claim is gone, and only that policy kept it from being released.")
	return reclaim(f, s.volume.Value.Spec.PersistentVolumeReclaimPolicy)
}
