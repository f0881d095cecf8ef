package whatif

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
)

// Input is what a World is made of. Either set may be nil.
type Input struct {
	// Files add to the cluster what it lacks. For Import they are what is applied to it.
	Files, Cluster *manifest.Set
	Knowledge      *check.Knowledge
	// Elsewhere are the DaemonSets of namespaces that Cluster lacks. They only tell which drivers are wrapped.
	Elsewhere []*appsv1.DaemonSet
	// Namespace, if it is given, is that of targets and of files' objects that name none.
	Namespace string
}

// World is the objects, indexed so that an event costs only as much as it touches.
type World struct {
	input   Input
	set     *manifest.Set
	own     *check.Ownership
	guard   guard
	nodes   []manifest.Node
	plugins check.Plugins

	stores []*store
	// touching holds stores by their claim, their volume and the workloads that use or make them.
	touching           map[*manifest.Object][]*store
	byNode, byDriver   map[string][]*store
	unplaced           []*store
	byNamespace, named map[string][]*manifest.Object
	// byResource holds objects by the name that a definition of their kind would have.
	byResource map[string][]*manifest.Object
	// madeIn holds, by namespace, the claims that only an operator's resource or a release's values show.
	madeIn map[string][]*store
	// deployersInto holds deployers by the namespace that they deploy to, which is seldom their own.
	deployersInto map[string][]*manifest.Object
	releases      map[release][]*manifest.Object
}

// mostOrdinals is how many claims of one template are told apart.
const mostOrdinals = 64

// New indexes the input.
func New(input Input) *World {
	w := &World{
		input: input, set: merge(input), touching: map[*manifest.Object][]*store{}, byNode: map[string][]*store{}, byDriver: map[string][]*store{},
		byNamespace: map[string][]*manifest.Object{}, named: map[string][]*manifest.Object{}, byResource: map[string][]*manifest.Object{},
	}
	w.guard, w.nodes, w.plugins = findGuard(w.set), w.set.Nodes(), check.PluginsIn(w.set, input.Elsewhere)
	w.own = check.NewOwnership(w.set, input.Knowledge)
	for _, o := range w.own.Objects() {
		w.named[o.Name] = append(w.named[o.Name], o)
		if resource := o.Resource(); resource.Group != "" {
			w.byResource[resource.String()] = append(w.byResource[resource.String()], o)
		}
		if namespace := w.namespaceOf(o); namespace != "" {
			w.byNamespace[namespace] = append(w.byNamespace[namespace], o)
		}
	}
	w.findReleases()
	w.findStores()
	for _, s := range w.stores {
		for _, o := range s.objects() {
			w.touching[o] = append(w.touching[o], s)
		}
		// Of a claim that only its owner shows, the pods are not known.
		if s.made == nil || s.claimObject != nil {
			w.byDriver[s.driver()] = append(w.byDriver[s.driver()], s)
		}
	}
	w.placeStores()
	return w
}

func merge(input Input) *manifest.Set {
	set := &manifest.Set{}
	if input.Cluster != nil {
		set.Include(input.Cluster.All()...)
	}
	if input.Files != nil {
		for _, o := range input.Files.All() {
			if !o.Partial && (input.Cluster == nil || !inCluster(input, o)) {
				set.Include(o)
			}
		}
	}
	// An owner that the input only names can be deleted too.
	var owners []*manifest.Object
	seen := map[manifest.Ref]bool{}
	for _, o := range set.All() {
		for _, owner := range o.Meta.OwnerReferences {
			ref := manifest.Ref{Kind: manifest.Kind(owner.Kind), Namespace: o.Namespace, Name: owner.Name}
			if !seen[ref] && set.Get(ref) == nil && set.Get(manifest.Ref{Kind: ref.Kind, Name: ref.Name}) == nil {
				value := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, UID: owner.UID}}
				owners = append(owners, &manifest.Object{Ref: ref, APIVersion: owner.APIVersion, Meta: &value.ObjectMeta, Value: value, Live: true})
			}
			seen[ref] = true
		}
	}
	set.Include(owners...)
	return set
}

func inCluster(input Input, o *manifest.Object) bool {
	ref := o.Ref
	if !o.Kind.IsClusterWide() {
		ref.Namespace = cmp.Or(ref.Namespace, input.Namespace)
	}
	return input.Cluster.Get(ref) != nil
}

// namespaceOf is empty for an object that is in none.
func (w *World) namespaceOf(o *manifest.Object) string {
	switch {
	case o.Kind.IsClusterWide():
		return ""
	case o.Live:
		return o.Namespace
	}
	return cmp.Or(w.own.NamespaceOf(o), w.input.Namespace, metav1.NamespaceDefault)
}

func (w *World) findStores() {
	claimed, stores := map[*manifest.Object]bool{}, map[manifest.Ref]bool{}
	for _, claim := range w.set.Claims() {
		s := &store{claimObject: claim.Object, claim: claim.Value, namespace: w.namespaceOf(claim.Object), name: claim.Name}
		stores[manifest.Ref{Namespace: s.namespace, Name: s.name}] = true
		if volume, ok := w.set.VolumeOf(claim); ok && (!volume.Live || !hazard.StaleClaimRef(volume.Value, claim.Value)) {
			s.volume, claimed[volume.Object] = volume, true
		}
		if claim.Live && claim.Value.Status.Phase != corev1.ClaimBound && s.volume.Object == nil {
			// It holds no data.
			continue
		}
		s.class, _ = w.set.ClassOf(claim.Object, claim.Value)
		s.ephemeral = hazard.Ephemeral(claim.Value)
		users := w.set.Users(claim)
		if makers := w.set.Makers(claim.Ref); len(makers) > 0 {
			s.maker, users = makers[0], append(slices.Clone(users), makers[0])
		}
		s.users = running(users)
		w.stores = append(w.stores, s)
	}
	for _, volume := range w.set.Volumes() {
		if !claimed[volume.Object] {
			s := &store{volume: volume}
			if ref := volume.Value.Spec.ClaimRef; ref != nil {
				s.namespace, s.name = ref.Namespace, ref.Name
			}
			s.class, _ = w.set.Class(volume.Object, volume.Value.Spec.StorageClassName)
			w.stores = append(w.stores, s)
		}
	}
	for _, workload := range w.set.Workloads() {
		w.addOwnStores(workload, stores)
	}
	w.addMadeStores()
}

// running returns the pods that have not ended or, if there is no pod, the workloads of files.
func running(workloads []*manifest.Workload) []*manifest.Workload {
	hasPods := slices.ContainsFunc(workloads, func(w *manifest.Workload) bool { return w.Kind == manifest.KindPod && w.Meta.UID != "" })
	return slices.DeleteFunc(slices.Clone(workloads), func(w *manifest.Workload) bool {
		if pod, ok := manifest.As[corev1.Pod](w.Object); ok {
			phase := pod.Value.Status.Phase
			return phase == corev1.PodSucceeded || phase == corev1.PodFailed || w.Live && w.Pod.NodeName == ""
		}
		return hasPods || w.Live || w.Replicas == 0
	})
}

// addOwnStores adds what a workload describes itself, unless it is among the claims that exist.
func (w *World) addOwnStores(workload *manifest.Workload, existing map[manifest.Ref]bool) {
	users, namespace := running([]*manifest.Workload{workload}), w.namespaceOf(workload.Object)
	add := func(s store) {
		if len(users) == 0 || s.inline == nil && (workload.Live || existing[manifest.Ref{Namespace: namespace, Name: s.name}]) {
			return
		}
		s.namespace, s.maker, s.users = namespace, workload, users
		if s.claim != nil {
			s.class, _ = w.set.ClassOf(workload.Object, s.claim)
		}
		w.stores = append(w.stores, &s)
	}
	for _, v := range workload.Pod.Volumes {
		if v.CSI != nil {
			add(store{name: workload.Name + "-" + v.Name, inline: v.CSI, ephemeral: true})
		} else if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			template := v.Ephemeral.VolumeClaimTemplate
			add(store{name: workload.Name + "-" + v.Name, ephemeral: true, claim: &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}})
		}
	}
	first := 0
	if set, ok := manifest.As[appsv1.StatefulSet](workload.Object); ok && set.Value.Spec.Ordinals != nil {
		first = int(set.Value.Spec.Ordinals.Start)
	}
	for i := range workload.ClaimTemplates {
		template := &workload.ClaimTemplates[i]
		stem := template.Name + "-" + workload.Name
		if workload.Replicas > mostOrdinals {
			add(store{name: stem + "-*", claim: template, copies: workload.Replicas})
			continue
		}
		for ordinal := range workload.Replicas {
			add(store{name: fmt.Sprintf("%s-%d", stem, first+ordinal), claim: template})
		}
	}
}
