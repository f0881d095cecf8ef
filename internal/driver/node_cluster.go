package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/belay-storage/belay/internal/fence"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/mountpod"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/volume"
)

// NodeCluster is all that a node plugin asks of the API server, and tells it.
type NodeCluster struct {
	NodeName string
	// Namespace is Belay's, which has the fences and the records of FUSE volumes.
	Namespace string
	Client    kubernetes.Interface
	Events    record.EventRecorder
}

const readPatience = 10 * time.Second

// Confirm reads a pod live. A kubelet that has listed its pods from a stale API server starts
// some that were deleted, or have moved, and their volumes may have a new writer.
func (c NodeCluster) Confirm(ctx context.Context, pod node.Pod) (fsgroup.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	const stale = "kubelet may be working from a stale list, so the volume is not mounted"
	live, err := c.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && string(live.UID) != pod.UID:
		return fsgroup.Pod{}, volume.Errorf(volume.Refused, "the pod %s/%s with the UID %s does not exist: %s", pod.Namespace, pod.Name, pod.UID, stale)
	case err != nil:
		return fsgroup.Pod{}, fmt.Errorf("confirm that the pod %s/%s belongs on this node: %w", pod.Namespace, pod.Name, err)
	case live.Spec.NodeName != c.NodeName:
		return fsgroup.Pod{}, volume.Errorf(volume.Refused, "the pod %s/%s belongs on the node %q, not on %s: %s", pod.Namespace, pod.Name, live.Spec.NodeName, c.NodeName, stale)
	}
	return usersOf(&live.Spec), nil
}

// usersOf describes the containers that mount any claim.
func usersOf(spec *corev1.PodSpec) fsgroup.Pod {
	shared := cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	pod := fsgroup.Pod{
		OnRootMismatch: shared.FSGroupChangePolicy != nil && *shared.FSGroupChangePolicy == corev1.FSGroupChangeOnRootMismatch,
		UserNamespace:  spec.HostUsers != nil && !*spec.HostUsers,
	}
	isClaim := func(mount corev1.VolumeMount) bool {
		return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == mount.Name && (v.PersistentVolumeClaim != nil || v.Ephemeral != nil)
		})
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		own := cmp.Or(container.SecurityContext, &corev1.SecurityContext{})
		switch user := cmp.Or(own.RunAsUser, shared.RunAsUser); {
		case !slices.ContainsFunc(container.VolumeMounts, isClaim):
		case user == nil:
			pod.Images = append(pod.Images, container.Image)
		case *user == 0 && overridesPermissions(own):
			pod.Root = true
		default:
			pod.UIDs = append(pod.UIDs, uint32(*user))
		}
	}
	return pod
}

// overridesPermissions says that root in a container keeps CAP_DAC_OVERRIDE.
func overridesPermissions(security *corev1.SecurityContext) bool {
	covers := func(c corev1.Capability) bool {
		name := strings.TrimPrefix(strings.ToUpper(string(c)), "CAP_")
		return name == "ALL" || name == "DAC_OVERRIDE"
	}
	return security.Capabilities == nil || !slices.ContainsFunc(security.Capabilities.Drop, covers)
}

// Unfenced reads this node's fence live.
func (c NodeCluster) Unfenced(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	_, fenced, err := fence.Fences{Client: c.Client, Namespace: c.Namespace}.Read(ctx, c.NodeName)
	if fenced {
		return volume.Errorf(volume.Refused, "the node %s is attested to be off, so its volumes may be given to others, and it mounts none: "+
			"Belay's controller lifts the fence once this node's kubelet is back", c.NodeName)
	}
	return err
}

// Attached reads the volume's VolumeAttachment for this node live.
func (c NodeCluster) Attached(ctx context.Context, id volume.ID) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	// Kubelet finds it by the same name.
	name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(id)+volume.Driver+c.NodeName)))
	attachment, err := c.Client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return false, nil
	case err != nil:
		return true, fmt.Errorf("read the VolumeAttachment %s: %w", name, err)
	}
	return attachment.DeletionTimestamp == nil, nil
}

// ExpectsMountPod reads the controller's record of a FUSE volume on this node live.
func (c NodeCluster) ExpectsMountPod(ctx context.Context, key volume.Key) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	return mountpod.Recorded(ctx, c.Client, c.Namespace, key, c.NodeName)
}

// Identity returns the cluster's.
func (c NodeCluster) Identity(ctx context.Context) (volume.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	return ClusterOf(ctx, c.Client)
}

// Notify sends an Event to each object that it concerns.
func (c NodeCluster) Notify(event node.Event) {
	about := []corev1.ObjectReference{*NodeReference(c.NodeName)}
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
	if event.Volume != "" && event.Reason.ConcernsClaim() {
		go func() {
			if claim := c.claimOf(event); claim != nil {
				c.Events.Event(claim, kind, string(event.Reason), event.Message)
			}
		}()
	}
}

// claimOf reads the volume live, since kubelet does not name its claim. It outlasts a short outage.
func (c NodeCluster) claimOf(event node.Event) *corev1.ObjectReference {
	const longestDelay = 2 * time.Minute
	for delay := time.Second; delay < longestDelay; delay *= 2 {
		ctx, cancel := context.WithTimeout(context.Background(), readPatience)
		pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, event.Volume, metav1.GetOptions{})
		cancel()
		switch {
		case err == nil && pv.Spec.ClaimRef != nil && string(pv.UID) == cmp.Or(event.VolumeUID, string(pv.UID)):
			ref := pv.Spec.ClaimRef
			return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
		case err == nil, apierrors.IsNotFound(err):
			return nil
		}
		time.Sleep(delay)
	}
	return nil
}
