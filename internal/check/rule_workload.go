package check

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

var statefulSetDeletesClaims = &Rule{
	Name: "statefulset-deletes-claims", Severity: Warning,
	Summary: "A StatefulSet that deletes its claims when it is deleted or scaled down",
	Harm: "With `Delete` in `persistentVolumeClaimRetentionPolicy`, the claims go with the StatefulSet or its pods, and a class with the default " +
		"reclaim policy then destroys the volumes. Scaling to zero for maintenance is enough, or recreating the StatefulSet to change an immutable field.",
	Fix:   "Set `whenDeleted` and `whenScaled` to `Retain`.",
	Quiet: "It is only info if the input shows that the volumes are retained.",
}

var zeroGraceStateful = &Rule{
	Name: "zero-grace-stateful", Severity: Warning,
	Summary: "A pod that keeps data and has a grace period of 0",
	Harm: "With `terminationGracePeriodSeconds: 0` every delete is a forced one. The pod leaves the API at once, without kubelet's word that it has stopped, " +
		"so its replacement starts while it may still write. It also has no time to flush what it holds.",
	Fix:   "Remove the field, or give the application the time that it needs to stop.",
	Quiet: "It judges a StatefulSet that writes to lasting storage, another controller that writes to a claim that is not `ReadWriteMany`, and a known database on a volume.",
}

var danglingVolumeRef = &Rule{
	Name: "dangling-volume-ref", Severity: Error,
	Summary: "A mount with no volume, or a claim that is not there",
	Harm: "The API server refuses a pod that mounts a volume that it does not declare. A pod that names a missing claim stays Pending, " +
		"and if someone then creates that claim, the pod starts on an empty volume while the data lies in another.",
	Fix: "Correct the name, or add the volume or the claim.",
	Quiet: "A claim may be defined elsewhere. So without `--cluster`, a missing one is only a warning, and only if a claim that nothing uses stands in the same file, " +
		"or is the only claim in the folder. It is silent about mounts if the pod asks a webhook to inject something.",
}

var claimTemplateUnmounted = &Rule{
	Name: "claim-template-unmounted", Severity: Warning,
	Summary: "A claim template that nothing mounts",
	Harm: "The claims are made and bound, so the storage looks right. But they stay empty, and what the application writes goes with its pod. " +
		"Some operators mount a template only if it has the name that they expect.",
	Fix:   "Copy the data out of the running pod first. Then mount the template where the application writes, or remove it.",
	Quiet: "It is silent if the pod asks a webhook to inject something, or if `data-outside-mount` says the same.",
}

// checkUnmounted is given what has been said of the pod's data.
func (c *checker) checkUnmounted(p *pod, said []Finding) {
	if p.Patched("volumeMounts", "volumeDevices", "volumeClaimTemplates") || asksForInjection(p.Workload) || !p.HasWholePod() {
		return
	}
	for _, s := range p.sources {
		if s.kind == claimTemplate && len(p.mountsOf(s)) == 0 &&
			!slices.ContainsFunc(said, func(f Finding) bool { return f.Rule == dataOutsideMount && f.Position == s.position }) {
			c.report(claimTemplateUnmounted.On(p.Object,
				fmt.Sprintf("No container mounts the %s. Its claims stay empty, and what was meant for them is lost when the pod is replaced.", s),
				"Copy the data out of the running pod first. Then add a volumeMount named "+s.name+" where the application writes, or remove the template.").At(s.position))
		}
	}
}

func retention(w *manifest.Workload) (whenDeleted, whenScaled bool) {
	set, ok := w.Value.(*appsv1.StatefulSet)
	if !ok || set.Spec.PersistentVolumeClaimRetentionPolicy == nil || len(w.ClaimTemplates) == 0 {
		return false, false
	}
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType, policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

func (c *checker) checkClaimTemplates(p *pod) {
	var names []string
	retained := true
	for _, s := range p.sources {
		if s.kind == claimTemplate {
			c.checkSharedBlock(p.Object, s.position, "The "+s.String(), s.spec.Spec.AccessModes, s.spec.Spec.VolumeMode, s.backing, nil)
			names, retained = append(names, s.name), retained && s.policy == corev1.PersistentVolumeReclaimRetain
		}
	}
	const field = "persistentVolumeClaimRetentionPolicy"
	whenDeleted, whenScaled := retention(p.Workload)
	if !whenDeleted && !whenScaled || p.Patched(field) {
		return
	}
	event, setting := "Deleting the StatefulSet or scaling it down", "whenDeleted and whenScaled"
	if !whenScaled {
		event, setting = "Deleting the StatefulSet, even to create it again,", "whenDeleted"
	} else if !whenDeleted {
		event, setting = "Scaling the StatefulSet down, even for a moment,", "whenScaled"
	}
	severity, harm := Warning, "Unless their class retains them, the volumes and their data are then destroyed."
	if retained {
		severity, harm = Info, "Their class retains the volumes, but these stay Released, and new pods start on empty ones."
	}
	c.report(statefulSetDeletesClaims.On(p.Object, fmt.Sprintf("%s deletes its pods' claims from the template %s. %s", event, enumerate(names), harm),
		fmt.Sprintf("Set %s to Retain in spec.%s.", setting, field)).At(p.At("spec", field)).As(severity))
}

func (c *checker) checkGrace(p *pod, servers []server) {
	const field = "terminationGracePeriodSeconds"
	if grace := p.Pod.TerminationGracePeriodSeconds; grace == nil || *grace != 0 || p.Patched(field) {
		return
	}
	_, likeDeployment := p.Value.(*appsv1.Deployment)
	replaced := likeDeployment || p.Kind == manifest.KindReplicaSet || p.Kind == manifest.KindReplicationController
	i := slices.IndexFunc(p.sources, func(s *source) bool {
		shared := s.spec != nil && slices.Contains(s.spec.Spec.AccessModes, corev1.ReadWriteMany)
		nodes := s.kind == hostPath && isNodePath(s.volume.HostPath)
		return s.kind == claimTemplate || s.durable() && p.writes(s) && !nodes &&
			(p.Kind == manifest.KindStatefulSet || replaced && s.kind == namedClaim && !shared || serverOn(servers, s) != nil)
	})
	if i >= 0 {
		c.report(zeroGraceStateful.On(p.Object,
			fmt.Sprintf("With a grace period of 0, a deleted pod leaves the API before its node has stopped it. It gets no time to flush, "+
				"and its replacement can start while it still writes to the %s.", p.sources[i]),
			"Remove "+field+", or set it to the time that the application needs to stop.").At(p.PodAt(field)))
	}
}

// unusedClaims are the claims that no workload names, by the scopes in which one may be meant by a wrong name.
type unusedClaims struct {
	// inFile holds the last of a file and namespace, and inFolder one that is its folder's only claim.
	inFile, inFolder map[placed]*manifest.Object
	// byName holds them whatever their namespace.
	byName map[placed]*manifest.Object
}

func (c *checker) unusedClaims() unusedClaims {
	u := unusedClaims{map[placed]*manifest.Object{}, map[placed]*manifest.Object{}, map[placed]*manifest.Object{}}
	claims, counts := c.set.Claims(), map[string]int{}
	for _, claim := range claims {
		counts[folder(claim.Object)]++
	}
	for _, claim := range claims {
		if claim.Live || len(c.set.Users(claim))+len(c.set.Makers(claim.Ref))+len(claim.Meta.OwnerReferences) > 0 {
			continue
		}
		u.inFile[placed{claim.Position.File, claim.Namespace}] = claim.Object
		u.byName[placed{folder(claim.Object), claim.Name}] = claim.Object
		if counts[folder(claim.Object)] == 1 && len(c.broken) == 0 {
			u.inFolder[placed{folder(claim.Object), claim.Namespace}] = claim.Object
		}
	}
	return u
}

func (u unusedClaims) beside(o *manifest.Object, wanted string) *manifest.Object {
	if claim := u.byName[placed{folder(o), wanted}]; claim != nil {
		return claim
	}
	for _, namespace := range []string{o.Namespace, ""} {
		if claim := u.inFile[placed{o.Position.File, namespace}]; claim != nil {
			return claim
		} else if claim := u.inFolder[placed{folder(o), namespace}]; claim != nil {
			return claim
		}
	}
	return nil
}

func (c *checker) checkReferences(p *pod, unused unusedClaims) {
	if p.Patched("volumes", "volumeClaimTemplates") {
		return
	}
	for _, s := range p.sources {
		if s.kind == undeclared && !p.Live && p.HasWholePod() && !asksForInjection(p.Workload) {
			m := p.mountsOf(s)[0]
			c.report(danglingVolumeRef.On(p.Object,
				fmt.Sprintf("Container %s mounts %s at %s, but the pod has no volume of that name. The API server refuses such a pod, so it never runs.", m.container.Name, s.name, m.path),
				"Add the volume to the pod's volumes, or correct the mount's name.").At(m.position))
		} else if s.kind == namedClaim && s.claim == nil {
			c.checkMissingClaim(p, s, unused)
		}
	}
}

func (c *checker) checkMissingClaim(p *pod, s *source, unused unusedClaims) {
	ref := manifest.Ref{Kind: manifest.KindClaim, Namespace: p.Namespace, Name: s.volume.PersistentVolumeClaim.ClaimName}
	if c.set.Defines(p.Object, ref) || len(c.set.Makers(ref)) > 0 || p.Replicas == 0 || c.broken[p.Position.File] {
		return
	}
	// A file that could not be read may define it.
	if c.AllClaims != nil && c.AllClaims(p.Namespace) && len(c.broken) == 0 {
		c.report(danglingVolumeRef.On(p.Object, fmt.Sprintf("The volume %s needs the claim %s, which is not in the cluster. A new pod stays Pending.", s.name, ref.Name),
			"Correct claimName, or create the claim. If it was deleted, look for its volume with `belay trash list` or among the Released ones.").At(s.position))
	} else if other := unused.beside(p.Object, ref.Name); other != nil && !p.Live {
		c.report(danglingVolumeRef.On(p.Object,
			fmt.Sprintf("The volume %s needs the claim %s, which the input does not define in the pod's namespace, while nothing uses %s beside it. "+
				"Unless the claim exists already, the pod stays Pending.", s.name, ref.Name, other.Ref),
			"Make claimName and the claim's name and namespace agree, or add the missing claim.").At(s.position).As(Warning))
	}
}

// asksForInjection reports whether a webhook may add volumes to the pod.
func asksForInjection(w *manifest.Workload) bool {
	for _, marks := range []map[string]string{w.PodAnnotations, w.PodLabels} {
		for key, value := range marks {
			if strings.Contains(key, "inject") && value != "false" && value != "disabled" || strings.HasSuffix(key, "/userVolume") {
				return true
			}
		}
	}
	return false
}
