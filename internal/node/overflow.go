package node

import (
	"cmp"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/kind/pooled"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/report"
)

// A dir volume without a quota could fill its pool. So the node watches each that a pod may write to,
// and stops those pods' writes once it overflows. A stopped pod is one whose target is read-only although
// its record is not. So the kernel remembers it for the next plugin, and it ends with the pod.

// watchSize starts a volume's watch if it has none. With wake, one that runs takes a look at once.
func (n *Node) watchSize(e *entry, wake bool) {
	stored, onPool := e.storage.(*pooled.Volume)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !onPool, e.record == nil:
	case e.wakeWatch == nil:
		e.wakeWatch = make(chan struct{}, 1)
		go (&sizeWatch{Node: n, entry: e, volume: stored, mayHaveStopped: true}).run(e.wakeWatch)
	case wake && len(e.wakeWatch) == 0:
		e.wakeWatch <- struct{}{}
	}
}

// sizeWatch never takes the volume's lock, since it may wait for the pool.
type sizeWatch struct {
	*Node
	entry  *entry
	volume *pooled.Volume
	// gauge is made anew for each pod that comes, which gets the volume as it finds it. writers are the targets so far.
	gauge   *pooled.Gauge
	writers map[string]Target
	// told is the fullness of the last look, and complaint the last failure to stop a pod.
	told      pooled.Fullness
	complaint string
	// mayHaveStopped is false once the mount table has shown that no pod is stopped.
	mayHaveStopped bool
}

// run returns when the node has no record of the volume, or at once for an image.
func (w *sizeWatch) run(wake <-chan struct{}) {
	for r := w.current(); r != nil && w.ctx.Err() == nil; r = w.current() {
		before := w.writers
		w.writers = map[string]Target{}
		for path, target := range r.Targets {
			if _, known := before[path]; !target.Restrictions.ReadOnly {
				if w.writers[path] = target; !known {
					w.gauge = nil
				}
			}
		}
		next := patrolEvery
		if w.gauge == nil && len(w.writers) > 0 {
			var err error
			if w.gauge, err = w.volume.Gauge(); w.gauge == nil && err == nil {
				return
			}
		}
		if w.gauge != nil && len(w.writers) > 0 {
			next = w.look()
		}
		select {
		case <-wake:
		case <-time.After(next):
		}
	}
}

// current leaves room for another watch when it returns nil.
func (w *sizeWatch) current() *record {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.entry.record == nil {
		w.entry.wakeWatch = nil
	}
	return w.entry.record
}

// look stops nobody on a reading that has failed.
func (w *sizeWatch) look() (next time.Duration) {
	reading, err := w.gauge.Read(w.ctx)
	if err != nil {
		return reading.Next
	}
	if reading.Fullness == pooled.Overflowing || w.mayHaveStopped {
		err = w.enforce(reading.Fullness)
	}
	holds := fmt.Sprintf("it holds %s, and its size is %s. ", report.Size(reading.Used), report.Size(reading.Size))
	switch reading.Fullness {
	case w.told, pooled.Fits:
	case pooled.Overflowing:
		w.tell(w.entry, VolumeFull, holds+"So that it does not fill its pool, it is now read-only for its pods on the node "+w.Name+", and a container "+
			"with a file open for writing is killed. Raise the claim's request, and restart the containers. A new pod can also delete files.")
	case pooled.Over:
		w.tell(w.entry, VolumeOverSize, holds+"Raise the claim's request or delete files, or it may become read-only as it grows.")
	}
	if w.told = reading.Fullness; err != nil && err.Error() != w.complaint {
		w.complaint = err.Error()
		w.tell(w.entry, VolumeFull, "its pods' writes could not all be stopped or allowed again, so replace the pods: "+w.complaint)
	}
	if w.mayHaveStopped {
		return min(reading.Next, time.Second)
	}
	return reading.Next
}

// enforce stops the writers of a volume that overflows, and lets those of one that fits have new
// containers that can write. Stopped pods are seen to again and again, because a runtime may give
// a new container a writable copy of a read-only target.
func (w *sizeWatch) enforce(fullness pooled.Fullness) (failure error) {
	table, err := w.mounts()
	if err != nil {
		return err
	}
	var pods []string
	var device uint64
	w.mayHaveStopped = false
	for path, target := range w.writers {
		top, found := table.Top(path)
		if !found || !w.volume.Owns(top) || top.Stopped {
			continue
		}
		stopped := fullness == pooled.Overflowing || fullness == pooled.Over && top.ReadOnly
		if stopped != top.ReadOnly {
			failure = cmp.Or(mount.SetReadOnly(top, stopped), failure)
		}
		if w.mayHaveStopped = w.mayHaveStopped || stopped; stopped && target.Pod.UID != "" {
			pods, device = append(pods, target.Pod.UID), top.Device
		}
	}
	if len(pods) == 0 {
		return failure
	}
	return cmp.Or(w.volume.StopWrites(device, pods), failure)
}
