package inpod

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

// endingTick is how often an ending looks at what no event reports.
const endingTick = 100 * time.Millisecond

// drain waits until every file is closed in the daemon and stored, or the time is up. The
// daemon is restarted as ever meanwhile. It returns false if the turn must end first.
func (t *turn) drain(ctx context.Context) bool {
	if t.launcher != nil { // A stand-by only waits for a pod, and must not give up on the journal.
		t.log.Info("unmounted; the daemon stores what it holds")
		t.core.Drain()
	}
	for began := supervise.Now(); ; {
		var drained, late, unchecked bool
		t.AwaitFor(ctx, endingTick, func() bool {
			drained, late = t.drained, t.handover.EndBy != 0 && t.handover.EndBy.Elapsed() > 0
			unchecked = !drained && t.checkpoint.CannotBeChecked(late)
			return drained
		})
		unfinished := t.unfinished(ctx, drained || unchecked)
		if late || unfinished == "" && (drained || unchecked || began.Elapsed() > supervise.HungAfter) {
			t.account(ctx, unfinished, !drained && !unchecked && unfinished != "")
			t.note(func() {
				if t.tidy = drained && t.Serving; unchecked {
					t.Unchecked = t.LastExit
					t.log.Warn("the daemon exited cleanly, but what it stored could not be checked, because it does not start again", "reason", t.LastExit)
				}
			})
			return true
		}
		t.note(func() {
			if began.Elapsed() > time.Second && (t.Unfinished == "" || unfinished == "") {
				t.Unfinished = unfinished
			}
		})
		if t.AwaitFor(ctx, endingTick, func() bool { return t.broken() || !t.wanted() }) {
			return false
		}
	}
}

// unfinished says what the daemon has yet to store.
func (t *turn) unfinished(ctx context.Context, drained bool) (what string) {
	if t.launcher == nil {
		return noPodText
	}
	if !drained {
		if status, err := t.status(ctx); err != nil {
			what = "the relay does not say what is left to store"
		} else if changes := keep.DescribeUnstored(status); changes != "" {
			what = changes + " are not stored"
		}
	}
	if what == "" && supervise.View(&t.Monitor, func() bool { return t.saving || t.daemon != nil && t.daemon.queued }) {
		what = "the last daemon has not exited"
	}
	return joinReasons(what, t.launcher.uploads())
}

// account reports all that the store lacks as the mount ends. With abandon, that includes what the journal still holds.
func (t *turn) account(ctx context.Context, unfinished string, abandon bool) {
	status, err := t.status(ctx)
	if abandon && err == nil {
		t.note(func() { t.Rescuing = true })
		ctx, cancel := context.WithTimeout(ctx, keep.RescuePatience)
		defer cancel()
		status, err = t.core.Abandon(ctx)
	}
	if err != nil {
		status, _ = keep.ReadAtRisk(t.holderDir) // There is none before the first write.
	}
	losses := keep.LossesOf(status)
	losses.Rescue = "" // Only the holder knows where that is on the node.
	keep.ListLosses(rescueFolder(t.holderDir, t.id), status.Lost)
	t.note(func() { t.risk, t.Loss = riskOf(status), joinReasons(unfinished, cmp.Or(losses.String(), t.drainLoss)) })
}

func joinReasons(a, b string) string { return strings.Trim(a+"; "+b, "; ") }

// dismiss tells the daemon that the mount is gone, and returns once it has exited or its time is up.
func (t *turn) dismiss(run *daemonRun) endedNotice {
	how := t.leisurely(run)
	deadline := supervise.After(how.Patience)
	if run.socket == nil {
		t.core.Dismiss()
		patience := how.Patience
		if !supervise.View(&t.Monitor, run.saves) {
			patience = supervise.HungAfter
		}
		t.AwaitFor(context.Background(), patience, run.over)
	}
	how.Patience = -deadline.Elapsed()
	ended := t.endRun(run, how, how.Patience)
	ended.Busy = ended.Busy && supervise.View(&t.Monitor, func() bool { return run.greeted })
	return ended
}
