package manifest

import (
	"iter"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// index makes each lookup in a Set cost the same however large the set is.
type index struct {
	byRef map[Ref]*namesakes
	// anywhere and unplaced are keyed without a namespace. They hold the objects that give one, and those that do not.
	anywhere, unplaced map[Ref]*namesakes
	// reserved holds volumes by their claimRef.
	reserved       map[Ref]*namesakes
	defaultClasses *namesakes

	workloads  []*Workload
	workloadOf map[*Object]*Workload
	users      map[*Object][]*Workload
	// makers holds StatefulSets by the names of their claims, without the ordinal.
	makers             map[Ref][]*Workload
	owners, dependents map[*Object][]*Object
}

func normal(ref Ref) Ref {
	if ref.Namespace == metav1.NamespaceDefault {
		ref.Namespace = ""
	}
	return ref
}

func (s *Set) index() *index {
	if s.built != nil {
		return s.built
	}
	x := &index{
		byRef: map[Ref]*namesakes{}, anywhere: map[Ref]*namesakes{}, unplaced: map[Ref]*namesakes{}, reserved: map[Ref]*namesakes{},
		workloadOf: map[*Object]*Workload{}, users: map[*Object][]*Workload{}, makers: map[Ref][]*Workload{},
		owners: map[*Object][]*Object{}, dependents: map[*Object][]*Object{},
	}
	s.built = x
	for _, o := range s.objects {
		if !o.Partial {
			x.enter(o)
		}
	}
	for _, o := range s.objects {
		if !o.Partial {
			x.linkOwners(o)
			s.adoptTemplate(o)
		}
	}
	for _, w := range x.workloads {
		for _, name := range w.ClaimNames() {
			if claim, ok := s.Claim(w.Object, name); ok {
				x.users[claim.Object] = append(x.users[claim.Object], w)
			}
		}
		for i := range w.ClaimTemplates {
			stem := normal(Ref{KindClaim, w.Namespace, w.ClaimTemplates[i].Name + "-" + w.Name})
			x.makers[stem] = append(x.makers[stem], w)
		}
	}
	return x
}

func (x *index) enter(o *Object) {
	ref, bare := normal(o.Ref), Ref{Kind: o.Kind, Name: o.Name}
	x.byRef[ref] = x.byRef[ref].with(o)
	if o.Namespace != "" {
		x.anywhere[bare] = x.anywhere[bare].with(o)
	} else {
		x.unplaced[bare] = x.unplaced[bare].with(o)
	}
	switch v := o.Value.(type) {
	case *corev1.PersistentVolume:
		if to := v.Spec.ClaimRef; to != nil {
			claim := normal(Ref{KindClaim, to.Namespace, to.Name})
			x.reserved[claim] = x.reserved[claim].with(o)
		}
	case *storagev1.StorageClass:
		if isDefaultClass(v) {
			x.defaultClasses = x.defaultClasses.with(o)
		}
	}
	if w := workloadOf(o); w != nil {
		x.workloads, x.workloadOf[o] = append(x.workloads, w), w
	}
}

func (x *index) linkOwners(o *Object) {
	for _, ref := range o.Meta.OwnerReferences {
		// An owner is in its dependent's namespace, or in none.
		for _, namespace := range []string{o.Namespace, ""} {
			if owner := x.byRef[normal(Ref{Kind(ref.Kind), namespace, ref.Name})].owner(o, ref, namespace); owner != nil {
				x.owners[o], x.dependents[owner] = append(x.owners[o], owner), append(x.dependents[owner], o)
				break
			}
		}
	}
}

func (x *index) candidates(from *Object, ref Ref) *namesakes {
	bare := Ref{Kind: ref.Kind, Name: ref.Name}
	exact := x.byRef[normal(ref)]
	if from.Live {
		return exact
	}
	loose := x.unplaced[bare]
	if ref.Namespace == "" {
		loose = x.anywhere[bare]
	}
	if exact == nil || loose != nil && loose.distance(from) < exact.distance(from) {
		return loose
	}
	return exact
}

// namesakes are the objects that answer to one name. Nil is none.
type namesakes struct {
	objects []*Object
	// within holds them by their file and by each folder above it. It is built when needed.
	within map[string][]*Object
}

func (n *namesakes) with(o *Object) *namesakes {
	if n == nil {
		n = &namesakes{}
	}
	n.objects = append(n.objects, o)
	return n
}

func (n *namesakes) last() *Object {
	if n == nil {
		return nil
	}
	return n.objects[len(n.objects)-1]
}

func (n *namesakes) owner(dependent *Object, ref metav1.OwnerReference, namespace string) *Object {
	owner := n.nearest(dependent)
	if owner == nil || owner == dependent || differ(owner.Meta.UID, ref.UID) || namespace != dependent.Namespace && owner.Namespace != "" {
		return nil
	}
	return owner
}

// nearest returns nil if several are equally near. Within one file the last of a name wins, as it does for kubectl apply.
func (n *namesakes) nearest(from *Object) *Object {
	if n == nil || len(n.objects) == 1 {
		return n.last()
	}
	near, _ := n.around(from)
	if first, last := near[0], near[len(near)-1]; first.Home() == last.Home() && first.Ref == last.Ref {
		return last
	}
	return nil
}

func (n *namesakes) distance(from *Object) int {
	_, distance := n.around(from)
	return distance
}

// around returns those in the smallest scope around from that has any, and how many scopes out that is.
func (n *namesakes) around(from *Object) (near []*Object, distance int) {
	if n.within == nil {
		n.within = map[string][]*Object{}
		for _, o := range n.objects {
			for scope := range scopes(o.Home()) {
				n.within[scope] = append(n.within[scope], o)
			}
		}
	}
	for scope := range scopes(from.Home()) {
		if near := n.within[scope]; near != nil {
			return near, distance
		}
		distance++
	}
	return n.objects, distance
}

// scopes yields a file and then each folder above it.
func scopes(file string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for file != "" && yield(file) && filepath.Dir(file) != file {
			file = filepath.Dir(file)
		}
	}
}
