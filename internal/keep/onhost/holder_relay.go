package onhost

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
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
	queries *link.Conn[relayAnswer, relayQuery]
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
	queries, theirs, err := link.Pair[relayAnswer, relayQuery]()
	if err != nil {
		return nil, err
	}
	defer link.CloseAll(theirs)
	child, conn, err := startRole[relayReport, relayCommand](h.reaper, keep.RoleSpec{
		Role: keep.RoleRelay, Executable: h.files.executable, Mountpoint: h.mountpoint,
	})
	if err != nil {
		queries.Close()
		return nil, err
	}
	run := &relayRun{child: child, started: supervise.Now(), conn: conn, queries: queries, asking: make(chan uint64, 1)}
	run.asking <- 0
	run.command(relayCommand{Verb: verbServe, Settings: h.settings, Folder: h.folder, MountID: h.id},
		h.files.device, h.files.state, h.files.spill, theirs)
	return run, nil
}

// command kills a relay that cannot be told, so that one which can takes its place.
func (r *relayRun) command(command relayCommand, fds ...int) {
	r.conn.SetSendDeadline(time.Now().Add(keep.RelayPatience))
	if r.conn.Send(command, fds...) != nil {
		_ = r.child.Signal(unix.SIGKILL)
	}
}

// status asks the relay, and fails if it is dead or does not answer soon. It needs no lock.
func (r *relayRun) status() (relayAnswer, error) { return r.ask(relayQuery{Question: questionStatus}) }

func (r *relayRun) ask(query relayQuery) (relayAnswer, error) {
	if r == nil {
		return relayAnswer{}, errors.New("the relay is being replaced")
	}
	deadline := time.Now().Add(query.Question.patience())
	select {
	case query.Number = <-r.asking:
	case <-time.After(time.Until(deadline)):
		return relayAnswer{}, errors.New("the relay does not answer")
	}
	query.Number++
	defer func() { r.asking <- query.Number }()
	r.queries.SetDeadline(deadline)
	err := r.queries.Send(query)
	for err == nil {
		var answer relayAnswer
		if answer, _, err = r.queries.Receive(); err == nil && answer.Number == query.Number {
			return answer, nil
		}
	}
	return relayAnswer{}, fmt.Errorf("the relay does not answer: %w", err)
}

func (h *holder) relayReported(event relay.Event) {
	switch event.Kind {
	case relay.EventCacheQuestion:
		go func(run *relayRun) {
			run.command(relayCommand{Verb: verbAnswer, Answer: h.mender.Answer(*event.Question)})
		}(h.relay)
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
			h.beginEnding(supervise.After(keep.DefaultUnmountTimeout))
		}
	case relay.EventDismissed:
		if h.leaving != nil {
			h.leaving.closed = true
		}
	case relay.EventGreeted, relay.EventServing, relay.EventDaemonLost, relay.EventCheckpoint:
		if ends := event.Kind == relay.EventDaemonLost || event.Kind == relay.EventCheckpoint; ends && h.leaving != nil && h.leaving.number == event.Run {
			h.leaving.closed = true
		}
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
	if h.noteDown(reason); h.daemon != nil {
		h.checkpoint.NextFailed()
	}
	h.departed = nil // A daemon that exits because its socket has closed is not the cause.
	switch {
	case h.daemon == nil, h.duty != keepBoth:
	case h.hand.SavesAtExit:
		h.log.Warn("restarting the daemon once it has saved what it holds", "reason", reason)
		h.seeOffDaemon(nil)
	default:
		h.dropDaemon(0)
	}
	if h.leaving != nil {
		h.leaving.closed = true
	}
	if h.relayDue = delay == 0 && !ownFault; !h.relayDue {
		h.later(delay, func() { h.relayDue = true })
	}
}
