package gitops

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Evidence is what shows that a deployer holds an object.
type Evidence int

// The kinds of evidence, from the strongest.
const (
	// ByMark is a label or an annotation that names the deployer.
	ByMark Evidence = iota
	// ByFolder is the object's place in the deployer's source.
	ByFolder
	// ByGuess is only that no other deployer of the input could hold it.
	ByGuess
)

// Graph is the deployers of a set, and what each holds.
type Graph struct {
	// Deployers are in the order of the input, and include the Generated.
	Deployers []*Deployer
	// Generated are the Applications that the ApplicationSets of files make.
	Generated []*manifest.Object

	set      *manifest.Set
	of       map[*manifest.Object]*Deployer
	holders  map[*manifest.Object][]*Deployer
	evidence map[*manifest.Object]Evidence
}

// New finds the deployers and their members.
func New(set *manifest.Set) *Graph {
	g := &Graph{set: set, of: map[*manifest.Object]*Deployer{}, holders: map[*manifest.Object][]*Deployer{}, evidence: map[*manifest.Object]Evidence{}}
	for _, o := range set.All() {
		g.add(o)
	}
	if len(g.Deployers) == 0 {
		return g
	}
	in := newFolders(set.All())
	for _, d := range g.Deployers {
		if d.Is == ApplicationSet && !d.Live {
			applications := generate(d.Object, in)
			d.found = len(applications) > 0
			for _, application := range applications {
				g.Generated = append(g.Generated, application)
				g.add(application)
				g.hold(application, ByMark, d)
			}
		}
	}
	x := g.newSearch(in)
	for _, o := range set.All() {
		// What a controller made may have inherited its maker's marks.
		if !o.Partial && len(o.Meta.OwnerReferences) == 0 && (o.Kind != manifest.KindClaim || !o.Live || len(set.Makers(o.Ref)) == 0) {
			holders, by := x.holdersOf(o)
			g.hold(o, by, holders...)
		}
	}
	return g
}

func (g *Graph) add(o *manifest.Object) {
	if d := newDeployer(o, g.set); d != nil && !o.Partial {
		g.Deployers, g.of[o] = append(g.Deployers, d), d
	}
}

func (g *Graph) hold(o *manifest.Object, by Evidence, holders ...*Deployer) {
	for _, d := range holders {
		d.Members, g.holders[o], g.evidence[o] = append(d.Members, o), append(g.holders[o], d), by
		d.marked = d.marked || by == ByMark
	}
}

// Deployer returns an object as a deployer, or nil.
func (g *Graph) Deployer(o *manifest.Object) *Deployer { return g.of[o] }

// Holders returns the deployers that hold an object.
func (g *Graph) Holders(o *manifest.Object) []*Deployer { return g.holders[o] }

// Evidence says how an object's holders are known.
func (g *Graph) Evidence(o *manifest.Object) Evidence { return g.evidence[o] }

// NamespaceOf returns the namespace in which an object ends up, or "" if the input does not tell.
func (g *Graph) NamespaceOf(o *manifest.Object) string {
	holders := g.holders[o]
	if len(holders) == 0 || o.Live || o.Kind.IsClusterWide() || slices.ContainsFunc(holders, func(d *Deployer) bool { return d.Target != holders[0].Target }) ||
		strings.Contains(holders[0].Target, "{") {
		return o.Namespace
	}
	if holders[0].Is == Kustomization {
		return cmp.Or(holders[0].Target, o.Namespace)
	}
	return cmp.Or(o.Namespace, holders[0].Target)
}

// search holds the deployers by each thing that may lead from an object to them.
type search struct {
	in                *folders
	byName, byRelease map[string][]*Deployer
	byFolder          map[string][]*Deployer
	// unplaced are those whose folders are not in the input, by their Target. It is empty if the input is laid out as a repository.
	unplaced map[string][]*Deployer
	// unnamed is true if an Application's name is left to a generator, so that any mark may mean it.
	unnamed bool
}

func (g *Graph) newSearch(in *folders) *search {
	x := &search{in, map[string][]*Deployer{}, map[string][]*Deployer{}, map[string][]*Deployer{}, map[string][]*Deployer{}, false}
	// roots holds the repositories that the input is a copy of. Any repository has a root, so only another path can show that.
	roots := map[string]string{}
	place := func(d *Deployer, dirs ...string) {
		for _, dir := range dirs {
			x.byFolder[dir], d.found = append(x.byFolder[dir], d), true
		}
	}
	for _, d := range g.Deployers {
		x.byName[d.Name], x.byRelease[d.Release()] = append(x.byName[d.Name], d), append(x.byRelease[d.Release()], d)
		x.unnamed = x.unnamed || action.MatchString(d.Name)
		for _, s := range d.sources {
			pattern := action.ReplaceAllString(s.path, "*")
			if d.Live || isRoot(pattern) || strings.Trim(pattern, "*/.") == "" {
				continue
			}
			if root, found := in.find(d.Object, pattern); len(found) > 0 {
				roots[s.repository] = root
				place(d, found...)
			}
		}
	}
	for _, d := range g.Deployers {
		for _, s := range d.sources {
			if root, known := roots[s.repository]; known && isRoot(s.path) && !d.Live {
				place(d, root)
			}
		}
		if len(roots) == 0 && len(d.sources) > 0 && !d.Live {
			x.unplaced[d.Target] = append(x.unplaced[d.Target], d)
		}
	}
	return x
}

func (x *search) holdersOf(o *manifest.Object) ([]*Deployer, Evidence) {
	labels, annotations := o.Meta.Labels, o.Meta.Annotations
	pick := func(from []*Deployer, kind Kind, namespace string) []*Deployer {
		return slices.DeleteFunc(slices.Clone(from), func(d *Deployer) bool { return d.Object == o || d.Is != kind || differ(d.Namespace, namespace) })
	}
	deploysHere := func(from []*Deployer) []*Deployer {
		return slices.DeleteFunc(from, func(d *Deployer) bool { return differ(d.Target, o.Namespace) })
	}
	// An Application outside Argo CD's own namespace is written NAMESPACE_NAME.
	application, _, _ := strings.Cut(cmp.Or(annotations["argocd.argoproj.io/tracking-id"], labels["argocd.argoproj.io/instance"]), ":")
	namespace, name, qualified := strings.Cut(application, "_")
	if !qualified {
		namespace, name = "", application
	}
	if marked := slices.Concat(
		pick(x.byName[name], Application, namespace),
		pick(x.byName[labels[fluxPrefix+"name"]], Kustomization, labels[fluxPrefix+"namespace"]),
		pick(x.byName[labels["helm.toolkit.fluxcd.io/name"]], HelmRelease, labels["helm.toolkit.fluxcd.io/namespace"]),
	); len(marked) > 0 {
		return marked, ByMark
	}
	if holders := x.byPlace(o); len(holders) > 0 {
		return holders, ByFolder
	}
	// Charts put this label on all that they make, and Argo CD once told its objects by it.
	if instance := cmp.Or(annotations["meta.helm.sh/release-name"], labels["app.kubernetes.io/instance"]); instance != "" && application == "" {
		if labelled := deploysHere(pick(x.byName[instance], Application, "")); len(labelled) > 0 {
			return labelled, ByMark
		}
		releases := slices.DeleteFunc(deploysHere(pick(x.byRelease[instance], HelmRelease, "")), func(d *Deployer) bool {
			return o.Live || o.Kind == manifest.KindClaim && slices.ContainsFunc(d.Values.Volumes(), func(v Volume) bool { return v.Claim == o.Name })
		})
		if len(releases) > 0 && labels["app.kubernetes.io/managed-by"] == "Helm" {
			return releases, ByMark
		} else if len(releases) > 0 {
			return releases, ByGuess
		}
	}
	if o.Live || application != "" && !x.unnamed || labels[fluxPrefix+"name"] != "" {
		return nil, ByMark
	}
	return x.guess(o), ByGuess
}

// byPlace returns the deployers of the nearest folder above an object.
func (x *search) byPlace(o *manifest.Object) []*Deployer {
	if o.Live {
		return nil
	}
	for dir := range upFrom(x.in.of(o)) {
		// A deployer may lie in its own folder, and does not then hold itself or its like.
		if holders := x.byFolder[dir]; len(holders) > 0 && !slices.ContainsFunc(holders, func(d *Deployer) bool { return d.Object == o }) {
			return narrow(holders, o)
		}
	}
	return nil
}

// narrow picks from the deployers of one folder, which has been rendered for each of them, those whose namespace and variables show in an object.
func narrow(holders []*Deployer, o *manifest.Object) []*Deployer {
	if len(holders) == 1 {
		return holders
	}
	var best []*Deployer
	most := 0
	for _, d := range holders {
		signs := 0
		if d.Target != "" && d.Target == o.Namespace {
			signs++
		}
		for _, variable := range d.Fields.Get("spec.postBuild.substitute").Items() {
			if value := variable.Text(""); value == o.Namespace && value != "" || strings.Contains("-"+o.Name+"-", "-"+value+"-") {
				signs++
			}
		}
		if signs > most {
			best, most = nil, signs
		}
		if signs == most {
			best = append(best, d)
		}
	}
	return best
}

// guess returns the one deployer that deploys to an object's namespace, or else the one that names none.
func (x *search) guess(o *manifest.Object) []*Deployer {
	namespace := o.Namespace
	if o.Kind == manifest.KindNamespace {
		namespace = o.Name
	}
	candidates := x.unplaced[namespace]
	if len(candidates) == 0 {
		candidates = x.unplaced[""]
	}
	if len(candidates) == 0 && len(x.unplaced) == 1 {
		for target, only := range x.unplaced {
			if namespace == "" && KindOf(o) == "" || action.MatchString(target) && KindOf(o) == "" {
				candidates = only
			}
		}
	}
	if len(candidates) != 1 || candidates[0].Object == o {
		return nil
	}
	return candidates
}

// differ reports whether two names are both known, and not the same.
func differ(a, b string) bool { return a != "" && b != "" && a != b && !strings.Contains(a+b, "{") }
