package node

import (
	"os"
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	sweepEvery = 2 * time.Second
	// sweepAfter is how long a folder must have been unused.
	sweepAfter = 8 * time.Second
)

// sweepFolders removes the folders of volumes that have left. Kubelet makes them for mount pods,
// and those outlast the unstage.
func (n *Node) sweepFolders() {
	vacantSince := map[volume.Key]time.Time{}
	for ; n.ctx.Err() == nil; pause(n.ctx, sweepEvery) {
		keys, _ := n.folderKeys() // The next round tries again.
		still := map[volume.Key]time.Time{}
		for _, key := range keys {
			if n.find(key) != nil || !inpod.Vacant(n.StateDir.Folder(key)) {
				continue
			}
			since, seen := vacantSince[key]
			switch {
			case !seen:
				since = time.Now()
			case !since.IsZero() && time.Since(since) >= sweepAfter:
				if !n.sweep(key) {
					continue
				}
				since = time.Time{} // What stays is a cache, and once is enough.
			}
			still[key] = since
		}
		vacantSince = still
	}
}

// sweep says whether it has left files on purpose. Any other folder that is there later is due again.
func (n *Node) sweep(key volume.Key) (kept bool) {
	// Kubelet makes the folder long before a mount pod's containers use it, and one that misses it fails to start.
	if expected, err := n.Cluster.ExpectsMountPod(n.ctx, key); err != nil {
		n.Log.Warn("cannot tell whether a volume's folder is needed", "key", key, "error", err)
		return false
	} else if expected {
		return false
	}
	e, unlock, err := n.lock(n.ctx, key)
	if err != nil {
		return false
	}
	defer unlock()
	if s, err := n.observe(e, nil); err != nil || s.mounted() || e.record != nil || e.backing != nil {
		return false
	}
	folder := n.StateDir.Folder(key)
	if err := inpod.Sweep(folder); err != nil {
		n.Log.Warn("cannot remove a volume's folder", "key", key, "error", err)
		return false
	}
	_, err = os.Lstat(string(folder))
	return err == nil
}
