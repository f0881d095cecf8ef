package inplugin

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/relay"
)

// Without a relay nothing frees a mount's callers. Among them may be processes of the plugin, whose
// container could then not end, and so not start again. So the holder runs relays with no daemon
// from the moment that a wrapper is gone.

// standByEvery is how often the holder looks at those relays, and at whether a wrapper is still to come.
const standByEvery = 500 * time.Millisecond

// beginStandBy runs under the monitor.
func (h *Holder) beginStandBy(d *heldDriver) {
	ctx, cancel := context.WithCancel(context.Background())
	var standing sync.WaitGroup
	d.endStandBy = func() {
		cancel()
		standing.Wait()
	}
	for _, m := range d.mounts {
		if m.DownSince == 0 {
			m.DownSince, m.LastExit = supervise.Now(), "its plugin's container ended"
		}
		m.status.Serving, m.status.DaemonPID = false, 0
	}
	standing.Go(func() {
		for supervise.View(&h.Monitor, func() bool { return len(d.mounts) > 0 }) && ctx.Err() == nil {
			if err := h.standBy(ctx, d); err != nil && ctx.Err() == nil {
				h.Log.Error("cannot stand by for a wrapper", "driver", d.folder.name, "error", err)
				supervise.Sleep(ctx, supervise.MaxDelay)
			}
			h.Update(func() {
				if h.closed && ctx.Err() == nil {
					clear(d.mounts) // Those that are left have no relay here to rescue anything.
				}
			})
		}
	})
}

// standBy returns when ctx ends, no mount is left, or the holder has closed.
func (h *Holder) standBy(ctx context.Context, d *heldDriver) error {
	closed := func() bool { return h.closed }
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	go func() {
		h.Await(waiting, closed)
		stopWaiting()
	}()
	lock, err := keep.Lock(waiting, d.folder.lock())
	if err != nil {
		return err
	}
	defer link.CloseAll(lock)
	cores := map[*heldMount]*keep.Core{}
	for _, m := range d.mounts {
		log := h.Log.With("role", "stand-by", "path", m.Path)
		stopped := func(err error) {
			if err != nil {
				log.Error("a mount has no relay here, and ends if its wrapper is not back in time", "error", err)
			}
		}
		cores[m], err = m.startCore(d.folder, keep.CoreConfig{Relay: relay.Config{Log: log}, Notifiers: h.notifiers, Stopped: stopped})
		stopped(err)
	}
	defer func() {
		for _, core := range cores {
			if core != nil {
				core.Stop(false)
			}
		}
	}()
	for last := false; !last && len(d.mounts) > 0; {
		if last = h.AwaitFor(ctx, standByEvery, closed); ctx.Err() != nil {
			break
		}
		h.review(d, cores, last)
	}
	return nil
}

// review reports on each mount, and ends those that no wrapper will come back for.
func (h *Holder) review(d *heldDriver, cores map[*heldMount]*keep.Core, last bool) {
	var severed string
	if last {
		severed = "Belay's holder had to exit while the plugin was away"
	} else if d.isUnwrapped() {
		severed = "its plugin has started without Belay's wrapper"
	}
	for m, core := range cores {
		status, severed := m.status, severed
		if core != nil {
			status = status.observe(core)
		}
		// Only the end of the mount frees the callers that no relay answers.
		if !status.Relay.GaveUp && m.DownSince.Elapsed() > 2*m.Settings.GiveUp+relay.SavePatience {
			severed = cmp.Or(severed, "its plugin is away, and Belay's holder cannot use its state")
		}
		h.Update(func() {
			m.status = status
			h.report(d, m)
		})
		inUse := severed == "" && !status.Relay.GaveUp || mountedOnNode(m.Device)
		if severed == "" && inUse {
			continue
		}
		ending := abandon(core, d.folder, m.handoverFacts)
		if inUse {
			ending.Severed = severed
		}
		if core != nil {
			core.Stop(false)
		}
		delete(cores, m)
		d.folder.forgetMount(m.Path)
		h.Update(func() {
			h.reportEnding(d, ending)
			m.drop()
			if delete(d.mounts, m.ID); len(d.mounts) == 0 {
				d.calls = nil
			}
		})
	}
}

// isUnwrapped says that something answers at the plugin's socket. A wrapper listens there only once
// it has the lock, which the caller has.
func (d *heldDriver) isUnwrapped() bool {
	socket, err := net.DialTimeout("unix", d.socket, time.Second)
	if err == nil {
		_ = socket.Close()
	}
	return err == nil
}

// mountedOnNode is true also if that cannot be known.
func mountedOnNode(device uint64) bool {
	table, err := mount.ReadOf(1)
	return err != nil || slices.ContainsFunc(table, func(m mount.Mount) bool { return m.Device == device })
}
