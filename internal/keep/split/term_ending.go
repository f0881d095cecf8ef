package split

import (
	"context"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

const (
	// endingTick is how often an ending looks at what no event reports.
	endingTick = 100 * time.Millisecond
	// hungAfter is how long an ending waits for a daemon that has nothing left to store.
	hungAfter = 5 * time.Second
)

// drain waits until every file is closed in the daemon and uploaded, or the time is up. The
// daemon is restarted as ever meanwhile. It returns false if the term must end first.
func (t *term) drain(ctx context.Context) bool {
	t.log.Info("unmounted; the daemon stores what it holds")
	t.core.Drain()
	for began := supervise.Now(); ; {
		var drained bool
		var deadline supervise.Instant
		t.awaitFor(ctx, endingTick, func() bool {
			drained, deadline = t.drained, t.kit.EndBy
			return drained
		})
		unfinished := t.unfinished(ctx, drained)
		done := deadline != 0 && deadline.Elapsed() > 0 || unfinished == "" && (drained || began.Elapsed() > hungAfter)
		t.note(func() {
			if done {
				t.Loss = joinReasons(unfinished, t.drainLoss)
			} else if began.Elapsed() > time.Second && (t.Unfinished == "" || unfinished == "") {
				t.Unfinished = unfinished
			}
		})
		if done {
			return true
		}
		if t.awaitFor(ctx, endingTick, func() bool { return t.broken() || !t.wanted() }) {
			return false
		}
	}
}

// unfinished says what the daemon has yet to store.
func (t *term) unfinished(ctx context.Context, drained bool) string {
	var writes string
	if !drained {
		if status, err := t.status(ctx); err != nil {
			writes = "the relay does not say what is left to store"
		} else if len(status.Files) > 0 {
			writes = "the writes to " + keep.DescribeFiles(status.Files) + " are not stored"
		}
	}
	return joinReasons(writes, t.launcher.uploads())
}

func joinReasons(a, b string) string { return strings.Trim(a+"; "+b, "; ") }

// dismiss tells the daemon that the mount is gone, and gives it until the deadline to answer.
func (t *term) dismiss(run *daemonRun) {
	if run == nil || run.socket != nil {
		return
	}
	t.core.Dismiss()
	patience := view(&t.monitor, func() time.Duration {
		if run.mounted.Known {
			return hungAfter
		}
		return -t.kit.EndBy.Elapsed()
	})
	t.awaitFor(context.Background(), patience, run.over)
}
