package trash

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// census finds a volume's twins, the other volumes on its storage, by a live list. Callers that wait
// together share one list, but none gets a list that began before it asked.
type census struct {
	mutex   sync.Mutex
	began   time.Time
	volumes map[hazard.Identity][]string
}

// twin returns "" if there is none.
func (c *census) twin(ctx context.Context, b Bin, pv *corev1.PersistentVolume) (string, error) {
	identity, known := hazard.VolumeIdentity(pv)
	if !known {
		return "", nil
	}
	asked := time.Now()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.began.After(asked) {
		began, volumes := time.Now(), map[hazard.Identity][]string{}
		if err := kube.EachVolume(ctx, b.Client, func(other *corev1.PersistentVolume) {
			if identity, known := hazard.VolumeIdentity(other); known {
				volumes[identity] = append(volumes[identity], other.Name)
			}
		}); err != nil {
			return "", err
		}
		c.began, c.volumes = began, volumes
	}
	for _, name := range c.volumes[identity] {
		if name != pv.Name {
			return name, nil
		}
	}
	return "", nil
}

func sameStorage(a, b *corev1.PersistentVolume) bool {
	first, known := hazard.VolumeIdentity(a)
	second, _ := hazard.VolumeIdentity(b)
	return known && first == second
}
