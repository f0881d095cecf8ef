package driver

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/volume"
)

// NodeCluster is all that a node plugin asks of the API server, and tells it.
type NodeCluster struct {
	NodeName string
	Pods     typedcorev1.PodsGetter
	Events   record.EventRecorder
}

// Confirm reads a pod live. A kubelet that has listed its pods from a stale API server starts
// some that were deleted, or have moved, and their volumes may have a new writer.
func (c NodeCluster) Confirm(ctx context.Context, pod node.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	const stale = "kubelet may be working from a stale list, so the volume is not mounted"
	live, err := c.Pods.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && string(live.UID) != pod.UID:
		return volume.Errorf(volume.Refused, "the pod %s/%s with the UID %s does not exist: %s", pod.Namespace, pod.Name, pod.UID, stale)
	case err != nil:
		return fmt.Errorf("confirm that the pod %s/%s belongs on this node: %w", pod.Namespace, pod.Name, err)
	case live.Spec.NodeName != c.NodeName:
		return volume.Errorf(volume.Refused, "the pod %s/%s belongs on the node %q, not on %s: %s", pod.Namespace, pod.Name, live.Spec.NodeName, c.NodeName, stale)
	}
	return nil
}

// Notify sends an Event to each object that it concerns.
func (c NodeCluster) Notify(event node.Event) {
	// As kubelet does, name the node in place of its UID: `kubectl describe` looks for that too.
	about := []corev1.ObjectReference{{Kind: "Node", Name: c.NodeName, UID: types.UID(c.NodeName)}}
	if event.Volume != "" {
		about[0] = corev1.ObjectReference{Kind: "PersistentVolume", Name: event.Volume, UID: types.UID(event.VolumeUID)}
	}
	for _, pod := range event.Pods {
		about = append(about, corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)})
	}
	kind := corev1.EventTypeNormal
	if event.Reason.Warning() {
		kind = corev1.EventTypeWarning
	}
	for _, object := range about {
		object.APIVersion = "v1"
		c.Events.Event(&object, kind, string(event.Reason), event.Message)
	}
}
