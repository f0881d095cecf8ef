package wrap

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/volume"
)

// relayMemory is the room for the relays, which run in the plugin's container.
const relayMemory = 128 << 20

// amount is a memory figure before and after the wrap.
type amount struct {
	Was resource.Quantity `json:"was"`
	Is  resource.Quantity `json:"is"`
}

// memory has the figures that were raised, of a container or of a whole pod.
type memory struct {
	Limit   *amount `json:"limit,omitempty"`
	Request *amount `json:"request,omitempty"`
}

// growMemory gives the wrapped pod and container the original's memory, and the relays' on top.
func (r *record) growMemory(pod *corev1.PodSpec, container *corev1.Container, originalPod *corev1.PodSpec, original *corev1.Container) {
	container.Resources, pod.Resources = *original.Resources.DeepCopy(), originalPod.Resources.DeepCopy()
	r.Memory = grow(&container.Resources, false)
	if pod.Resources != nil {
		// A pod's request must cover those of its containers.
		r.PodMemory = grow(pod.Resources, r.Memory.Request != nil)
	}
}

// grow raises a limit. A request that equals it goes along, which keeps a pod Guaranteed.
func grow(resources *corev1.ResourceRequirements, alsoRequest bool) (grown memory) {
	limit, request := resources.Limits.Memory(), resources.Requests.Memory()
	if !request.IsZero() && (alsoRequest || request.Equal(*limit)) {
		grown.Request = raise(resources.Requests)
	}
	if !limit.IsZero() {
		grown.Limit = raise(resources.Limits)
	}
	return grown
}

func raise(list corev1.ResourceList) *amount {
	a := amount{Was: list.Memory().DeepCopy(), Is: list.Memory().DeepCopy()}
	a.Is.Add(*resource.NewQuantity(relayMemory, resource.BinarySI))
	list[corev1.ResourceMemory] = a.Is
	return &a
}

// inferMemory stands in for a record that was lost. A container that still runs the wrapper has had its
// limit raised, and must not have it raised again.
func (r *record) inferMemory(pod *corev1.PodSpec) {
	for i := range pod.Containers {
		if c := &pod.Containers[i]; volume.IsWrapped(c.Command) {
			r.Memory = inferred(&c.Resources)
			if pod.Resources != nil {
				r.PodMemory = inferred(pod.Resources)
			}
		}
	}
}

func inferred(resources *corev1.ResourceRequirements) (m memory) {
	limit := resources.Limits.Memory()
	if limit.CmpInt64(relayMemory) > 0 {
		m.Limit = &amount{Was: limit.DeepCopy(), Is: *limit}
		m.Limit.Was.Sub(*resource.NewQuantity(relayMemory, resource.BinarySI))
		if resources.Requests.Memory().Equal(*limit) {
			m.Request = m.Limit
		}
	}
	return m
}

func (m memory) restore(resources *corev1.ResourceRequirements) {
	if resources != nil {
		m.Limit.restore(resources.Limits)
		m.Request.restore(resources.Requests)
	}
}

func (a *amount) restore(list corev1.ResourceList) {
	if now, given := list[corev1.ResourceMemory]; a != nil && given && now.Equal(a.Is) {
		list[corev1.ResourceMemory] = a.Was
	}
}

// coverRequest keeps a restored limit from falling below a request that was raised since, which is invalid.
func coverRequest(restored, wrapped *corev1.ResourceRequirements) {
	if restored != nil && !restored.Limits.Memory().IsZero() && restored.Limits.Memory().Cmp(*restored.Requests.Memory()) < 0 {
		restored.Limits[corev1.ResourceMemory] = *wrapped.Limits.Memory()
	}
}
