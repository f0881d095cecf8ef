package trash

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

const (
	byClaim     = "claim"
	byNamespace = "namespace"
	byClass     = "class"
	byIdentity  = "identity"
	byVolume    = "volume"
)

// Volumes is the cache of a cluster's volumes, which admission shares.
type Volumes struct{ Informer cache.SharedIndexInformer }

// NewVolumes returns a cache whose informer is yet to be run.
func NewVolumes(client kubernetes.Interface) (Volumes, error) {
	informer := coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{
		byClaim:     kube.Index(func(pv *corev1.PersistentVolume) []string { return []string{string(claimUID(pv))} }),
		byNamespace: kube.Index(func(pv *corev1.PersistentVolume) []string { return []string{claimName(pv).Namespace} }),
		byClass: kube.Index(func(pv *corev1.PersistentVolume) []string {
			return []string{volumehelpers.GetPersistentVolumeClass(pv)}
		}),
		byIdentity: kube.Index(identityKeys),
	})
	if err := informer.SetTransform(slim); err != nil {
		return Volumes{}, fmt.Errorf("prepare the cache of volumes: %w", err)
	}
	return Volumes{informer}, nil
}

// Twins returns the cached volumes of other names that have the same storage.
func (v Volumes) Twins(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	var twins []*corev1.PersistentVolume
	for _, key := range identityKeys(pv) {
		objects, _ := v.Informer.GetIndexer().ByIndex(byIdentity, key) // Only an unknown index fails.
		twins = kube.Typed[*corev1.PersistentVolume](objects)
	}
	return slices.DeleteFunc(twins, func(other *corev1.PersistentVolume) bool { return other.Name == pv.Name })
}

func identityKeys(pv *corev1.PersistentVolume) []string {
	if identity, known := hazard.VolumeIdentity(pv); known {
		return []string{identity.String()}
	}
	return nil
}

func recordIndexes() cache.Indexers {
	index := func(keys func(*corev1.PersistentVolume) []string) cache.IndexFunc {
		return kube.Index(func(object *corev1.ConfigMap) []string {
			if r, err := decodeRecord(object); err == nil {
				return keys(r.volume)
			}
			return nil
		})
	}
	return cache.Indexers{
		byVolume:   index(func(pv *corev1.PersistentVolume) []string { return []string{pv.Name} }),
		byIdentity: index(identityKeys),
	}
}

// slim drops what takes most of an object's memory. A volume keeps its annotations, which its record copies.
func slim(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
		if _, volume := object.(*corev1.PersistentVolume); !volume {
			delete(meta.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
		}
	}
	return object, nil
}
