package check

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

// deletion is why a change deletes an old object.
type deletion struct {
	object *manifest.Object
	// parent is the deletion that takes the object along, or nil if the change itself brings it about.
	parent *deletion
	// step is a sentence that tells it.
	step string
	// doubtful is true if it rests on a guess, on a race, or on what a person does next.
	doubtful bool
	// by is the deployer that does it, if that is known.
	by *gitops.Deployer
	// dropped is true if the object is simply no longer in the manifests.
	dropped bool
}

// chain lists the deletions that lead to this one, from the first.
func (x *deletion) chain() []*deletion {
	var chain []*deletion
	for ; x != nil; x = x.parent {
		chain = append(chain, x)
	}
	slices.Reverse(chain)
	return chain
}

func (x *deletion) story() string {
	var steps []string
	for _, link := range x.chain() {
		steps = append(steps, link.step)
	}
	return strings.Join(steps, " ")
}

// cascade is all that a change deletes.
type cascade struct {
	of    map[*manifest.Object]*deletion
	order []*deletion
	// namespaces holds the deletions of namespaces by their names.
	namespaces map[string]*deletion
}

func (c *cascade) add(x *deletion) {
	// What is certain replaces what is in doubt.
	if known := c.of[x.object]; known == nil || known.doubtful && !x.doubtful {
		c.of[x.object], c.order = x, append(c.order, x)
	}
}

// findDeletions starts from what the change has a tool delete, and follows namespaces, definitions, deployers and owners.
func (d *change) findDeletions() {
	own, deleted := d.old.own, &d.deleted
	contents := map[manifest.Ref][]*manifest.Object{}
	for _, o := range own.Objects() {
		if x := d.directDeletion(o); x != nil {
			deleted.add(x)
		}
		namespace := manifest.Ref{Kind: manifest.KindNamespace, Name: own.NamespaceOf(o)}
		if contents[namespace] = append(contents[namespace], o); o.IsCustom() {
			definition := manifest.Ref{Kind: manifest.KindDefinition, Name: o.Resource().String()}
			contents[definition] = append(contents[definition], o)
		}
	}
	for i := 0; i < len(deleted.order); i++ { //nolint:intrange // the loop adds to the list
		x := deleted.order[i]
		take := func(o *manifest.Object, by *gitops.Deployer, doubtful bool, format string, args ...any) {
			deleted.add(&deletion{object: o, parent: x, by: by, doubtful: x.doubtful || doubtful, step: fmt.Sprintf(format, args...)})
		}
		if x.object.Kind == manifest.KindNamespace {
			deleted.namespaces[x.object.Name] = x
		}
		for _, o := range contents[manifest.Ref{Kind: x.object.Kind, Name: x.object.Name}] {
			if x.object.Kind == manifest.KindNamespace {
				take(o, nil, false, "%s goes with its namespace, whatever its annotations.", short(o))
			} else {
				take(o, nil, false, "%s goes with the definition of its kind.", short(o))
			}
		}
		if deployer := own.Deployer(x.object); deployer != nil && deployer.Orphans() == "" {
			for _, o := range deployer.Members {
				if deployer.KeepsOnDeletion(o) == "" {
					take(o, deployer, own.Evidence(o) == gitops.ByGuess, "%s deletes %s with it%s.", deployer.Tool(), deployer.Substitute(short(o)), despite(deployer, o))
				}
			}
		}
		for _, o := range d.old.set.Dependents(x.object) {
			if len(d.old.set.Owners(o)) == 1 {
				take(o, nil, false, "%s goes with its owner.", short(o))
			}
		}
	}
}

// despite names a mark that looks as if it kept a member when its deployer goes.
func despite(deployer *gitops.Deployer, member *manifest.Object) string {
	switch {
	case deployer.Is == gitops.Application && !deployer.Prunes(member):
		return ", which Prune=false does not prevent"
	case gitops.AnyToolKeeps(member):
		return ", and does not heed another tool's annotation"
	}
	return ""
}

// directDeletion returns nil unless the change itself has a tool delete an old object.
func (d *change) directDeletion(o *manifest.Object) *deletion {
	if len(o.Meta.OwnerReferences) > 0 {
		return nil
	}
	if d.pairs.isRemoved(o) {
		// Which of a cluster's claims are in scope depends on the workloads, and is decided later.
		if d.inScope(o) || o.Kind == manifest.KindClaim {
			return d.pruning(o)
		}
		return nil
	}
	next := d.pairs.counterpart(o)
	if next == nil {
		return nil
	}
	if was, is := d.old.own.Deployer(o), d.next.own.Deployer(next); was != nil && is != nil {
		if setting := reinstalls(was, is); setting != "" {
			return &deletion{object: o, step: fmt.Sprintf("The %s of %s changes, so Flux uninstalls the release and installs a new one.", setting, short(o))}
		}
	}
	return d.disowning(o, next)
}

// pruning returns nil if an object that is no longer in the manifests is left in the cluster.
func (d *change) pruning(o *manifest.Object) *deletion {
	x := &deletion{object: o, dropped: true, step: fmt.Sprintf("%s is not in the new manifests, so Helm, or a tool that prunes, deletes it.", short(o))}
	holders := d.old.own.Holders(o)
	if len(holders) == 0 || d.holdsItself(o) {
		if gitops.AnyToolKeeps(o) {
			return nil
		}
		return x
	}
	for _, holder := range holders {
		// If the holder goes too, its own deletion decides.
		if now := d.holderAfter(holder); now != nil && now.Prunes(o) {
			x.by, x.doubtful = now, now.PrunesByHand()
			x.step = fmt.Sprintf("%s is no longer among what %s deploys, so %s.", now.Substitute(short(o)), short(now.Object), prunes(now))
			return x
		}
	}
	return nil
}

func prunes(deployer *gitops.Deployer) string {
	if deployer.PrunesByHand() {
		return "the next sync with pruning deletes it"
	}
	return deployer.Tool() + " deletes it"
}

// holdsItself reports whether an object is in a ring of deployers, so that none of them is the first to go.
func (d *change) holdsItself(o *manifest.Object) bool {
	const longestRing = 8
	above := o
	for range longestRing {
		holders := d.old.own.Holders(above)
		if len(holders) == 0 {
			return false
		}
		if above = holders[0].Object; above == o {
			return true
		}
	}
	return false
}

// holderAfter returns an old deployer as it is after the change, or nil if it is removed.
func (d *change) holderAfter(holder *gitops.Deployer) *gitops.Deployer {
	if now := d.next.own.Deployer(d.pairs.counterpart(holder.Object)); now != nil {
		return now
	} else if d.pairs.isRemoved(holder.Object) && d.inScope(holder.Object) {
		return nil
	}
	return holder
}

// disowning is for an object that is still in the files. It returns nil unless it leaves the folders of a deployer that prunes.
func (d *change) disowning(o, next *manifest.Object) *deletion {
	if d.old.own.Evidence(o) != gitops.ByFolder {
		return nil
	}
	holders := d.next.own.Holders(next)
	for _, holder := range d.old.own.Holders(o) {
		now := d.next.own.Deployer(d.pairs.counterpart(holder.Object))
		if now == nil || !now.IsFound() || !now.Prunes(o) || slices.Contains(holders, now) {
			continue
		}
		x := &deletion{object: o, by: now, doubtful: now.PrunesByHand()}
		heirs := slices.DeleteFunc(slices.Clone(holders), func(h *gitops.Deployer) bool { return d.heldBefore(h, o) })
		switch {
		case len(heirs) == 0:
			x.step = fmt.Sprintf("%s is no longer among what %s deploys, so %s.", holder.Substitute(short(o)), short(now.Object), prunes(now))
			return x
		// A new deployer for a folder that stays as it is may be the first to apply it.
		case !d.pairs.isNew(heirs[0].Object) || sharedFolders(o, next) == 0 || now.Folders() != holder.Folders():
			x.step = fmt.Sprintf("%s moves from %s to %s. Unless the second takes it over first, %s.", short(o), short(now.Object), short(heirs[0].Object), prunes(now))
			x.doubtful = true
			return x
		}
	}
	return nil
}

// heldBefore reports whether a deployer of the new state already held an old object.
func (d *change) heldBefore(now *gitops.Deployer, o *manifest.Object) bool {
	return slices.ContainsFunc(d.old.own.Holders(o), func(was *gitops.Deployer) bool { return d.pairs.counterpart(was.Object) == now.Object })
}

// reinstalls names a changed setting for which Flux uninstalls a release, or is empty.
func reinstalls(was, is *gitops.Deployer) string {
	if was.Is != gitops.HelmRelease || is.Patched("releaseName", "targetNamespace", "storageNamespace", "chart") {
		return ""
	}
	setting := func(d *gitops.Deployer, path string) string {
		if text := d.Fields.Text(path); text != d.Namespace {
			return text
		}
		return ""
	}
	oldChart, newChart := was.Fields.Text("spec.chart.spec.chart"), is.Fields.Text("spec.chart.spec.chart")
	switch {
	case strings.Contains(was.Release()+is.Release()+was.Target+is.Target, "${"):
		// What Flux puts in a variable's place is not known.
	case setting(was, "spec.targetNamespace") != setting(is, "spec.targetNamespace"):
		return "targetNamespace"
	case was.Release() != is.Release():
		return "release name"
	case setting(was, "spec.storageNamespace") != setting(is, "spec.storageNamespace"):
		return "storageNamespace"
	case oldChart != "" && newChart != "" && path.Base(oldChart) != path.Base(newChart):
		return "chart"
	}
	return ""
}
