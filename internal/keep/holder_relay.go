package keep

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// relayRun is one relay process, as the holder sees it.
type relayRun struct {
	child   proc.Child
	started supervise.Instant
	conn    *link.Conn[relayReport, relayCommand]
	queries *link.Conn[statusAnswer, statusQuery]
	// asking holds the number of the last query, unless one is under way.
	asking chan uint64

	// These record events, under the holder's mu.
	paused, drained bool
}

func (h *holder) startRelay() {
	run, err := h.spawnRelay()
	if err != nil {
		h.relayLost(err.Error(), true, h.relayBackoff.Failed())
		return
	}
	h.relay = run
	if h.hand.EndBy != 0 {
		run.command(relayCommand{Verb: verbDrain})
	}
	go func() {
		for {
			report, _, err := run.conn.Receive()
			if err != nil {
				return
			}
			h.update(func() {
				if h.relay == run {
					h.relayReported(report.Event)
				}
			})
		}
	}()
}

func (h *holder) spawnRelay() (*relayRun, error) {
	queries, theirs, err := link.Pair[statusAnswer, statusQuery]()
	if err != nil {
		return nil, err
	}
	defer link.CloseAll(theirs)
	child, conn, err := startRole[relayReport, relayCommand](h.reaper, roleSpec{
		role: roleRelay, executable: h.files.executable, mountpoint: h.mountpoint,
	})
	if err != nil {
		queries.Close()
		return nil, err
	}
	run := &relayRun{child: child, started: supervise.Now(), conn: conn, queries: queries, asking: make(chan uint64, 1)}
	run.asking <- 0
	run.command(relayCommand{Verb: verbServe, Settings: h.settings, Folder: h.folder},
		h.files.device, h.files.state, h.files.spill, theirs)
	return run, nil
}

// command kills a relay that cannot be told, so that one which can takes its place.
func (r *relayRun) command(command relayCommand, fds ...int) {
	r.conn.SetSendDeadline(time.Now().Add(relayPatience))
	if r.conn.Send(command, fds...) != nil {
		_ = r.child.Signal(unix.SIGKILL)
	}
}

// status asks the relay, and fails if it is dead or does not answer soon. It needs no lock.
func (r *relayRun) status() (relay.Status, error) {
	if r == nil {
		return relay.Status{}, errors.New("the relay is being replaced")
	}
	deadline := time.Now().Add(relayPatience)
	var number uint64
	select {
	case number = <-r.asking:
	case <-time.After(relayPatience):
		return relay.Status{}, errors.New("the relay does not answer")
	}
	number++
	defer func() { r.asking <- number }()
	r.queries.SetDeadline(deadline)
	err := r.queries.Send(statusQuery{Number: number})
	for err == nil {
		var answer statusAnswer
		if answer, _, err = r.queries.Receive(); err == nil && answer.Number == number {
			return answer.Status, nil
		}
	}
	return relay.Status{}, fmt.Errorf("the relay does not answer: %w", err)
}

func (h *holder) relayReported(event relay.Event) {
	switch event.Kind {
	case relay.EventPaused:
		h.relay.paused = true
	case relay.EventDrained:
		h.relay.drained = true
		if event.Reason != "" {
			h.hand.Loss = event.Reason
		}
	case relay.EventUnmounted:
		if h.onTrial {
			h.fail(errors.New("the mount was unmounted"))
		} else if h.hand.EndBy == 0 {
			h.beginEnding(supervise.After(DefaultUnmountTimeout))
		}
	case relay.EventDismissed:
		if h.daemon != nil {
			h.daemon.dismissed = true
		}
	case relay.EventGreeted, relay.EventServing, relay.EventDaemonLost:
		if h.daemon != nil && h.daemon.number == event.Run {
			h.daemonReported(event)
		}
	}
}

func (h *holder) relayExited(exit proc.Exit) {
	run := h.relay
	h.relay = nil
	run.conn.Close()
	run.queries.Close()
	if h.duty != keepNeither {
		h.relayLost("the relay "+exit.String(), exit.Status.Exited(), h.relayBackoff.Exited(exit.Killed(), run.started.Elapsed()))
	}
}

// relayLost takes the daemon down with the relay, which alone knew what it had been asked.
func (h *holder) relayLost(reason string, ownFault bool, delay time.Duration) {
	if ownFault && h.provisional() {
		h.fail(errors.New(reason))
		return
	}
	h.log.Warn("replacing the relay", "reason", reason)
	h.noteDown(reason)
	h.departed = nil // A daemon that exits because its socket has closed is not the cause.
	switch {
	case h.daemon == nil:
	case h.duty == keepBoth:
		h.dropDaemon(0)
	default:
		h.daemon.dismissed = true
	}
	if h.relayDue = delay == 0 && !ownFault; !h.relayDue {
		h.later(delay, func() { h.relayDue = true })
	}
}
