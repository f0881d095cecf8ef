package manifest

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// typeName is an object's apiVersion and kind.
type typeName struct{ apiVersion, kind string }

// typeOf takes from implied what the object leaves out, as the items of a typed list do.
func typeOf(n *yaml.Node, implied typeName) typeName {
	return typeName{cmp.Or(textField(n, "apiVersion"), implied.apiVersion), cmp.Or(textField(n, "kind"), implied.kind)}
}

func (t typeName) items() (items typeName, isList bool) {
	kind, isList := strings.CutSuffix(t.kind, "List")
	if kind == "" {
		return typeName{}, isList
	}
	return typeName{t.apiVersion, kind}, isList
}

func (t typeName) group() string {
	if group, _, found := strings.Cut(t.apiVersion, "/"); found {
		return group
	}
	return ""
}

// newValue returns the current type of a kind, or nil. Older versions have the same names for the fields that matter.
func newValue(kind Kind) (value LiveObject, namespaced bool) {
	switch kind {
	case KindVolume:
		return &corev1.PersistentVolume{}, false
	case KindClaim:
		return &corev1.PersistentVolumeClaim{}, true
	case KindClass:
		return &storagev1.StorageClass{}, false
	case KindDriver:
		return &storagev1.CSIDriver{}, false
	case KindAttachment:
		return &storagev1.VolumeAttachment{}, false
	case KindNode:
		return &corev1.Node{}, false
	case KindNamespace:
		return &corev1.Namespace{}, false
	case KindConfigMap:
		return &corev1.ConfigMap{}, true
	case KindPod:
		return &corev1.Pod{}, true
	case KindDeployment:
		return &appsv1.Deployment{}, true
	case KindStatefulSet:
		return &appsv1.StatefulSet{}, true
	case KindDaemonSet:
		return &appsv1.DaemonSet{}, true
	case KindReplicaSet:
		return &appsv1.ReplicaSet{}, true
	case KindReplicationController:
		return &corev1.ReplicationController{}, true
	case KindJob:
		return &batchv1.Job{}, true
	case KindCronJob:
		return &batchv1.CronJob{}, true
	case KindAutoscaler:
		return &autoscalingv1.HorizontalPodAutoscaler{}, true
	default:
		return nil, false
	}
}

func isBuiltIn(group string) bool {
	return slices.Contains([]string{"", "apps", "batch", "extensions", "autoscaling", "storage.k8s.io", "csi.storage.k8s.io"}, group)
}

// node reads a document, or an item of a list.
func (p *parser) node(n *yaml.Node, implied typeName) {
	if n = resolve(n); isNull(n) {
		return
	}
	t := typeOf(n, implied)
	of, isList := t.items()
	items := field(n, "items")
	switch {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			p.node(item, implied)
		}
	case n.Kind != yaml.MappingNode:
		p.foreign = append(p.foreign, p.position(n))
	case t.kind != "" && repeatedKey(n) != nil:
		p.report(&flaw{node: repeatedKey(n), message: repeatedKey(n).Value + " appears twice; is a --- missing between two objects?"})
	case isList && (items != nil || t.kind == "List"):
		if !isNull(items) && items.Kind != yaml.SequenceNode {
			p.report(mismatch(items, "items", "a list"))
		}
		for _, item := range elements(items) {
			p.node(item, of)
		}
	case isKustomization(p.File, t):
		p.kustomization(n)
	case t.kind != "":
		p.object(n, t)
	default:
		p.kindless(n)
	}
}

func repeatedKey(n *yaml.Node) *yaml.Node {
	for _, name := range []string{"apiVersion", "kind", "spec"} {
		var first *yaml.Node
		for i := 0; i+1 < len(n.Content); i += 2 {
			if n.Content[i].Value != name {
				continue
			}
			// Charts repeat apiVersion by mistake, and kubectl takes that.
			if first != nil && (name != "apiVersion" || first.Value != n.Content[i+1].Value) {
				return n.Content[i]
			}
			first = n.Content[i+1]
		}
	}
	return nil
}

func (p *parser) kindless(n *yaml.Node) {
	has := func(name string) bool { return field(n, name) != nil }
	switch {
	case has("op") && has("path"):
		p.add(content{operations: map[string][]string{p.File: fieldNames(string(appendJSON(nil, n)))}})
	case has("Pulled") && has("Digest"):
		// Helm prints this before a chart that it has fetched.
	case has("metadata") && (has("apiVersion") || has("spec")):
		p.report(&flaw{node: n, message: "the object has no kind"})
	default:
		p.foreign = append(p.foreign, p.position(n))
	}
}

func (p *parser) object(n *yaml.Node, t typeName) {
	kind := Kind(t.kind)
	value, namespaced := newValue(kind)
	known := value != nil && isBuiltIn(t.group())
	if !known {
		if value != nil {
			// A custom resource with the name of a built-in kind.
			kind += Kind("." + t.group())
		}
		value = &metav1.PartialObjectMetadata{}
	}
	var d decoder
	if f := d.decode(n, reflect.ValueOf(value).Elem(), t.kind); f != nil && (known || f.template) {
		p.report(f)
		return
	}
	if d.placeholder != nil {
		p.report(d.placeholder)
	}
	custom := isCustom(t.group())
	var podPath []string
	if custom {
		if workload, path := customWorkload(n, t); workload != nil {
			value, podPath = workload, path
		}
	}
	meta := metaOf(value)
	if known && !namespaced {
		meta.Namespace = ""
	} else if (known || custom) && meta.Namespace == "" {
		meta.Namespace = p.Namespace
	}
	o := &Object{
		Ref:      Ref{Kind: kind, Namespace: meta.Namespace, Name: cmp.Or(meta.Name, meta.GenerateName)},
		Position: p.position(n), APIVersion: t.apiVersion, Meta: meta, Value: value,
	}
	if known && o.Name == "" {
		p.report(&flaw{node: n, message: "the " + t.kind + " has no metadata.name"})
		return
	}
	if known || custom {
		o.outline = slices.Clone(appendOutline(make(outline, 0, 64), n, p.Line))
		o.Partial = known && isFragment(o)
	}
	if custom {
		fields := (&fieldReader{firstLine: p.Line}).read("", n, n)
		o.Fields, o.podPath = &fields, podPath
	}
	if p.KeepJSON {
		o.JSON = appendJSON(nil, withType(n, t))
	}
	p.objects = append(p.objects, o)
}

func withType(n *yaml.Node, t typeName) *yaml.Node {
	text := func(value string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
	}
	typed := *n
	typed.Content = append(slices.Clip(n.Content), text("kind"), text(t.kind))
	if t.apiVersion != "" {
		typed.Content = append(typed.Content, text("apiVersion"), text(t.apiVersion))
	}
	return &typed
}
