package whatif

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
)

// store is one piece of data, with as many of its objects as the input has.
type store struct {
	// claimObject is nil for a claim that a workload's template will make.
	claimObject *manifest.Object
	// claim is nil for a volume that has none.
	claim           *corev1.PersistentVolumeClaim
	namespace, name string
	volume          manifest.Volume
	class           manifest.Class
	// maker is the workload whose template makes the claim.
	maker *manifest.Workload
	// owner is the operator's resource or the release that makes the claim, as made describes.
	owner *manifest.Object
	made  *check.Made
	// users are pods or, where files have none, the workloads that make them.
	users []*manifest.Workload
	// inline is the source of a volume that a pod describes itself.
	inline    *corev1.CSIVolumeSource
	ephemeral bool
	// copies is how many claims of a large StatefulSet the store stands for, if more than one.
	copies int
	// pinned lists the nodes that its node affinity allows, if it has one.
	pinned []string
}

func (s *store) objects() []*manifest.Object {
	objects := []*manifest.Object{s.claimObject, s.volume.Object}
	if s.maker != nil && !slices.Contains(s.users, s.maker) {
		objects = append(objects, s.maker.Object)
	}
	for _, user := range s.users {
		objects = append(objects, user.Object)
	}
	return slices.DeleteFunc(append(objects, s.owner), func(o *manifest.Object) bool { return o == nil })
}

// driver is a CSI driver's name, a provisioner's, or an in-tree source's field. It is empty if the input does not tell.
func (s *store) driver() string {
	switch {
	case s.inline != nil:
		return s.inline.Driver
	case s.volume.Object != nil:
		id, _ := hazard.VolumeIdentity(s.volume.Value)
		return cmp.Or(s.volume.Meta.Annotations["pv.kubernetes.io/migrated-to"], id.Driver)
	case s.class.Object != nil:
		return s.class.Value.Provisioner
	case s.claim != nil:
		return s.claim.Annotations["volume.kubernetes.io/storage-provisioner"]
	}
	return ""
}

func (s *store) attributes() map[string]string {
	switch {
	case s.inline != nil:
		return s.inline.VolumeAttributes
	case s.volume.Object != nil && s.volume.Value.Spec.CSI != nil:
		return s.volume.Value.Spec.CSI.VolumeAttributes
	case s.class.Object != nil:
		return s.class.Value.Parameters
	}
	return nil
}

func (w *World) facts(s *store) (facts check.DriverFacts, known bool) {
	return w.input.Knowledge.DriverFor(s.driver(), s.attributes())
}

func (s *store) terminating() bool { return s.claim != nil && s.claim.DeletionTimestamp != nil }

func (s *store) singleNode() bool {
	var modes []corev1.PersistentVolumeAccessMode
	if s.volume.Object != nil {
		modes = s.volume.Value.Spec.AccessModes
	} else if s.claim != nil {
		modes = s.claim.Spec.AccessModes
	}
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}

func (s *store) bytes() int64 {
	var size resource.Quantity
	if s.volume.Object != nil {
		size = *s.volume.Value.Spec.Capacity.Storage()
	} else if s.claim != nil {
		size = *s.claim.Spec.Resources.Requests.Storage()
	}
	if total := size.AsApproximateFloat64() * float64(max(1, s.copies)); total < math.MaxInt64 {
		return max(0, int64(total))
	}
	return math.MaxInt64
}

// fate begins the store's story.
func (s *store) fate(steps ...string) *Fate {
	f := &Fate{store: s, Bytes: s.bytes(), Ephemeral: s.ephemeral, Steps: steps}
	if s.name != "" {
		f.Claim = s.namespace + "/" + s.name
	}
	if s.volume.Object != nil {
		f.Volume = s.volume.Name
	}
	position := f.Object().Position
	if s.made != nil && s.claimObject == nil {
		position = s.made.Position
	}
	f.File, f.Line = position.File, position.Line
	return f
}

// Object returns the claim, or else the volume, or else the workload that describes it.
func (f *Fate) Object() *manifest.Object { return f.store.objects()[0] }
