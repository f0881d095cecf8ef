package inpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// daemonRun is one run of the daemon, as its relay sees it. The pod's monitor protects it.
type daemonRun struct {
	number uint64
	conn   *link.Conn[notice, request]
	// socket is the relay's end, until the core has it.
	socket *os.File
	// These are the launcher's notices. A launcher that is lost counts as an end.
	queued  bool
	mounted *mountedNotice
	ended   *endedNotice
	// These are the core's events. lost is a reason.
	greeted, served, left, checkpoint bool
	lost                              string
}

func (r *daemonRun) over() bool { return r.ended != nil || r.lost != "" }

func (r *daemonRun) saves() bool { return r.mounted != nil && r.mounted.Traits.SavesAtExit() }

// keepDaemon restarts the daemon until ctx ends or a trial fails. It leaves the last one running.
func (t *turn) keepDaemon(ctx context.Context) {
	var backoff supervise.Backoff
	for t.Await(ctx, func() bool { return t.launcherUp && t.ours() }) && ctx.Err() == nil {
		servedFor, reason, output := t.runDaemon(ctx)
		if reason == "" {
			continue
		}
		delay := backoff.Failed
		if servedFor > 0 {
			delay = func() time.Duration { return backoff.Worked(servedFor) }
		} else if output != "" {
			reason += "; it said: " + output
		}
		var final bool
		t.note(func() {
			t.checkpoint.NextFailed()
			if t.LastExit, final = reason, t.provisional(); final {
				t.failure = reason
			}
		})
		if final {
			return
		}
		wait := delay()
		t.log.Warn("restarting the daemon", "reason", reason, "delay", wait)
		supervise.Sleep(ctx, wait)
	}
}

// runDaemon returns once a run has failed, or with no reason after a checkpoint or once ctx has ended.
func (t *turn) runDaemon(ctx context.Context) (servedFor time.Duration, reason, output string) {
	run, err := t.startRun()
	if err != nil {
		t.log.Warn("cannot start the daemon", "error", err)
		return 0, "the daemon's container does not answer", ""
	}
	refusal := t.admit(ctx, run)
	if refusal == nil && t.awaitServing(ctx, run) {
		began := time.Now()
		t.Await(ctx, run.over)
		servedFor = time.Since(began)
	}
	if ctx.Err() != nil {
		return 0, "", ""
	}
	// A daemon may exit before the core has said that it was dismissed.
	t.AwaitFor(ctx, relayPatience, func() bool { return run.lost != "" || !run.saves() || !run.served })
	var core *relay.Relay
	var last daemonRun
	var ending bool
	t.Update(func() {
		ending = t.handover.EndBy != 0
		if core, last, t.downSince = t.core, *run, cmp.Or(t.downSince, supervise.Now()); t.ours() {
			t.Serving, t.Options = false, nil
		}
	})
	if last.checkpoint {
		return servedFor, t.awaitCheckpoint(run), ""
	}
	// A daemon that never got to the core must not end the patience that awaitCheckpoint has left it.
	if core != nil && (last.socket == nil || !ending) {
		core.Detach("its run is over")
	}
	var ended endedNotice
	switch dropped := last.lost != "" && !last.left; {
	case refusal == nil && dropped:
		refusal, ended = errors.New("the daemon was dropped: "+last.lost), t.endRun(run, request{Verb: verbKill}, 0)
	case !last.saves():
		ended = t.endRun(run, request{Verb: verbKill}, 0)
	case refusal != nil:
		ended = t.endRun(run, t.leisurely(run), 0)
	default:
		ended = t.endRun(run, request{Verb: verbKill, Left: true}, 0)
	}
	if refusal != nil {
		return servedFor, refusal.Error(), ended.Output
	}
	return servedFor, cmp.Or(ended.Exit, "the daemon closed its device"), ended.Output
}

// awaitCheckpoint lets a daemon exit that the core has dismissed. It returns a reason only if that went wrong.
func (t *turn) awaitCheckpoint(run *daemonRun) (failure string) {
	t.log.Info("checkpoint: restarting the daemon, so that it stores what it holds")
	begun := &supervise.Checkpoint{}
	t.Update(func() { t.checkpoint, t.saving = begun, true })
	t.note(func() { t.LastExit = supervise.CheckpointText })
	how := t.leisurely(run)
	ended := t.endRun(run, how, how.Patience)
	var ending bool
	t.Update(func() {
		begun.Parted(ended.Parting)
		t.saving, ending = false, t.handover.EndBy != 0
	})
	// In an ending no caller waits, and the core must not give up on what a clean exit has stored.
	if !ending || !ended.Parting.Clean() {
		supervise.View(&t.Monitor, func() *relay.Relay { return t.core }).Detach("its checkpoint is over")
	}
	if ended.Parting == supervise.Killed {
		return cmp.Or(ended.Exit, "the daemon was killed") + " during a checkpoint"
	}
	return ""
}

// leisurely returns the request that ends a run as an unmount does.
func (t *turn) leisurely(run *daemonRun) request {
	return supervise.View(&t.Monitor, func() request {
		patience := t.pod.unmountTimeout()
		if t.handover.EndBy != 0 {
			patience = -t.handover.EndBy.Elapsed()
		}
		if !run.greeted { // It has had no change to store.
			patience = min(patience, supervise.HungAfter)
		}
		return request{Verb: verbDismiss, Patience: patience}
	})
}

func (t *turn) startRun() (*daemonRun, error) {
	ours, theirs, err := relay.NewSocketPair()
	if err != nil {
		return nil, err
	}
	fd, err := link.Unwrap(theirs)
	defer link.CloseAll(fd)
	run := &daemonRun{socket: ours}
	if err == nil {
		secret := supervise.View(&t.Monitor, func() Secret { return t.pod.share(t.handover.secret) })
		run.conn, err = t.launcher.dial(request{Verb: verbRun, Secret: secret}, fd)
	}
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	t.Update(func() {
		t.runs++
		run.number, t.daemon = t.runs, run
	})
	go t.followRun(run)
	return run, nil
}

func (t *turn) followRun(run *daemonRun) {
	for {
		next, fds, err := run.conn.Receive()
		link.CloseAll(fds...)
		if err != nil {
			next.Ended = &endedNotice{Exit: "the daemon's container ended", Parting: supervise.Killed}
		}
		t.Update(func() {
			run.queued, run.mounted, run.ended = next.Queued != nil && *next.Queued, cmp.Or(run.mounted, next.Mounted), next.Ended
		})
		if next.Ended != nil {
			return
		}
	}
}

// admit joins a daemon to the core once it has mounted. It returns an error for one that is not fit or not in time.
func (t *turn) admit(ctx context.Context, run *daemonRun) error {
	var trial bool
	patience := t.settings.StartTimeout
	t.Update(func() {
		if trial = t.provisional() && t.handover.Established; trial {
			patience = t.settings.TrialPatience()
		}
	})
	began := time.Now()
	var queued bool
	t.AwaitFor(ctx, patience, func() bool {
		queued = run.queued && t.handover.Established
		return queued || run.mounted != nil || run.over()
	})
	// The time that the last daemon takes to save is not this one's.
	if queued && t.AwaitFor(ctx, t.pod.unmountTimeout(), func() bool { return !run.queued }) {
		began = time.Now()
	}
	ctx, cancel := context.WithDeadline(ctx, began.Add(patience))
	defer cancel()
	var mounted *mountedNotice
	if t.Await(ctx, func() bool { mounted = run.mounted; return mounted != nil || run.over() }) && mounted == nil {
		return nil
	}
	if mounted != nil {
		if err := t.attach(ctx, run, *mounted, trial); err != nil {
			return err
		}
	}
	if !t.Await(ctx, func() bool { return run.over() || run.served || run.greeted && !trial }) {
		return fmt.Errorf("the daemon did not come to serve within %v", patience)
	}
	return nil
}

func (t *turn) attach(ctx context.Context, run *daemonRun, mounted mountedNotice, trial bool) error {
	if mounted.Unfit != "" {
		return errors.New(mounted.Unfit)
	}
	t.note(func() {
		if !t.handover.mounted() {
			t.Options = &mounted.Options
		}
	})
	var core *relay.Relay
	var has string
	var mayWait, afterCleanExit bool
	t.Await(ctx, func() bool {
		core, has, mayWait = t.core, t.handover.Mount.Access, t.handover.Established && !t.GaveUp
		afterCleanExit = t.checkpoint.AfterCleanExit()
		return core != nil || run.over()
	})
	if core == nil {
		return nil
	}
	wants := kernelOptions(mounted.Options).Access()
	switch {
	case wants != has && trial:
		return fmt.Errorf("the daemon asks for the mount options %s, and the mount has %s: only a new mount can change them", wants, has)
	case mounted.Stranded != "" && mayWait:
		// Even with no fallback in sight: the old pod's relay may only be restarting.
		return fmt.Errorf("the old daemon has not uploaded %s, and the new one does not use its cache", mounted.Stranded)
	case wants != has || mounted.Stranded != "":
		t.log.Warn("going on with this daemon, for want of another", "options", has, "asked", wants, "notUploaded", mounted.Stranded)
	}
	core.Attach(relay.Daemon{
		Run: run.number, Socket: run.socket, Traits: mounted.Traits, Inheritance: mounted.Inheritance,
		Started: mounted.Started, AfterCleanExit: afterCleanExit,
	})
	t.Update(func() { run.socket = nil })
	return nil
}

// awaitServing says whether the run came to serve, and reports it.
func (t *turn) awaitServing(ctx context.Context, run *daemonRun) (served bool) {
	t.Await(ctx, func() bool { served = run.served; return served || run.over() })
	if !served {
		return false
	}
	t.note(func() {
		if !t.checkpoint.GoesWell() {
			t.Served++
		}
		t.checkpoint = nil
		t.Serving, t.Options, t.Rejected, t.GaveUp = true, nil, "", false
		t.LastPause, t.downSince = t.downSince.Elapsed(), 0
		t.ready, t.handover.Established = true, true
		t.log.Info("serving", "pause", t.LastPause.Round(100*time.Microsecond))
	})
	return true
}

// endRun has the launcher end a run, and returns what it says of it within patience and a little more.
func (t *turn) endRun(run *daemonRun, how request, patience time.Duration) (ended endedNotice) {
	defer run.conn.Close()
	if run.socket != nil {
		_ = run.socket.Close()
	}
	run.conn.SetSendDeadline(time.Now().Add(sendPatience))
	how.Version = protocolVersion
	_ = run.conn.Send(how) // It may have ended already.
	// A process that is still saving, or stuck in the kernel, keeps the daemon lock, and the next run waits for that.
	t.AwaitFor(context.Background(), max(patience, 0)+sendPatience, func() bool { return run.ended != nil })
	t.Update(func() {
		if t.daemon = nil; run.ended != nil {
			ended = *run.ended
		}
	})
	return ended
}
