package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Run is one run of a daemon. The launcher's monitor protects it.
type Run struct {
	*Launcher
	tell func(Notice)
	// told ends at the first Ending. deadline is when that leaves the daemon no more time.
	told     context.Context
	stop     context.CancelFunc
	ending   *Ending
	deadline supervise.Instant

	job       Job
	output    *supervise.Output
	feed      *feed
	started   supervise.Instant
	startedAt time.Time
	// hasRead says that the daemon needs no more input.
	hasRead context.CancelFunc
	// running ends with the run's processes.
	running context.Context
	// mounting is held while a mount call is answered, and protects socket, which is -1 once the daemon has it.
	mounting   sync.Mutex
	socket     int
	socketName string
	mounted    *Mounted
	// refusal is why the daemon's last mount call failed.
	refusal error
	// sameMount says that the daemon sees the application's mount.
	sameMount bool

	// first is the process that was started, and mounter the one that mounted.
	first, mounter int
	// server is the process that serves, or zero if that is not known. certain says that the relay has named it.
	server              proc.ID
	certain, serverGone bool
	// saves says that the daemon has mounted, and may have work to do at its exit.
	saves, libfuse bool
}

// NewRun returns a run that Execute starts. tell gets each Notice but the last, which Execute returns.
func (l *Launcher) NewRun(tell func(Notice)) *Run {
	r := &Run{Launcher: l, tell: tell, socket: -1}
	r.told, r.stop = context.WithCancel(context.Background())
	return r
}

// End may be called at any time, and more than once.
func (r *Run) End(ending Ending) {
	r.monitor.Update(func() {
		if r.ending == nil {
			r.ending = &ending
		}
		if ending.Verb == Dismiss {
			r.deadline = supervise.After(ending.Patience)
		}
	})
	r.stop()
}

// Told ends at the first End.
func (r *Run) Told() context.Context { return r.told }

// Greeted names the process that answered INIT, which is the real daemon even if it put itself in the background.
func (r *Run) Greeted(server proc.ID) {
	r.monitor.Update(func() {
		if r.server, r.certain = server, true; r.output != nil {
			r.output.Release()
			r.hasRead()
		}
	})
	go func() {
		if server.Wait(r.told) != nil {
			return
		}
		if other, _ := r.socketHolder(); other != (proc.ID{}) {
			r.tell(Notice{Deserted: true})
		}
		r.monitor.Update(func() { r.serverGone = true })
	}()
}

// Execute runs the daemon until it fails or is told to end, and returns once every process of it is
// gone. It takes over socket, which the daemon gets in place of /dev/fuse. No earlier run may be left.
func (r *Run) Execute(job Job, socket int) (ended Ended) {
	defer job.View.Close()
	r.socket = socket
	r.socketName, _ = os.Readlink(link.Path(socket)) // Without it the server stays unknown.
	var finished context.CancelFunc
	r.running, finished = context.WithCancel(context.Background())
	defer func() {
		finished()
		r.stop()
		r.mounting.Lock()
		defer r.mounting.Unlock()
		r.closeSocket()
	}()
	output, err := supervise.NewOutput(job.Name, r.Sink, job.HoldOutput, job.Secrets...)
	if err != nil {
		return Ended{Exit: err.Error()}
	}
	defer func() {
		if supervise.View(&r.monitor, func() bool { return r.mounted == nil }) {
			ended.Output = output.WithoutUsage()
		} else {
			ended.Output = output.Finish()
		}
	}()
	reading, hasRead := context.WithCancel(r.told)
	defer hasRead()
	r.monitor.Update(func() {
		r.job, r.output, r.hasRead, r.exits, r.started, r.startedAt = job, output, hasRead, nil, supervise.Now(), time.Now()
	})
	r.feed, err = startFeed(reading, feedConfig{
		name: job.Name, sources: job.Sources, output: output, log: r.Log, learn: job.Learn,
		asking: func(asking bool) { r.tell(Notice{Asking: &asking}) },
	})
	if err != nil {
		return Ended{Exit: err.Error()}
	}
	defer r.feed.close()
	trap, err := r.start()
	if err != nil {
		return Ended{Exit: err.Error()}
	}
	defer trap.Close()
	r.monitor.Await(r.told, func() bool { return r.failure() != "" || r.serverGone || len(r.exits) > 0 && r.gone() })
	ended = r.conclude()
	r.monitor.Update(func() {
		if ended.Exit == "" || r.mounted != nil {
			return
		}
		if ended.Exit += " before it mounted"; r.refusal != nil {
			ended.Exit += " (" + r.refusal.Error() + ")"
		}
	})
	return ended
}

func (r *Run) start() (*Trap, error) {
	queue, err := r.Queues.LoadQueue()
	if err = errors.Join(err, r.mender.Mend(queue)); err != nil {
		r.Log.Warn("cannot put in order what the last daemon has left", "error", err)
	}
	path, args, err := queue.Command(r.job.Path, substitute(r.job.Args, r.job.View.Path()))
	if err != nil {
		return nil, err
	}
	standIns, err := placeStandIns(r.job.Folder)
	if err != nil {
		return nil, err
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer link.CloseAll(null)
	defer r.feed.started()
	config := TrapConfig{
		Reaper: r.Reaper, Processes: r.Processes, Find: r.find,
		Refused: r.refused, Elsewhere: r.mountsElsewhere,
	}
	if r.job.Confined {
		config.Socket = filepath.Join(r.job.Folder, socketName)
	}
	trap, child, err := StartTrapped(config, proc.Spec{
		Path: path, Args: args, Env: environment(r.job.Env, standIns), Dir: r.job.Dir,
		Files: r.feed.descriptors(null, r.output.FD, r.job.Inherit), Session: true, Terminal: r.feed.terminal != nil,
	}, r.enter)
	if err != nil {
		return nil, err
	}
	r.monitor.Update(func() { r.first = child.PID })
	if r.job.Started != nil {
		r.job.Started(child.ID)
	}
	return trap, nil
}

// enter runs on the thread that starts the daemon.
func (r *Run) enter() error {
	if r.job.Use != nil {
		signals, _ := proc.CountSignals() // Without it, the daemon's exit status alone decides.
		r.monitor.Update(func() { signals, r.signals = r.signals, signals })
		go signals.Close()
	}
	return r.job.View.Enter()
}

func (r *Run) gone() bool { return len(r.Processes()) == 0 }

// failure describes the exit of the daemon, if it failed. One that succeeded may have left
// its work to a process in the background.
func (r *Run) failure() string {
	return r.describe(func(exit proc.Exit) bool {
		return !exit.Success() && (exit.PID == r.server.PID || !r.certain && (exit.PID == r.first || exit.PID == r.mounter))
	})
}

// explain says why a run ended whose processes all left by themselves.
func (r *Run) explain() string {
	return cmp.Or(r.failure(), r.describe(func(exit proc.Exit) bool { return exit.PID == r.server.PID }), r.describe(func(proc.Exit) bool { return true }))
}

// describe tells of the last exit that counts.
func (r *Run) describe(counts func(proc.Exit) bool) string {
	for _, exit := range slices.Backward(r.exits) {
		if counts(exit) {
			return r.job.Name + " " + exit.String()
		}
	}
	return ""
}
