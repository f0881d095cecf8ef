package manifest

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// Patches are not applied: which overlay will be built is not in the input. A patch is
// set aside, and each object that it may apply to remembers the fields that it names.

// patch is an entry of a kustomization.
type patch struct {
	// file is empty for a patch that is written in place.
	file string
	// target has no kind or name where any will do. It is nil if the patch's own name says.
	target *Ref
	fields []string
}

func isKustomization(file string, t typeName) bool {
	if t.kind == "" {
		name := filepath.Base(file)
		return name == "kustomization.yaml" || name == "kustomization.yml" || name == "Kustomization"
	}
	return (t.kind == "Kustomization" || t.kind == "Component") && (t.group() == "kustomize.config.k8s.io" || t.apiVersion == "")
}

func (p *parser) kustomization(n *yaml.Node) {
	for _, list := range []string{"patches", "patchesStrategicMerge", "patchesJson6902"} {
		for _, entry := range elements(field(n, list)) {
			p.patches = append(p.patches, p.patchEntry(resolve(entry)))
		}
	}
	for _, entry := range elements(field(n, "replicas")) {
		p.patches = append(p.patches, patch{target: &Ref{Name: textField(entry, "name")}, fields: []string{"replicas"}})
	}
}

func (p *parser) patchEntry(entry *yaml.Node) patch {
	file, text := textField(entry, "path"), textField(entry, "patch")
	if strings.Contains(entry.Value, "\n") {
		text = entry.Value
	} else if entry.Kind == yaml.ScalarNode {
		file = entry.Value
	}
	found := patch{fields: fieldNames(text)}
	if file != "" {
		found.file = filepath.Join(filepath.Dir(p.File), file)
	}
	var inline yaml.Node
	if target := field(entry, "target"); target != nil {
		found.target = &Ref{Kind: Kind(textField(target, "kind")), Name: textField(target, "name")}
		if strings.ContainsAny(found.target.Name, `*+?|([^$`) {
			found.target.Name = ""
		}
	} else if yaml.Unmarshal([]byte(text), &inline) == nil && len(inline.Content) > 0 && measure(&inline, len(text)) == nil {
		root := inline.Content[0]
		found.target = &Ref{Kind: Kind(textField(root, "kind")), Name: textField(field(root, "metadata"), "name")}
	}
	return found
}

// fieldNames returns the words of a patch, among which are the fields that it sets.
func fieldNames(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) })
}

// isFragment reports whether an object lacks so much that it can only be a patch.
func isFragment(o *Object) bool {
	if slices.ContainsFunc(o.outline, func(e outlineEntry) bool { return e.key == "$patch" }) {
		return true
	}
	switch v := o.Value.(type) {
	case *corev1.PersistentVolume:
		return v.Spec.PersistentVolumeSource == corev1.PersistentVolumeSource{}
	case *corev1.PersistentVolumeClaim:
		return len(v.Spec.AccessModes) == 0
	case *storagev1.StorageClass:
		return v.Provisioner == ""
	case *batchv1.CronJob:
		if v.Spec.Schedule == "" {
			return true
		}
	}
	w := workloadOf(o)
	if w == nil {
		return false
	}
	noImage := func(c corev1.Container) bool { return c.Image == "" }
	return len(w.Pod.Containers) == 0 || slices.ContainsFunc(w.Pod.Containers, noImage) || isIncomplete(o) && w.Kind != KindJob && len(w.PodLabels) == 0
}

// isIncomplete reports whether an object lacks a field that an API server demands. It is a patch if there is a whole one of its name.
func isIncomplete(o *Object) bool {
	switch v := o.Value.(type) {
	case *corev1.PersistentVolume:
		return len(v.Spec.Capacity) == 0 || len(v.Spec.AccessModes) == 0
	case *corev1.PersistentVolumeClaim:
		return len(v.Spec.Resources.Requests) == 0
	case *batchv1.Job:
		return v.Spec.Template.Spec.RestartPolicy == ""
	case *appsv1.Deployment:
		return v.Spec.Selector == nil
	case *appsv1.StatefulSet:
		return v.Spec.Selector == nil
	case *appsv1.DaemonSet:
		return v.Spec.Selector == nil
	case *appsv1.ReplicaSet:
		return v.Spec.Selector == nil
	}
	return false
}

// applyPatches marks the patches among the objects, and what they may change in the others.
func applyPatches(all content) {
	changes := map[Ref]map[string]bool{}
	note := func(target Ref, fields ...string) {
		if changes[target] == nil {
			changes[target] = map[string]bool{}
		}
		for _, name := range fields {
			changes[target][name] = true
		}
	}
	targets := map[string][]*Ref{}
	for _, p := range all.patches {
		if p.file != "" {
			targets[p.file] = append(targets[p.file], p.target)
		}
		if p.target != nil {
			note(*p.target, slices.Concat(p.fields, all.operations[p.file])...)
		}
	}
	whole := map[Ref]bool{}
	for _, o := range all.objects {
		if o.Partial = o.Partial || targets[o.Position.File] != nil; !o.Partial && !isIncomplete(o) {
			whole[Ref{Kind: o.Kind, Name: o.Name}] = true
		}
	}
	for _, o := range all.objects {
		own := Ref{Kind: o.Kind, Name: o.Name}
		if o.Partial = o.Partial || isIncomplete(o) && whole[own] && !strings.Contains(o.APIVersion, "beta"); !o.Partial {
			continue
		}
		for _, target := range append(slices.Clip(targets[o.Position.File]), &own) {
			for _, entry := range o.outline {
				if target != nil {
					note(*target, entry.key)
				}
			}
		}
	}
	if len(changes) > 0 {
		markPatched(all.patchable, changes)
	}
}

func markPatched(objects []*Object, changes map[Ref]map[string]bool) {
	for _, o := range objects {
		for _, target := range []Ref{{Kind: o.Kind, Name: o.Name}, {Kind: o.Kind}, {Name: o.Name}, {}} {
			if fields := changes[target]; o.patched == nil {
				o.patched = fields
			} else if fields != nil {
				o.patched = maps.Clone(o.patched)
				maps.Copy(o.patched, fields)
			}
		}
	}
}
