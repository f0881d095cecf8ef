package inplugin

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// join answers a daemon's call of mount(2) with the socket of a run.
func (k *kept) join(by *plugin, call launch.MountCall) error {
	// The plugin may mount anew by itself, or a slow daemon may come after its successor.
	if serving := supervise.View(k.Monitor, func() *run {
		if k.run != nil && k.run.taken && k.run.open {
			return k.run
		}
		return nil
	}); serving != nil {
		serving.giveWay()
	}
	for {
		var r *run
		k.AwaitFor(by.calls, keep.DefaultUnmountTimeout, func() bool {
			if k.run != nil && k.run.by == by && k.run.open && !k.run.taken {
				r = k.run
			}
			return r != nil || k.gone || k.retired
		})
		if r == nil {
			return errors.New("the mount at " + k.Path + " takes no daemon now")
		}
		if taken, err := r.take(call); taken || err != nil {
			return err
		}
	}
}

// take makes a daemon this run's, unless the run has another or has ended.
func (r *run) take(call launch.MountCall) (taken bool, err error) {
	r.joining.Lock()
	defer r.joining.Unlock()
	if supervise.View(r.Monitor, func() bool { return !r.open || r.taken }) {
		return false, nil
	}
	if err := call.Give(r.socket); err != nil {
		return false, err
	}
	daemon := r.w.describe(r.by, call)
	if daemon.mounted.Unfit != "" { // It will not serve, and may be too dead to say where the cache is.
		daemon.queue = supervise.View(r.Monitor, func() daemons.Queue { return r.Queue })
	}
	if daemon.mounted.Inheritance, err = r.mender.Inheritance(daemon.queue, time.Duration(supervise.Now())-time.Since(daemon.mounted.Started)); err != nil {
		r.log.Warn("files that wait for their upload may look empty or old afterwards", "error", err)
	}
	link.CloseAll(r.socket)
	r.Update(func() {
		r.socket, r.taken, r.daemon = -1, true, daemon
		r.mountedBy, r.Daemon, r.Queue = r.by, cmp.Or(call.Program, "the daemon"), daemon.queue
	})
	r.tell(launch.Notice{Mounted: &daemon.mounted})
	var ending bool
	var own handover
	defer own.drop()
	if !r.Await(r.told, func() bool {
		if ending = r.Ending; r.progress.Attached > r.attached && !r.gone {
			own, err = r.duplicate()
		}
		return own.fds != nil
	}) {
		return true, errors.New("the mount at " + r.Path + " has refused this daemon")
	}
	if err := r.by.view.hide(r.isAtPath); err != nil {
		return true, err
	}
	if ending { // The mount refuses calls by now.
		err = r.by.view.showEmpty(r.Path, r.Options)
	} else {
		err = r.by.view.show(r.Path, fusemount.Aside(own.fds[handoverAside]))
	}
	if err != nil {
		return true, err
	}
	r.Update(func() { r.shown = true })
	call.Succeed()
	return true, nil
}

// is says whether a mount inside is this one, or stands for it.
func (k *kept) is(m *mountinfo.Info) bool {
	return mount.DeviceOf(m) == k.Device || m.Source == emptySource && m.Mountpoint == k.Path
}

func (k *kept) isAtPath(m *mountinfo.Info) bool { return m.Mountpoint == k.Path && k.is(m) }

// describe learns what it can of a daemon while that waits for its mount.
func (w *Wrapper) describe(by *plugin, call launch.MountCall) daemonProcess {
	process, _ := proc.Inspect(proc.OfThread(call.PID)) // If it has died, its socket says so.
	age := process.Age()
	found := daemonProcess{server: process.ID, libfuse: supervise.UsesLibfuse(process.PID)}
	named := proc.Names(process.PID, call.Path)
	w.Update(func() {
		// One that is started for a mount is younger than the call that asks for that.
		older := len(w.underWay) > 0 && !slices.ContainsFunc(w.underWay, func(a *activity) bool { return a.began.Elapsed() >= age })
		found.shared = process.PID == by.server || process.PID == by.first.PID || !named && older
	})
	daemon := daemons.Identify(call.Options.Subtype, call.Program, nil)
	// The settings of a shared process are not in its command line.
	if found.shared && daemon.Traits().Durable == daemons.AtLastClose {
		found.mounted.Unfit = "one process of " + string(daemon.Kind) + " serves more than this mount, so its write cache cannot be found"
		return found
	} else if found.shared {
		daemon = daemons.Daemon{}
	}
	queue, unknown := daemon.FindQueue(call.PID, call.Options.Source)
	found.queue = queue
	found.mounted = launch.Mounted{Options: call.Options, Traits: daemon.RelayTraits(), Started: time.Now().Add(-age), QuickExit: daemon.QuickExit()}
	found.mounted.Traits.Linger = queue.Linger()
	// Without its queue, a write cache would pass for the store.
	if refusal := cmp.Or(daemon.Refusal(queue, unknown), unknown); refusal != nil {
		found.mounted.Unfit = refusal.Error()
	}
	return found
}
