package inplugin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Undo has send make a call of kubelet's that unmounts. A daemon whose mount that ends first stores
// what it holds, since the plugin may delete its cache. If ctx ends meanwhile, that goes on.
func (w *Wrapper) Undo(ctx context.Context, id, path string, send func(context.Context) error) (err error) {
	if path, err = fusemount.Canonical(path); err != nil {
		return refuse("%w", err)
	}
	call := Call{Volume: id, Path: path}
	ending, err := w.beginEndings(ctx, call)
	release := sync.OnceFunc(func() {
		w.Update(func() {
			for _, k := range ending {
				k.awaited--
			}
		})
	})
	defer release()
	if err != nil {
		return err
	}
	for _, k := range ending {
		var stored bool
		var unfinished string
		if w.Await(ctx, func() bool {
			stored, unfinished = k.drained || k.gone, k.status.Unfinished
			return stored || k.retired
		}); !stored {
			return refuse("the volume is unmounted, and its daemon is still storing what it holds: %s", unfinished)
		}
	}
	if err := w.undo(ctx, call, ending, send); err != nil {
		return err
	}
	w.Update(func() {
		for _, k := range ending {
			if !k.released && !keep.Within(k.Path, path) && w.plugin != nil {
				w.restart = cmp.Or(w.restart, "it has not unmounted "+k.Path+", and may take that for mounted still")
			}
		}
	})
	release()
	// The plugin may have unmounted a folder of its own meanwhile.
	ended := func() bool {
		return w.find(func(k *kept) bool { return slices.Contains(ending, k) || k.Ending && !k.isUsed() && k.released }) == nil
	}
	if !w.Await(ctx, ended) {
		return refuse("the volume is unmounted, and its daemon has not exited yet")
	}
	w.awaitNoted(ctx)
	return nil
}

// beginEndings takes the kept mounts that a call has made off the node, and returns them.
func (w *Wrapper) beginEndings(ctx context.Context, call Call) ([]*kept, error) {
	ending := w.all(func(k *kept) bool {
		users := k.users()
		return keep.Within(k.Path, call.Path) || !k.Standing && len(users) == 1 && users[0].Path == call.Path && users[0].Stages
	})
	for _, k := range ending {
		if err := k.checkUnused(call.Path); err != nil {
			return nil, err
		}
	}
	var stopping bool
	if !w.Await(ctx, func() bool { stopping = w.stopping; return w.plugin != nil || stopping }) || stopping {
		return nil, refuse("%w", errPluginGone)
	}
	if len(ending) == 0 {
		return nil, nil
	}
	// The holder must know before the mount leaves the node, or the next wrapper would put it back.
	w.Update(func() {
		for _, k := range ending {
			k.Ending = true
			k.awaited++
		}
	})
	w.awaitNoted(ctx)
	return ending, w.unmountOutside(call.Path)
}

// checkUnused refuses to end a mount that is published elsewhere. Without Belay its daemon would go on for those pods.
func (k *kept) checkUnused(but string) error {
	outside, err := visibleAt("/")
	if err != nil {
		return refuse("%w", err)
	}
	users := supervise.View(k.Monitor, k.users)
	for _, m := range outside {
		if mount.DeviceOf(m) == k.Device && slices.ContainsFunc(users, func(call Call) bool { return call.Path != but && keep.Within(m.Mountpoint, call.Path) }) {
			return refuse("the volume is still mounted at %s", m.Mountpoint)
		}
	}
	return nil
}

// unmountOutside takes kept mounts off the node, at a path and below it.
func (w *Wrapper) unmountOutside(path string) error {
	isKept := func(m *mountinfo.Info) bool {
		return keep.Within(m.Mountpoint, path) && w.onDevice(mount.DeviceOf(m)) != nil
	}
	table, err := mount.Infos(nil)
	mount.DetachAll(table, isKept)
	left, leftErr := visibleAt(path)
	if err := errors.Join(err, leftErr); err != nil || slices.ContainsFunc(left, isKept) {
		return refuse("cannot unmount %s: %w", path, cmp.Or[error](err, unix.EBUSY))
	}
	return nil
}

func (w *Wrapper) undo(ctx context.Context, call Call, ending []*kept, send func(context.Context) error) error {
	unlock, err := w.volumes.Lock(ctx, volume.ID(call.Volume))
	if err != nil {
		return refuse("%w", err)
	}
	defer unlock()
	var p *plugin
	if supervise.View(&w.Monitor, func() bool { p = w.plugin; return p == nil || w.retiring }) {
		return refuse("%w", errPluginGone)
	}
	defer w.begin(call, true)()
	if err := w.prepareUndo(p, call.Path, ending); err != nil {
		return refuse("%w", err)
	}
	err = send(ctx)
	// What is left of either is harmless, and gone with the plugin.
	_ = p.view.hide(func(m *mountinfo.Info) bool { return m.Source == emptySource && keep.Within(m.Mountpoint, call.Path) })
	_ = p.view.export("")
	if err == nil {
		err = w.unmountOutside(call.Path)
	}
	if err == nil {
		w.Update(func() {
			w.forget(call.Path)
			if !slices.ContainsFunc(w.calls, func(other Call) bool { return other.Volume == call.Volume }) {
				delete(w.warned, call.Volume)
			}
		})
	}
	return err
}

// prepareUndo gives the plugin something to look at and unmount wherever a kept mount would not answer, or is hidden.
func (w *Wrapper) prepareUndo(p *plugin, path string, ending []*kept) error {
	outside, err := visibleAt(path)
	if err != nil {
		return err
	}
	inside, err := p.view.at(path)
	if err != nil {
		return err
	}
	empty, seen := map[string]*kept{}, byPath(inside)
	for _, k := range ending {
		empty[k.Path] = k
	}
	for _, m := range outside {
		if k := w.onDevice(mount.DeviceOf(m)); k != nil && (!alike(m, seen[m.Mountpoint]) || !supervise.View(&w.Monitor, k.steady)) {
			empty[m.Mountpoint] = k
		}
	}
	for at, k := range empty {
		err := errors.Join(w.unmountOutside(at), p.view.hide(func(m *mountinfo.Info) bool { return m.Mountpoint == at && k.is(m) }))
		if err == nil {
			err = p.view.showEmpty(at, k.Options)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}
