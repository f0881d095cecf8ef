package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// launcher is the host's keep.Launcher. The daemon is the holder's child.
type launcher struct {
	launch.Launcher
	holder *holder
}

// daemonProcesses is what the holder knows of the daemon that may be running.
type daemonProcesses struct {
	// present says that there is one, of this holder or left by another, so that the next must wait.
	present bool
	// first was started, and server has answered INIT. Either is zero if it is not known.
	first, server proc.ID
	// cutShort says that one had to be killed while it may have been saving, until the next has mounted.
	cutShort bool
}

// ofDaemon dooms the daemon's processes. The daemon starts in a session of its own and can
// never join the holder's, where the relay and the helpers are.
func ofDaemon(process proc.Process) proc.Fate {
	if session, _ := unix.Getsid(0); process.Session == session {
		return proc.Spare
	}
	return everything(process)
}

func (l *launcher) Launch(socket int, tell func(launch.Notice)) (keep.Run, error) {
	h := l.holder
	run := l.NewRun(func(notice launch.Notice) {
		if mounted := notice.Mounted; mounted != nil {
			h.Update(func() {
				h.hand.Kind, h.hand.SavesAtExit, h.hand.Server, h.daemon.cutShort = mounted.Daemon.Kind, !mounted.QuickExit, proc.ID{}, false
				h.noteRemains()
			})
		}
		tell(notice)
	})
	go func() {
		var ended launch.Ended
		if l.awaitTurn(run.Told(), tell) {
			ended = l.execute(run, socket)
			h.Update(func() {
				h.daemon = daemonProcesses{cutShort: h.daemon.cutShort || ended.Busy && h.daemon.server != proc.ID{}}
			})
		} else {
			link.CloseAll(socket)
		}
		tell(launch.Notice{Ended: &ended})
	}()
	return hostRun{run, h}, nil
}

func (l *launcher) awaitTurn(told context.Context, tell func(launch.Notice)) bool {
	h := l.holder
	take := func() bool {
		free := !h.daemon.present
		h.daemon.present = true
		return free
	}
	if h.holds(take) {
		return true
	}
	tell(launch.Notice{Queued: new(true)})
	defer tell(launch.Notice{Queued: new(false)})
	return h.Await(told, take)
}

func (l *launcher) execute(run *launch.Run, socket int) launch.Ended {
	h := l.holder
	h.Update(func() { h.hand.Runs++ })
	hand, files := h.current()
	job := launch.Job{
		Name: hand.Daemon.name(), Path: string(hand.Daemon.Path), Env: convert[string](hand.Env), Traits: hand.Daemon.Traits,
		Folder: string(h.folder), HoldOutput: !hand.Established, UnmountTimeout: keep.DefaultUnmountTimeout,
		Sources: supervise.View(&h.Monitor, h.sources), Learn: h.learnInput, Use: h.use, OneMount: hand.Daemon.Unplaced,
		Started: func(first proc.ID) {
			h.Update(func() {
				h.daemon.first = first
				h.noteRemains()
			})
		},
	}
	job.EndBy = func() supervise.Instant { hand, _ := h.snapshot(); return hand.EndBy }
	for _, source := range job.Sources {
		job.Secrets = append(job.Secrets, source.Secrets()...)
	}
	err := launch.CheckFolder(job.Folder)
	if err != nil {
		l.Log.Warn("the state folder cannot be used, so the daemon gets a temporary one", "error", err)
		if job.Folder, err = os.MkdirTemp("", "belay-run-"); err == nil {
			defer func() { _ = errors.Join(launch.CleanFolder(job.Folder, l.Reaper), os.Remove(job.Folder)) }() // What stays is harmless.
		}
	}
	if err == nil {
		err = l.place(&job, hand, files.workdir)
	}
	if err != nil {
		link.CloseAll(socket)
		return launch.Ended{Exit: err.Error()}
	}
	return run.Execute(job, socket)
}

// place gives a job its view and its arguments. The daemon gets the real path unless it may have no
// namespace, its first run had a decoy, or the folder has been moved or removed under the mount.
func (l *launcher) place(job *launch.Job, hand handover, workdir int) error {
	h := l.holder
	attached := supervise.View(&h.Monitor, func() int { return h.progress.Attached })
	config := launch.NamespaceConfig{Path: h.mountpoint, Mountpoint: hand.Mountpoint, Folder: job.Folder, Workdir: workdir, Kept: func(ctx context.Context) (kept fusemount.Identity, err error) {
		if !h.Await(ctx, func() bool { return h.progress.Attached > attached }) {
			return kept, ctx.Err()
		}
		hand, _ := h.snapshot()
		return hand.Mount.Identity, nil
	}}
	if hand.Mount != nil {
		config.Device = hand.Mount.Identity.Device
	}
	job.Args = convert[string](hand.Daemon.Args)
	var stat unix.Statx_t
	if !hand.RealPath || unix.Statx(unix.AT_FDCWD, h.mountpoint, unix.AT_STATX_DONT_SYNC, 0, &stat) != nil || hand.Mountpoint != h.mountpoint {
		marked, err := hand.Daemon.marked()
		if err != nil {
			return err
		}
		decoy, err := launch.NewDecoy(job.Folder, hand.NotEmpty, l.Reaper)
		if err != nil {
			return err
		}
		if job.Args, config.Path = marked, decoy.Path(); !launch.CanHaveNamespace() {
			job.View, job.Dir = decoy, link.Path(workdir)
			return nil
		}
	}
	namespace, err := launch.NewNamespace(config)
	if err == nil {
		job.View = namespace
	}
	return err
}

func (h *holder) use() launch.Use {
	// The relay counts a file as open until its release, which follows close by a moment. A new daemon reaches it a moment late too.
	const looks, interval = 3, 20 * time.Millisecond
	use := launch.InUse
	for range looks {
		switch answer, err := h.view.Load().relay.status(); {
		case err != nil || answer.Status.Attached && answer.Status.Handles > 0:
			use = launch.InUse
		case answer.Status.Attached:
			return launch.Unused
		default:
			use = launch.Dismissed
		}
		time.Sleep(interval)
	}
	return use
}

func (l *launcher) Uploads() string {
	hand, _ := l.holder.snapshot()
	return errorText(notUploaded(hand.Queue))
}

func notUploaded(queue daemons.Queue) error {
	uploads, err := queue.Pending()
	if len(uploads) > 0 {
		return fmt.Errorf("the daemon has not uploaded %s; its cache keeps them for the next mount", keep.Enumerate(uploads, 0))
	}
	return err
}

// hostRun is the host's keep.Run.
type hostRun struct {
	*launch.Run
	holder *holder
}

// Greeted runs under the monitor.
func (r hostRun) Greeted(pid int) {
	h := r.holder
	if server, err := proc.Inspect(cmp.Or(pid, h.daemon.first.PID)); err == nil && h.daemon.present {
		h.daemon.server, h.hand.Server = server.ID, server.ID
		h.noteRemains()
		r.Run.Greeted(server.ID)
	}
}

func (hostRun) Release() {}
