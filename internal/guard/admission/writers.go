package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/kube"
)

// lastWriterAnnotation, on a volume, holds a lastWriter.
const lastWriterAnnotation = "belay.dev/last-writer"

// kubeletGrace is how long a kubelet must have been heard from, after a forced deletion, to have stopped the pod.
const kubeletGrace = 15 * time.Second

// lastWriter stands in for a pod that was force-deleted, and so may still be running.
type lastWriter struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	Pod     string `json:"pod"`
	// Heartbeat is the node's last before the deletion, by its own clock.
	Heartbeat time.Time `json:"heartbeat"`
}

// singleWriterVolumes returns the volumes that a pod can write, and that allow that to one node only.
func (w *Webhook) singleWriterVolumes(ctx context.Context, namespace string, pod *corev1.Pod) ([]*corev1.PersistentVolume, error) {
	var volumes []*corev1.PersistentVolume
	for _, v := range pod.Spec.Volumes {
		if !writes(pod, v) {
			continue
		}
		claim, err := kube.Existing(w.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, v.PersistentVolumeClaim.ClaimName, metav1.GetOptions{}))
		if err != nil {
			return nil, err
		}
		if claim == nil || claim.Spec.VolumeName == "" {
			continue
		}
		pv, err := kube.Existing(w.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{}))
		if err != nil {
			return nil, err
		}
		if pv == nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
			continue
		}
		if modes := pv.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) &&
			(slices.Contains(modes, corev1.ReadWriteOnce) || slices.Contains(modes, corev1.ReadWriteOncePod)) {
			volumes = append(volumes, pv)
		}
	}
	return volumes, nil
}

func writes(pod *corev1.Pod, v corev1.Volume) bool {
	if v.PersistentVolumeClaim == nil || v.PersistentVolumeClaim.ReadOnly {
		return false
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == v.Name })
	})
}

func mayBeRunning(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// unfenced returns a node, or nil if it is gone or out of service, by which someone has said that it is off.
func (w *Webhook) unfenced(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := kube.Existing(w.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
	if node == nil || hasTaint(node, corev1.TaintNodeOutOfService) {
		return nil, err
	}
	return node, nil
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func unreachable(node *corev1.Node) bool {
	return hasTaint(node, corev1.TaintNodeUnreachable) || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// checkForceDelete objects to making Kubernetes forget a writer that nobody has stopped.
func (w *Webhook) checkForceDelete(ctx context.Context, r *request) (objection, error) {
	pod, err := decode[corev1.Pod](r.OldObject)
	if err != nil || !mayBeRunning(pod) || waives(pod, ruleForceDelete) {
		return objection{}, err
	}
	node, err := w.unfenced(ctx, pod.Spec.NodeName)
	if node == nil || !unreachable(node) {
		return objection{}, err
	}
	volumes, err := w.singleWriterVolumes(ctx, r.Namespace, pod)
	if len(volumes) == 0 {
		return objection{}, err
	}
	return objection{subject: "the pod", why: fmt.Sprintf(
		"the node %s is unreachable, so %s may go on writing the claim %s beside its replacement, which corrupts data. Power the node off, then run `belay fence %[1]s`",
		node.Name, pod.Name, volumes[0].Spec.ClaimRef.Name)}, nil
}

// checkSecondNode does for a driver with no attach step what Kubernetes does for the others: it keeps a
// single-writer volume to one node.
func (w *Webhook) checkSecondNode(ctx context.Context, r *request) (objection, error) {
	if r.Operation == admissionv1.Delete {
		return objection{}, w.noteLastWriter(ctx, r)
	}
	pod, err := w.placedPod(ctx, r)
	if pod == nil || waives(pod, ruleSecondNode) {
		return objection{}, err
	}
	volumes, err := w.unattachedVolumes(ctx, r.Namespace, pod)
	if err != nil {
		return objection{}, err
	}
	for _, pv := range volumes {
		if other, err := w.otherWriter(ctx, pv, pod); err != nil || other != "" {
			return objection{subject: "the pod", why: fmt.Sprintf(
				"on %s, the pod would be a second writer of the claim %s, whose driver has no attach step to prevent that: %s",
				pod.Spec.NodeName, pv.Spec.ClaimRef.Name, other)}, err
		}
	}
	return objection{}, nil
}

// placedPod returns the pod of a creation or a binding, with the node that it is to have.
func (w *Webhook) placedPod(ctx context.Context, r *request) (*corev1.Pod, error) {
	if r.Kind.Kind != "Binding" {
		return decode[corev1.Pod](r.Object)
	}
	binding, err := decode[corev1.Binding](r.Object)
	if err != nil {
		return nil, err
	}
	pod, err := kube.Existing(w.client.CoreV1().Pods(r.Namespace).Get(ctx, binding.Name, metav1.GetOptions{}))
	if pod != nil {
		pod.Spec.NodeName = binding.Target.Name
	}
	return pod, err
}

func (w *Webhook) unattachedVolumes(ctx context.Context, namespace string, pod *corev1.Pod) ([]*corev1.PersistentVolume, error) {
	volumes, err := w.singleWriterVolumes(ctx, namespace, pod)
	var unattached []*corev1.PersistentVolume
	for _, pv := range volumes {
		s := pv.Spec
		attaches := s.HostPath == nil && s.NFS == nil && s.CephFS == nil && s.Glusterfs == nil && s.AzureFile == nil && s.Local == nil
		if s.CSI != nil {
			driver, err := kube.Existing(w.client.StorageV1().CSIDrivers().Get(ctx, s.CSI.Driver, metav1.GetOptions{}))
			if err != nil {
				return nil, err
			}
			attaches = driver == nil || driver.Spec.AttachRequired == nil || *driver.Spec.AttachRequired
		}
		if !attaches {
			unattached = append(unattached, pv)
		}
	}
	return unattached, err
}

// otherWriter says who may be writing a volume on another node than the pod's, or returns "".
func (w *Webhook) otherWriter(ctx context.Context, pv *corev1.PersistentVolume, pod *corev1.Pod) (string, error) {
	ref := pv.Spec.ClaimRef
	others, err := w.runningOn(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return "", err
	}
	for _, other := range others {
		if other.Spec.NodeName == pod.Spec.NodeName || !slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool {
			return writes(other, v) && v.PersistentVolumeClaim.ClaimName == ref.Name
		}) {
			continue
		}
		if node, err := w.unfenced(ctx, other.Spec.NodeName); err != nil || node != nil {
			return fmt.Sprintf("the pod %s has it on %s", other.Name, other.Spec.NodeName), err
		}
	}
	var last lastWriter
	if json.Unmarshal([]byte(pv.Annotations[lastWriterAnnotation]), &last) != nil || last.Version != 1 || last.Node == "" || last.Node == pod.Spec.NodeName {
		return "", nil
	}
	if node, err := w.unfenced(ctx, last.Node); node == nil {
		return "", err
	}
	heartbeat, err := w.heartbeat(ctx, last.Node)
	if err != nil || heartbeat.Sub(last.Heartbeat) > kubeletGrace {
		return "", err
	}
	return fmt.Sprintf("the pod %s was force-deleted, and may still run on %s. If that node is off, run `belay fence %[2]s`", last.Pod, last.Node), nil
}

func (w *Webhook) heartbeat(ctx context.Context, node string) (time.Time, error) {
	lease, err := kube.Existing(w.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{}))
	if lease == nil || lease.Spec.RenewTime == nil {
		return time.Time{}, err
	}
	return lease.Spec.RenewTime.Time, nil
}

// noteLastWriter takes only the pod's name from the request, because anyone who can reach the webhook can send one.
func (w *Webhook) noteLastWriter(ctx context.Context, r *request) error {
	named, err := decode[metav1.PartialObjectMetadata](r.OldObject)
	if err != nil || dryRun(r) {
		return err
	}
	pod, err := kube.Existing(w.client.CoreV1().Pods(r.Namespace).Get(ctx, named.Name, metav1.GetOptions{}))
	if pod == nil || pod.UID != named.UID || !mayBeRunning(pod) {
		return err
	}
	volumes, err := w.unattachedVolumes(ctx, r.Namespace, pod)
	if len(volumes) == 0 || err != nil {
		return err
	}
	heartbeat, err := w.heartbeat(ctx, pod.Spec.NodeName)
	if err != nil {
		return err
	}
	text, err := json.Marshal(lastWriter{Version: 1, Node: pod.Spec.NodeName, Pod: pod.Name, Heartbeat: heartbeat})
	if err != nil {
		return fmt.Errorf("note the last writer: %w", err)
	}
	for _, pv := range volumes {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pv.UID, lastWriterAnnotation, text)
		if _, err := w.client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: trash.FieldManager}); err != nil {
			return fmt.Errorf("note the last writer of %s: %w", pv.Name, err)
		}
	}
	return nil
}
