package whatif

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
)

const (
	kindPolicy  manifest.Kind = "ValidatingAdmissionPolicy"
	kindBinding manifest.Kind = "ValidatingAdmissionPolicyBinding"

	// GuardLabels selects the guard's Deployment.
	GuardLabels = "app.kubernetes.io/name=belay,app.kubernetes.io/component=guard"
)

// guard is what a set shows of Belay's guard.
type guard struct {
	trash, protected, imports policy
	// running says that its webhooks answer, and fences that it has a fence agent too.
	running, fences bool
}

// policy is a ValidatingAdmissionPolicy with its binding. It is zero unless it refuses.
type policy struct{ policy, binding *manifest.Object }

func (p policy) inForce(deleted causes) bool {
	return p.policy != nil && !deleted.has(p.policy) && !deleted.has(p.binding)
}

func findGuard(set *manifest.Set) guard {
	g := guard{trash: findPolicy(set, hazard.TrashPolicy), protected: findPolicy(set, hazard.ProtectedPolicy), imports: findPolicy(set, hazard.ImportPolicy)}
	for _, d := range manifest.List[appsv1.Deployment](set) {
		if !belays(d.Meta, "guard") || set.Workload(d.Object).Replicas == 0 || d.Live && d.Value.Status.ReadyReplicas == 0 {
			continue
		}
		g.running = true
		for _, container := range d.Value.Spec.Template.Spec.Containers {
			g.fences = g.fences || slices.ContainsFunc(container.Args, func(arg string) bool {
				return strings.HasPrefix(arg, "--fence-url=") || strings.HasPrefix(arg, "--fence-command=")
			})
		}
	}
	return g
}

// belays reports whether an object is a part of Belay's chart.
func belays(meta *metav1.ObjectMeta, component string) bool {
	return meta.Labels["app.kubernetes.io/name"] == "belay" && meta.Labels["app.kubernetes.io/component"] == component
}

func findPolicy(set *manifest.Set, name string) policy {
	p := policy{set.Get(manifest.Ref{Kind: kindPolicy, Name: name}), set.Get(manifest.Ref{Kind: kindBinding, Name: name})}
	if p.policy == nil || p.binding == nil {
		return policy{}
	}
	// Of a file's binding only the name is read, and the chart's default is to refuse.
	if binding, ok := manifest.As[admissionv1.ValidatingAdmissionPolicyBinding](p.binding); ok && !hazard.PolicyInForce(name,
		[]admissionv1.ValidatingAdmissionPolicy{{ObjectMeta: *p.policy.Meta}}, []admissionv1.ValidatingAdmissionPolicyBinding{*binding.Value}) {
		return policy{}
	}
	return p
}

// retention returns how long the trash keeps a store. A setting that cannot be read means for ever, as it does to the guard.
func (w *World) retention(f *Fate) hazard.Retention {
	s := f.store
	var volume, claim, namespace, class string
	noted := false
	if s.volume.Object != nil {
		volume = hazard.RetentionSetting(s.volume.Meta)
		namespace, class, noted = hazard.NotedRetention(s.volume.Value)
	}
	if s.claim != nil {
		if w.guard.protected.inForce(nil) && hazard.Protected(s.claim) {
			return hazard.RetentionForever
		}
		if claim = hazard.ClaimRetentionSetting(s.claim); claim == "" && s.ephemeral && s.claimObject == nil {
			claim = hazard.RetentionOff.String()
		}
	}
	decided := noted || volume != "" || claim != ""
	if o := w.set.Get(manifest.Ref{Kind: manifest.KindNamespace, Name: s.namespace}); o != nil {
		namespace = hazard.RetentionSetting(o.Meta)
	} else if !decided {
		f.assumef("The namespace %s does not opt out of the trash. It is not in the input.", s.namespace)
	}
	if s.class.Object != nil {
		class = hazard.RetentionSetting(s.class.Meta)
	} else if !decided && namespace == "" && (s.volume.Object == nil || s.volume.Value.Spec.StorageClassName != "") {
		f.assumef("The volume's class does not opt out of the trash. It is not in the input.")
	}
	retention, _ := hazard.RetentionOf(hazard.DefaultRetention, volume, claim, namespace, class,
		w.guard.trash.policy.Meta.Annotations[hazard.DefaultRetentionAnnotation])
	return retention
}

// Guarded reports whether the trash is in force.
func (w *World) Guarded() bool { return w.guard.trash.inForce(nil) }
