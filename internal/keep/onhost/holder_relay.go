package onhost

import (
	"context"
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

// relayRun is one relay process, as the holder sees it. It is the host's keep.Relay.
type relayRun struct {
	child   proc.Child
	started supervise.Instant
	conn    *link.Conn[relayReport, relayCommand]
	queries *link.Conn[relayAnswer, relayQuery]
	// asking holds the number of the last query, unless one is under way.
	asking chan uint64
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
			h.Update(func() {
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
	run.command(relayCommand{Verb: verbServe, Settings: h.settings, Folder: h.folder, MountID: h.id, Foreground: h.hand.Foreground.PID},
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

func (r *relayRun) Attach(daemon relay.Daemon) {
	socket, err := link.Unwrap(daemon.Socket)
	if err != nil {
		_ = r.child.Signal(unix.SIGKILL) // The next relay gets another daemon.
		return
	}
	defer link.CloseAll(socket)
	r.command(relayCommand{
		Verb: verbAttach, Run: daemon.Run, Traits: daemon.Traits, Inheritance: daemon.Inheritance,
		Started: daemon.Started, AfterCleanExit: daemon.AfterCleanExit,
	}, socket)
}

func (r *relayRun) Detach(reason string) { r.command(relayCommand{Verb: verbDetach, Reason: reason}) }
func (r *relayRun) Pause()               { r.command(relayCommand{Verb: verbPause}) }
func (r *relayRun) Resume()              { r.command(relayCommand{Verb: verbResume}) }
func (r *relayRun) Drain()               { r.command(relayCommand{Verb: verbDrain}) }
func (r *relayRun) Dismiss()             { r.command(relayCommand{Verb: verbDismiss}) }
func (r *relayRun) Answer(answer relay.CacheAnswer) {
	r.command(relayCommand{Verb: verbAnswer, Answer: answer})
}

// Status and Account have the patience of their questions.
func (r *relayRun) Status(context.Context) (relay.Status, error) {
	answer, err := r.status()
	return answer.Status, err
}

func (r *relayRun) Account(_ context.Context, abandon bool) (keep.Losses, error) {
	query := relayQuery{Question: questionLastStatus}
	if abandon {
		query.Question = questionAbandon
	}
	answer, err := r.ask(query)
	return answer.losses(), err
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
	switch {
	case event.Kind == relay.EventDrained && event.Reason != "":
		h.hand.Loss = event.Reason
	case event.Kind != relay.EventUnmounted:
	case h.onTrial:
		h.fail(errors.New("the mount was unmounted"))
	case h.hand.EndBy == 0:
		h.beginEnding(supervise.After(keep.DefaultUnmountTimeout))
	}
	h.supervisor.Hear(event)
}

func (h *holder) relayExited(exit proc.Exit) {
	run := h.relay
	h.relay = nil
	run.conn.Close()
	run.queries.Close()
	if h.keepsRelay {
		h.relayLost("the relay "+exit.String(), exit.Status.Exited(), h.relayBackoff.Exited(exit.Killed(), run.started.Elapsed()))
	}
}

func (h *holder) relayLost(reason string, ownFault bool, delay time.Duration) {
	h.supervisor.RelayLost(reason)
	if ownFault && h.Situation().Provisional() {
		h.fail(errors.New(reason))
		return
	}
	h.log.Warn("replacing the relay", "reason", reason)
	if h.relayDue = delay == 0 && !ownFault; !h.relayDue {
		time.AfterFunc(delay, func() { h.Update(func() { h.relayDue = true }) })
	}
}
