package onhost

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// A daemon that has done nothing wrong is seen off rather than killed: it is left to exit as at an
// unmount. The relay runs meanwhile, so that callers can be killed or freed, and the next daemon waits.

const cutShortText = "the daemon did not exit in time and had to be killed, perhaps while it was saving"

// beginCheckpoint replaces a daemon that the relay has dismissed. The caller has mu.
func (h *holder) beginCheckpoint() {
	begun := &supervise.Checkpoint{}
	h.checkpoint, h.daemon.closed = begun, true
	if h.duty == keepBoth {
		h.noteDown(supervise.CheckpointText)
	}
	h.log.Info("checkpoint: restarting the daemon, so that it stores what it holds")
	h.seeOffDaemon(func(parting supervise.Parting) {
		if begun.Parted(parting); parting == supervise.Killed {
			h.hand.LastExit = h.hand.Daemon.name() + " was killed during a checkpoint"
			h.log.Warn("restarting the daemon", "reason", h.hand.LastExit)
		}
	})
}

// dismissDaemon tells the daemon that the mount is over, and sees it off. The caller has mu.
func (h *holder) dismissDaemon() {
	if h.relay != nil && h.daemon.stage >= stageAttached {
		h.relay.command(relayCommand{Verb: verbDismiss})
	} else {
		h.daemon.closed = true
	}
	h.seeOffDaemon(nil)
}

// seeOffDaemon sees off the present daemon. gone, if set, runs under mu once it is. The caller has mu.
func (h *holder) seeOffDaemon(gone func(supervise.Parting)) {
	run := h.daemon
	h.daemon = nil
	link.CloseAll(run.socket)
	run.socket = -1
	h.seeOff(run, h.daemonProcesses, h.killDaemon, gone)
}

// seeOffTrialDaemon sees off what the holder of a failed upgrade has left. The caller has mu.
func (h *holder) seeOffTrialDaemon() {
	supervise.AdoptOutput(h.hand.Daemon.name(), h.sink, h.daemonProcesses())
	h.seeOff(h.foreignRun(), h.daemonProcesses, h.killDaemon, nil)
}

// seeOffOrphans sees off the daemon of a holder that has died. The caller has mu.
func (h *holder) seeOffOrphans(first order) {
	foreground := h.hand.Foreground
	orphans := &supervise.Orphans{Known: first.Stragglers, Adopted: func(process proc.Process) bool {
		if process.Parent != foreground.PID || ofBelay(process) != proc.Spare || slices.Contains(first.ForeignSessions, process.Session) {
			return false
		}
		parent, err := proc.Inspect(process.Parent)
		return err == nil && parent.ID == foreground
	}}
	if daemon := orphans.List(); len(daemon) > 0 {
		h.log.Info("waiting for the last daemon to save what it holds", "pid", daemon[0].PID)
		supervise.AdoptOutput(h.hand.Daemon.name(), h.sink, daemon)
	}
	h.seeOff(h.foreignRun(), orphans.List, func() {
		for orphans.Kill(context.Background()) != nil {
			time.Sleep(supervise.MaxDelay)
		}
	}, nil)
}

// foreignRun stands for a daemon that another holder started, and whose relay is gone.
func (h *holder) foreignRun() *daemonRun {
	return &daemonRun{stage: stageAttached, socket: -1, process: h.hand.Server, closed: true}
}

func (h *holder) daemonProcesses() []proc.Process { return h.reaper.Descendants(ofDaemon) }

func (h *holder) killDaemon() { h.reaper.Kill(context.Background(), ofDaemon) }

func (h *holder) seeOff(run *daemonRun, list func() []proc.Process, kill func(), gone func(supervise.Parting)) {
	h.leaving, h.cutShort, h.sweeping = run, false, true
	began, holdsNothing := supervise.Now(), run.stage < stageAttached || !h.hand.Established
	farewell := supervise.Farewell{
		SavesAtExit: h.hand.SavesAtExit, Server: run.process, Processes: list,
		Closed: func() bool { return h.holds(func() bool { return run.closed }) },
		Deadline: func() supervise.Instant {
			hand, _ := h.snapshot()
			deadline := cmp.Or(hand.EndBy, began+supervise.Instant(keep.DefaultUnmountTimeout))
			if holdsNothing {
				return min(deadline, began+supervise.Instant(supervise.HungAfter))
			}
			return deadline
		},
	}
	go func() {
		cutShort := !farewell.Wait() && !holdsNothing
		if cutShort {
			h.log.Error(cutShortText)
		}
		killed := make(chan struct{})
		go func() {
			kill()
			close(killed)
		}()
		// An unmount does not wait for a process that is stuck in the kernel. The next daemon does.
		supervise.AwaitClosed(killed, time.Second)
		h.update(func() {
			h.leaving, h.cutShort = nil, cutShort
			parting := supervise.Judge(run.exits, run.process.PID, run.libfuse)
			if cutShort {
				parting = supervise.Killed
			}
			if gone != nil {
				gone(parting)
			}
			// In an ending no caller waits, and the relay must not give up on what a clean exit has stored.
			if h.relay != nil && (h.hand.EndBy == 0 || run.stage >= stageAttached && !parting.Clean()) {
				h.relay.command(relayCommand{Verb: verbDetach, Reason: h.hand.LastExit})
			}
		})
		<-killed
		h.update(func() {
			run.release()
			h.sweeping, h.daemonDue = false, true
		})
	}()
}

// awaitFarewell returns once no daemon is being seen off, and says whether the last had the time it needed.
func (h *holder) awaitFarewell() (inTime bool) {
	h.await(forever, func() bool {
		inTime = !h.cutShort
		return h.leaving == nil
	})
	return inTime
}

// serverGone says that the run has failed by the death of the process that served, or was to.
func (r *daemonRun) serverGone() bool {
	process, err := proc.Inspect(cmp.Or(r.process.PID, r.request.PID))
	return err != nil || process.Exiting
}
