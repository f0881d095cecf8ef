package check

import (
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/check/operator"
	"github.com/belay-storage/belay/internal/manifest"
)

var claimForced = &Rule{
	Name: "claim-forced", Severity: Warning,
	Summary: "A claim that Flux or Argo CD deletes when it cannot be updated",
	Harm: "With `force: true`, Flux answers a change of an immutable field by deleting the object and creating it again. Nearly all of a claim's spec is immutable, " +
		"so a new class or a smaller size destroys its volume. Argo CD's `Force=true,Replace=true` does so at any sync of the claim.",
	Fix:   "Remove the setting, and put the annotation `kustomize.toolkit.fluxcd.io/force: enabled` or the sync options on the objects that need it, such as Jobs.",
	Quiet: "It is silent if the input shows no claim among what is deployed, or Flux is told not to update the claim. It is only info if the volume is retained.",
}

// checkForced reports a setting where it is made: once for a deployer, or on the claim.
func (c *checker) checkForced() {
	type place struct {
		object  *manifest.Object
		setting string
	}
	var places []place
	claims, lost := map[place][]*manifest.Object{}, map[place]bool{}
	for _, claim := range c.set.Claims() {
		// No deployer stands for the claim's own marks.
		for _, holder := range append([]*gitops.Deployer{nil}, c.own.Holders(claim.Object)...) {
			at := place{claim.Object, holder.Forces(claim.Object)}
			if at.setting == "" {
				continue
			} else if holder != nil {
				at.object = holder.Object
			}
			if claims[at] == nil {
				places = append(places, at)
			}
			claims[at], lost[at] = append(claims[at], claim.Object), lost[at] || !c.claimBacking(claim).retains()
			if holder == nil {
				break
			}
		}
	}
	for _, at := range places {
		if at.object.Patched("force", "syncOptions") {
			continue
		}
		var names []string
		for _, claim := range claims[at] {
			if deployer := c.own.Deployer(at.object); deployer != nil {
				names = append(names, deployer.Substitute(claim.Name))
			} else {
				names = append(names, claim.Name)
			}
		}
		severity, harm := Warning, "Unless the volume is retained, the data is destroyed."
		if !lost[at] {
			severity, harm = Info, "The old volume is retained, but the new claim does not bind to it."
		}
		c.report(claimForced.On(at.object,
			fmt.Sprintf("With %s, a change to an immutable field, such as the class, deletes a claim and creates it again. That applies to %s. %s", at.setting, enumerate(names), harm),
			"Remove the setting, and force only the objects that need it, such as Jobs.",
		).At(at.object.PositionOf(at.object.Fields.Get("spec.force"))).As(severity), claims[at]...)
	}
}

// checkOperators reports the settings of operators' resources that leave data off the claims.
func (c *checker) checkOperators() {
	for _, o := range c.set.All() {
		facts := c.own.operator(o)
		if facts == nil || o.Partial || isResourcePatched(o) {
			continue
		}
		for _, h := range operator.Hazards(facts.Unmounted, o) {
			c.report(claimTemplateUnmounted.On(o, h.Message+" Its claims stay empty, and what was meant for them goes with the pod.", h.Fix).At(h.Position).As(severityOf(h)))
		}
		for _, h := range operator.Hazards(facts.Ephemeral, o) {
			c.report(dataOnEphemeral.On(o, h.Message+" Each pod that is replaced starts empty.", h.Fix).At(h.Position).As(severityOf(h)))
		}
	}
}

func severityOf(h operator.Hazard) Severity {
	if h.Minor {
		return Info
	}
	return Warning
}

// isResourcePatched reports whether a patch may change a custom resource. Any of its fields may bear on its claims.
func isResourcePatched(o *manifest.Object) bool { return o.Patched("spec") }

// compareResources judges an operator's resource that keeps its name.
func (d *change) compareResources(old, next *manifest.Object) {
	facts := d.next.own.operator(next)
	if facts == nil || old.Fields == nil || next.Fields == nil || isResourcePatched(next) {
		return
	}
	before, after := facts.ClaimsOf(old), facts.ClaimsOf(next)
	find := func(in []operator.Claims, like operator.Claims) int {
		return slices.IndexFunc(in, func(c operator.Claims) bool { return c.Pattern == like.Pattern })
	}
	gained := slices.IndexFunc(after, func(c operator.Claims) bool { return find(before, c) < 0 })
	for _, was := range before {
		name, i := claimNames(was.Pattern), find(after, was)
		fate := "The data stays behind in the old claims."
		if was.GoWithOwner || was.Migrates && was.Deleted {
			fate = "The old claims may be deleted, and unless their volumes are retained, the data is destroyed."
		}
		switch {
		case i >= 0:
			d.compareMade(next, was, after[i])
		case was.Migrates && len(after) > 0:
		case gained >= 0:
			d.next.report(claimReplaced.On(next,
				fmt.Sprintf("The claims %s give way to %s, which start empty. %s", name, claimNames(after[gained].Pattern), fate),
				"Keep the old name, or add the new part beside the old one and move the data first.").At(after[gained].Position), old)
		default:
			d.next.report(mountRemoved.On(next, fmt.Sprintf("The resource no longer asks for the claims %s, so its pods lose what is on them. %s", name, fate),
				"Put the storage back."), old)
		}
	}
}

func (d *change) compareMade(o *manifest.Object, was, is operator.Claims) {
	name := claimNames(was.Pattern)
	d.compareSize(o, is.Position, "The size of the claims "+name, *was.Spec.Resources.Requests.Storage(), *is.Spec.Resources.Requests.Storage())
	if from, to := was.Spec.StorageClassName, is.Spec.StorageClassName; from != nil && to != nil && *from != *to && !is.Movable {
		d.reportTemplateChange(o, is.Position, fmt.Sprintf("The class of the claims %s changes from %s to %s. A claim cannot change its class, "+
			"so the operator refuses that, or applies it to new replicas only.", name, *from, *to), is.GoWithOwner)
	}
	if is.GoWithScale && is.Replicas < was.Replicas {
		d.next.report(claimRemoved.On(o,
			fmt.Sprintf("The change scales it from %d to %d, and the claims %s of the pods that go are deleted. Unless their volumes are retained, the data is destroyed.",
				was.Replicas, is.Replicas, name), "Have the claims retained before you scale down.").At(is.Position))
	}
}
