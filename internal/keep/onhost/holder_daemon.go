package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/report"
)

// stage is how far a daemon has come.
type stage int

const (
	stageStarted stage = iota
	// stageMounted means that the daemon has its end of the socket.
	stageMounted
	// stageAttached means that the relay has the other.
	stageAttached
	// stageGreeted means that the daemon has answered INIT.
	stageGreeted
	stageServing
)

// daemonRun is one run of the daemon. The holder's mu protects it.
type daemonRun struct {
	number uint64
	// launched is nil for a run that another holder started.
	launched *launch.Daemon
	stage    stage
	// socket is the relay's end, or -1 once the relay has it.
	socket  int
	request launch.Request
	// process is the one that serves. It is zero before stageGreeted.
	process      proc.ID
	started      supervise.Instant
	startedAt    time.Time
	servingSince supervise.Instant
	startTimer   *time.Timer
	// closed says that the other end of the daemon's socket is closed.
	closed bool
	// afterCleanExit is that of relay.Daemon.
	afterCleanExit bool
	// exits are those of the process that was started and of the one that serves, as far as they are children.
	exits   []proc.Exit
	libfuse bool
}

// ofDaemon dooms the daemon's processes. The daemon starts in a session of its own and can
// never join the holder's, where the relay and the helpers are.
func ofDaemon(process proc.Process) proc.Fate {
	if session, _ := unix.Getsid(0); process.Session == session {
		return proc.Spare
	}
	return everything(process)
}

func (h *holder) startDaemon() {
	h.daemonDue = false
	h.hand.Runs++
	run := &daemonRun{number: h.hand.Runs, socket: -1, started: supervise.Now(), startedAt: time.Now()}
	run.afterCleanExit = h.checkpoint.AfterCleanExit()
	if err := h.launch(run); err != nil {
		link.CloseAll(run.socket)
		if h.provisional() {
			h.fail(err)
			return
		}
		h.log.Error("cannot start the daemon", "error", err)
		h.noteFailure(err.Error())
		h.later(h.daemonBackoff.Failed(), func() { h.daemonDue = true })
		return
	}
	h.daemon, h.departed = run, nil
	run.startTimer = h.later(h.settings.StartTimeout, func() {
		if h.daemon == run && run.stage < stageGreeted {
			h.daemonFailed(fmt.Sprintf("%s did not mount within %v (see --start-timeout)", h.hand.Daemon.name(), h.settings.StartTimeout))
		}
	})
}

func (h *holder) launch(run *daemonRun) error {
	if err := h.mender.Mend(h.hand.Queue); err != nil {
		h.log.Warn("cannot mend the daemon's write cache", "error", err)
	}
	path, args, err := h.hand.Queue.Command(string(h.hand.Daemon.Path), convert[string](h.hand.Daemon.Args))
	if err != nil {
		return err
	}
	relayEnd, daemonEnd, err := relay.NewSocketPair()
	if err != nil {
		return err
	}
	var relayErr error
	run.socket, relayErr = link.Unwrap(relayEnd)
	socket, err := link.Unwrap(daemonEnd)
	if err := errors.Join(relayErr, err); err != nil {
		link.CloseAll(socket)
		return err
	}
	run.launched, err = launch.Start(h.reaper, launch.Config{
		Path: path, Args: args, Env: convert[string](h.hand.Env),
		Dir: link.Path(h.files.workdir), Folder: string(h.folder), Output: h.output.FD, Socket: socket,
		Mounted: func(request launch.Request) {
			h.update(func() { run.stage, run.request = stageMounted, request })
		},
		Refused: func(err error) { h.log.Warn("refused a mount of the daemon", "reason", err) },
	})
	return err
}

// connectDaemon joins a daemon that has its socket to the relay, once there are a mount and a relay.
func (h *holder) connectDaemon() {
	run := h.daemon
	if h.hand.Mount == nil && !h.mounting {
		h.mounting = true
		h.noteRemains()
		options := run.request.Options
		options.Source = daemons.Identify(options.Subtype, run.request.Program, nil).ShownSource(options.Source)
		go h.mountForReal(options)
	}
	if h.relay == nil {
		return
	}
	h.hand.Kind = daemons.Identify(run.request.Options.Subtype, run.request.Program, nil).Kind
	traits := h.hand.Kind.RelayTraits()
	h.hand.SavesAtExit, h.hand.Server = traits.SavesAtExit(), proc.ID{}
	if err := h.checkAccess(run.request); h.onTrial {
		if err = cmp.Or(err, h.checkUploads(run.request)); err != nil {
			h.fail(err)
			return
		}
	} else if err != nil {
		h.log.Warn("the mount keeps its options", "reason", err)
	}
	if err := h.hand.Kind.Refusal(run.request.Queue, run.request.QueueErr); err != nil {
		h.daemonFailed(err.Error())
		return
	}
	attach := relayCommand{Verb: verbAttach, Run: run.number, Traits: traits, Started: run.startedAt, AfterCleanExit: run.afterCleanExit}
	if queue, err := run.request.Queue, run.request.QueueErr; err == nil {
		if attach.Traits.Linger = queue.Linger(); !h.hand.Established {
			h.hand.Queue = queue // An earlier mount may have left uploads, and this one may end before INIT.
		}
		if attach.Inheritance, err = h.mender.Inheritance(queue, time.Duration(run.started)); err != nil {
			h.log.Warn("files that wait for their upload may look empty or old afterwards", "error", err)
		}
	}
	h.relay.command(attach, run.socket)
	link.CloseAll(run.socket)
	run.socket, run.stage = -1, stageAttached
}

func (h *holder) checkAccess(request launch.Request) error {
	if has, wants := h.hand.Mount.Options.Access(), request.Options.Access(); has != wants {
		return fmt.Errorf("the daemon asks for the mount options %s, and the mount has %s: only a new mount can change them", wants, has)
	}
	return nil
}

// checkUploads refuses a new daemon that would not see the files which the old one has yet to upload.
func (h *holder) checkUploads(request launch.Request) error {
	if request.QueueErr == nil && request.Queue.Folder == h.hand.Queue.Folder {
		return nil
	}
	uploads, err := h.hand.Queue.Pending()
	if len(uploads) > 0 {
		return fmt.Errorf("the old daemon has not uploaded %s, and the new one does not use its cache: try again later", report.Enumerate(uploads))
	}
	return err
}

// mountForReal runs without mu, because the reaper may have to report fusermount's exit.
func (h *holder) mountForReal(options fusemount.Options) {
	h.records.Flush(helperPatience)
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	var stack []fusemount.Identity
	device, err := -1, checkMountpoint(h.mountpoint)
	if err == nil {
		device, err = fusemount.Mount(ctx, h.reaper, h.mountpoint, options)
	}
	if err == nil {
		if stack, err = fusemount.At(h.mountpoint); len(stack) == 0 {
			link.CloseAll(device)
			err = errors.Join(fmt.Errorf("the new mount at %s is not in the mount table", h.mountpoint), err)
		}
	}
	h.update(func() {
		h.mounting = false
		if err != nil {
			h.fail(err)
			return
		}
		h.hand.Mount, h.files.device = &mounted{Identity: stack[0], Options: options}, device
		h.noteRemains()
		h.publish() // The foreground should have the device before any caller depends on it.
	})
}

func (h *holder) daemonReported(event relay.Event) {
	switch run := h.daemon; {
	case event.Kind == relay.EventCheckpoint:
		h.beginCheckpoint()
	case event.Kind == relay.EventDaemonLost:
		run.closed = true
		if reason := fmt.Sprintf("%s was dropped: %s", h.hand.Daemon.name(), event.Reason); event.Left {
			h.daemonVanished(reason)
		} else {
			h.daemonFailed(reason)
		}
	case h.duty != keepBoth:
	case event.Kind == relay.EventGreeted:
		h.daemonGreeted(event.PID)
	case run.stage != stageServing:
		h.daemonServes()
	}
}

func (h *holder) daemonGreeted(pid int) {
	run := h.daemon
	run.stage, h.hand.LastDaemonStart = stageGreeted, run.started.Elapsed()
	run.startTimer.Stop()
	h.checkpoint.NextGreeted()
	process, err := proc.Inspect(cmp.Or(pid, run.launched.Child.PID))
	if err != nil {
		h.daemonVanished(h.hand.Daemon.name() + " exited")
		return
	}
	run.process, h.hand.Server = process.ID, process.ID
	run.libfuse = h.hand.SavesAtExit && supervise.UsesLibfuse(process.PID)
	if queue, err := run.request.Queue, run.request.QueueErr; err == nil {
		h.hand.Queue = queue
	} else {
		h.log.Warn("an unmount may not wait for the daemon's uploads", "error", err)
	}
	h.noteRemains()
	// The socket does not tell of the daemon's death while a helper of its own has a copy.
	go func() {
		if process.Wait(context.Background()) == nil {
			h.update(func() {
				if h.daemon == run {
					h.serverExited()
				}
			})
		}
	}()
}

// serverExited handles the end of the process that served. One that saves at its exit may have been
// dismissed for a checkpoint, so the relay gets a moment to say so.
func (h *holder) serverExited() {
	run, reason := h.daemon, h.hand.Daemon.name()+" exited"
	if !h.hand.SavesAtExit {
		h.daemonVanished(reason)
		return
	}
	h.later(keep.RelayPatience, func() {
		if h.daemon == run {
			h.daemonVanished(reason)
		}
	})
}

func (h *holder) daemonServes() {
	run := h.daemon
	run.stage, run.servingSince = stageServing, supervise.Now()
	h.output.Release()
	if h.hand.Established {
		h.hand.LastPause = h.hand.DownSince.Elapsed()
		h.log.Info("serving again", "pid", run.process.PID, "pause", h.hand.LastPause.Round(100*time.Microsecond))
	} else {
		h.log.Info("serving", "mountpoint", h.mountpoint, "daemon", h.hand.Daemon.name(), "pid", run.process.PID)
	}
	h.hand.Established, h.hand.DownSince, h.onTrial = true, 0, false
	h.checkpoint, h.cutShort = nil, false
}

// daemonProcessExited handles the exit of any child but the relay.
func (h *holder) daemonProcessExited(exit proc.Exit) {
	text := h.hand.Daemon.name() + " " + exit.String()
	if run := cmp.Or(h.daemon, h.leaving); run != nil && run.launched != nil && (exit.PID == run.launched.Child.PID || exit.PID == run.process.PID) {
		run.exits = append(run.exits, exit)
	}
	switch run := h.daemon; {
	case h.departed != nil && exit.PID == h.departed.mainPID():
		h.hand.LastExit, h.departed = text, nil
	case run == nil:
	case run.stage >= stageGreeted:
		if exit.PID == run.process.PID && (!h.hand.SavesAtExit || exit.Status.Signaled()) {
			h.daemonFailed(text)
		}
	case run.stage == stageAttached && exit.Success() && len(h.reaper.Descendants(ofDaemon)) == 0:
		// Its socket has closed, so the relay is about to report, and may have refused it.
	case exit.PID == run.launched.Child.PID && !exit.Success(), len(h.reaper.Descendants(ofDaemon)) == 0:
		// Any other exit may be that of a daemon which puts itself in the background.
		if run.stage == stageStarted {
			text += " before it mounted"
		}
		h.daemonFailed(text)
	}
}

func (r *daemonRun) mainPID() int { return cmp.Or(r.process.PID, r.launched.Child.PID) }

// daemonVanished handles a loss whose cause the daemon's exit status may yet explain.
func (h *holder) daemonVanished(reason string) {
	if h.duty != keepBoth {
		return
	}
	run := h.daemon
	process, err := proc.Inspect(run.mainPID())
	switch at := slices.IndexFunc(run.exits, func(exit proc.Exit) bool { return exit.PID == run.process.PID }); {
	case at >= 0:
		reason = h.hand.Daemon.name() + " " + run.exits[at].String()
	case err != nil || process.Exiting:
		h.departed = run
	case h.hand.SavesAtExit && run.stage >= stageGreeted && !h.provisional():
		// It is ending by itself, as after a SIGTERM, and libfuse closes the device before it saves.
		h.noteFailure(reason)
		h.departed = run
		h.log.Warn("restarting the daemon once it has exited", "reason", reason)
		h.seeOffDaemon(nil)
		return
	}
	h.daemonFailed(reason)
}

func (h *holder) daemonFailed(reason string) {
	if h.duty != keepBoth {
		return
	}
	h.noteFailure(reason)
	switch run := h.daemon; {
	case h.provisional():
		h.fail(nil)
	case run.stage == stageServing:
		h.dropDaemon(h.daemonBackoff.Worked(run.servingSince.Elapsed()))
	default:
		h.dropDaemon(h.daemonBackoff.Failed())
	}
}

// noteFailure is noteDown for a daemon that did not start, or died.
func (h *holder) noteFailure(reason string) {
	h.noteDown(reason)
	h.checkpoint.NextFailed()
}

func (h *holder) noteDown(reason string) {
	h.hand.LastExit, h.hand.DownSince = reason, cmp.Or(h.hand.DownSince, supervise.Now())
}

// dropDaemon kills what is left of the daemon, and lets the next one start after a delay.
func (h *holder) dropDaemon(delay time.Duration) {
	if h.relay != nil && h.daemon.stage >= stageAttached {
		h.relay.command(relayCommand{Verb: verbDetach, Reason: h.hand.LastExit})
	}
	run := h.daemon
	h.daemon, h.daemonDue, h.sweeping = nil, false, true
	go func() {
		h.reaper.Kill(context.Background(), ofDaemon)
		h.update(func() {
			run.release()
			h.sweeping = false
			h.log.Warn("restarting the daemon", "reason", h.hand.LastExit, "delay", delay)
		})
		time.Sleep(delay)
		h.update(func() { h.daemonDue = true })
	}()
}

// release frees what the holder kept for a run whose processes are gone.
func (r *daemonRun) release() {
	if r.launched != nil {
		r.startTimer.Stop()
		r.launched.Close()
	}
	link.CloseAll(r.socket)
	r.socket = -1
}
