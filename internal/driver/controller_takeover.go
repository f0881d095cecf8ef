package driver

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// TakeOver hands a volume over to the client's cluster, unless a PersistentVolume there would have it deleted.
// An imported one is Pending at first, and Released if it names a claim of the old cluster.
func TakeOver(ctx context.Context, client kubernetes.Interface, v *pool.Volume, cluster volume.Cluster, off []string) (from volume.Cluster, err error) {
	head, err := v.Head()
	if err != nil {
		return "", err
	}
	// This is tried often while a node holds the volume, and a list is dear.
	if err := v.CheckHandOver(head, cluster, off); err != nil {
		return "", err
	}
	list, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	for _, pv := range list.Items {
		handle, pooled := volume.ParseHandle(pooledID(&pv))
		settled := pv.DeletionTimestamp == nil && (pv.Status.Phase == corev1.VolumeBound || pv.Status.Phase == corev1.VolumeAvailable)
		if head.Cluster != cluster && pooled && handle.Same(v.Handle) && !settled && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			return "", volume.Errorf(volume.Refused, "the new cluster might delete the volume as soon as it owned it: "+
				"bind its PersistentVolume %s, or set that one's reclaim policy to Retain", pv.Name)
		}
	}
	return v.HandOver(ctx, cluster, off)
}

// takeOver reads the annotation live: acting on an old one would take the volume back from its next owner.
func (s *Steward) takeOver(ctx context.Context, name string) (time.Duration, error) {
	volumes := s.pools.Client.CoreV1().PersistentVolumes()
	pv, err := volumes.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("read the PersistentVolume: %w", err)
	}
	value, asked := pv.Annotations[volume.AnnotationTakeOver]
	switch {
	case !asked, pv.Spec.CSI == nil, pv.Spec.CSI.Driver != volume.Driver:
		return 0, nil
	case value != volume.TakeOverRequested:
		s.pools.Events.Eventf(pv, corev1.EventTypeWarning, "TakeOverFailed", "%s is %q, and must be %q.", volume.AnnotationTakeOver, value, volume.TakeOverRequested)
		return 0, nil
	case pooledID(pv) == "": // It has no owner.
	default:
		err := s.pools.with(ctx, pooledID(pv), func(v *pool.Volume, cluster volume.Cluster) error {
			from, err := TakeOver(ctx, s.pools.Client, v, cluster, nil)
			if err == nil && from != cluster {
				s.pools.Events.Eventf(pv, corev1.EventTypeNormal, "TakenOver", "The volume now belongs to this cluster, and no longer to %s.", from)
			}
			return err
		})
		if err != nil {
			s.pools.Events.Eventf(pv, corev1.EventTypeWarning, "TakeOverFailed", "The volume stays with its owner for now: %v", err)
			if volume.ClassOf(err) == volume.Refused {
				return takeOverPoll, nil
			}
			return 0, err
		}
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:null}}}`, pv.UID, volume.AnnotationTakeOver)
	if _, err := volumes.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return 0, fmt.Errorf("remove the annotation %s: %w", volume.AnnotationTakeOver, err)
	}
	return 0, nil
}
