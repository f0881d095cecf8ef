package inplugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/volume"
)

// Config describes a Wrapper.
type Config struct {
	// Driver joins this wrapper to the mounts of the last.
	Driver   string
	StateDir StateDir
	// Command is the plugin's command line, and Socket the name of the file at which it listens for kubelet.
	Command []string
	Socket  string
	// Settings are those of new mounts.
	Settings keep.Settings
	Log      *slog.Logger
}

// Proxy stands between kubelet and the plugin, and has the Wrapper's Do and Undo make the calls that mount and unmount.
type Proxy interface {
	// Serve answers kubelet until the listener is closed.
	Serve(net.Listener)
	// Repeat sends a call to the plugin again. The error is ErrRemembered if that refuses it as made already.
	Repeat(context.Context, Call) error
}

// ErrRemembered says that only another run of the plugin would mount a volume again.
var ErrRemembered = errors.New("the plugin takes the volume for mounted")

// Wrapper runs a node plugin, and keeps its FUSE mounts.
type Wrapper struct {
	Config
	folder    driverFolder
	proxy     Proxy
	reaper    *proc.Reaper
	notifiers keep.Notifiers
	// volumes keeps the calls for one volume apart, be they kubelet's or repeats.
	volumes volume.Locks
	starts  pacer
	// nodeProc leads to the node's /proc once a holder has been there, which it has before any mount is kept.
	nodeProc string

	// Monitor protects the fields below, and all that they lead to.
	supervise.Monitor
	mounts []*kept
	// calls are in force, in their order. underWay has those of kubelet's that the plugin is working on.
	calls    []Call
	underWay []*activity
	// plugin is nil between two of its runs. restart says why the present one must give way.
	plugin  *plugin
	restart string
	// owed has the volumes without a kept mount whose calls the present plugin has yet to hear.
	owed map[string]bool
	// exits are the last of this process's children.
	exits []proc.Exit
	// endings wait for a holder. warned has the volumes of which kubelet has been told that they are not kept.
	endings []Ending
	warned  map[string]bool
	holder  holderLink
	// stopping says that the wrapper is on its way out, and retiring that its daemons are.
	stopping, retiring bool
	fatal              error
}

// NewWrapper takes over the reaping of children.
func NewWrapper(config Config) (*Wrapper, error) {
	w := &Wrapper{Config: config, folder: config.StateDir.driver(config.Driver), starts: newPacer(), warned: map[string]bool{}}
	if err := CheckDriver(config.Driver); err != nil {
		return nil, err
	}
	if err := w.folder.prepare(); err != nil {
		return nil, err
	}
	var err error
	w.reaper, err = proc.NewReaper(func(exit proc.Exit) {
		const remembered = 256
		w.Update(func() { w.exits = append(w.exits[max(0, len(w.exits)-remembered):], exit) })
	})
	w.notifiers = keep.NewNotifiers(w.reaper, config.Driver)
	return w, err
}

// PluginSocket is where the plugin really listens.
func (w *Wrapper) PluginSocket() string { return w.folder.path("plugin.sock") }

// Run returns the plugin's exit once that ends the container, or nil after the end of ctx.
func (w *Wrapper) Run(ctx context.Context, proxy Proxy) (*proc.Exit, error) {
	w.proxy = proxy
	if !w.takeOver(ctx) {
		return nil, ctx.Err()
	}
	listener, err := link.Listen(w.folder.wrapperSocket(), 0o600)
	if err != nil {
		return nil, err
	}
	go link.Accept(listener, func(c *link.Conn[message, message]) { w.acknowledge(conn{c}) })
	go w.forwardSignals()
	for brief := 0; ; {
		p, err := w.startPlugin()
		if err != nil {
			return nil, err
		}
		w.Await(ctx, func() bool { return p.exit != nil || w.restart != "" || w.fatal != nil })
		var exit *proc.Exit
		var again bool
		w.Update(func() {
			if exit, err = p.exit, w.fatal; exit != nil {
				w.restart = "its plugin " + exit.String()
				if brief++; p.started.Elapsed() > briefRun {
					brief = 0
				}
			}
			// A plugin that cannot run is left to kubelet, whose back-off and status people know.
			again = ctx.Err() == nil && err == nil && (exit == nil || len(w.mounts) > 0 && p.listener != nil && brief < mostBriefRuns)
		})
		if !again {
			w.leave(p)
			return exit, err
		}
		w.replace(p)
	}
}

const (
	briefRun      = time.Second
	mostBriefRuns = 3
)

// replace ends every daemon as at an unmount, and then the plugin.
func (w *Wrapper) replace(p *plugin) {
	w.Update(func() {
		w.Log.Warn("restarting the plugin", "reason", w.restart)
		w.plugin = nil
	})
	p.stopCalls()
	// Those that exit at once serve on for as long as another is saving.
	for _, due := range []func(*kept) bool{(*kept).saves, func(k *kept) bool { return k.run != nil }} {
		var runs []*run
		for _, k := range w.all(due) {
			r := supervise.View(&w.Monitor, func() *run { return k.run })
			runs = append(runs, r)
			r.giveWay()
		}
		w.Await(context.Background(), func() bool { return !slices.ContainsFunc(runs, func(r *run) bool { return !r.over }) })
	}
	w.endPlugin(p)
}

func (w *Wrapper) forwardSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2)
	for received := range signals {
		number, known := received.(unix.Signal)
		if p := supervise.View(&w.Monitor, func() *plugin { return w.plugin }); known && p != nil {
			_ = p.first.Signal(number) // It may have exited.
		}
	}
}

func (w *Wrapper) acknowledge(c conn) {
	defer c.Close()
	question, fds, err := c.receive()
	link.CloseAll(fds...)
	k := supervise.View(&w.Monitor, func() *kept { return w.find(func(k *kept) bool { return k.ID == question.Handover.ID }) })
	if err != nil || k == nil || question.Subject != subjectAcknowledge {
		c.answer(message{}, cmp.Or(err, errors.New("that mount has ended")))
		return
	}
	var paths []string
	for _, path := range question.Paths {
		paths = append(paths, string(path))
	}
	ctx, cancel := context.WithTimeout(context.Background(), keep.RelayPatience)
	defer cancel()
	count, err := k.core.Acknowledge(ctx, paths)
	k.core.AtRisk.Refresh()
	k.refresh()
	w.awaitNoted(ctx)
	c.answer(message{Count: count}, err)
}

// find returns the first mount for which a condition holds, or nil. It runs under the monitor.
func (w *Wrapper) find(holds func(*kept) bool) *kept {
	if at := slices.IndexFunc(w.mounts, holds); at >= 0 {
		return w.mounts[at]
	}
	return nil
}

// all returns those for which it holds.
func (w *Wrapper) all(holds func(*kept) bool) []*kept {
	return supervise.View(&w.Monitor, func() []*kept {
		return slices.DeleteFunc(slices.Clone(w.mounts), func(k *kept) bool { return !holds(k) })
	})
}

// onDevice returns the kept mount with a device number, or nil.
func (w *Wrapper) onDevice(device uint64) *kept {
	return supervise.View(&w.Monitor, func() *kept { return w.find(func(k *kept) bool { return k.Device == device }) })
}
