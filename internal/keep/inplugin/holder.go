package inplugin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
)

// HolderConfig describes a Holder.
type HolderConfig struct {
	StateDir StateDir
	Log      *slog.Logger
	// Reporter hears what people should. Its methods must not block, or call the Holder.
	Reporter Reporter
}

// Reporter passes news of wrapped volumes on.
type Reporter interface {
	// Changed gets the zero Mount as before for one that is new to this holder.
	Changed(before, now Mount)
	// Ended gets the rescue folder's path on the node.
	Ended(driver string, ending Ending)
	// Unkept tells of a call that has made a FUSE mount which is not kept.
	Unkept(driver, name, path string)
}

// Holder keeps a copy of the mounts of a node's wrapped drivers. It must be in the node's PID namespace.
type Holder struct {
	HolderConfig
	listener  *net.UnixListener
	notifiers keep.Notifiers

	// Monitor protects the fields below, and each driver.
	supervise.Monitor
	drivers map[string]*heldDriver
	// closed says that this holder is about to exit, and notes nothing more.
	closed bool
}

// heldDriver is what the holder has of one driver.
type heldDriver struct {
	folder driverFolder
	mounts map[string]*heldMount
	calls  []Call
	// socket leads to where kubelet looks for the plugin, through the descriptor socketDir.
	socket    string
	socketDir int
	// taken says that a wrapper is connected, and covered that it has all the mounts and means to stay.
	taken, covered bool
	// endStandBy returns once the lock is free.
	endStandBy func()
}

type heldMount struct {
	handover
	status Status
	// reported is what the Reporter has last heard.
	reported Mount
}

// Hold listens for wrappers. It takes over the reaping of children.
func Hold(ctx context.Context, config HolderConfig) (*Holder, error) {
	top := string(config.StateDir)
	err := os.MkdirAll(top, 0o700)
	if err == nil {
		// A second holder would take the socket from one that may have the only copy of a mount.
		_, err = keep.Lock(ctx, filepath.Join(top, "holder.lock"))
	}
	if err != nil {
		return nil, fmt.Errorf("claim the state folder (see --state-dir): %w", err)
	}
	listener, err := link.Listen(config.StateDir.holderSocket(), 0o600)
	if err != nil {
		return nil, err
	}
	h := &Holder{HolderConfig: config, listener: listener, notifiers: keep.OnlyNotifiers(top), drivers: map[string]*heldDriver{}}
	go link.Accept(listener, func(c *link.Conn[message, message]) { h.serve(conn{c}) })
	return h, nil
}

func (h *Holder) serve(c conn) {
	defer c.Close()
	first, fds, err := c.receive()
	if link.CloseAll(fds...); err == nil && first.Subject != subjectStatus {
		err = CheckDriver(first.Driver)
	}
	switch {
	case err != nil:
		c.answer(message{}, err)
	case first.Subject == subjectStatus:
		c.answer(message{Drivers: supervise.View(&h.Monitor, h.allNews)}, nil)
	case first.Subject == subjectMount:
		made, err := newHandover(h.StateDir.driver(first.Driver), first.Handover)
		c.answer(message{Subject: subjectHandover, Handover: made.handoverFacts}, err, made.fds...)
		made.drop()
	case first.Subject == subjectHello:
		h.Log.Info("a wrapper has left", "driver", first.Driver, "reason", h.session(c, first.Driver))
	default:
		c.answer(message{}, fmt.Errorf("this holder does not know the subject %q", first.Subject))
	}
}

func (h *Holder) allNews() map[string][]mountNews {
	all := map[string][]mountNews{}
	for name, d := range h.drivers {
		for _, m := range d.mounts {
			all[name] = append(all[name], mountNews{m.handoverFacts, m.status})
		}
		slices.SortFunc(all[name], func(a, b mountNews) int { return cmp.Compare(a.Facts.Path, b.Facts.Path) })
	}
	return all
}

// Driver is how a wrapped driver stands on the node.
type Driver struct {
	Name string
	// Up says that its wrapper is connected.
	Up     bool
	Mounts []Mount
	// Unkept counts its volumes with a FUSE mount that is not kept.
	Unkept int
}

// Drivers describes those that have a wrapper or a kept mount.
func (h *Holder) Drivers() []Driver {
	return supervise.View(&h.Monitor, func() (all []Driver) {
		for name, d := range h.drivers {
			driver, unkept := Driver{Name: name, Up: d.taken}, map[string]bool{}
			for _, m := range d.mounts {
				driver.Mounts = append(driver.Mounts, h.StateDir.describe(name, mountNews{m.handoverFacts, m.status}))
			}
			for _, call := range d.calls {
				if call.Unkept {
					unkept[call.Volume] = true
				}
			}
			if driver.Unkept = len(unkept); driver.Up || len(driver.Mounts) > 0 {
				all = append(all, driver)
			}
		}
		return all
	})
}

// report runs under the monitor.
func (h *Holder) report(d *heldDriver, m *heldMount) {
	now := h.StateDir.describe(d.folder.name, mountNews{m.handoverFacts, m.status})
	h.Reporter.Changed(m.reported, now)
	m.reported = now
}

func (h *Holder) reportEnding(d *heldDriver, ending Ending) {
	ending.Rescue = h.StateDir.absolute(ending.Rescue)
	h.Reporter.Ended(d.folder.name, ending)
}

// Close returns once every mount would outlive this holder. If ctx ends first, it rescues what their journals hold.
func (h *Holder) Close(ctx context.Context) {
	h.Await(ctx, func() bool {
		h.closed = !slices.ContainsFunc(slices.Collect(maps.Values(h.drivers)), func(d *heldDriver) bool {
			return !d.covered && (d.taken || len(d.mounts) > 0)
		})
		return h.closed
	})
	h.Update(func() { h.closed = true })
	h.Await(context.Background(), func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(h.drivers)), func(d *heldDriver) bool { return !d.taken && len(d.mounts) > 0 })
	})
	_ = h.listener.Close()
}
