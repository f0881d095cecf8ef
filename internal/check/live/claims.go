package live

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

func (j *judge) claims() {
	for _, claim := range j.Set.Claims() {
		switch phase := claim.Value.Status.Phase; {
		case claim.Meta.DeletionTimestamp != nil:
			j.terminating(claim)
		case phase == corev1.ClaimLost:
			j.lost(claim)
		case phase == corev1.ClaimBound && j.Saw(manifest.KindVolume):
			j.oneDelete(claim)
		}
	}
}

func (j *judge) lost(claim manifest.Claim) {
	name, why := claim.Value.Spec.VolumeName, "is gone"
	if _, found := j.Set.VolumeOf(claim); found && name != "" {
		why = "is reserved for a claim with another UID"
	} else if !j.Saw(manifest.KindVolume) {
		why = "is gone, or is another claim's"
	}
	j.add(claimLost.On(claim.Object, fmt.Sprintf("The claim is Lost: its volume %s, so no pod can use it.", strings.TrimSpace(name+" "+why)), claimLost.Fix))
}

func (j *judge) terminating(claim manifest.Claim) {
	var pods []string
	staying := false
	for _, user := range j.Set.Users(claim) {
		if user.Kind == manifest.KindPod && user.Pod.NodeName != "" {
			pods, staying = append(pods, user.Name), staying || user.Meta.DeletionTimestamp == nil
		}
	}
	age := j.since(claim.Meta.DeletionTimestamp.Time)
	if !staying && age < overdue {
		return
	}
	holder, fix := "the finalizers "+report.Enumerate(claim.Meta.Finalizers), "See why the controllers of those finalizers do not remove them."
	if len(pods) > 0 {
		holder = "the pods " + report.Enumerate(pods)
		fix = fmt.Sprintf("To keep the claim, run `belay trash restore %s/%s`. To let it go, delete the pods. Do not remove its finalizer.", claim.Namespace, claim.Name)
	}
	message := fmt.Sprintf("The claim was deleted %s ago, and is held only by %s.", age, holder)
	if fate := j.world.DeleteClaim(claim); fate != nil && fate.Outcome == whatif.Destroyed && !fate.Ephemeral {
		j.add(claimTerminating.On(claim.Object, message+" When they go, its volume is reclaimed and the data is destroyed.",
			fmt.Sprintf("To keep the data, first run: %s. %s", retainCommand(claim.Value.Spec.VolumeName), fix)))
		return
	}
	j.add(claimTerminating.On(claim.Object, message+" No new pod can use it.", fix).As(check.Warning))
}

func (j *judge) oneDelete(claim manifest.Claim) {
	fate := j.world.DeleteClaim(claim)
	if fate == nil || fate.Outcome != whatif.Destroyed || fate.Ephemeral || fate.Volume == "" {
		return
	}
	triggers := []string{"the claim", "the namespace " + claim.Namespace}
	// An object with several owners stays until all are gone. Owners may form a ring.
	for o, depth := claim.Object, 0; depth < 8; depth++ {
		if release := o.Meta.Annotations["meta.helm.sh/release-name"]; release != "" && o.Meta.Annotations["helm.sh/resource-policy"] != "keep" {
			triggers = append(triggers, "the Helm release "+release)
		}
		owners := j.Set.Owners(o)
		if len(owners) != 1 || len(o.Meta.OwnerReferences) != 1 {
			break
		}
		o, triggers = owners[0], append(triggers, owners[0].String())
	}
	last := len(triggers) - 1
	finding := oneDelete.On(claim.Object,
		fmt.Sprintf("Deleting %s or %s releases the volume %s, whose reclaim policy then destroys its data.", strings.Join(triggers[:last], ", "), triggers[last], fate.Volume),
		"Install Belay's guard, or run: "+retainCommand(fate.Volume))
	switch {
	case j.world.Guarded():
		finding.Message += " It has opted out of the guard's trash."
		finding.Fix = "Remove " + hazard.RetentionKey + "=off from the volume, claim, namespace or class, or run: " + retainCommand(fate.Volume)
		finding.Severity = check.Info
	case !j.Saw(kindPolicy) || !j.Saw(kindBinding):
		finding.Message += " Belay's guard would keep it, and this account cannot see whether it is installed."
		finding.Severity = check.Info
	}
	j.add(finding)
}
