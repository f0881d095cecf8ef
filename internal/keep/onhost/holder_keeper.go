package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

// supervise starts a supervisor where the hand-over says that the last one stood. It runs under the monitor.
func (h *holder) supervise() {
	h.progress = keep.Progress{
		LastExit: h.hand.LastExit, DownSince: h.hand.DownSince, Failures: h.hand.Failures,
		LastPause: h.hand.LastPause, LastStart: h.hand.LastDaemonStart,
	}
	h.supervisor = keep.Supervise(keep.Config{
		Monitor: &h.Monitor, Keeper: h, Launcher: h.launcher, Name: h.hand.Daemon.name(), Settings: h.settings,
		UnmountTimeout: keep.DefaultUnmountTimeout, Folder: string(h.folder), Log: h.log.With("mountpoint", h.mountpoint),
	}, h.progress)
}

func (h *holder) Situation() keep.Situation {
	now := keep.Situation{
		Established: h.hand.Established, OnTrial: h.onTrial, EndBy: h.hand.EndBy,
		CanLaunch: !h.yielding && (h.hand.EndBy == 0 || supervise.Now() < h.hand.EndBy),
	}
	if h.relay != nil {
		now.Relay, now.Access = h.relay, h.hand.Mount.Options.Access()
	}
	return now
}

func (h *holder) Progressed(now keep.Progress) {
	before := h.progress
	h.progress = now
	h.hand.LastExit, h.hand.DownSince, h.hand.Failures = now.LastExit, now.DownSince, now.Failures
	h.hand.LastPause, h.hand.LastDaemonStart = now.LastPause, now.LastStart
	switch {
	case now.Failed != nil:
		h.fail(failureOf(*now.Failed))
	case now.Serving && !before.Serving:
		h.settleInputs()
		h.hand.Established, h.onTrial = true, false
	case now.Waiting != nil && h.placeholder != nil && !h.closing:
		options := now.Waiting.Options
		if !h.hand.RealPath {
			options.Source = now.Waiting.Daemon.ShownSource(options.Source)
		}
		options.Source = cmp.Or(h.hand.Source, options.Source)
		go h.mountForReal(h.placeholder, options)
		h.placeholder, h.mounting = nil, true
	case now.Withdrawals > before.Withdrawals:
		h.yielding = true
		go h.followDaemon()
	}
}

func failureOf(ended launch.Ended) error {
	if ended.Output == "" {
		return errors.New(ended.Exit)
	}
	return fmt.Errorf("%s; the daemon said:\n%s", ended.Exit, ended.Output)
}

// holdPlace makes callers wait for the first daemon.
func (h *holder) holdPlace() (err error) {
	if err := checkMountpoint(h.mountpoint); err != nil {
		return err
	}
	h.noteRemains()
	h.records.Flush(helperPatience)
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	if h.placeholder, err = fusemount.HoldPlace(ctx, h.reaper, h.mountpoint); err != nil {
		_ = h.folder.remove(h.reaper) // What stays is harmless, and the first error is the one to read.
	}
	return err
}

// mountForReal runs without the monitor, because the reaper may have to report fusermount's exit.
func (h *holder) mountForReal(placeholder *fusemount.Placeholder, options fusemount.Options) {
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	device, identity, err := placeholder.Replace(ctx, h.reaper, options)
	h.Update(func() {
		if h.mounting = false; err != nil {
			h.fail(err)
			return
		}
		h.hand.Mount, h.files.device = &mounted{Identity: identity, Options: options}, device
		h.noteRemains()
		h.publish() // The foreground should have the device before any caller depends on it.
	})
}

// followDaemon unmounts because the daemon has. If the kernel refuses, another daemon goes on. If a
// bind mount elsewhere has the file system too, it ends with that, as it would without Belay.
func (h *holder) followDaemon() {
	defer h.Update(func() { h.yielding = false })
	hand, files := h.current()
	if where, _ := locate(hand, files.device); where != visible {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	if err := fusemount.Unmount(ctx, h.reaper, hand.Mountpoint); err != nil {
		h.log.Warn("the daemon has unmounted, but the mount stays, with another daemon", "reason", err)
		return
	}
	h.log.Info("the daemon has ended its mount", "mountpoint", h.mountpoint)
	// An ending that has nothing to store is over by then, and needs no other daemon.
	supervise.AwaitClosed(h.ended, time.Second)
}

// settleInputs lets go of the pipes and the terminal, once a daemon has shown that it has read enough.
func (h *holder) settleInputs() {
	var inputs []launch.Input
	var kept, spent []int
	for _, source := range h.sources() {
		input, needed := source.Settled()
		if needed {
			inputs = append(inputs, input)
		}
		if input.Open {
			kept = append(kept, source.FD)
		} else if source.FD >= 0 {
			spent = append(spent, source.FD)
		}
	}
	if h.hand.Inputs, h.files.inputs = inputs, kept; len(spent) > 0 {
		go func() {
			h.snapshot()                 // This waits for the update that is under way to publish.
			h.bulletins.Flush(time.Hour) // An earlier bulletin may name them.
			link.CloseAll(spent...)
		}()
	}
}

// sources pairs the inputs with their descriptors.
func (h *holder) sources() (sources []launch.Source) {
	fds := h.files.inputs
	for _, input := range h.hand.Inputs {
		source := launch.Source{Input: input, FD: -1}
		if input.Open {
			source.FD, fds = fds[0], fds[1:]
		}
		sources = append(sources, source)
	}
	return sources
}

func (h *holder) learnInput(grown launch.Input) {
	h.Update(func() {
		h.hand.Inputs = slices.Clone(h.hand.Inputs)
		for i, input := range h.hand.Inputs {
			if input.Number == grown.Number && input.Open {
				h.hand.Inputs[i] = grown
			}
		}
	})
}

func (h *holder) LoadQueue() (daemons.Queue, error) {
	hand, _ := h.snapshot()
	return hand.Queue, nil
}

func (h *holder) StoreQueue(queue daemons.Queue) error {
	h.Update(func() { h.hand.Queue = queue })
	return nil
}
