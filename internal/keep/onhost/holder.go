package onhost

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// holder owns the mount's descriptors, keeps a relay running, and is the keep.Keeper of the daemon's supervisor.
//
// After each update of its monitor it starts whatever should run and does not, and publishes the
// result. Unmounting and upgrading are sequences of such updates on goroutines of their own, so
// supervision goes on while they wait.
type holder struct {
	log      *slog.Logger
	sink     *supervise.LogSink
	reaper   *proc.Reaper
	parent   *link.Conn[order, bulletin]
	control  control
	launcher *launcher
	// These repeat parts of hand that never change, for use without the monitor.
	mountpoint string
	folder     folder
	settings   keep.Settings
	id         string
	boot       string

	bulletins supervise.Latest
	records   supervise.Latest
	// view is what `belay status` reads, without the monitor.
	view atomic.Pointer[view]
	// turn holds a token while an unmount or an upgrade is under way.
	turn chan struct{}
	// ended is closed when the holder's work is over, and outcome is then valid.
	ended   chan struct{}
	outcome outcome

	// Monitor protects the fields below.
	supervise.Monitor
	hand  handover
	files descriptors
	// reported is the hand-over as the parent was last told it.
	reported []byte
	// onTrial says that an old holder is waiting to hear whether this one serves.
	onTrial   bool
	upgrading bool
	// withdrawing says that a forced unmount is syncing and detaching the mount.
	withdrawing bool
	// yielding says that the daemon has unmounted on purpose, and that the same is being tried for the application.
	yielding bool
	// closing says that a goroutine is bringing the holder to its end.
	closing bool
	// placeholder has the mount point until the first daemon asks for it, and mounting says that the real mount is being made.
	placeholder *fusemount.Placeholder
	mounting    bool

	relay        *relayRun
	relayBackoff supervise.Backoff
	// keepsRelay says that a relay which ends is replaced, and relayDue that the next need not wait.
	keepsRelay, relayDue bool

	supervisor *keep.Supervisor
	progress   keep.Progress
	daemon     daemonProcesses
}

// outcome is how a holder's work ended.
type outcome struct {
	// replaced says that a new holder has the mount.
	replaced bool
	err      error
	warning  string
}

func runHolder(string) error {
	parent, err := link.Adopt[order, bulletin](keep.RoleLinkFD)
	if err != nil {
		return err
	}
	first, fds, err := parent.Receive()
	if err != nil {
		return err
	}
	hand, files, err := decodeHandover(first.Handover, fds)
	if err == nil && first.Kind == orderCheck {
		err = relay.CheckState(os.NewFile(uintptr(files.state), "state"))
	}
	if err != nil || first.Kind == orderCheck {
		return parent.Send(bulletin{Kind: bulletinDone, Error: errorText(err), TakesRealPath: true})
	}
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	supervise.StayAwake("holder", hand.Settings.GiveUp, log)
	h := &holder{
		log: log, sink: sink, parent: parent, hand: hand, files: files,
		mountpoint: hand.Mountpoint, folder: hand.Folder, settings: hand.Settings,
		turn: make(chan struct{}, 1), ended: make(chan struct{}),
		onTrial: first.Kind == orderTry, keepsRelay: true, relayDue: true,
	}
	if err := h.prepare(); err != nil && !hand.Established {
		return parent.Send(bulletin{Kind: bulletinDone, Error: err.Error()})
	} else if err != nil {
		return err
	}
	h.run(first)
	return nil
}

func (h *holder) prepare() error {
	var failures [3]error
	h.boot, failures[0] = proc.BootID()
	h.id, h.Updated = h.hand.mountID(h.boot), h.act
	h.launcher = &launcher{holder: h, Launcher: launch.Launcher{Fate: ofDaemon, Queues: h, Log: h.log, Sink: h.sink}}
	h.reaper, failures[1] = proc.NewReaper(h.childExited)
	h.launcher.Reaper = h.reaper
	var listener *net.UnixListener
	listener, failures[2] = adoptListener(h.files.listener)
	h.control.listener.Store(listener)
	if err := errors.Join(failures[:]...); err != nil || h.hand.Mount != nil {
		return err
	}
	// A holder that died before it had mounted took the only descriptor with it.
	if _, err := clearRemains(h.folder, h.reaper, h.sink, keep.DefaultUnmountTimeout); err != nil {
		return err
	}
	return h.holdPlace()
}

func (h *holder) run(first order) {
	h.Update(func() {
		if first.Death != "" {
			h.hand.LastExit, h.hand.DownSince = first.Death, cmp.Or(h.hand.DownSince, first.DiedAt)
		}
		if first.Spared {
			h.launcher.seeOffOrphans(first)
		} else {
			h.launcher.outwait(first.Stragglers)
		}
		if h.supervise(); h.hand.EndBy != 0 {
			h.beginEnding(h.hand.EndBy)
		}
	})
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM)
	go func() {
		for range signals {
			h.stop()
		}
	}()
	serve := sync.OnceFunc(func() {
		go h.serveControl(h.control.listener.Load())
		go h.guardFolder()
	})
	if first.Kind != orderTry {
		serve()
	}
	go h.followOrders(serve)
	<-h.ended
	h.control.finish()
	h.bulletins.Flush(keep.RelayPatience)
}

func (h *holder) followOrders(commit func()) {
	// A holder whose parent has gone carries on: it may be the last with the descriptors.
	defer commit()
	for {
		next, fds, err := h.parent.Receive()
		if err != nil {
			return
		}
		link.CloseAll(fds...)
		switch next.Kind {
		case orderCommit:
			commit()
			// The old holder has passed on only those parts of the bulletin that it knows.
			h.Update(func() { h.reported = nil })
		case orderStop:
			go h.stop()
		default:
		}
	}
}

// act runs after each update.
func (h *holder) act() {
	if h.supervisor == nil {
		return
	}
	if h.keepsRelay && h.relay == nil && h.relayDue && h.hand.Mount != nil {
		h.startRelay()
	}
	h.publish()
}

// await says whether the condition, which runs under the monitor, came to hold within patience.
func (h *holder) await(patience time.Duration, condition func() bool) bool {
	return h.AwaitFor(context.Background(), patience, condition)
}

// holds evaluates a condition under the monitor.
func (h *holder) holds(condition func() bool) bool { return supervise.View(&h.Monitor, condition) }

// snapshot returns the hand-over and its descriptors as they stand.
func (h *holder) snapshot() (hand handover, files descriptors) {
	h.holds(func() bool { hand, files = h.hand, h.files; return true })
	return hand, files
}

// publish tells `belay status` and the parent what has changed.
func (h *holder) publish() {
	h.view.Store(h.describe())
	if h.onTrial || !h.keepsRelay {
		return
	}
	text, err := json.Marshal(h.hand)
	if err != nil {
		h.log.Error("cannot encode the hand-over", "error", err)
		return
	}
	if !bytes.Equal(text, h.reported) {
		h.reported = text
		news, fds := bulletin{Kind: bulletinHandover, Handover: text, SavesAtExit: h.hand.SavesAtExit, Established: h.hand.Established}, h.files.list()
		// Sending fails only if the foreground has been killed, which the mount outlives.
		h.bulletins.Submit(func() { _ = h.parent.Send(news, fds...) })
	}
}

// noteRemains records what somebody would have to clear away if every process died now.
func (h *holder) noteRemains() {
	remains := record{Version: recordVersion, Mountpoint: h.mountpoint, Boot: h.boot, SavesAtExit: h.hand.SavesAtExit, Server: h.hand.Server}
	if h.hand.Mount != nil {
		remains.Mount = &h.hand.Mount.Identity
	}
	if h.relay != nil {
		remains.Processes = append(remains.Processes, h.relay.child.ID)
	}
	if h.daemon.first != (proc.ID{}) {
		remains.Processes = append(remains.Processes, h.daemon.first, h.daemon.server)
	}
	h.records.Submit(func() {
		if err := keep.StoreNote(h.folder.path(recordName), remains); err != nil {
			h.log.Warn("cannot record the mount; if all its processes die, unmount it by hand", "error", err)
		}
	})
}

func (h *holder) childExited(exit proc.Exit) {
	var wasRelay bool
	h.Update(func() {
		if wasRelay = h.relay != nil && exit.PID == h.relay.child.PID; wasRelay {
			h.relayExited(exit)
		}
	})
	if !wasRelay {
		h.launcher.Exited(exit)
	}
}
