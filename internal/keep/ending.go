package keep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/report"
)

const (
	// endingTick is how often an ending looks at what no event reports.
	endingTick = 100 * time.Millisecond
	// exitGrace is how long a dismissed daemon has to exit before it gets SIGTERM.
	exitGrace = 500 * time.Millisecond
	// hungAfter is how long an ending waits for a daemon that has nothing left to store.
	hungAfter = 5 * time.Second
)

// beginEnding has the daemon store what it holds, and then ends every process. If that is
// under way already, the earlier deadline counts. The caller has mu.
func (h *holder) beginEnding(deadline supervise.Instant) {
	if h.hand.EndBy == 0 && h.relay != nil {
		h.relay.command(relayCommand{Verb: verbDrain})
	}
	if h.hand.EndBy == 0 || deadline < h.hand.EndBy {
		h.hand.EndBy = deadline
	}
	if h.closing {
		return
	}
	h.closing = true
	h.log.Info("unmounting", "mountpoint", h.mountpoint)
	go func() {
		h.turn <- struct{}{}
		err := h.drain()
		loss := h.loss()
		if err == nil {
			err = h.dismiss()
		}
		h.stopProcesses()
		h.output.Finish()
		if err = errors.Join(err, loss); err != nil {
			err = fmt.Errorf("%s is unmounted, but %w", h.mountpoint, err)
		}
		h.conclude(err)
	}()
}

// fail ends a holder whose first daemon did not come to serve. A nil cause stands for the
// daemon's exit, which is best told once it has been reaped. The caller has mu.
func (h *holder) fail(cause error) {
	h.abort(func(output string) error {
		hand, _ := h.snapshot()
		if cause == nil {
			cause = errors.New(hand.LastExit)
		}
		if output == "" {
			return cause
		}
		return fmt.Errorf("%w; the daemon said:\n%s", cause, output)
	})
}

// abandon ends a mount that has never served, and so holds nothing. The caller has mu.
func (h *holder) abandon() { h.abort(func(string) error { return nil }) }

func (h *holder) abort(explain func(daemonOutput string) error) {
	if h.closing {
		return
	}
	h.closing, h.duty = true, keepNeither
	go func() {
		h.await(2*helperPatience, func() bool { return !h.mounting })
		h.stopProcesses()
		h.conclude(explain(h.output.Finish()))
	}()
}

// drain waits until every file is closed in the daemon and uploaded. The daemon is restarted
// as ever meanwhile.
func (h *holder) drain() error {
	began, told := supervise.Now(), false
	for {
		h.wake()
		drained := h.await(endingTick, func() bool { return h.relay != nil && h.relay.drained })
		hand, _ := h.snapshot()
		var unfinished error
		if !drained {
			switch status, err := h.view.Load().relay.status(); {
			case err != nil:
				unfinished = fmt.Errorf("recent writes may be lost: %w", err)
			case len(status.Files) > 0:
				unfinished = fmt.Errorf("the daemon did not store the writes to %s in time", DescribeFiles(status.Files))
			}
		}
		uploads, err := hand.Queue.Pending()
		if len(uploads) > 0 {
			err = fmt.Errorf("the daemon has not uploaded %s; its cache keeps them for the next mount", report.Enumerate(uploads))
		}
		unfinished = errors.Join(unfinished, err)
		if supervise.Now() > hand.EndBy || unfinished == nil && (drained || began.Elapsed() > hungAfter) {
			return unfinished
		}
		if !told && unfinished != nil && began.Elapsed() > time.Second {
			told = true
			h.log.Info("waiting for the daemon to store what it holds", "uploads", len(uploads),
				"timeout", (-hand.EndBy.Elapsed()).Round(time.Second))
		}
		if drained {
			time.Sleep(endingTick)
		}
	}
}

// loss reports the writes that the relay gave up on while draining.
func (h *holder) loss() error {
	hand, _ := h.snapshot()
	if hand.Loss == "" {
		return nil
	}
	if files := h.status().Files; len(files) > 0 {
		return fmt.Errorf("%s: %s", hand.Loss, DescribeFiles(files))
	}
	return errors.New(hand.Loss)
}

// dismiss tells the daemon that the mount is gone, and waits for its processes to exit. A
// daemon that Belay does not know may be uploading, so it gets all the time there is.
func (h *holder) dismiss() error {
	var run *daemonRun
	h.update(func() {
		h.duty = keepRelay
		if h.daemon != nil && h.daemon.stage >= stageGreeted && h.relay != nil {
			run = h.daemon
			h.relay.command(relayCommand{Verb: verbDismiss})
		}
	})
	if run == nil {
		return nil
	}
	// Each step begins the wait anew: the dismissal, the closed socket, the signal.
	step, dismissed, terminated := supervise.Now(), false, false
	var watch supervise.Activity
	for !h.await(endingTick, h.daemonGone) {
		h.wake()
		hand, _ := h.snapshot()
		// A script may go on to store what its daemon left.
		mayHoldData := hand.Kind == daemons.Unknown && slices.ContainsFunc(h.reaper.Descendants(ofDaemon), func(p proc.Process) bool {
			return !p.Exiting && (p.ID == run.process || p.PID == run.launched.Child.PID)
		})
		switch {
		case supervise.Now() > hand.EndBy && mayHoldData:
			return fmt.Errorf("%s had to be killed at the timeout: what it had not stored is lost", hand.Daemon.name())
		case supervise.Now() > hand.EndBy, !mayHoldData && step.Elapsed() > hungAfter:
			return nil
		case !dismissed && h.holds(func() bool { return run.dismissed }):
			step, dismissed = supervise.Now(), true
		case dismissed && !terminated && step.Elapsed() > exitGrace && (!mayHoldData || watch.QuietFor(h.reaper.Descendants(ofDaemon)) > hungAfter):
			step, terminated = supervise.Now(), true
			h.terminate(run.process)
		}
	}
	return nil
}

func (h *holder) daemonGone() bool { return len(h.reaper.Descendants(ofDaemon)) == 0 }

// terminate sends SIGTERM to the daemon, or to what it has left behind. While it runs, it may
// need its helpers to finish its work.
func (h *holder) terminate(daemon proc.ID) {
	targets := []proc.ID{}
	for _, process := range h.reaper.Descendants(ofDaemon) {
		if process.ID == daemon {
			targets = []proc.ID{daemon}
			break
		}
		targets = append(targets, process.ID)
	}
	for _, target := range targets {
		_ = target.Signal(unix.SIGTERM) // SIGKILL follows if this does nothing.
	}
}

// wake continues stopped processes, which would otherwise use up the timeout and lose what they hold.
func (h *holder) wake() {
	for _, process := range h.reaper.Descendants(everything) {
		if process.Stopped {
			_ = process.Signal(unix.SIGCONT)
		}
	}
}

// stopProcesses kills every descendant, and starts none again. It returns those that the
// kernel has not let go of.
func (h *holder) stopProcesses() []proc.ID {
	h.update(func() { h.duty = keepNeither })
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	stragglers := killAllButStragglers(ctx, h.reaper, everything)
	h.update(func() {
		if h.daemon != nil {
			h.daemon.release()
			h.daemon = nil
		}
	})
	return stragglers
}

// conclude clears up after the last process, and lets the holder exit. On trial, the mount
// is the old holder's.
func (h *holder) conclude(err error) {
	h.records.Flush(helperPatience)
	if !h.holds(func() bool { return h.onTrial }) {
		err = errors.Join(err, h.clearUp())
		if err == nil && h.holds(func() bool { return h.hand.Established }) {
			h.log.Info("unmounted", "mountpoint", h.mountpoint)
		}
	}
	h.bulletins.Submit(func() {
		if h.parent.Send(bulletin{Kind: bulletinDone, Error: errorText(err)}) != nil && err != nil {
			h.log.Error("the mount has ended", "error", err)
		}
	})
	h.outcome.err = err
	close(h.ended)
}

// clearUp removes the mount and its state. The record stays for as long as the mount does.
func (h *holder) clearUp() error {
	if err := h.detach(); err != nil {
		return err
	}
	hand, files := h.snapshot()
	if where, err := locate(hand, files.device); where == covered {
		return fmt.Errorf("a dead mount stays below another at %[1]s: unmount that, then run `belay unmount %[1]s`", h.mountpoint)
	} else if err != nil {
		return err
	}
	if err := h.folder.remove(); err != nil {
		h.log.Warn("cannot remove all of the mount's state", "error", err)
	}
	return nil
}
