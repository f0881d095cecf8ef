package driver

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// noteUsed keeps volume.AnnotationUsed on the volumes of a pool that have outlived their claims, and on no other.
func (s *Steward) noteUsed(ctx context.Context, p *pool.Pool) (err error) {
	for _, pv := range kube.Typed[*corev1.PersistentVolume](s.volumes.GetStore().List()) {
		handle, pooled := volume.ParseHandle(pooledID(pv))
		_, noted := pv.Annotations[volume.AnnotationUsed]
		kept := pv.Status.Phase == corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
		if !pooled || noted == kept {
			continue
		}
		if id, absent := p.ID(); absent == nil && id == handle.PoolID {
			err = errors.Join(err, s.annotateUsed(ctx, p, handle, pv, kept))
		}
	}
	return err
}

// annotateUsed writes only to the version of the volume that it was given.
func (s *Steward) annotateUsed(ctx context.Context, p *pool.Pool, handle volume.Handle, pv *corev1.PersistentVolume, kept bool) error {
	value := "null"
	if kept {
		used, err := usedBy(ctx, p, handle)
		if volume.ClassOf(err) == volume.Missing {
			return nil
		} else if err != nil {
			return err
		}
		value = strconv.Quote(strconv.FormatInt(used, 10))
	}
	ctx, cancel := context.WithTimeout(ctx, tendTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%s}}}`, pv.ResourceVersion, volume.AnnotationUsed, value)
	_, err := s.pools.Client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("annotate the PersistentVolume %s: %w", pv.Name, err)
	}
	return nil
}

func usedBy(ctx context.Context, p *pool.Pool, handle volume.Handle) (int64, error) {
	v, err := p.Open(handle)
	if err != nil {
		return 0, err
	}
	head, err := v.Head()
	if err != nil {
		return 0, err
	}
	return v.Used(ctx, head.Size)
}
