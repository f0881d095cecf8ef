package inplugin

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// run is one run of a daemon, which the plugin starts. The wrapper's monitor protects it.
type run struct {
	*kept
	by   *plugin
	tell func(launch.Notice)
	// told ends at the first Ending. deadline is when that leaves the daemon no more time.
	told     context.Context
	stop     context.CancelFunc
	ending   *launch.Ending
	deadline supervise.Instant

	// socket is the daemon's end, until the daemon has it. socketName is its link in /proc.
	socket     int
	socketName string
	// attached is the supervisor's count of daemons as this run began.
	attached int
	// open says that the last run is over, so that this one may take a mount call. taken says that it has.
	open, taken bool
	// repeating says that kubelet's calls are being repeated for it.
	repeating bool
	daemon    daemonProcess
	// failure is why it has ended by itself, and over says that nothing of it is left.
	failure string
	over    bool
}

// daemonProcess is what is known of a daemon that has mounted.
type daemonProcess struct {
	mounted launch.Mounted
	queue   daemons.Queue
	// server is the process that mounted, and later the one that answered INIT. helpers were below that then.
	server  proc.ID
	helpers []proc.Process
	// shared says that the process does more than serve this mount, and so does not exit with it.
	shared, libfuse bool
}

// Launch is that of keep.Launcher.
func (k *kept) Launch(socket int, tell func(launch.Notice)) (keep.Run, error) {
	r := &run{kept: k, tell: tell, socket: socket}
	r.socketName, _ = os.Readlink(link.Path(socket)) // Without it, a shared process seems to let go at once.
	r.told, r.stop = context.WithCancel(context.Background())
	var last *run
	k.Update(func() { last, k.run, r.by, r.attached = k.run, r, k.w.plugin, k.progress.Attached })
	go func() {
		ended := r.execute(last)
		k.joining.Lock()
		link.CloseAll(r.socket)
		k.Update(func() { r.socket, r.over = -1, true })
		k.joining.Unlock()
		r.stop()
		tell(launch.Notice{Ended: &ended})
	}()
	return r, nil
}

func (k *kept) Uploads() string {
	pending, err := supervise.View(k.Monitor, func() daemons.Queue { return k.Queue }).Pending()
	if len(pending) > 0 {
		return keep.Enumerate(pending, 0) + " is not uploaded"
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func (k *kept) Wake() {
	if r := supervise.View(k.Monitor, func() *run { return k.run }); r != nil {
		supervise.Continue(r.processes())
	}
}

// Examine includes a shared process, whose work for any mount then counts as work for this one.
func (k *kept) Examine() supervise.Vitals {
	var id proc.ID
	k.Update(func() {
		if k.run != nil {
			id = k.run.daemon.server
		}
	})
	server, err := proc.Inspect(id.PID)
	if err != nil || server.ID != id {
		return supervise.Vitals{}
	}
	return supervise.Examine(append(proc.Below(id.PID), server))
}

func (k *kept) Ask(question relay.CacheQuestion) relay.CacheAnswer { return k.mender.Answer(question) }

func (r *run) End(ending launch.Ending) {
	r.Update(func() {
		if r.ending = cmp.Or(r.ending, &ending); ending.Verb == launch.Dismiss {
			r.deadline = supervise.After(ending.Patience)
		}
	})
	r.stop()
}

// Greeted runs under the monitor.
func (r *run) Greeted(pid int) {
	server, err := proc.Inspect(pid)
	if err != nil {
		return // The relay finds its socket closed.
	}
	r.daemon.server, r.status.DaemonPID = server.ID, pid
	go func() {
		helpers := proc.Below(pid)
		r.Update(func() { r.daemon.helpers = helpers })
		if server.Wait(r.told) == nil {
			r.fail("it has exited")
		}
	}()
}

func (*run) Release() {}

func (r *run) fail(reason string) { r.Update(func() { r.failure = cmp.Or(r.failure, reason) }) }

// giveWay has the daemon end as at an unmount, so that another can follow.
func (r *run) giveWay() {
	if supervise.View(r.Monitor, func() bool { return r.taken && r.progress.Serving && r.endBy == 0 }) {
		r.tell(launch.Notice{Unmounted: true, Signalled: true})
	} else {
		r.fail("it had to give way")
	}
}

func (r *run) execute(last *run) launch.Ended {
	queued := func(waits bool) { r.tell(launch.Notice{Queued: &waits}) }
	if last != nil && !supervise.View(r.Monitor, func() bool { return last.over }) {
		queued(true)
		r.Await(context.Background(), func() bool { return last.over })
		queued(false)
	}
	repeats, done := supervise.View(r.Monitor, func() bool { return r.inherited || r.Daemon != "" }), func() {}
	if repeats {
		done = r.w.starts.turn(r.told, queued)
	}
	if r.by == nil || r.told.Err() != nil {
		done()
		return launch.Ended{}
	}
	r.Update(func() { r.open, r.repeating = true, repeats })
	ctx, cancel := context.WithCancel(r.by.calls)
	var repeating sync.WaitGroup
	if repeats {
		repeating.Go(func() {
			defer done()
			r.bringBack(ctx)
		})
	}
	r.Await(r.told, func() bool { return r.failure != "" })
	r.joining.Lock()
	r.Update(func() { r.open = false })
	r.joining.Unlock()
	ended := r.conclude()
	cancel()
	repeating.Wait()
	return ended
}

// processes lists what is left of a daemon that has its process to itself.
func (r *run) processes() (left []proc.Process) {
	daemon := supervise.View(r.Monitor, func() daemonProcess { return r.daemon })
	ids := []proc.ID{daemon.server}
	for _, helper := range daemon.helpers {
		ids = append(ids, helper.ID)
	}
	for _, id := range ids {
		if process, err := proc.Inspect(id.PID); err == nil && process.ID == id && !daemon.shared && !supervise.HasExited(process) {
			left = append(left, process)
		}
	}
	return left
}

// conclude gives the daemon the time that its Ending allows, and returns once it is gone.
func (r *run) conclude() (ended launch.Ended) {
	var daemon daemonProcess
	var taken bool
	r.Update(func() { daemon, taken, ended.Exit = r.daemon, r.taken, r.failure })
	if !taken {
		return ended
	}
	saves := !daemon.mounted.QuickExit
	r.Update(func() {
		switch how := cmp.Or(r.ending, &launch.Ending{Verb: launch.Retire}); {
		case r.deadline != 0:
		case saves && (how.Verb == launch.Retire || how.Left):
			r.deadline = supervise.After(keep.DefaultUnmountTimeout)
		case how.Verb == launch.Retire:
			r.deadline = supervise.After(supervise.HungAfter)
		}
	})
	deadline := func() supervise.Instant {
		return supervise.View(r.Monitor, func() supervise.Instant { return r.deadline })
	}
	if daemon.shared {
		r.awaitLetGo(daemon.server)
		return ended
	}
	if r.told.Err() == nil {
		r.core.Detach("its run is over") // The daemon must find its socket closed.
	}
	farewell := supervise.Farewell{SavesAtExit: saves, Server: daemon.server, Processes: r.processes, Deadline: deadline}
	ended.Busy = deadline() != 0 && !farewell.Wait()
	for _, process := range r.processes() {
		_ = process.Signal(unix.SIGKILL) // One that may not be signalled is waited for.
		_ = process.Wait(context.Background())
	}
	// Only its parent learns how a process has ended, and that may be the plugin.
	const reapedWithin = 20 * time.Millisecond
	r.AwaitFor(context.Background(), reapedWithin, func() bool {
		at := slices.IndexFunc(r.w.exits, func(exit proc.Exit) bool { return exit.PID == daemon.server.PID })
		if at >= 0 {
			ended.Exit, ended.Parting = r.Daemon+" "+r.w.exits[at].String(), supervise.Judge(r.w.exits[at:at+1], daemon.server.PID, daemon.libfuse)
			r.w.exits = slices.Delete(r.w.exits, at, at+1)
		}
		return at >= 0
	})
	if ended.Busy {
		ended.Parting = supervise.Killed
	}
	return ended
}

// awaitLetGo waits for a shared process to close its socket. If it does not, only a restart of the plugin ends its work.
func (r *run) awaitLetGo(server proc.ID) {
	const patience = time.Minute
	for began := supervise.Now(); ; time.Sleep(keep.EndingTick / 10) {
		if has, _ := proc.HasOpen(server.PID, r.socketName); !has {
			return
		}
		if began.Elapsed() > patience {
			r.w.askRestart(r.by, "it does not let go of the mount at "+r.Path)
			return
		}
	}
}

func (w *Wrapper) askRestart(p *plugin, reason string) {
	w.Update(func() {
		if w.plugin == p {
			w.restart = cmp.Or(w.restart, reason)
		}
	})
}
