package sidecar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// ShouldDelete spares each deletion a refusal: a claim is released before its volume is detached.
func (*provisioner) ShouldDelete(_ context.Context, pv *corev1.PersistentVolume) bool {
	return !slices.Contains(pv.Finalizers, finalizer)
}

// Delete reads the volume again, because the library has decided from its cache.
func (p *provisioner) Delete(ctx context.Context, cached *corev1.PersistentVolume) error {
	pv, err := p.client.CoreV1().PersistentVolumes().Get(ctx, cached.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return &controller.IgnoredError{Reason: "the volume is gone"}
	case err != nil:
		return fmt.Errorf("read the volume before deleting it: %w", err)
	case pv.UID != cached.UID || !reclaimable(pv):
		return &controller.IgnoredError{Reason: "the volume is no longer to be deleted"}
	}
	if twin := p.twinOf(pv); twin != "" {
		return fmt.Errorf("the PersistentVolume %s names the same data, so that is kept: set this one's reclaim policy to Retain, and delete it", twin)
	}
	_, err = p.service.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle})
	if status.Code(err) == codes.FailedPrecondition {
		return p.refused(ctx, pv, plain(err))
	} else if err != nil {
		return plain(err)
	}
	crash.At(pointDeleteAnswered)
	return nil
}

// twinOf returns another PersistentVolume that still needs the same volume on a pool, if there is one.
func (p *provisioner) twinOf(pv *corev1.PersistentVolume) string {
	handle, pooled := volume.ParseHandle(volume.ID(pv.Spec.CSI.VolumeHandle))
	if !pooled {
		return ""
	}
	for _, other := range kube.Typed[*corev1.PersistentVolume](p.volumes.List()) {
		if other.UID == pv.UID || !ours(other) || reclaimable(other) || !strings.HasSuffix(other.Spec.CSI.VolumeHandle, handle.Name) {
			continue
		}
		if theirs, pooled := volume.ParseHandle(volume.ID(other.Spec.CSI.VolumeHandle)); pooled && theirs.Same(handle) {
			return other.Name
		}
	}
	return ""
}

// refused gives up the deletion of another cluster's volume. Left waiting, it would strike when the volume is handed over.
func (p *provisioner) refused(ctx context.Context, pv *corev1.PersistentVolume, reason error) error {
	response, _ := p.service.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle})
	owner := response.GetVolume().GetVolumeContext()[volume.ContextForeignOwner]
	if owner == "" {
		return &controller.VolumeInUseError{Reason: reason.Error()}
	}
	change := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`, pv.UID)
	if _, err := p.client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, change, metav1.PatchOptions{}); err != nil {
		return errors.Join(reason, fmt.Errorf("set the reclaim policy to Retain: %w", err))
	}
	return fmt.Errorf("the volume belongs to another cluster, %s, so its data is kept and this PersistentVolume's reclaim policy is now Retain. "+
		"Delete the PersistentVolume, or move the volume here with `kubectl annotate pv %s %s=%s`", owner, pv.Name, volume.AnnotationTakeOver, volume.TakeOverRequested)
}

func reclaimable(pv *corev1.PersistentVolume) bool {
	return ours(pv) && pv.Status.Phase == corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}
