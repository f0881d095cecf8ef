package manifest

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Set is objects in the order they were added. Its zero value is empty. It builds
// its indexes on the first lookup after an addition, and is not for concurrent use.
type Set struct {
	// Problems are the parts of the input that could not be read.
	Problems []Problem
	// Gaps are the parts that may be sound, and whose objects cannot be known from the files.
	Gaps []Gap

	objects []*Object
	built   *index
}

// Problem is a part of the input that could not be read.
type Problem struct { //nolint:errname // It is collected and listed more than it is returned.
	Position
	Message string
}

func (p Problem) Error() string { return p.String() + ": " + p.Message }

// Gap is a part of the input that was not judged, such as a kustomization's remote base.
type Gap struct { //nolint:errname // It is listed, and never returned as an error.
	Problem
	// Origin is what the missing objects would have as their Home. It is empty if none is missing, and only a value is unknown.
	Origin string
}

// LiveObject is an API object, such as *corev1.Pod or *metav1.PartialObjectMetadata.
type LiveObject interface {
	runtime.Object
	metav1.Object
	metav1.ObjectMetaAccessor
}

// Add adds an object that was read from a cluster, and keeps the pointer. An object
// without a kind, as in a typed client's list, gets the name of its Go type.
func (s *Set) Add(value LiveObject) *Object {
	apiVersion, kind := value.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	if kind == "" {
		kind = reflect.TypeOf(value).Elem().Name()
	}
	o := &Object{
		Ref:        Ref{Kind: Kind(kind), Namespace: value.GetNamespace(), Name: value.GetName()},
		APIVersion: apiVersion, Meta: metaOf(value), Value: value, Live: true,
	}
	s.Include(o)
	return o
}

func metaOf(value metav1.ObjectMetaAccessor) *metav1.ObjectMeta {
	if meta, ok := value.GetObjectMeta().(*metav1.ObjectMeta); ok {
		return meta
	}
	return &metav1.ObjectMeta{}
}

// Include adds objects of another set.
func (s *Set) Include(objects ...*Object) {
	s.objects, s.built = append(s.objects, objects...), nil
}

// All lists every object. Like the other lists, it must not be changed.
func (s *Set) All() []*Object { return s.objects }

// List returns the objects whose Value is a *T.
func List[T any](s *Set) []Typed[T] {
	var list []Typed[T]
	for _, o := range s.objects {
		if typed, ok := As[T](o); ok && !o.Partial {
			list = append(list, typed)
		}
	}
	return list
}

// Volumes lists the PersistentVolumes.
func (s *Set) Volumes() []Volume { return List[corev1.PersistentVolume](s) }

// Claims lists the PersistentVolumeClaims.
func (s *Set) Claims() []Claim { return List[corev1.PersistentVolumeClaim](s) }

// Classes lists the StorageClasses.
func (s *Set) Classes() []Class { return List[storagev1.StorageClass](s) }

// Drivers lists the CSIDrivers.
func (s *Set) Drivers() []Driver { return List[storagev1.CSIDriver](s) }

// Attachments lists the VolumeAttachments.
func (s *Set) Attachments() []Attachment { return List[storagev1.VolumeAttachment](s) }

// Nodes lists the Nodes.
func (s *Set) Nodes() []Node { return List[corev1.Node](s) }

// Workloads lists the pods and everything that makes pods, owned or not.
func (s *Set) Workloads() []*Workload { return s.index().workloads }

// Workload returns o as a workload, or nil.
func (s *Set) Workload(o *Object) *Workload { return s.index().workloadOf[o] }

// Get returns the last object with that name, or nil. No namespace and "default" are the same.
func (s *Set) Get(ref Ref) *Object {
	return s.index().byRef[normal(ref)].last()
}

// Find returns the object that from means by a name, or nil if the set cannot tell.
// A file's object without a namespace may be in any. Of several with one name, as in
// a folder of alternatives, it takes the one whose file is nearest to from's.
func (s *Set) Find(from *Object, ref Ref) *Object {
	return s.index().candidates(from, ref).nearest(from)
}

// Defines reports whether any object might be the one that from means by a name.
func (s *Set) Defines(from *Object, ref Ref) bool {
	return s.index().candidates(from, ref) != nil
}

// Claim returns the claim of that name in from's namespace.
func (s *Set) Claim(from *Object, name string) (Claim, bool) {
	return As[corev1.PersistentVolumeClaim](s.Find(from, Ref{KindClaim, from.Namespace, name}))
}

// Class returns the StorageClass of that name.
func (s *Set) Class(from *Object, name string) (Class, bool) {
	return As[storagev1.StorageClass](s.Find(from, Ref{Kind: KindClass, Name: name}))
}

// ClassOf returns the class that a claim or a claim template of from asks for,
// which is the default class if it names none.
func (s *Set) ClassOf(from *Object, claim *corev1.PersistentVolumeClaim) (Class, bool) {
	if name, named := ClassName(claim); named {
		return s.Class(from, name)
	}
	return As[storagev1.StorageClass](s.index().defaultClasses.nearest(from))
}

// ClassName returns the class that a claim names, in its spec or by the older annotation.
func ClassName(claim *corev1.PersistentVolumeClaim) (name string, named bool) {
	if name, ok := claim.Annotations[corev1.BetaStorageClassAnnotation]; ok {
		return name, true
	}
	if claim.Spec.StorageClassName != nil {
		return *claim.Spec.StorageClassName, true
	}
	return "", false
}

// VolumeOf returns the volume that a claim names, or else the one that names the claim.
func (s *Set) VolumeOf(claim Claim) (Volume, bool) {
	if name := claim.Value.Spec.VolumeName; name != "" {
		return As[corev1.PersistentVolume](s.Find(claim.Object, Ref{Kind: KindVolume, Name: name}))
	}
	volume, ok := As[corev1.PersistentVolume](s.index().reserved[normal(claim.Ref)].nearest(claim.Object))
	if !ok || differ(volume.Value.Spec.ClaimRef.UID, claim.Meta.UID) {
		return Volume{}, false
	}
	return volume, true
}

// ClaimOf returns the claim in a volume's claimRef, unless their UIDs differ.
func (s *Set) ClaimOf(volume Volume) (Claim, bool) {
	ref := volume.Value.Spec.ClaimRef
	if ref == nil {
		return Claim{}, false
	}
	claim, ok := As[corev1.PersistentVolumeClaim](s.Find(volume.Object, Ref{KindClaim, ref.Namespace, ref.Name}))
	if !ok || differ(ref.UID, claim.Meta.UID) {
		return Claim{}, false
	}
	return claim, true
}

// Users lists the workloads, owned or not, whose ClaimNames has the claim.
func (s *Set) Users(claim Claim) []*Workload { return s.index().users[claim.Object] }

// Makers lists the StatefulSets whose templates give a claim this name.
func (s *Set) Makers(claim Ref) []*Workload {
	stem, _, ok := CutOrdinal(claim.Name)
	if !ok {
		return nil
	}
	return s.index().makers[normal(Ref{KindClaim, claim.Namespace, stem})]
}

// Owners lists those of o's owners that are in the set.
func (s *Set) Owners(o *Object) []*Object { return s.index().owners[o] }

// Dependents lists the objects that have o among their owners.
func (s *Set) Dependents(o *Object) []*Object { return s.index().dependents[o] }

// Top follows owners as far as they are workloads in the set: from a Pod to its Deployment.
func (s *Set) Top(w *Workload) *Workload {
	// Owners may form a ring.
	for range 8 {
		owners := s.Owners(w.Object)
		i := slices.IndexFunc(owners, func(o *Object) bool { return s.Workload(o) != nil })
		if i < 0 {
			break
		}
		w = s.Workload(owners[i])
	}
	return w
}

// differ reports whether two values are both known, and not the same.
func differ[T ~string](a, b T) bool { return a != "" && b != "" && a != b }

func isDefaultClass(class *storagev1.StorageClass) bool {
	return strings.EqualFold(class.Annotations["storageclass.kubernetes.io/is-default-class"], "true") ||
		strings.EqualFold(class.Annotations["storageclass.beta.kubernetes.io/is-default-class"], "true")
}
