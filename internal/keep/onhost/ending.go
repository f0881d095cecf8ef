package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// endingTick is how often an ending looks at what no event reports.
const endingTick = 100 * time.Millisecond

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
		unchecked, err := h.drain()
		loss := h.loss(err != nil)
		if unchecked {
			hand, _ := h.snapshot()
			h.outcome.warning = fmt.Sprintf("%s exited cleanly, but what it stored could not be checked, because it does not start again: %s",
				hand.Daemon.name(), hand.LastExit)
			h.log.Warn(h.outcome.warning)
		}
		tidy := h.holds(func() bool {
			return h.relay != nil && h.relay.drained && h.daemon != nil && h.daemon.stage == stageServing
		})
		if err == nil {
			err = h.dismiss()
		}
		h.stopProcesses()
		h.output.Finish()
		if tidy {
			keep.OpenHiddenNotes(string(h.folder), h.id, h.log).ForgetOwn()
		}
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

// abandon ends a mount that has never served, and so holds nothing of its own. The caller has mu.
func (h *holder) abandon() {
	queue := h.hand.Queue
	h.abort(func(string) error { return notUploaded(queue) })
}

func (h *holder) abort(explain func(daemonOutput string) error) {
	if h.closing {
		return
	}
	h.closing, h.duty = true, keepNeither
	go func() {
		h.await(2*helperPatience, func() bool { return !h.mounting })
		h.update(func() {
			if run := h.daemon; run != nil && run.stage >= stageMounted && h.hand.SavesAtExit && !run.serverGone() && (h.onTrial || !run.closed) {
				h.dismissDaemon()
			}
		})
		h.awaitFarewell()
		h.stopProcesses()
		h.conclude(explain(h.output.Finish()))
	}()
}

// drain waits until every file is closed in the daemon and stored. The daemon is restarted as ever
// meanwhile. unchecked says that it has saved everything, and that no other starts to confirm it.
func (h *holder) drain() (unchecked bool, err error) {
	began, told := supervise.Now(), false
	for {
		h.wake()
		drained := h.await(endingTick, func() bool { return h.relay != nil && h.relay.drained })
		hand, _ := h.snapshot()
		late := supervise.Now() > hand.EndBy
		if !drained && h.holds(func() bool { return h.checkpoint.CannotBeChecked(late) }) {
			return true, nil
		}
		unfinished := errors.Join(h.unstored(drained), notUploaded(hand.Queue))
		if late || unfinished == nil && (drained || began.Elapsed() > supervise.HungAfter) {
			return false, unfinished
		}
		if !told && unfinished != nil && began.Elapsed() > time.Second {
			told = true
			h.log.Info("waiting for the daemon to store what it holds", "timeout", (-hand.EndBy.Elapsed()).Round(time.Second))
		}
		if drained {
			time.Sleep(endingTick)
		}
	}
}

// unstored says what the mount would lose if it ended now.
func (h *holder) unstored(drained bool) error {
	if drained {
		return nil
	}
	answer, err := h.view.Load().relay.status()
	if err != nil {
		return fmt.Errorf("recent writes may be lost: %w", err)
	}
	if changes := keep.DescribeUnstored(answer.Status); changes != "" {
		return fmt.Errorf("the daemon did not store %s in time", changes)
	}
	return nil
}

func notUploaded(queue daemons.Queue) error {
	uploads, err := queue.Pending()
	if len(uploads) > 0 {
		return fmt.Errorf("the daemon has not uploaded %s; its cache keeps them for the next mount", keep.Enumerate(uploads, 0))
	}
	return err
}

// loss reports all that the store lacks. With abandon, that includes what the journal still holds.
func (h *holder) loss(abandon bool) error {
	query := relayQuery{Question: questionLastStatus}
	if abandon {
		query.Question = questionAbandon
	}
	h.await(keep.RelayPatience, func() bool { return h.relay != nil })
	run := h.view.Load().relay
	answer, err := run.status() // The longer wait is only for a relay that works.
	if err == nil {
		answer, err = run.ask(query)
	}
	if err != nil {
		answer = h.lastRecorded()
	}
	hand, _ := h.snapshot()
	return errorFrom(cmp.Or(answer.losses().String(), hand.Loss))
}

// dismiss tells the daemon that the mount is gone, and waits for its processes to exit.
func (h *holder) dismiss() error {
	h.update(func() {
		h.duty = keepRelay
		if h.daemon != nil && (h.daemon.stage >= stageGreeted || h.hand.SavesAtExit) {
			h.dismissDaemon()
		}
	})
	if !h.awaitFarewell() {
		hand, _ := h.snapshot()
		return fmt.Errorf("%s had to be killed at the timeout: what it had not stored is lost", hand.Daemon.name())
	}
	return nil
}

func (h *holder) wake() { supervise.Continue(h.reaper.Descendants(everything)) }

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
