package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// beginEnding has the daemon store what it holds, and then ends every process. If that is
// under way already, the earlier deadline counts. It runs under the monitor.
func (h *holder) beginEnding(deadline supervise.Instant) {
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
		supervisor := supervise.View(&h.Monitor, func() *keep.Supervisor { return h.supervisor })
		drained, _ := supervisor.Drain(func() bool { return false })
		hand, _ := h.snapshot()
		if drained.Unchecked != "" {
			h.outcome.warning = fmt.Sprintf("%s exited cleanly, but what it stored could not be checked, because it does not start again: %s",
				hand.Daemon.name(), drained.Unchecked)
			h.log.Warn(h.outcome.warning)
		}
		problems := cmp.Or(drained.Problems(), hand.Loss)
		if h.finish(supervisor, launch.Dismiss) {
			problems = keep.JoinReasons(problems, supervise.CutShortText)
		}
		if drained.Tidy {
			keep.OpenHiddenNotes(string(h.folder), h.id, h.log).ForgetOwn()
		}
		if problems != "" {
			problems = h.mountpoint + " is unmounted, but " + problems
		}
		h.conclude(errorFrom(problems))
	}()
}

// fail ends a holder whose first daemon did not come to serve. It runs under the monitor.
func (h *holder) fail(cause error) { h.abort(func() error { return cause }) }

// abandon ends a mount that has never served, and so holds nothing of its own. It runs under the monitor.
func (h *holder) abandon() {
	queue := h.hand.Queue
	h.abort(func() error { return notUploaded(queue) })
}

func (h *holder) abort(explain func() error) {
	if h.closing {
		return
	}
	h.closing, h.keepsRelay = true, false
	go func(supervisor *keep.Supervisor) {
		h.await(2*helperPatience, func() bool { return !h.mounting })
		h.finish(supervisor, launch.Kill)
		h.conclude(explain())
	}(h.supervisor)
}

// finish ends the daemon and the relay, and starts neither again. It says whether a daemon had to be
// killed while it may have been saving.
func (h *holder) finish(supervisor *keep.Supervisor, how launch.Verb) (cutShort bool) {
	ended := supervisor.Finish(how, h.stopRelay)
	// One that is stuck in the kernel is not waited for past its deadline.
	for gone := false; !gone; {
		var endBy supervise.Instant
		gone = h.await(keep.EndingTick, func() bool {
			cutShort, endBy = h.daemon.cutShort, h.hand.EndBy
			return !h.daemon.present
		})
		if daemon := h.launcher.Processes(); len(daemon) > 0 && !slices.ContainsFunc(daemon, supervise.Unkilled) {
			gone = true
		} else if !gone && endBy != 0 && endBy.Elapsed() > time.Second {
			gone, cutShort = true, h.holds(func() bool { return h.hand.SavesAtExit })
		}
	}
	h.killAll()
	return cutShort || ended.Busy
}

// stopRelay returns once the relay has exited.
func (h *holder) stopRelay() {
	h.Update(func() {
		if h.keepsRelay = false; h.relay != nil {
			h.relay.conn.Close()
		}
	})
	if !h.await(keep.RelayPatience, func() bool { return h.relay == nil }) {
		h.reaper.Kill(context.Background(), ofBelay)
	}
}

// killAll kills every descendant, and returns those that the kernel has not let go of.
func (h *holder) killAll() []proc.ID {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return killAllButStragglers(ctx, h.reaper, everything)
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
	if err := errors.Join(h.freePlace(), h.detach()); err != nil {
		return err
	}
	hand, files := h.snapshot()
	if where, err := locate(hand, files.device); where == covered {
		return fmt.Errorf("a dead mount stays below another at %[1]s: unmount that, then run `belay unmount %[1]s`", h.mountpoint)
	} else if err != nil {
		return err
	}
	h.control.guarding.Lock() // For good.
	if err := h.folder.remove(h.reaper); err != nil {
		h.log.Warn("cannot remove all of the mount's state", "error", err)
	}
	return nil
}

func (h *holder) freePlace() error {
	placeholder := supervise.View(&h.Monitor, func() *fusemount.Placeholder { return h.placeholder })
	if placeholder == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	return placeholder.Remove(ctx, h.reaper)
}
