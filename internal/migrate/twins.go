package migrate

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
)

// byIdentity indexes volumes by the storage behind them.
type byIdentity map[hazard.Identity][]*corev1.PersistentVolume

func indexVolumes(volumes []volumeObject) byIdentity {
	index := byIdentity{}
	for _, v := range volumes {
		if id, ok := hazard.VolumeIdentity(v.typed); ok {
			index[id] = append(index[id], v.typed)
		}
	}
	return index
}

// sharing returns the volumes that hold the same data, under any name.
func (x byIdentity) sharing(volume *corev1.PersistentVolume) []*corev1.PersistentVolume {
	id, _ := hazard.VolumeIdentity(volume)
	return x[id]
}
