package check

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/belay-storage/belay/internal/manifest"
)

var rwoMultiNode = &Rule{
	Name: "rwo-multi-node", Severity: Error,
	Summary: "A single-node claim that replicas, a DaemonSet or several workloads use",
	Harm: "A `ReadWriteOnce` volume serves one node, and the scheduler does not know it. If the driver attaches, a pod on a second node waits for ever " +
		"with a Multi-Attach error. If it does not, nothing enforces the mode, and both nodes write. With `ReadWriteOncePod` every pod but one stays Pending.",
	Fix: "Give each pod its own claim with a StatefulSet's `volumeClaimTemplates`, or use a `ReadWriteMany` filesystem, or run one pod.",
	Quiet: "It is a warning for several workloads, which must be in one folder of the input and not all be jobs. An autoscaler's `maxReplicas` counts. " +
		"It is silent if the claim is not in the input, or if the pods or the volume are tied to one node, unless the replicas are a known database.",
}

var rwoRollingUpdate = &Rule{
	Name: "rwo-rolling-update", Severity: Warning,
	Summary: "A rollout that overlaps two pods on a single-node claim",
	Harm: "A rolling update starts the new pod before it stops the old one. On another node the new pod cannot get the volume, " +
		"the old one is never stopped, and the rollout hangs. On the same node both pods have the files open at once.",
	Fix:   "Set `strategy.type: Recreate`, or use a StatefulSet.",
	Quiet: "It is silent with `maxSurge: 0`, and for more than one replica, which is `rwo-multi-node`. It is only info if `maxUnavailable` lets the old pod go at once.",
}

// singleNodeMode returns the claim's access mode if that keeps the source from a second node or pod.
func singleNodeMode(s *source) (corev1.PersistentVolumeAccessMode, bool) {
	if s.claim == nil || s.claim.Patched("accessModes") {
		return "", false
	}
	modes := s.spec.Spec.AccessModes
	if slices.Contains(modes, corev1.ReadWriteOncePod) {
		return corev1.ReadWriteOncePod, true
	}
	// Attaching goes by the volume's modes, which may be more than the claim asks for.
	if s.persistent != nil {
		modes = slices.Concat(modes, s.persistent.Spec.AccessModes)
	}
	readers := slices.Contains(modes, corev1.ReadOnlyMany) && s.readOnly
	return corev1.ReadWriteOnce, slices.Contains(s.spec.Spec.AccessModes, corev1.ReadWriteOnce) && !slices.Contains(modes, corev1.ReadWriteMany) && !readers
}

// secondNode tells what happens to a pod that wants the source while another has it.
func (c *checker) secondNode(from *manifest.Object, s *source, mode corev1.PersistentVolumeAccessMode) string {
	switch {
	case mode == corev1.ReadWriteOncePod:
		return "Only one pod may have it, so any other stays Pending."
	case !c.attaches(from, s.backing):
		return "Its driver does not attach, so nothing enforces the mode: pods on different nodes all write to storage that is meant for one."
	}
	return "The scheduler may put the pods on different nodes. Then those on the second node wait for ever with a Multi-Attach error; on one node they write over each other."
}

// attaches is true unless the input or the knowledge says otherwise.
func (c *checker) attaches(from *manifest.Object, b backing) bool {
	if driver, ok := c.driverObject(from, b.driver); ok {
		return driver.Value.Spec.AttachRequired == nil || *driver.Value.Spec.AttachRequired
	}
	return b.facts.Medium != Shared && b.facts.Medium != Local
}

func (c *checker) checkSingleNodeClaims(p *pod, servers []server) {
	if p.Patched("replicas", "claimName") || placementPatched(p.Workload) {
		return
	}
	replicas, crowd := p.Replicas, fmt.Sprintf("%d replicas share", p.Replicas)
	if most, scaled := c.scaled[p.Object]; scaled && replicas > 0 {
		replicas, crowd = most, fmt.Sprintf("An autoscaler runs up to %d replicas, which share", most)
	}
	if p.Kind == manifest.KindDaemonSet && nodeOf(p.Workload) == "" && !c.singleNode {
		replicas, crowd = 2, "The DaemonSet's pods, one on each node, share"
	}
	together := c.singleNode || nodeOf(p.Workload) != "" || followsPods(p.Workload) ||
		p.Kind != manifest.KindDaemonSet && slices.ContainsFunc(p.sources, func(s *source) bool { return s.claim != nil && s.oneNode() })
	judged := map[*manifest.Object]bool{}
	for _, s := range p.sources {
		mode, single := singleNodeMode(s)
		if !single || judged[s.claim] {
			continue
		}
		judged[s.claim] = true
		const fix = "Give each pod its own claim with a StatefulSet's volumeClaimTemplates, or use a ReadWriteMany filesystem, or run one pod."
		start := fmt.Sprintf("%s the %s %s. ", crowd, mode, s)
		switch owner := serverOn(servers, s); {
		case replicas == 1:
			c.checkRollout(p, s, mode, together)
		case replicas < 1:
		case !together || mode == corev1.ReadWriteOncePod:
			c.report(rwoMultiNode.On(p.Object, start+c.secondNode(p.Object, s, mode), fix).At(s.position), s.claim)
		case owner != nil && !owner.image.application && owner.mount.subPath == "":
			c.report(rwoMultiNode.On(p.Object, start+fmt.Sprintf("They run on one node, where the mode admits them all, "+
				"so several %s servers open the same data directory, and all but one fail or they damage it.", owner.product()), fix).At(s.position), s.claim)
		}
	}
}

func (c *checker) checkRollout(p *pod, s *source, mode corev1.PersistentVolumeAccessMode, together bool) {
	deployment, ok := p.Value.(*appsv1.Deployment)
	if !ok || deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType || p.Patched("strategy") {
		return
	}
	surge, unavailable := 1, 0
	if update := deployment.Spec.Strategy.RollingUpdate; update != nil {
		surge, unavailable = ofOneReplica(update.MaxSurge, true, surge), ofOneReplica(update.MaxUnavailable, false, unavailable)
	}
	unhindered := mode == corev1.ReadWriteOnce && (together || !c.attaches(p.Object, s.backing))
	if surge == 0 || !p.writes(s) && unhindered || unavailable > 0 && (mode == corev1.ReadWriteOncePod || !p.writes(s)) {
		return
	}
	severity, harm := Warning, "On another node it cannot get a volume that attaches to one, so the old pod is never stopped and the rollout hangs. "+
		"Wherever it can mount the volume, as on the same node, both write to the same files."
	switch {
	case unavailable > 0:
		severity, harm = Info, "The old pod is told to stop at once, but on the same node both write to the same files until it has."
	case mode == corev1.ReadWriteOncePod:
		harm = "The new pod stays Pending, so the old one is never stopped and the rollout hangs."
	case unhindered:
		harm = "Nothing keeps it from mounting the volume too, so both write to the same files, or the new pod fails on a lock and the rollout hangs."
	}
	fix := "Set spec.strategy.type to Recreate, or use a StatefulSet."
	if p.Kind == "Rollout" {
		fix = "Use a canary strategy with maxSurge: 0 and no steps, or a StatefulSet."
	}
	c.report(rwoRollingUpdate.On(p.Object, fmt.Sprintf("A rolling update starts the new pod while the old one holds the %s %s. %s", mode, s, harm),
		fix).At(p.At("spec", "strategy")).As(severity), s.claim)
}

func ofOneReplica(value *intstr.IntOrString, roundUp bool, otherwise int) int {
	if value == nil {
		return otherwise
	}
	if scaled, err := intstr.GetScaledValueFromIntOrPercent(value, 1, roundUp); err == nil {
		return scaled
	}
	return value.IntValue()
}

// checkClaimUsers judges a claim that different workloads use.
func (c *checker) checkClaimUsers(claim manifest.Claim) {
	users := c.set.Users(claim)
	if len(users) < 2 {
		return
	}
	s := &source{claim: claim.Object, spec: claim.Value, backing: c.claimBacking(claim)}
	var folders []string
	groups, seen := map[string][]*manifest.Workload{}, map[manifest.Ref]bool{}
	for _, user := range users {
		top := c.set.Top(user)
		s.readOnly = mountsReadOnly(user, claim.Name)
		if _, single := singleNodeMode(s); !single || seen[top.Ref] || isOver(user) || top.Replicas == 0 || isHook(top.Object) ||
			top.Patched("replicas", "claimName") || placementPatched(top) {
			continue
		}
		seen[top.Ref] = true
		where := folder(top.Object)
		if c.Cluster != nil {
			where = ""
		}
		if groups[where] == nil {
			folders = append(folders, where)
		}
		groups[where] = append(groups[where], top)
	}
	s.readOnly = false
	mode, _ := singleNodeMode(s)
	for _, where := range folders {
		group := groups[where]
		lasting := slices.ContainsFunc(group, func(w *manifest.Workload) bool { return !isBatch(w) })
		if len(group) < 2 || !lasting || mode == corev1.ReadWriteOnce && (c.singleNode || s.oneNode() || onOneNode(group)) {
			continue
		}
		var names []string
		var related []*manifest.Object
		for _, w := range group {
			names, related = append(names, short(w.Object)), append(related, w.Object)
		}
		c.report(rwoMultiNode.On(claim.Object, fmt.Sprintf("%s share this %s claim. %s", enumerate(names), mode, c.secondNode(claim.Object, s, mode)),
			"Give each workload its own claim, or use a ReadWriteMany filesystem, or keep them on one node with a required podAffinity.",
		).At(claim.At("spec", "accessModes")).As(Warning), related...)
	}
}

func mountsReadOnly(w *manifest.Workload, claim string) bool {
	return !slices.ContainsFunc(w.Pod.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim && !v.PersistentVolumeClaim.ReadOnly
	})
}

// onOneNode reports whether workloads name the same node, but for those that follow other pods.
func onOneNode(group []*manifest.Workload) bool {
	leaders := slices.DeleteFunc(slices.Clone(group), followsPods)
	return len(leaders) < 2 || !slices.ContainsFunc(leaders, func(w *manifest.Workload) bool { return nodeOf(w) == "" || nodeOf(w) != nodeOf(leaders[0]) })
}
