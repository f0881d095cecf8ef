package inplugin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

const (
	// orphanPatience is how long a mount that no call leads to may wait for a daemon.
	orphanPatience = 2 * supervise.HungAfter
	// uploadsPatience is how long an ending waits for a write cache. Some drivers wait that long by themselves.
	uploadsPatience = time.Hour
)

// end has the daemon store what it holds. It runs under the monitor.
func (k *kept) end() {
	patience := keep.DefaultUnmountTimeout
	if k.Queue.Linger() != 0 {
		patience = uploadsPatience
	}
	k.Ending, k.endBy = true, cmp.Or(k.endBy, supervise.After(patience))
}

// sever is end for a mount that may be in use.
func (k *kept) sever(reason string) {
	if !k.Ending {
		k.Severed = reason
	}
	k.end()
}

// orphaned says that the daemon is gone, and that no call would bring another. It runs under the monitor.
func (k *kept) orphaned() bool {
	inCall := slices.ContainsFunc(k.w.underWay, func(a *activity) bool { return !a.undoes })
	return !k.progress.Serving && !inCall && !k.isUsed() && (k.Established || k.inherited && k.mountedBy == nil)
}

// live returns once the mount has ended, or is ready for the next wrapper.
func (k *kept) live() {
	ctx := context.Background()
	leaving := func() bool {
		// One that exits at once serves on for as long as another is saving.
		due := k.w.retiring && (k.saves() || k.w.find((*kept).saves) == nil)
		return due || k.w.fatal != nil || k.w.stopping && k.w.plugin.hasExited() && k.Severed == ""
	}
	var failed, ending bool
	k.Await(ctx, func() bool {
		failed = k.progress.Failed != nil || !k.Established && k.orphaned()
		ending = k.Ending || k.orphaned()
		return failed || ending || leaving()
	})
	switch {
	case failed:
		k.supervisor.Finish(launch.Kill, func() {})
		k.finish(Ending{}, false)
	case !ending || !k.drain(leaving):
		k.retire()
	}
}

func (p *plugin) hasExited() bool { return p == nil || p.exit != nil }

// retire ends the daemon so that the next wrapper's can follow. The relay stays, to free callers.
func (k *kept) retire() {
	for deadline := supervise.After(keep.DefaultUnmountTimeout / 2); deadline.Elapsed() < 0; time.Sleep(time.Second) {
		files := k.supervisor.Quiesce(context.Background())
		if files == "" {
			break
		}
		k.log.Warn("the daemon stays until writes are stored that do not fit in the journal", "files", files)
	}
	if k.supervisor.Finish(launch.Retire, func() { k.core.Detach("its plugin's container is ending") }).Busy {
		k.log.Error(supervise.CutShortText)
	}
	k.Update(func() { k.retired, k.LastExit = true, "its plugin's container was asked to end" })
}

// drain ends the mount, unless it is interrupted.
func (k *kept) drain(interrupted func() bool) bool {
	ctx := context.Background()
	k.Update(func() {
		if k.end(); !k.isUsed() && !k.progress.Serving || k.w.stopping && k.w.plugin.hasExited() {
			k.endBy = supervise.After(orphanPatience)
		}
	})
	drained, done := k.supervisor.Drain(interrupted)
	if !done {
		return false
	}
	var rescue string
	k.Update(func() { k.drained, rescue = true, k.w.folder.rescued(k.handoverFacts, drained.Losses.Rescue) })
	k.Await(ctx, func() bool { return k.released || k.awaited == 0 || k.w.retiring })
	drained.Losses.Rescue = "" // Only the holder knows where that is on the node.
	ending := Ending{Loss: drained.Problems(), Unchecked: drained.Unchecked, Rescue: rescue}
	if k.supervisor.Finish(launch.Dismiss, func() {}).Busy {
		ending.Loss = keep.JoinReasons(ending.Loss, supervise.CutShortText)
	}
	k.finish(ending, drained.Tidy)
	return true
}

// finish lets go of a mount whose daemon is gone.
func (k *kept) finish(ending Ending, tidy bool) {
	k.core.Stop(tidy)
	k.core.AtRisk.Flush()
	w := k.w
	if p := supervise.View(k.Monitor, func() *plugin { return w.plugin }); p != nil {
		_ = p.view.hide(func(m *mountinfo.Info) bool { return m.Source == emptySource && m.Mountpoint == k.Path }) // The next plugin has none.
	}
	// Left dead, it would fail kubelet's next try. But a pod that may still use it must not get the bare folder.
	if supervise.View(k.Monitor, func() bool { return k.Severed == "" }) {
		if err := w.unmountOutside(k.Path); err != nil {
			k.log.Warn("a dead mount stays", "error", err)
		}
	}
	w.folder.forgetMount(k.Path)
	var last handover
	k.Update(func() {
		if ending.Severed = k.Severed; ending != (Ending{}) {
			ending.Name, ending.Path = k.Name, k.Path
			w.endings = append(w.endings, ending)
		}
		w.mounts = slices.DeleteFunc(slices.Clone(w.mounts), func(other *kept) bool { return other == k })
		last, k.fds, k.gone = k.handover, nil, true
	})
	if last.drop(); ending.Loss != "" {
		k.log.Error("the mount has ended, and not everything is stored", "reason", ending.Loss)
	} else {
		k.log.Info("the mount has ended")
	}
}
