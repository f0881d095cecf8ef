package node

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/pooled"
)

// Kubelet does not ask to unstage while the mount table has another mount with the same device and root
// as its staging path. NFS shows every mount's root as "/", so a dir volume there would be taken for the
// node's mount of its pool, and stay for good. Such a volume is mounted one folder further down.

// placeIn returns where a volume is, or is to be, mounted for kubelet's staging path. It does not ask the pool.
func placeIn(s scene, r *record, path string) string {
	if s.storage == nil || s.at(path) != nothing {
		return path
	}
	// The table comes first, because a look at a mount may hang.
	if inner := kind.Below(path); s.at(inner) != nothing || r != nil && r.Staging == inner || isFolder(inner) {
		return inner
	}
	return path
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// place is placeIn for a locked volume.
func (n *Node) place(e *entry, path string) (string, error) {
	if e.storage == nil {
		return path, nil
	}
	s, err := n.observe(e, nil)
	return placeIn(s, e.record, path), err
}

// makePlace is place for a stage. It makes the inner folder, if the volume needs one.
func (n *Node) makePlace(e *entry, path string) (string, error) {
	onPool, ok := e.storage.(*pooled.Volume)
	if !ok {
		return path, nil
	}
	s, err := n.observe(e, nil)
	if err != nil || s.mounted() || s.at(path) != nothing {
		return placeIn(s, e.record, path), err
	}
	if needed, err := onPool.IsFolderOnNFS(); err != nil || !needed {
		return path, err
	}
	if err := os.Mkdir(kind.Below(path), 0o750); err != nil && !errors.Is(err, unix.EEXIST) {
		return "", fmt.Errorf("make a place for the volume: %w", err)
	}
	return kind.Below(path), nil
}

// removePlace leaves kubelet's staging path empty, as kubelet needs it.
func removePlace(place, path string) error {
	if place == path {
		return nil
	}
	return removeTarget(place)
}
