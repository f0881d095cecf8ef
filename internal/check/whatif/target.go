package whatif

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

func shortName(word string) manifest.Kind {
	return map[string]manifest.Kind{
		"ns": manifest.KindNamespace, "no": manifest.KindNode, "po": manifest.KindPod, "cm": manifest.KindConfigMap,
		"pv": manifest.KindVolume, "pvc": manifest.KindClaim, "sc": manifest.KindClass, "crd": manifest.KindDefinition, "crds": manifest.KindDefinition,
		"deploy": manifest.KindDeployment, "sts": manifest.KindStatefulSet, "ds": manifest.KindDaemonSet,
		"rs": manifest.KindReplicaSet, "rc": manifest.KindReplicationController, "cj": manifest.KindCronJob,
		"app": "Application", "apps": "Application", "appset": "ApplicationSet", "ks": "Kustomization", "hr": "HelmRelease",
	}[word]
}

// isKind reads a kind as kubectl does: in any case, plural or short, with or without its group.
func isKind(o *manifest.Object, text string) bool {
	word, group, _ := strings.Cut(strings.ToLower(text), ".")
	resource := o.Resource()
	return (word == strings.ToLower(string(o.Kind)) || word == resource.Resource || shortName(word) == o.Kind) &&
		(group == "" || resource.Group == "" || strings.HasSuffix(group, resource.Group))
}

// find returns the objects that KIND/NAME or KIND/NAMESPACE/NAME means: several only if files repeat one.
func (w *World) find(target string) ([]*manifest.Object, error) {
	parts := strings.Split(target, "/")
	kind, namespace, name := parts[0], w.input.Namespace, parts[len(parts)-1]
	if len(parts) == 3 {
		namespace = parts[1]
	}
	var found []*manifest.Object
	meanings := map[string]bool{}
	for _, o := range w.named[name] {
		if in := w.namespaceOf(o); isKind(o, kind) && (namespace == "" || in == "" || in == namespace) {
			found, meanings[w.targetOf(o)] = append(found, o), true
		}
	}
	// The input may have what is in a namespace or of a custom kind, without the object that stands for it.
	for _, implied := range []manifest.Kind{manifest.KindNamespace, manifest.KindDefinition} {
		if o := standIn(implied, name); len(found) == 0 && isKind(o, kind) && len(w.contents(o))+len(w.deployersInto[name]) > 0 {
			return []*manifest.Object{o}, nil
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s is not in %s, and owns nothing there", target, w.describeInput())
	case len(meanings) > 1:
		return nil, fmt.Errorf("that may mean %s: give one of these, or --namespace", report.Enumerate(slices.Sorted(maps.Keys(meanings))))
	}
	return found, nil
}

func (w *World) describeInput() string {
	what := "the files"
	if w.input.Cluster != nil {
		what = "what was read from the cluster"
	}
	if w.input.Namespace != "" {
		what += " for the namespace " + w.input.Namespace
	}
	return what
}

// targetOf returns what find reads.
func (w *World) targetOf(o *manifest.Object) string {
	return manifest.Ref{Kind: o.Kind, Namespace: w.namespaceOf(o), Name: o.Name}.String()
}
