package inplugin

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/volume"
)

// bringBack has the plugin start another daemon. It takes the mount out of the plugin's sight, and
// repeats the calls that have made it.
func (r *run) bringBack(ctx context.Context) {
	var volumes []string
	var fresh, owned bool
	r.Update(func() {
		for _, call := range r.users() {
			volumes = append(volumes, call.Volume)
		}
		fresh, owned = r.mountedBy != r.by, r.isOwned()
	})
	slices.Sort(volumes)
	err := errors.New("no call of kubelet's leads to it any more")
	for i, id := range slices.Compact(volumes) {
		if err = r.repeatFor(ctx, id, i == 0); err != nil && !supervise.View(r.Monitor, func() bool { return r.taken }) {
			break
		}
	}
	var taken bool
	r.Update(func() { taken, r.repeating = r.taken, false })
	switch {
	case ctx.Err() != nil:
		r.fail(errPluginGone.Error())
	case taken && err != nil:
		r.log.Warn("the daemon is back, but the plugin has failed a repeated call", "error", err)
	case taken:
	case !fresh && (err == nil || errors.Is(err, ErrRemembered) || !owned):
		r.w.askRestart(r.by, "it does not mount "+r.Path+" again, which it takes for mounted")
		r.fail(errPluginGone.Error())
	case err == nil:
		r.fail("the plugin has answered its calls, and has mounted nothing there")
	default:
		r.fail("the plugin has not mounted it again: " + err.Error())
	}
}

func (r *run) repeatFor(ctx context.Context, id string, first bool) error {
	unlock, err := r.w.volumes.Lock(ctx, volume.ID(id))
	if err != nil {
		return err
	}
	defer unlock()
	if first {
		if err := r.clearWay(); err != nil {
			return err
		}
	}
	makes := func(call Call) bool { return keep.Within(r.Path, call.Path) }
	if err := r.w.repeat(ctx, r.by, id, func(call Call) bool { return call.Stages || makes(call) }); err != nil {
		return err
	}
	if supervise.View(r.Monitor, func() bool { return !r.taken && r.isOwned() }) {
		return nil // The plugin would bind the bare folder.
	}
	return r.w.repeat(ctx, r.by, id, func(call Call) bool { return !call.Stages && !makes(call) && r.serves(call) })
}

// clearWay leaves the plugin what a first start would find, unless it has mounted again by itself.
func (r *run) clearWay() error {
	r.joining.Lock()
	defer r.joining.Unlock()
	var taken bool
	var queue daemons.Queue
	r.Update(func() {
		if taken, queue = r.taken, r.Queue; !taken {
			r.hide()
		}
	})
	if taken {
		return nil
	}
	if err := r.mender.Mend(queue); err != nil {
		r.log.Warn("cannot put in order what the last daemon has left", "error", err)
	}
	return r.by.view.hide(r.is)
}

// remind repeats the calls of a volume that has no kept mount, for a plugin that has just started.
func (w *Wrapper) remind(p *plugin, id string) {
	unlock, err := w.volumes.Lock(p.calls, volume.ID(id))
	if err != nil {
		return
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(p.calls, w.Settings.StartTimeout)
	defer cancel()
	if err := w.repeat(ctx, p, id, func(Call) bool { return true }); err != nil && p.calls.Err() == nil {
		w.Log.Warn("the plugin has failed a repeated call", "volume", id, "error", err)
	}
	w.Update(func() {
		if w.plugin == p {
			delete(w.owed, id)
		}
	})
}

// repeat sends some of a volume's calls again. The caller has the volume's lock, and wanted runs under the monitor.
func (w *Wrapper) repeat(ctx context.Context, p *plugin, id string, wanted func(Call) bool) (failures error) {
	calls := supervise.View(&w.Monitor, func() []Call {
		return slices.DeleteFunc(slices.Clone(w.calls), func(call Call) bool { return call.Volume != id || !wanted(call) })
	})
	for _, call := range calls {
		// Kubelet has removed the pod's folder, and will never undo the call.
		if _, err := os.Lstat(filepath.Dir(call.Path)); errors.Is(err, fs.ErrNotExist) {
			w.Update(func() { w.forget(call.Path) })
			continue
		}
		_, err := w.make(ctx, p, call, func(ctx context.Context) error { return w.proxy.Repeat(ctx, call) })
		if failures = errors.Join(failures, err); err != nil && call.Stages {
			break
		}
	}
	return failures
}
