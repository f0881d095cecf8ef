package onhost

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// duty says which processes the holder replaces when they end.
type duty int

const (
	keepBoth duty = iota
	// keepRelay lets the daemon end in its own time.
	keepRelay
	keepNeither
)

// holder supervises the relay and the daemon.
//
// Everything that happens goes through update, which applies it, starts whatever should run
// and does not, and publishes the result. Unmounting and upgrading are sequences of such
// updates on goroutines of their own, so supervision goes on while they wait.
type holder struct {
	log     *slog.Logger
	sink    *supervise.LogSink
	output  *supervise.Output
	reaper  *proc.Reaper
	parent  *link.Conn[order, bulletin]
	control control
	mender  daemons.Mender
	// These repeat parts of hand that never change, for use without mu.
	mountpoint string
	folder     folder
	settings   keep.Settings
	id         string
	boot       string

	bulletins supervise.Latest
	records   supervise.Latest
	// view is what `belay status` reads, without mu.
	view atomic.Pointer[view]
	// turn holds a token while an unmount or an upgrade is under way.
	turn chan struct{}
	// ended is closed when the holder's work is over, and outcome is then valid.
	ended   chan struct{}
	outcome outcome

	// mu protects the fields below.
	mu sync.Mutex
	// changed is closed and replaced at each update.
	changed chan struct{}
	hand    handover
	files   descriptors
	// reported is the hand-over as the parent was last told it.
	reported []byte
	duty     duty
	// onTrial says that an old holder is waiting to hear whether this one serves.
	onTrial   bool
	upgrading bool
	// withdrawing says that a forced unmount is syncing and detaching the mount.
	withdrawing bool
	// closing says that a goroutine is bringing the holder to its end.
	closing bool
	// mounting says that the real mount is being made.
	mounting bool

	relay        *relayRun
	relayBackoff supervise.Backoff
	// relayDue is false while the next relay must wait.
	relayDue bool

	daemon        *daemonRun
	daemonBackoff supervise.Backoff
	// daemonDue is false while the next daemon must wait.
	daemonDue bool
	// sweeping says that processes of the last daemon may be left.
	sweeping bool
	// departed is the last daemon, while its exit status would say why it was lost.
	departed *daemonRun
	// leaving is the last daemon, while it is left to exit in its own time.
	leaving *daemonRun
	// cutShort says that the last one to be left so had to be killed, until another serves.
	cutShort bool
	// checkpoint is the last one, until another daemon serves.
	checkpoint *supervise.Checkpoint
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
		return parent.Send(bulletin{Kind: bulletinDone, Error: errorText(err)})
	}
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	h := &holder{
		log: log, sink: sink, parent: parent, hand: hand, files: files,
		mountpoint: hand.Mountpoint, folder: hand.Folder, settings: hand.Settings,
		turn: make(chan struct{}, 1), ended: make(chan struct{}), changed: make(chan struct{}),
		onTrial: first.Kind == orderTry, relayDue: true, daemonDue: true,
	}
	if err := h.prepare(); err != nil {
		return err
	}
	h.run(first)
	return nil
}

func (h *holder) prepare() error {
	var failures [4]error
	h.boot, failures[0] = proc.BootID()
	h.id = h.hand.mountID(h.boot)
	h.output, failures[1] = supervise.NewOutput(h.hand.Daemon.name(), h.sink, !h.hand.Established)
	h.reaper, failures[2] = proc.NewReaper(func(exit proc.Exit) { h.update(func() { h.childExited(exit) }) })
	h.control.listener, failures[3] = adoptListener(h.files.listener)
	if err := errors.Join(failures[:]...); err != nil || h.hand.Mount != nil {
		return err
	}
	// A holder that died while it was mounting took the only descriptor with it.
	_, err := clearRemains(h.folder, h.reaper, h.sink, keep.DefaultUnmountTimeout)
	return err
}

func (h *holder) run(first order) {
	h.update(func() {
		if first.Death != "" {
			h.hand.LastExit, h.hand.DownSince = first.Death, cmp.Or(h.hand.DownSince, first.DiedAt)
		}
		if first.Spared {
			h.seeOffOrphans(first)
		} else {
			h.outwait(first.Stragglers)
		}
		if h.hand.EndBy != 0 {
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
	serve := sync.OnceFunc(func() { go h.serveControl() })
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
			h.update(func() { h.reported = nil })
		case orderStop:
			go h.stop()
		default:
		}
	}
}

// outwait holds the next daemon back until the given processes have exited. The caller has mu.
func (h *holder) outwait(stragglers []proc.ID) {
	if len(stragglers) == 0 || h.sweeping {
		return
	}
	h.sweeping = true
	h.log.Warn("waiting for killed processes of the last daemon, which are stuck in the kernel", "count", len(stragglers))
	go func() {
		for _, process := range stragglers {
			for process.Wait(context.Background()) != nil {
				time.Sleep(supervise.MaxDelay)
			}
		}
		h.update(func() { h.sweeping = false })
	}()
}

// update applies a change to the holder and acts on the result.
func (h *holder) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	if h.duty != keepNeither && h.relay == nil && h.relayDue && h.hand.Mount != nil {
		h.startRelay()
	}
	if h.duty == keepBoth && h.daemon == nil && h.daemonDue && !h.sweeping && (h.hand.EndBy == 0 || supervise.Now() < h.hand.EndBy) {
		h.startDaemon()
	}
	if h.duty == keepBoth && h.daemon != nil && h.daemon.stage == stageMounted {
		h.connectDaemon()
	}
	h.publish()
	close(h.changed)
	h.changed = make(chan struct{})
}

// later applies a change after a delay.
func (h *holder) later(delay time.Duration, change func()) *time.Timer {
	return time.AfterFunc(delay, func() { h.update(change) })
}

// await says whether the condition, which runs under mu, came to hold within patience.
func (h *holder) await(patience time.Duration, condition func() bool) bool {
	timeout := time.After(patience)
	for {
		h.mu.Lock()
		holds, changed := condition(), h.changed
		h.mu.Unlock()
		if holds {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		}
	}
}

// forever is the patience for a wait that something else bounds.
const forever = time.Duration(math.MaxInt64)

// holds evaluates a condition under mu.
func (h *holder) holds(condition func() bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return condition()
}

// snapshot returns the hand-over and its descriptors as they stand.
func (h *holder) snapshot() (handover, descriptors) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.hand, h.files
}

// publish tells `belay status` and the parent what has changed.
func (h *holder) publish() {
	h.view.Store(h.describe())
	if h.onTrial || h.duty == keepNeither {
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
	if h.daemon != nil {
		remains.Processes = append(remains.Processes, h.daemon.launched.Child.ID, h.daemon.process)
	}
	h.records.Submit(func() {
		if err := keep.StoreNote(h.folder.path(recordName), remains); err != nil {
			h.log.Warn("cannot record the mount; if all its processes die, unmount it by hand", "error", err)
		}
	})
}

func (h *holder) childExited(exit proc.Exit) {
	if h.relay != nil && exit.PID == h.relay.child.PID {
		h.relayExited(exit)
	} else {
		h.daemonProcessExited(exit)
	}
}

// provisional says that the daemon has not proved itself, so that its failure is final.
func (h *holder) provisional() bool { return h.onTrial || !h.hand.Established }
