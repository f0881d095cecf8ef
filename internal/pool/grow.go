package pool

import (
	"context"
	"fmt"
	"os"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/volume"
)

// Grow gives the volume at least a size, and returns the one that it has. A filesystem is the node's to grow.
func (v *Volume) Grow(ctx context.Context, cluster volume.Cluster, size int64) (int64, error) {
	root, _, err := v.pool.enter(v.Handle.PoolID)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	head, err := v.head(root, 1)
	if err == nil {
		err = head.ownedBy(cluster)
	}
	if err != nil || size <= head.Size {
		return head.Size, err
	}
	from := head.Size
	var image *os.File
	if v.Kind == volume.KindBlock {
		if image, err = v.OpenData(true); err != nil {
			return 0, err
		}
		defer image.Close()
		// An earlier call may have ended after it had taken the room, and a node may be using that by now.
		info, err := image.Stat()
		if err != nil {
			return 0, fmt.Errorf("measure the image: %w", err)
		}
		from = max(from, info.Size())
		size = max(size, from)
	}
	if size > from {
		if err := v.pool.reserve(ctx, root, v.Handle.Name, from, size); err != nil {
			return 0, err
		}
	}
	defer v.pool.settle(root, v.Handle.Name)
	if image != nil {
		if err := imageError(size, allocate(image, size)); err != nil {
			return 0, err
		}
	}
	crash.At(pointExpandAllocated)
	head, err = v.change(ctx, func(r *Record) error {
		r.Action, r.Size = ActionGrown, max(r.Size, size)
		return r.ownedBy(cluster)
	})
	if err != nil {
		return 0, err
	}
	crash.At(pointExpandRecorded)
	return head.Size, nil
}
