package inplugin

import (
	"errors"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// point answers the calls of a plugin's processes about one folder.
type point struct {
	*Wrapper
	by     *plugin
	target launch.Target
}

// Mount joins a daemon to the kept mount at its folder, which it makes if there is none.
func (p point) Mount(call launch.MountCall) error {
	path := p.target.Canonical
	k := supervise.View(&p.Monitor, func() *kept { return p.find(func(k *kept) bool { return k.Path == path }) })
	if k == nil {
		var err error
		if k, err = p.begin(call); err != nil {
			p.Log.Warn("a mount is not kept", "path", path, "reason", err)
			return launch.ErrLeftToKernel
		}
	}
	return k.join(p.by, call)
}

func (p point) begin(call launch.MountCall) (*kept, error) {
	if unfit := p.describe(p.by, call).mounted.Unfit; unfit != "" {
		return nil, errors.New(unfit)
	}
	if !p.awaitHolder(p.by.calls) {
		return nil, errNoHolder
	}
	facts := handoverFacts{Path: p.target.Canonical, Options: call.Options, Settings: p.Settings}
	facts.Standing = supervise.View(&p.Monitor, func() bool { return len(p.underWay) == 0 })
	answer, fds, err := ask(p.StateDir.holderSocket(), message{Subject: subjectMount, Driver: p.Driver, Handover: facts})
	if err != nil {
		return nil, err
	}
	made, err := receiveHandover(answer, fds)
	if err != nil {
		return nil, err
	}
	k, err := p.keep(made, false)
	if err == nil {
		// A mount that reached the node first would be left dead by a kill now.
		p.awaitNoted(p.by.calls)
		k.note(made.handoverFacts)
	}
	return k, err
}

var errNoHolder = errors.New("no holder of Belay's runs on this node")

// Remount changes what it would without Belay.
func (point) Remount(bool) error { return launch.ErrLeftToKernel }

// Unmount lets a kept mount leave the node only where kubelet has asked for that.
func (p point) Unmount(flags int) error {
	path, k := p.target.Canonical, p.onDevice(p.target.Device)
	var asked, released bool
	var serving *run
	p.Update(func() {
		asked = slices.ContainsFunc(p.underWay, func(a *activity) bool { return a.undoes && keep.Within(path, a.Path) })
		switch own := p.find(func(k *kept) bool { return k.Path == path }); {
		case own == nil:
		case own.Ending:
			own.released, released = own.drained, own.drained
		case own != k || p.retiring:
		case own.Established && !own.isUsed() && !slices.ContainsFunc(p.underWay, own.isFor):
			own.end()
			own.shown, own.released, released = false, true, true
		default:
			own.hide()
			serving = own.run
		}
	})
	if released {
		// The ending goes on from here, and may take the mount away first.
		return p.by.view.hide(func(m *mountinfo.Info) bool {
			return m.Mountpoint == path && (m.Source == emptySource || k != nil && mount.DeviceOf(m) == p.target.Device)
		})
	}
	if k == nil {
		return p.by.view.unmount(p.target, flags)
	}
	if serving != nil {
		defer serving.giveWay()
	}
	// MNT_FORCE would end the mount for the application too.
	if asked {
		if err := p.by.view.unmount(p.target, flags&^unix.MNT_FORCE); !errors.Is(err, launch.ErrLeftToKernel) {
			return err
		}
	}
	return p.by.view.inside(func() error { return mount.Detach(path) })
}
