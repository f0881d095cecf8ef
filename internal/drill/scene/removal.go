package scene

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// provisioning is how long a claim that is being provisioned is left to get its volume, which would otherwise arrive unseen.
const provisioning = 15 * time.Second

// removal does away with a drill's claims and volumes.
type removal struct {
	Cluster
	home       *corev1.Namespace
	namespaces []string
	began      time.Time
	// kept are the volumes that stay.
	kept []string
}

// step takes one for each, and returns nil once there is neither a claim nor a volume that should go.
func (r *removal) step(ctx context.Context) error {
	c, home, namespaces := r.Cluster, r.home, r.namespaces
	var claims []corev1.PersistentVolumeClaim
	for _, namespace := range namespaces {
		list, err := c.Client.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		claims = append(claims, list.Items...)
	}
	var volumes []*corev1.PersistentVolume
	var strangers error
	err := kube.EachVolume(ctx, c.Client, func(pv *corev1.PersistentVolume) {
		if pv.Spec.ClaimRef != nil && slices.Contains(namespaces, pv.Spec.ClaimRef.Namespace) {
			volumes, strangers = append(volumes, pv), errors.Join(strangers, madeFor(pv, home))
		}
	})
	if err := errors.Join(err, strangers); err != nil {
		return err
	}
	found := finding(home.Annotations[foundAnnotation])
	r.kept = nil
	for _, pv := range volumes {
		switch {
		case found != foundEmpty && !hazard.Reclaims(pv):
			r.kept = append(r.kept, pv.Name)
		case found == foundFiles:
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			_, failure := c.Client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{})
			err = errors.Join(err, failure)
		default:
			err = errors.Join(err, c.release(ctx, pv))
		}
	}
	volumes = slices.DeleteFunc(volumes, func(pv *corev1.PersistentVolume) bool { return slices.Contains(r.kept, pv.Name) })
	for _, claim := range claims {
		awaited := claim.Spec.VolumeName == "" && claim.Annotations[volumehelpers.AnnStorageProvisioner] != "" && time.Since(r.began) < provisioning
		if claim.DeletionTimestamp == nil && !awaited && (found != foundFiles || len(volumes) == 0) {
			err = errors.Join(err, absent(c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{})))
		}
	}
	switch {
	case len(volumes) > 0:
		return errors.Join(fmt.Errorf("the volume %s is still %s", volumes[0].Name, volumes[0].Status.Phase), err)
	case len(claims) > 0:
		return errors.Join(fmt.Errorf("the claim %s is still there", claims[0].Name), err)
	}
	return nil
}

// release has one of a drill's own volumes reclaimed as soon as its claim is gone, whatever its class says.
func (c Cluster) release(ctx context.Context, pv *corev1.PersistentVolume) error {
	if hazard.InTrash(pv) && !hazard.Reclaims(pv) {
		bin, _, err := trash.Open(ctx, c.Client, "")
		if err != nil {
			return err
		}
		entries, _, err := bin.List(ctx)
		for _, entry := range (trash.Ref{Volume: pv.Name}).Select(entries) {
			err = errors.Join(err, bin.Purge(ctx, entry, time.Second))
		}
		return err
	}
	changed := pv.DeepCopy()
	changed.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, hazard.RetentionKey, hazard.RetentionOff.String())
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, hazard.AllowAnnotation, "import,trash")
	if changed.Spec.ClaimRef.UID == "" {
		changed.Spec.ClaimRef.UID = uuid.NewUUID() // A volume that only waits for a claim is never reclaimed.
	}
	// An imported volume that was reclaimed before it was ever bound keeps this finalizer for good.
	if pv.DeletionTimestamp != nil && pv.Spec.CSI == nil && pv.Status.Phase != corev1.VolumeBound && time.Since(pv.DeletionTimestamp.Time) > 5*time.Second {
		changed.Finalizers = slices.DeleteFunc(changed.Finalizers, func(f string) bool { return f == volumehelpers.PVDeletionInTreeProtectionFinalizer })
	}
	if equality.Semantic.DeepEqual(changed, pv) {
		return nil
	}
	_, err := c.Client.CoreV1().PersistentVolumes().Update(ctx, changed, metav1.UpdateOptions{})
	return absent(err)
}
