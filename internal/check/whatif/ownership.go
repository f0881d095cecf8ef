package whatif

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

// addMadeStores ties the claims that operators and charts make to their owners, and adds those that the input lacks.
func (w *World) addMadeStores() {
	w.madeIn, w.deployersInto = map[string][]*store{}, map[string][]*manifest.Object{}
	for _, d := range w.own.Deployers {
		namespace := cmp.Or(d.Target, w.namespaceOf(d.Object))
		w.deployersInto[namespace] = append(w.deployersInto[namespace], d.Object)
	}
	existing := map[string][]*store{}
	for _, s := range w.stores {
		if s.claimObject != nil {
			existing[s.namespace] = append(existing[s.namespace], s)
		}
	}
	for _, o := range w.own.Objects() {
		for _, made := range w.own.Makes(o) {
			namespace := w.namespaceOf(o)
			if d := w.own.Deployer(o); d != nil {
				namespace = cmp.Or(d.Target, namespace)
			}
			if !adopt(existing[namespace], o, &made) && !o.Live {
				w.addMade(o, &made, namespace)
			}
		}
	}
}

// adopt reports whether any of the claims is one that the owner makes.
func adopt(claims []*store, owner *manifest.Object, made *check.Made) (found bool) {
	if len(claims) == 0 {
		return false
	}
	matcher := made.Matcher()
	for _, s := range claims {
		if matcher.MatchString(s.name) {
			s.owner, s.made, found = owner, made, true
		}
	}
	return found
}

func (w *World) addMade(owner *manifest.Object, made *check.Made, namespace string) {
	add := func(name string, copies int) {
		s := &store{owner: owner, made: made, claim: &corev1.PersistentVolumeClaim{Spec: made.Spec}, namespace: namespace, name: name, copies: copies}
		s.class, _ = w.set.ClassOf(owner, s.claim)
		w.stores, w.madeIn[namespace] = append(w.stores, s), append(w.madeIn[namespace], s)
	}
	if made.Replicas > mostOrdinals {
		add(made.Names(), made.Replicas)
		return
	}
	// What is scaled to none may still have the claim of its first replica.
	for replica := range max(1, made.Replicas) {
		add(made.Name(replica), 1)
	}
}

// followOwnership deletes what a deleted object holds or has made, by the rules of its controller.
func (d *deletion) followOwnership(o *manifest.Object) {
	for _, s := range d.touching[o] {
		// Where a claim has owners, they decide.
		if s.owner == o && s.claimObject != nil && s.made.GoWithOwner && len(s.claim.OwnerReferences) == 0 {
			d.request(s.claimObject, cause{parent: o})
		}
	}
	deployer := d.own.Deployer(o)
	if deployer == nil {
		return
	}
	why := cause{parent: o, deployer: deployer}
	for _, member := range deployer.Members {
		if orphans := d.orphans(o); orphans != "" {
			d.spare(member, sparing{cause: why, reason: orphans})
		} else if mark := deployer.KeepsOnDeletion(member); mark != "" {
			d.spare(member, sparing{cause: why, reason: fmt.Sprintf("%s leaves %s, which has %s.", deployer.Tool(), d.targetOf(member), mark)})
		} else {
			d.request(member, why)
		}
	}
}

// orphans says why a deleted deployer leaves all that it holds, or is empty.
func (d *deletion) orphans(o *manifest.Object) string {
	deployer := d.own.Deployer(o)
	if deployer == nil || deployer.Orphans() == "" || d.deleted[o].release != "" {
		return ""
	}
	reason := fmt.Sprintf("%s leaves what %s deploys, because %s.", deployer.Tool(), d.targetOf(o), deployer.Orphans())
	if deployer.Is == gitops.Application {
		reason += " `argocd app delete` and the web interface add that by default, and would delete it."
	}
	return reason
}

// madeFate is for a claim that the input shows only by its owner.
func (d *deletion) madeFate(s *store) *Fate {
	if namespace := d.namespaces[s.namespace]; namespace != nil {
		f := d.story(s, namespace)
		f.stepf("The claim, which is made for %s, goes with its namespace.", d.targetOf(s.owner))
		return d.release(f)
	}
	if !d.deleted.has(s.owner) {
		why := d.spared[s.owner]
		return d.story(s, why.parent).savedf(why.by, "%s", why.reason)
	}
	f := d.story(s, s.owner)
	if orphans := d.orphans(s.owner); orphans != "" {
		return f.endf(Safe, "%s", orphans)
	} else if !s.made.GoWithOwner {
		return f.endf(Safe, "The claim stays, because %s.", s.made.Reason)
	}
	if f.stepf("The claim goes too, because %s.", s.made.Reason); s.made.Guess != "" {
		f.assumef("%s", s.made.Guess)
	}
	return d.release(f)
}

// predict plays the deletion.
func (d *deletion) predict(event Event) Prediction {
	fates := d.play()
	var reach []*manifest.Object
	seen := map[*manifest.Object]bool{}
	add := func(o *manifest.Object) {
		if !seen[o] {
			seen[o], reach = true, append(reach, o)
		}
	}
	for _, o := range d.reached {
		if d.deleted.has(o) && d.orphans(o) == "" {
			add(o)
		}
		if o.Kind == manifest.KindNamespace && d.deleted.has(o) {
			for _, deployer := range d.deployersInto[o.Name] {
				add(deployer)
			}
		}
	}
	return predict(event, fates, d.own.Unjudged(reach))
}

// NotJudged lists the objects for which an event that is no deletion cannot be played.
func (w *World) NotJudged(action Action) []check.Unjudged {
	// A cluster shows the pods and the claims of whatever made them.
	objects := slices.DeleteFunc(w.own.Objects(), func(o *manifest.Object) bool { return o.Live && action != All })
	list := w.own.Unjudged(objects)
	for _, o := range objects {
		if !o.Live && w.own.WhyUnjudged(o) == "" && len(w.own.Makes(o)) > 0 {
			list = append(list, check.NewUnjudged(o, "its pods are not in the input, so only deletions are played for it"))
		}
	}
	return list
}
