package inplugin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

// session serves one wrapper, once the last has gone, and returns why it has ended.
func (h *Holder) session(c conn, name string) error {
	var d *heldDriver
	h.Await(context.Background(), func() bool {
		if h.drivers[name] == nil {
			h.drivers[name] = &heldDriver{folder: h.StateDir.driver(name), mounts: map[string]*heldMount{}, socketDir: -1, endStandBy: func() {}}
		}
		d = h.drivers[name]
		free := !d.taken
		d.taken = true
		return free
	})
	d.endStandBy()
	defer h.Update(func() {
		d.taken, d.covered = false, false
		h.beginStandBy(d)
	})
	if err := h.welcome(c, d); err != nil {
		return err
	}
	h.Log.Info("a wrapper is here", "driver", name)
	for {
		next, fds, err := c.receive()
		if err == nil {
			h.Update(func() { err = h.hear(d, next, fds) })
		}
		if err == nil && next.Subject == subjectCondition {
			err = c.send(message{Subject: subjectNoted})
		}
		if err != nil {
			return err
		}
	}
}

// welcome sends all that the holder has. Only a session or a stand-by changes that, so it needs no lock.
func (h *Holder) welcome(c conn, d *heldDriver) error {
	for _, m := range d.mounts {
		if err := c.send(message{Subject: subjectHandover, Handover: m.handoverFacts}, m.fds...); err != nil {
			return err
		}
	}
	processes, err := unix.Open("/proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /proc: %w", err)
	}
	defer link.CloseAll(processes)
	return c.send(message{Subject: subjectWelcome, condition: condition{Calls: d.calls}}, processes)
}

// hear takes over the descriptors, and runs under the monitor.
func (h *Holder) hear(d *heldDriver, m message, fds []int) error {
	switch {
	case h.closed:
		link.CloseAll(fds...)
		return errors.New("this holder is exiting")
	case m.Subject == subjectHandover:
		received, err := receiveHandover(m, fds)
		if err == nil && d.mounts[received.ID] == nil {
			d.mounts[received.ID] = &heldMount{handover: received}
		} else {
			received.drop()
		}
		return err
	case m.Subject == subjectSocket && len(fds) == 1:
		link.CloseAll(d.socketDir)
		d.socketDir, d.socket = fds[0], filepath.Join(link.Path(fds[0]), filepath.Base(m.Socket))
		return nil
	case m.Subject == subjectCondition:
		h.note(d, m.condition)
	}
	link.CloseAll(fds...)
	return nil
}

func (h *Holder) note(d *heldDriver, now condition) {
	for id, m := range d.mounts {
		at := slices.IndexFunc(now.Mounts, func(news mountNews) bool { return news.Facts.ID == id })
		if at < 0 {
			m.drop()
			delete(d.mounts, id)
			continue
		}
		m.handoverFacts, m.status = now.Mounts[at].Facts, now.Mounts[at].Status
		h.report(d, m)
	}
	for _, ending := range now.Endings {
		h.reportEnding(d, ending)
	}
	for _, call := range now.Calls {
		told := func(old Call) bool { return old.Unkept && old.Path == call.Path }
		if call.Unkept && !call.Stages && !slices.ContainsFunc(d.calls, told) {
			h.Reporter.Unkept(d.folder.name, call.Name, call.Path)
		}
	}
	d.calls, d.covered = now.Calls, !now.Leaving
}
