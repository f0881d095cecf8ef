package inplugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

// kept is one mount in a wrapper, and the keep.Keeper of its supervisor. The wrapper's monitor protects it.
type kept struct {
	*supervise.Monitor
	w *Wrapper
	handover
	log        *slog.Logger
	core       *keep.Core
	supervisor *keep.Supervisor
	mender     daemons.Mender
	// joining is held while the mount is put in the plugin's sight or taken out of it for a new daemon.
	joining sync.Mutex

	progress keep.Progress
	status   Status
	// stale says that the status is due to be asked for.
	stale bool
	// since is when this wrapper got it, and inherited says that an earlier one had it.
	since     supervise.Instant
	inherited bool
	// run is the latest. mountedBy is the plugin whose daemon has last mounted.
	run       *run
	mountedBy *plugin
	// shown says that the plugin has the mount at its path, and hidings how often it has lost that.
	shown   bool
	hidings int

	// endBy is the deadline of an ending.
	endBy supervise.Instant
	// drained says that the daemon has stored all that it will. It then stays until the plugin has
	// released the mount, as long as some call is awaited to have it do so.
	drained, released bool
	awaited           int
	// gone says that the mount has ended, and retired that it waits for the next wrapper.
	gone, retired bool
}

// keep takes over a hand-over, and keeps its mount from now on.
func (w *Wrapper) keep(h handover, inherited bool) (*kept, error) {
	const mostCrashes = 3
	if h.Crashes >= mostCrashes {
		h.drop()
		return nil, errors.New("it has made one relay after another fail")
	}
	k := &kept{Monitor: &w.Monitor, w: w, handover: h, log: w.Log.With("path", h.Path), stale: true, since: supervise.Now(), inherited: inherited}
	k.progress = keep.Progress{LastExit: h.LastExit, LastPause: h.LastPause, Failures: h.Failures, DownSince: cmp.Or(h.DownSince, supervise.Now())}
	supervised := make(chan struct{})
	defer close(supervised)
	core, err := h.startCore(w.folder, keep.CoreConfig{
		Relay: relay.Config{
			Proc: w.nodeProc, OfDaemon: w.isOfPlugin, Log: k.log,
			Events: func(event relay.Event) {
				<-supervised
				k.Update(func() { k.hear(event) })
			},
			AtRisk: func([]relay.FileStatus) { k.Update(func() { k.stale = true }) },
		},
		Notifiers: w.notifiers, Stopped: k.stopped,
	})
	if err != nil {
		h.drop()
		return nil, err
	}
	k.Update(func() {
		k.core, w.mounts = core, append(w.mounts, k)
		k.supervisor = keep.Supervise(keep.Config{
			Monitor: k.Monitor, Keeper: k, Launcher: k, Name: "the daemon", Settings: k.Settings,
			UnmountTimeout: keep.DefaultUnmountTimeout, Folder: w.folder.mount(k.Path), Log: k.log,
		}, k.progress)
		if k.Ending {
			k.end()
		}
	})
	go k.live()
	go k.watch()
	return k, nil
}

// stopped has the container restart after a relay's failure, since only the holder can free its callers.
func (k *kept) stopped(err error) {
	if err != nil {
		k.Update(func() {
			k.Crashes++
			k.w.fatal = cmp.Or(k.w.fatal, err)
		})
	}
}

func (k *kept) note(facts handoverFacts) {
	if err := k.w.folder.noteMount(facts); err != nil {
		k.log.Warn("if this mount dies whole, nobody will hear of it", "error", err)
	}
}

// isOfPlugin is relay.Config.OfDaemon. A call of the plugin's to a mount without a daemon may hold up
// the very call that would bring one.
func (w *Wrapper) isOfPlugin(pid uint32) (own, dying bool) {
	process := filepath.Join(w.nodeProc, strconv.FormatUint(uint64(pid), 10))
	namespace, _ := os.Readlink(filepath.Join(process, "ns/mnt")) // It may have exited.
	if supervise.View(&w.Monitor, func() bool { return w.plugin == nil || w.plugin.view.name != namespace }) {
		return false, false
	}
	// A process gives up its memory, and with it its program, before it closes its files.
	_, err := os.Readlink(filepath.Join(process, "exe"))
	return true, err != nil
}

func (k *kept) hear(event relay.Event) {
	if k.stale = true; event.Kind == relay.EventUnmounted && !k.Ending {
		k.sever("somebody has aborted its FUSE connection")
	}
	k.supervisor.Hear(event)
}

func (k *kept) Situation() keep.Situation {
	return keep.Situation{
		Established: k.Established, EndBy: k.endBy, Relay: coreOf{k.core.Relay, k}, Access: k.Options.Access(),
		CanLaunch: k.w.plugin != nil && k.w.restart == "" && !k.w.retiring && !k.drained,
	}
}

func (k *kept) Progressed(now keep.Progress) {
	if now.Served > k.progress.Served && k.Established {
		k.Restarts++
		k.Pause += now.LastPause
	}
	k.progress, k.Established = now, k.Established || now.Serving
	k.LastPause, k.LastExit, k.Failures, k.DownSince = now.LastPause, now.LastExit, now.Failures, now.DownSince
	k.status.Serving, k.status.Unfinished = now.Serving, now.Unfinished
}

// coreOf is a kept mount's keep.Relay.
type coreOf struct {
	*relay.Relay
	of *kept
}

func (c coreOf) Account(ctx context.Context, abandon bool) (keep.Losses, error) {
	facts := supervise.View(c.of.Monitor, func() handoverFacts { return c.of.handoverFacts })
	last, _, err := keep.Account(ctx, c.Relay, c.of.w.folder.rescue(facts), abandon)
	return keep.LossesOf(last), err
}

// watch keeps the status up to date. It sleeps while the mount serves and holds nothing.
func (k *kept) watch() {
	const every = time.Second
	for ended := false; !ended; time.Sleep(every) {
		k.Await(context.Background(), func() bool {
			ended = k.gone || k.retired
			return ended || k.stale || !k.progress.Serving || len(k.status.Relay.Files)+k.status.Relay.UndurableChanges+k.status.UploadsCount > 0
		})
		k.refresh()
	}
}

func (k *kept) refresh() {
	var last Status
	var queue daemons.Queue
	k.Update(func() { last, queue, k.stale = k.status, k.Queue, false })
	now := last.observe(k.core)
	uploads, _ := queue.Pending() // The journal has those files too.
	k.Update(func() {
		k.status.Relay, k.status.LostCount = now.Relay, now.LostCount
		k.status.Uploads, k.status.UploadsCount = uploads[:min(listed, len(uploads))], len(uploads)
	})
}

// The rest of this file runs under the monitor.

// isFor says whether a call has made this mount, or one of its binds, or is about to.
func (k *kept) isFor(a *activity) bool { return !a.undoes && k.serves(a.Call) }

func (k *kept) serves(call Call) bool {
	return keep.Within(k.Path, call.Path) || slices.Contains(call.Mounts, k.ID) || slices.Contains(call.Behind, k.ID)
}

// users returns the calls in force that the mount serves, but for those that the plugin is undoing.
func (k *kept) users() []Call {
	return slices.DeleteFunc(slices.Clone(k.w.calls), func(call Call) bool { return !k.isUsedBy(call) })
}

func (k *kept) isUsed() bool { return slices.ContainsFunc(k.w.calls, k.isUsedBy) }

func (k *kept) isUsedBy(call Call) bool {
	return k.serves(call) && !slices.ContainsFunc(k.w.underWay, func(a *activity) bool { return a.undoes && a.Path == call.Path })
}

func (k *kept) isOfVolume(volume string) bool {
	return slices.ContainsFunc(k.w.calls, func(call Call) bool { return call.Volume == volume && k.serves(call) })
}

// concerns says whether a call may use the mount. Any may use one that lies in a folder of the
// plugin's own, and none one that was made for another pod.
func (k *kept) concerns(call Call) bool {
	owner, owned := k.owner()
	return k.serves(call) || owner.Stages && owner.Volume == call.Volume || !owned && k.isUsed()
}

// owner returns the call in force at whose path the mount lies. There is none for one in a folder of the plugin's own.
func (k *kept) owner() (call Call, owned bool) {
	if at := slices.IndexFunc(k.w.calls, func(call Call) bool { return keep.Within(k.Path, call.Path) }); at >= 0 {
		return k.w.calls[at], true
	}
	return Call{}, false
}

func (k *kept) isOwned() bool {
	_, owned := k.owner()
	return owned
}

// saves says that its daemon may take long to exit.
func (k *kept) saves() bool {
	return k.run != nil && k.run.taken && !k.run.over && !k.run.daemon.mounted.QuickExit
}

// steady says that the plugin finds the mount as kubelet's calls have left it.
func (k *kept) steady() bool {
	return k.shown && k.progress.Serving && !k.Ending && k.run != nil && !k.run.repeating
}

func (k *kept) hide() {
	k.shown = false
	k.hidings++
}
