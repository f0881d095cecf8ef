package inplugin

import (
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// awaitMounts waits for the daemons that a call has started. Some plugins answer before theirs has mounted.
func (w *Wrapper) awaitMounts(ctx context.Context, p *plugin, call Call) error {
	ctx, cancel := context.WithTimeout(ctx, w.Settings.StartTimeout)
	defer cancel()
	if err := w.awaitMountCall(ctx, p, call); err != nil {
		return err
	}
	for _, k := range w.all(func(k *kept) bool { return keep.Within(k.Path, call.Path) && !k.Established }) {
		if w.Await(ctx, func() bool { return k.Established || k.gone }); !supervise.View(&w.Monitor, func() bool { return k.Established }) {
			return refuse("the daemon of %s has mounted, and does not serve", k.Path)
		}
	}
	return nil
}

// awaitMountCall returns once something is mounted at a call's path, or nothing is going to be.
func (w *Wrapper) awaitMountCall(ctx context.Context, p *plugin, call Call) error {
	const (
		interval = 50 * time.Millisecond
		// One look misses a process that is starting a program, or the child of one that has just exited.
		stageLooks = 3
		// A Stage may well mount nothing. A Publish that has left a bare folder is worth a longer wait.
		publishLooks = int(2 * time.Second / interval)
	)
	isFor := func(process proc.Process) bool {
		return proc.Names(process.PID, call.Path) || proc.HasInEnvironment(process.PID, call.Path)
	}
	var started bool
	for misses := 0; ; {
		if found, err := p.view.at(call.Path); err != nil || len(found) > 0 {
			return nil //nolint:nilerr // The caller asks the view again.
		}
		if misses++; slices.ContainsFunc(w.butServing(), isFor) {
			started, misses = true, 0
		}
		bare := !call.Stages && p.view.isEmptyFolder(call.Path)
		if (misses < stageLooks || bare && misses < publishLooks) && supervise.Sleep(ctx, interval) {
			continue
		}
		switch {
		case started:
			return refuse("a process has been started for %s, and has not mounted there", call.Path)
		case bare:
			return refuse("nothing is mounted at %s, though %w", call.Path, ErrRemembered)
		}
		return nil
	}
}
