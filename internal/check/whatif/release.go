package whatif

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

// release is one of Helm's. Its name is empty for rendered files that name none.
type release struct{ namespace, name string }

func (r release) String() string { return strings.TrimPrefix(r.namespace+"/"+r.name, "/") }

const releaseAnnotation = "meta.helm.sh/release-name"

// findReleases goes by the annotation that Helm adds when it installs. Rendered files have only
// labels, which in a cluster are also on claims that a StatefulSet made and Helm leaves alone.
func (w *World) findReleases() {
	w.releases = map[release][]*manifest.Object{}
	annotated := false
	for _, o := range w.set.All() {
		if name := o.Meta.Annotations[releaseAnnotation]; name != "" {
			r := release{o.Meta.Annotations["meta.helm.sh/release-namespace"], name}
			w.releases[r], annotated = append(w.releases[r], o), annotated || !o.Live
		}
	}
	if annotated {
		return
	}
	rendered := slices.DeleteFunc(slices.Clone(w.set.All()), func(o *manifest.Object) bool {
		return o.Live || o.Meta.UID != "" || o.Meta.Annotations["helm.sh/hook"] != "" || o.Kind == manifest.KindClaim && len(w.set.Makers(o.Ref)) > 0
	})
	ofFile := map[string]string{}
	for _, o := range rendered {
		ofFile[o.Home()] = cmp.Or(ofFile[o.Home()], releaseLabel(o))
	}
	for _, o := range rendered {
		r := release{name: cmp.Or(releaseLabel(o), ofFile[o.Home()])}
		w.releases[r] = append(w.releases[r], o)
	}
}

func releaseLabel(o *manifest.Object) string {
	return cmp.Or(o.Meta.Labels["app.kubernetes.io/instance"], o.Meta.Labels["release"])
}

// findRelease reads RELEASE or NAMESPACE/RELEASE.
func (w *World) findRelease(target string) (name string, members []*manifest.Object, err error) {
	namespace, name, found := strings.Cut(target, "/")
	if !found {
		namespace, name = w.input.Namespace, target
	}
	var meanings []string
	for r, objects := range w.releases {
		if r.name == name && (namespace == "" || r.namespace == "" || r.namespace == namespace) {
			if members = append(members, objects...); r.namespace != "" {
				meanings = append(meanings, r.String())
			}
		}
	}
	for _, d := range w.own.Deployers {
		in := cmp.Or(d.Target, w.namespaceOf(d.Object))
		if d.Is == gitops.HelmRelease && !d.Live && d.Release() == name && (namespace == "" || in == namespace) {
			if members = append(members, d.Object); !slices.Contains(meanings, in+"/"+name) {
				meanings = append(meanings, in+"/"+name)
			}
		}
	}
	slices.Sort(meanings)
	switch unnamed := w.releases[release{}]; {
	case len(meanings) > 1:
		return "", nil, fmt.Errorf("that may mean %s: give one of these, or --namespace", report.Enumerate(meanings))
	case len(members) > 0:
		return name, members, nil
	case len(unnamed) > 0 && len(w.releases) == 1:
		return name, unnamed, nil
	}
	return "", nil, fmt.Errorf("no workload, claim or volume in %s belongs to the release %s", w.describeInput(), target)
}
