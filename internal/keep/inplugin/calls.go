package inplugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// activity is a call that the plugin is working on.
type activity struct {
	Call
	undoes bool
	began  supervise.Instant
}

// RefusedError is an error of the wrapper's own. Kubelet should try again.
type RefusedError struct{ error }

func (r RefusedError) Unwrap() error { return r.error }

func refuse(format string, args ...any) error {
	return RefusedError{fmt.Errorf("belay: "+format, args...)}
}

func (w *Wrapper) begin(call Call, undoes bool) (end func()) {
	a := &activity{Call: call, undoes: undoes, began: supervise.Now()}
	w.Update(func() { w.underWay = append(w.underWay, a) })
	return func() {
		w.Update(func() { w.underWay = slices.DeleteFunc(w.underWay, func(other *activity) bool { return other == a }) })
	}
}

func (w *Wrapper) isBusyAt(path string) bool {
	return supervise.View(&w.Monitor, func() bool {
		return slices.ContainsFunc(w.underWay, func(a *activity) bool { return keep.Within(path, a.Path) })
	})
}

// forget takes the call for a path out of force. It runs under the monitor.
func (w *Wrapper) forget(path string) {
	w.calls = slices.DeleteFunc(w.calls, func(call Call) bool { return call.Path == path })
}

// inForce returns the place of the call for a path, or -1. It runs under the monitor.
func (w *Wrapper) inForce(path string) int {
	return slices.IndexFunc(w.calls, func(call Call) bool { return call.Path == path })
}

// Do has send make a call of kubelet's that mounts, and returns once the node has what it has mounted.
func (w *Wrapper) Do(ctx context.Context, call Call, send func(context.Context) error) (err error) {
	if call.Path, err = fusemount.Canonical(call.Path); err != nil {
		return refuse("%w", err)
	}
	w.Update(func() {
		// Its secrets may be what the daemon lacks to come back.
		down := w.find(func(k *kept) bool { return k.concerns(call) && !k.progress.Serving }) != nil
		if at := w.inForce(call.Path); at >= 0 && down && w.calls[at].Volume == call.Volume {
			w.calls[at].Request = call.Request
		}
	})
	held := w.awaitHolder(ctx)
	p, unlock, err := w.lockSteady(ctx, call)
	if err != nil {
		return err
	}
	defer unlock()
	done := w.starts.turn(ctx, nil)
	call, err = w.make(ctx, p, call, send)
	if done(); err != nil {
		return err
	}
	w.awaitNoted(ctx)
	// A wrapper has no right to make an Event, and kubelet makes one of each failure.
	if warned := supervise.View(&w.Monitor, func() bool { return w.warned[call.Volume] }); call.Unkept && !held && !warned {
		w.Update(func() { w.warned[call.Volume] = true })
		return refuse("this volume is not kept, and will die with its plugin, because %w. It is mounted all the same, and kubelet's next try succeeds", errNoHolder)
	}
	return nil
}

// AwaitSteady returns once the plugin finds a volume as kubelet's calls have left it.
func (w *Wrapper) AwaitSteady(ctx context.Context, call Call) (err error) {
	w.Await(ctx, func() bool {
		_, err = w.steadyFor(call)
		return err == nil || w.stopping
	})
	return err
}

// steadyFor says why a call must wait. The plugin would take a hidden mount's bare folder for the volume.
func (w *Wrapper) steadyFor(call Call) (*plugin, error) {
	if w.stopping || w.plugin == nil || w.owed[call.Volume] {
		return nil, refuse("%w", errPluginGone)
	}
	if k := w.find(func(k *kept) bool { return k.concerns(call) && !k.steady() }); k != nil && k.Ending {
		return nil, refuse("the last mount at %s is still ending: %s", k.Path, k.status.Unfinished)
	} else if k != nil {
		return nil, refuse("the daemon of %s is not back yet: %s", k.Path, k.LastExit)
	}
	return w.plugin, nil
}

func (w *Wrapper) lockSteady(ctx context.Context, call Call) (p *plugin, unlock func(), err error) {
	for {
		if err = w.AwaitSteady(ctx, call); err != nil {
			return nil, nil, err
		}
		if unlock, err = w.volumes.Lock(ctx, volume.ID(call.Volume)); err != nil {
			return nil, nil, refuse("%w", err)
		}
		if supervise.View(&w.Monitor, func() bool { p, err = w.steadyFor(call); return err == nil }) {
			return p, unlock, nil
		}
		unlock()
	}
}

// make has the plugin work on a call, be it kubelet's or a repeat, and puts it in force. The caller has the volume's lock.
func (w *Wrapper) make(ctx context.Context, p *plugin, call Call, send func(context.Context) error) (Call, error) {
	hidings := map[*kept]int{}
	w.Update(func() {
		for _, k := range w.mounts {
			if k.concerns(call) && k.shown {
				hidings[k] = k.hidings
			}
		}
	})
	began := supervise.Now()
	defer w.begin(call, false)()
	err := send(ctx)
	if err == nil {
		err = w.awaitMounts(ctx, p, call)
	}
	found, viewErr := p.view.at(call.Path)
	earlier := call.Mounts
	call.Mounts, call.Unkept = nil, false
	for _, m := range found {
		if k := w.onDevice(mount.DeviceOf(m)); k != nil {
			call.Mounts = append(call.Mounts, k.ID)
		} else if fusemount.IsFUSE(m.FSType) && m.Source != emptySource {
			call.Unkept = true
		}
	}
	lost := w.all(func(k *kept) bool {
		before, concerned := hidings[k]
		return concerned && k.hidings != before || slices.Contains(earlier, k.ID)
	})
	if len(lost) > 0 && len(call.Mounts) == 0 {
		// Whatever is at the path may be a bind of the bare folder.
		_ = p.view.hide(func(m *mountinfo.Info) bool { return keep.Within(m.Mountpoint, call.Path) && m.Source != emptySource })
		if call.Mounts = earlier; len(earlier) == 0 {
			return call, cmp.Or(err, refuse("the daemon of %s ended during the call", lost[0].Path))
		}
		return call, err
	}
	if viewErr = cmp.Or(viewErr, p.view.export(call.Path)); err != nil {
		return call, err
	} else if viewErr != nil {
		return call, refuse("cannot pass the mount on to the node: %w", viewErr)
	}
	w.record(call, began)
	return call, nil
}

// record puts a call in force that has begun at some moment.
func (w *Wrapper) record(call Call, began supervise.Instant) {
	named := map[*kept]handoverFacts{}
	w.Update(func() {
		if at := w.inForce(call.Path); at >= 0 {
			call.Behind = w.calls[at].Behind
			w.calls[at] = call
		} else {
			w.calls = append(w.calls, call)
		}
		for _, k := range w.mounts {
			if !k.isOwned() && !slices.ContainsFunc(w.underWay, func(a *activity) bool { return keep.Within(k.Path, a.Path) }) {
				w.credit(k, call, began)
			}
			if k.serves(call) && k.Name == "" && call.Name != "" {
				k.Name = call.Name
				named[k] = k.handoverFacts
			}
		}
	})
	for k, facts := range named {
		k.note(facts)
	}
}

// credit notes which Stage calls stand behind a mount in a folder of the plugin's own. Of several that
// were under way as it was made, it may be any, until a Publish shows whose it is.
func (w *Wrapper) credit(k *kept, call Call, began supervise.Instant) {
	bound := func(volume string) bool {
		return slices.ContainsFunc(w.calls, func(c Call) bool { return c.Volume == volume && slices.Contains(c.Mounts, k.ID) })
	}
	for i, staged := range w.calls {
		switch has := slices.Contains(staged.Behind, k.ID); {
		case !staged.Stages || staged.Volume != call.Volume:
		case !has && (bound(call.Volume) || call.Stages && k.since > began):
			w.calls[i].Behind = append(slices.Clone(staged.Behind), k.ID)
		case has && !call.Stages && !bound(call.Volume):
			w.calls[i].Behind = slices.DeleteFunc(slices.Clone(staged.Behind), func(id string) bool { return id == k.ID })
		}
	}
}
