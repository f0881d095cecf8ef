package driver

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/belay-storage/belay/internal/volume"
)

// recentFor is ample time for a provisioner to store a PersistentVolume.
const recentFor = 10 * time.Minute

// PersistentVolumes reads them from the API server.
type PersistentVolumes interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.PersistentVolume, error)
}

// catalog knows the volumes that were created. Its only lasting record is their PersistentVolumes:
// a volume that never got one has nothing to clean up, whereas a record of its own could leak.
type catalog struct {
	volumes PersistentVolumes
	// mu protects recent.
	mu     sync.Mutex
	recent map[volume.ID]entry
}

type entry struct {
	capacity   int64
	attributes map[string]string
	added      time.Time
}

func (c *catalog) find(ctx context.Context, id volume.ID) (entry, bool, error) {
	c.mu.Lock()
	known, found := c.recent[id]
	c.mu.Unlock()
	if found || len(validation.IsDNS1123Subdomain(string(id))) > 0 {
		return known, found, nil
	}
	pv, err := c.volumes.Get(ctx, string(id), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return entry{}, false, nil
	case err != nil:
		return entry{}, false, fmt.Errorf("read the PersistentVolume %s: %w", id, err)
	case pv.Spec.CSI == nil || pv.Spec.CSI.Driver != volume.Driver || pv.Spec.CSI.VolumeHandle != string(id):
		return entry{}, false, nil
	}
	return entry{capacity: pv.Spec.Capacity.Storage().Value(), attributes: pv.Spec.CSI.VolumeAttributes}, true, nil
}

// add returns the entry that the volume has, which is the given one unless it had another.
func (c *catalog) add(ctx context.Context, id volume.ID, fresh entry) (entry, error) {
	if known, found, err := c.find(ctx, id); found || err != nil {
		return known, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.recent, func(_ volume.ID, e entry) bool { return time.Since(e.added) > recentFor })
	if _, raced := c.recent[id]; !raced {
		fresh.added = time.Now()
		c.recent[id] = fresh
	}
	return c.recent[id], nil
}

func (c *catalog) remove(id volume.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.recent, id)
}
