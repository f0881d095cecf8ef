package node

import (
	"cmp"
	"time"

	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Kubelet knows a volume only by its pods' folders. One that it lost track of in a restart or a
// power cut would be held for good, and could never go to another node. So the node looks for those.

const patrolEvery = 3 * time.Second

// concern is what the patrol has found of a volume with storage.
type concern int

const (
	none concern = iota
	// unmounted is a volume that has a record and no mount: the node was off, or a call was cut short.
	unmounted
	// idle is one that is staged for no pod, or a scratch volume that is not staged.
	idle
	// failed is one that has stopped taking writes.
	failed
)

func concernOf(r *record, s scene) concern {
	switch {
	case r != nil && !s.mounted():
		return unmounted
	case len(s.paths(stagingOf(r, s), alive)) == 0:
		return idle
	case r != nil && stopped(*r, s):
		return failed
	}
	return none
}

// stagingOf goes by the form of kubelet's paths where the journal is lost. It may return nothing.
func stagingOf(r *record, s scene) string {
	if r != nil && !r.recalled() {
		return r.Staging
	}
	for _, path := range s.paths("", alive) {
		if kind.IsStaging(path) {
			return path
		}
	}
	return ""
}

// watched is the patrol's memory of a volume.
type watched struct {
	concern concern
	// rounds counts the earlier ones in a row that found the same.
	rounds int
	// done is closed once the last attempt has ended. Only then may complaint be read.
	done      chan struct{}
	complaint string
}

func (n *Node) patrol() {
	memory := map[volume.ID]*watched{}
	for ; n.ctx.Err() == nil; pause(n.ctx, patrolEvery) {
		memory = n.round(memory)
	}
}

// round deals with each volume on its own, since any may hang.
func (n *Node) round(before map[volume.ID]*watched) map[volume.ID]*watched {
	specs := map[volume.ID]Spec{}
	for _, r := range n.scratch.List() {
		specs[r.ID] = Spec{ID: r.ID, Name: r.Name, UID: r.UID}
	}
	for _, e := range n.snapshot() {
		if r, _ := n.peek(e); r != nil && e.storage != nil {
			specs[r.ID] = r.Spec
			n.watchSize(e, false)
		}
	}
	now := map[volume.ID]*watched{}
	if len(specs) == 0 {
		return now
	}
	table, err := n.mounts()
	if err != nil {
		return before
	}
	for id, spec := range specs {
		last := cmp.Or(before[id], &watched{})
		if now[id] = last; last.done != nil && !closed(last.done) || n.busy(keyOf(id)) {
			continue
		}
		w := &watched{concern: concernOf(n.recordOf(id), n.sceneOf(id, table)), complaint: last.complaint}
		if now[id] = w; w.concern == last.concern {
			w.rounds = last.rounds + 1
		}
		switch {
		case w.concern == failed && w.rounds == 0:
			n.reportFailed(id)
		// Most volumes are idle only for the moment between two of kubelet's calls. One whose pod
		// cannot start stays so, and is asked about less often.
		case w.concern == unmounted, w.concern == idle && w.rounds > 0 && (w.rounds < 5 || w.rounds%5 == 0):
			w.done = make(chan struct{})
			go func() {
				defer close(w.done)
				if err := n.withdraw(spec, w.concern); err != nil && err.Error() != w.complaint && n.ctx.Err() == nil {
					w.complaint = err.Error()
					n.Log.Warn("cannot let go of a volume yet", "volume", spec.Name, "error", err)
				}
			}()
		}
	}
	return now
}

func (n *Node) sceneOf(id volume.ID, table mount.Table) scene {
	return scene{key: keyOf(id), storage: n.storageOf(id), table: table}
}

func closed(done chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// busy says that a call is at work on a volume.
func (n *Node) busy(key volume.Key) bool {
	e := n.find(key)
	return e != nil && len(e.turn) > 0
}

func (n *Node) reportFailed(id volume.ID) {
	if e := n.find(keyOf(id)); e != nil {
		n.tell(e, VolumeFailed, stoppedText+". See the node's kernel log, mend the storage under it, and then restart its pods.")
	}
}

// withdraw lets go of a volume, if the concern still holds under its lock.
func (n *Node) withdraw(spec Spec, found concern) error {
	seen := n.recordOf(spec.ID)
	if found == idle {
		// Without a PersistentVolume the caller is not Kubernetes, which then has no word in this.
		if spec.UID == "" && (seen == nil || !seen.recalled()) {
			return nil
		}
		if attached, err := n.Cluster.Attached(n.ctx, spec.ID); attached || err != nil {
			return err
		}
	}
	e, unlock, err := n.lockAt(n.ctx, spec.ID)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := n.observe(e, nil)
	if err != nil || e.record != seen || concernOf(e.record, s) != found {
		return err
	}
	if err := n.release(e, stagingOf(e.record, s)); err != nil {
		return err
	}
	why := "it is no longer mounted, as after a restart of the node"
	// A scratch volume outlives a restart, and goes when its pod has.
	if found == idle {
		if why, err = "no pod has it and it is being detached, but kubelet has not unstaged it", e.storage.Discard(); err != nil {
			return err
		}
	}
	if s.mounted() {
		n.mu.Lock()
		n.withdrawn[e.key] = true
		n.mu.Unlock()
	}
	n.forget(e)
	n.tellPod(spec, Pod{}, VolumeReleased, "the node "+n.Name+" has let go of it, because "+why+".")
	return nil
}

func (n *Node) isWithdrawn(key volume.Key) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.withdrawn[key]
}

func (n *Node) takeWithdrawn(key volume.Key) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.withdrawn, key)
}
