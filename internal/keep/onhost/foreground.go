package onhost

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// foreground keeps the latest hand-over and replaces the holder. It does not read the
// hand-over, so it can serve holders of any later version.
type foreground struct {
	log        *slog.Logger
	mountpoint string
	reaper     *proc.Reaper
	signals    chan os.Signal
	inherited  []proc.Process
	// ready is Config.Ready, until it has been called.
	ready func()

	handover json.RawMessage
	fds      []int
	// savesAtExit is that of the latest hand-over's bulletin.
	savesAtExit bool
	// heard says that a holder has reported, so something may be mounted.
	heard   bool
	backoff supervise.Backoff

	// mu protects the fields below, which the goroutines for signals and exits use too.
	mu        sync.Mutex
	holder    *holderLink
	holderPID int
	lastExit  proc.Exit
	stopping  bool
}

func (f *foreground) run() error {
	f.inherited = f.reaper.Descendants(everything)
	go f.forwardSignals()
	next := order{Kind: orderHold}
	for {
		next.Handover = f.handover
		started := supervise.Now()
		if err := f.start(next); err != nil {
			if !f.heard {
				return err
			}
			f.log.Error("cannot start a holder", "error", err)
			time.Sleep(f.backoff.Failed())
			continue
		}
		last, done := f.follow()
		next.DiedAt, next.Spared, next.ForeignSessions = supervise.Now(), f.savesAtExit && !done, f.foreignSessions()
		next.Stragglers = f.clearAfterHolder(next.Spared)
		if done {
			return errorFrom(last.Error)
		}
		f.mu.Lock()
		exit := f.lastExit
		f.mu.Unlock()
		if !f.heard && exit.Status.Exited() {
			return fmt.Errorf("the holder %s before it mounted", exit)
		}
		next.Death = "the holder " + exit.String()
		f.log.Warn("replacing the holder", "reason", next.Death)
		time.Sleep(f.backoff.Exited(exit.Killed(), started.Elapsed()))
	}
}

func (f *foreground) start(first order) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	child, conn, err := startHolder(f.reaper, f.mountpoint, first, f.fds)
	if err == nil {
		f.adopt(conn, child.PID)
	}
	return err
}

// adopt makes conn the link to the holder. The caller has f.mu.
func (f *foreground) adopt(conn *holderLink, pid int) {
	if f.holder != nil {
		f.holder.Close()
	}
	f.holder, f.holderPID = conn, pid
	if f.stopping {
		_ = conn.Send(order{Kind: orderStop}) // If this holder is dead, the next is told.
	}
}

// follow takes bulletins until the holder is gone, and says whether it had finished its work.
func (f *foreground) follow() (last bulletin, done bool) {
	for {
		news, fds, err := f.holder.Receive()
		if err != nil {
			return last, done
		}
		switch {
		case news.Kind == bulletinDone:
			last, done = news, true
		case news.Kind == bulletinHandover && len(fds) > 0:
			f.keep(news, fds)
		case news.Kind == bulletinSuccessor && len(fds) > 1:
			f.keep(news, fds[:len(fds)-1])
			conn, err := link.Adopt[bulletin, order](fds[len(fds)-1])
			if err != nil {
				return last, false
			}
			_ = conn.Send(order{Kind: orderCommit}) // The old holder may not have lived to say it.
			f.mu.Lock()
			f.adopt(conn, news.PID)
			f.mu.Unlock()
		default:
			link.CloseAll(fds...)
		}
	}
}

func (f *foreground) keep(news bulletin, fds []int) {
	link.CloseAll(f.fds...)
	f.handover, f.savesAtExit, f.fds, f.heard = news.Handover, news.SavesAtExit, fds, true
	if news.Established && f.ready != nil {
		f.ready()
		f.ready = nil
	}
}

// clearAfterHolder ends what a holder left, and returns the processes that are still there. A daemon
// may be saving, or stuck in the kernel, and callers need a relay meanwhile, so the next holder waits instead.
func (f *foreground) clearAfterHolder(spareDaemon bool) (left []proc.ID) {
	const patience = time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if !spareDaemon {
		return killAllButStragglers(ctx, f.reaper, f.ofMount)
	}
	killAllButStragglers(ctx, f.reaper, func(process proc.Process) proc.Fate {
		if f.ofMount(process) == proc.Spare {
			return proc.Spare
		}
		return ofBelay(process)
	})
	for _, process := range f.reaper.Descendants(f.ofMount) {
		if ofBelay(process) == proc.Spare {
			left = append(left, process.ID)
		}
	}
	return left
}

// foreignSessions lists those that this process inherited, as after `server & exec belay mount`.
// Holders and daemons start sessions of their own.
func (f *foreground) foreignSessions() []int {
	own, _ := unix.Getsid(0)
	sessions := []int{own}
	for _, process := range f.inherited {
		sessions = append(sessions, process.Session)
	}
	return sessions
}

func (f *foreground) ofMount(process proc.Process) proc.Fate {
	if slices.Contains(f.foreignSessions(), process.Session) {
		return proc.Spare
	}
	return everything(process)
}

// killAllButStragglers kills every descendant that fate dooms. Once ctx ends it waits only
// for holders and relays, and returns the others that are left.
func killAllButStragglers(ctx context.Context, reaper *proc.Reaper, fate func(proc.Process) proc.Fate) []proc.ID {
	stragglers := reaper.Kill(ctx, fate)
	if len(stragglers) > 0 {
		reaper.Kill(context.Background(), func(process proc.Process) proc.Fate {
			if fate(process) == proc.Spare {
				return proc.Spare
			}
			if name := keep.Role(process.Name); name == keep.RoleRelay || name == keep.RoleHolder {
				return proc.KillAndWait
			}
			return proc.KillOnly
		})
	}
	return stragglers
}

func (f *foreground) noteExit(exit proc.Exit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if exit.PID == f.holderPID {
		f.lastExit = exit
	}
}

// forwardSignals never cuts an unmount short: a wrapper may well deliver a signal twice.
func (f *foreground) forwardSignals() {
	for range f.signals {
		f.mu.Lock()
		if f.stopping {
			f.log.Warn("already unmounting; to abandon what is not stored, run `belay unmount --force --timeout 1s`",
				"mountpoint", f.mountpoint)
		}
		if f.holder != nil {
			_ = f.holder.Send(order{Kind: orderStop}) // The last attempt may have failed.
		}
		f.stopping = true
		f.mu.Unlock()
	}
}
