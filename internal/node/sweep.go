package node

import (
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	sweepEvery = 2 * time.Second
	// sweepAfter leaves kubelet time to start the containers that it has made a folder for.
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
				since = time.Time{} // What stays is a cache, and once is enough.
				n.sweep(key)
			}
			still[key] = since
		}
		vacantSince = still
	}
}

func (n *Node) sweep(key volume.Key) {
	e, unlock, err := n.lock(n.ctx, key)
	if err != nil {
		return
	}
	defer unlock()
	if s, err := n.observe(e, nil); err != nil || s.mounted() || e.record != nil || e.backing != nil {
		return
	}
	if err := inpod.Sweep(n.StateDir.Folder(key)); err != nil {
		n.Log.Warn("cannot remove a volume's folder", "key", key, "error", err)
	}
}
