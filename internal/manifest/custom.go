package manifest

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the object's API group.
func (o *Object) Group() string { return typeName{apiVersion: o.APIVersion}.group() }

// IsCustom reports whether the object's kind is not one of Kubernetes' own.
func (o *Object) IsCustom() bool { return isCustom(o.Group()) }

func isCustom(group string) bool {
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// Resource returns the plural and the group by which kubectl, and the name of a definition, know the object's kind.
func (o *Object) Resource() schema.GroupResource {
	kind, _, _ := strings.Cut(string(o.Kind), ".")
	plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(o.APIVersion, kind))
	if stem, ok := strings.CutSuffix(plural.Resource, "chs"); ok {
		plural.Resource = stem + "ches"
	}
	return plural.GroupResource()
}

// HasWholePod reports whether a workload's pods are just what its template says. An operator may add volumes to those of another kind.
func (w *Workload) HasWholePod() bool {
	return !w.IsCustom() || slices.Contains([]string{"argoproj.io", "apps.openshift.io", "apps.kruise.io"}, w.Group())
}

// podTemplateOf returns a custom resource's pod template and its path, or nil.
func podTemplateOf(n *yaml.Node) (*yaml.Node, []string) {
	for _, path := range [][]string{
		{"spec", "template"}, {"spec", "podTemplate"}, {"spec", "jobTargetRef", "template"}, {"spec", "jobTemplate", "spec", "template"},
	} {
		template := n
		for _, key := range path {
			template = field(template, key)
		}
		if len(elements(field(field(template, "spec"), "containers"))) > 0 {
			return template, path
		}
	}
	return nil, nil
}

// customWorkload reads a custom resource that has a pod template as the built-in kind that it is most like, and returns
// the path of its pods' spec. It returns nil for any other, and for a template that is not Kubernetes' own.
func customWorkload(n *yaml.Node, t typeName) (workload LiveObject, podPath []string) {
	template, path := podTemplateOf(n)
	var read struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     customSpec        `json:"spec"`
	}
	var d decoder
	if template == nil || d.decode(n, reflect.ValueOf(&read).Elem(), t.kind) != nil || d.decode(template, reflect.ValueOf(&read.Spec.Template).Elem(), "template") != nil {
		return nil, nil
	}
	if path = append(path, "spec"); strings.HasPrefix(path[1], "job") {
		return &batchv1.Job{ObjectMeta: read.Metadata, Spec: batchv1.JobSpec{Template: read.Spec.Template}}, path
	}
	return read.Spec.resembling(read.Metadata, t, field(field(n, "spec"), "strategy")), path
}

// customSpec has the fields that custom workloads take over from the built-in ones.
type customSpec struct {
	Replicas  *int32                                                  `json:"replicas"`
	Claims    []corev1.PersistentVolumeClaim                          `json:"volumeClaimTemplates"`
	Retention *appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy `json:"persistentVolumeClaimRetentionPolicy"`
	Template  corev1.PodTemplateSpec
}

func (s customSpec) resembling(metadata metav1.ObjectMeta, t typeName, strategy *yaml.Node) LiveObject {
	selector := &metav1.LabelSelector{}
	switch {
	case len(s.Claims) > 0:
		if t.kind == "CloneSet" {
			// It owns its claims.
			s.Retention = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType}
		}
		return &appsv1.StatefulSet{ObjectMeta: metadata, Spec: appsv1.StatefulSetSpec{
			Replicas: s.Replicas, Selector: selector, Template: s.Template, VolumeClaimTemplates: s.Claims, PersistentVolumeClaimRetentionPolicy: s.Retention,
		}}
	case strings.HasSuffix(t.kind, "DaemonSet"):
		return &appsv1.DaemonSet{ObjectMeta: metadata, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: s.Template}}
	case t.kind == "Rollout" || t.kind == "DeploymentConfig":
		return &appsv1.Deployment{ObjectMeta: metadata, Spec: appsv1.DeploymentSpec{
			Replicas: s.Replicas, Selector: selector, Template: s.Template, Strategy: strategyOf(strategy),
		}}
	}
	// How it replaces its pods is not known, and a ReplicaSet says nothing of that.
	return &appsv1.ReplicaSet{ObjectMeta: metadata, Spec: appsv1.ReplicaSetSpec{Replicas: s.Replicas, Selector: selector, Template: s.Template}}
}

// strategyOf reads a Rollout's or a DeploymentConfig's strategy. All but Recreate start the new pod beside the old one.
func strategyOf(n *yaml.Node) appsv1.DeploymentStrategy {
	if name := textField(n, "type"); name == "Recreate" || name == "Custom" {
		return appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
	for _, name := range []string{"canary", "rollingParams"} {
		var update appsv1.RollingUpdateDeployment
		if limits := field(n, name); limits != nil && new(decoder).decode(limits, reflect.ValueOf(&update).Elem(), name) == nil {
			return appsv1.DeploymentStrategy{RollingUpdate: &update}
		}
	}
	return appsv1.DeploymentStrategy{}
}

// adoptTemplate gives a Rollout's replicas to the Deployment whose template it runs, and which is itself scaled to none.
func (s *Set) adoptTemplate(rollout *Object) {
	to := rollout.Fields.Get("spec.workloadRef")
	if to == nil || rollout.Kind != "Rollout" {
		return
	}
	if w := s.Workload(s.Find(rollout, Ref{Kind(to.Text("kind")), rollout.Namespace, to.Text("name")})); w != nil {
		replicas, given := integer(rollout.Fields.Text("spec.replicas"))
		if !given {
			replicas = 1
		}
		w.Replicas = max(w.Replicas, int(replicas))
	}
}
