// Package relay stands between the kernel and a FUSE daemon, so that the daemon can
// die without the kernel noticing.
//
// The kernel sees only the relay's node IDs and handles. Each run of the daemon is
// an epoch, in which those are bound to the daemon's own as they are needed. When
// the daemon dies, every task unwinds and its request stays in the table. The next
// epoch puts back the changes that the daemon had not stored, finds out what the requests
// in flight did, restores the open files, and serves the table from the top. A new relay starts in just that condition, so there
// is one recovery path.
//
// One goroutine does everything, running each request as a coroutine. Two rules make
// a kill at any instant safe: the state is committed before a message goes to either
// side, and it is consistent whenever a task is suspended.
package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// NewState returns the memory file that holds a new mount's state.
func NewState(limits Limits) (*os.File, error) { return state.Create(limits.Memory, limits.Spill) }

// CheckState reports whether this build can serve from a state file. It changes nothing.
func CheckState(f *os.File) error { return state.Check(f) }

// Relay serves one mount. Its methods may be called from any goroutine.
type Relay struct {
	config Config
	st     *state.State
	device device
	owner  wire.Caller // whom the relay acts as when a caller's rights do not suffice
	prefix string      // of hidden names

	session   *session // nil while there is no daemon
	requests  map[uint64]*request
	pins      map[state.NodeRef]int
	scheduler scheduler
	notifier  *notifier
	inbox     []byte // holds the daemon's latest message
	// mistaken has the inherited files over which a daemon was dropped. Once for each is enough.
	mistaken   []string
	losses     losses
	history    memory
	checkpoint checkpoint
	access     access
	// replays has the journals that this outage has begun to replay.
	replays map[state.FileRef]*replay
	failing map[failingCall]failures
	// crashed says that this relay has lost a daemon without a dismissal.
	crashed bool
	// diedAt is the wall-clock time at which the first daemon of this outage closed its device unasked, or zero.
	diedAt int64
	// replacing has the lost paths that a process is about to make anew, with its PID.
	replacing map[string]uint32

	clock    clock
	now      time.Duration // monotonic, as of this turn of the loop
	nextTick time.Duration
	activeAt time.Duration // of the last message, or zero once tidied
	poller   *poller       // nil if the loop waits only through the Go scheduler
	spinner  *spinner      // nil if the loop never spins
	pause    progress
	drain    progress
	gaveUp   bool
	closed   bool
	risk     riskReport

	// drainLookedAt is the tick before which a drain last went through the open files.
	drainLookedAt time.Duration

	mailbox mailbox
}

// progress is how far a command that takes time has come.
type progress uint8

const (
	notAsked progress = iota
	underWay
	reached
)

// New takes over a mount from its state file. The previous relay must be dead.
func New(config Config) (*Relay, error) {
	fd, err := rawDescriptor(config.Device)
	if err != nil {
		return nil, fmt.Errorf("prepare the FUSE device: %w", err)
	}
	st, err := state.Open(config.State, config.Spill)
	if err != nil {
		return nil, err
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create an eventfd: %w", err), st.Close())
	}
	r := &Relay{
		config: config, st: st, device: device{fd: fd}, prefix: st.HiddenPrefix(),
		owner:    wire.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), PID: uint32(os.Getpid())},
		requests: map[uint64]*request{}, pins: map[state.NodeRef]int{}, replacing: map[string]uint32{},
		replays: map[state.FileRef]*replay{}, failing: map[failingCall]failures{},
		inbox: make([]byte, state.BufferSize), clock: newClock(),
		risk:    riskReport{changed: true},
		mailbox: mailbox{bell: bell, done: make(chan struct{})},
	}
	r.now = r.clock.now()
	if err := errors.Join(r.loadLosses(), r.loadHistory()); err != nil {
		return nil, errors.Join(fmt.Errorf("read the mount's history: %w", err), unix.Close(bell), st.Close())
	}
	st.Journal.Spilled = func() { r.crash(CrashAfterSpill) }
	return r, nil
}

// rawDescriptor returns f's descriptor, set not to block. f must stay reachable.
func rawDescriptor(f *os.File) (int, error) {
	conn, err := f.SyscallConn()
	if err != nil {
		return -1, err
	}
	raw := -1
	if err := conn.Control(func(fd uintptr) { raw = int(fd) }); err != nil {
		return -1, err
	}
	return raw, unix.SetNonblock(raw, true)
}

// clock reads the system's monotonic time, which a successor shares, without a system call.
type clock struct {
	start  time.Time
	offset time.Duration
}

func newClock() clock {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // the clock always exists
	return clock{start: time.Now(), offset: time.Duration(ts.Nano())}
}

func (c clock) now() time.Duration { return c.offset + time.Since(c.start) }

func (r *Relay) crash(point CrashPoint) {
	if r.config.Crash != nil {
		r.config.Crash(point)
	}
}

func (r *Relay) emit(e Event) {
	if r.config.Events != nil {
		r.config.Events(e)
	}
}

// Attach starts an epoch with a new daemon, in place of any other.
func (r *Relay) Attach(d Daemon) { r.mailbox.post(func() { r.attach(d) }) }

// Detach drops the current daemon, if there is one.
func (r *Relay) Detach(reason string) {
	r.mailbox.post(func() {
		r.sever(reason)
		r.endSaving()
	})
}

// Pause holds new requests back. EventPaused follows.
func (r *Relay) Pause() {
	r.mailbox.post(func() {
		r.pause = underWay
		r.markDown()
	})
}

// Resume undoes Pause.
func (r *Relay) Resume() {
	r.mailbox.post(func() {
		r.pause = notAsked
		r.serveBacklog()
	})
}

// Drain refuses new calls and closes every file in the daemon. EventDrained follows.
func (r *Relay) Drain() { r.mailbox.post(r.beginDrain) }

// Dismiss closes every file in the daemon and tells it that the mount is over, after a drain or a
// pause. EventDismissed follows.
func (r *Relay) Dismiss() { r.mailbox.post(r.dismiss) }

// Acknowledge takes paths off the list of losses, with all that lies under them, and returns how
// many that was. The path "." stands for all, and lets a damaged store be changed again.
func (r *Relay) Acknowledge(ctx context.Context, paths []string) (int, error) {
	return ask(ctx, r, func() int { return r.acknowledge(paths) })
}

// Abandon is for a mount that must end although the daemon has not stored everything. It saves
// what the journal holds in the rescue folder, and returns a status that lists it as lost.
func (r *Relay) Abandon(ctx context.Context) (Status, error) {
	return ask(ctx, r, func() Status {
		r.abandon()
		return r.status()
	})
}

// Close makes Run return, leaving the state for a successor.
func (r *Relay) Close() { r.mailbox.post(func() { r.closed = true }) }

// Status returns a snapshot, whatever the daemon's condition.
func (r *Relay) Status(ctx context.Context) (Status, error) { return ask(ctx, r, r.status) }

// ask runs a function on the relay's loop, and waits for its result.
func ask[T int | Status](ctx context.Context, r *Relay, question func() T) (none T, err error) {
	result := make(chan T, 1)
	r.mailbox.post(func() { result <- question() })
	select {
	case answer := <-result:
		return answer, nil
	case <-r.mailbox.done:
		return none, errors.New("the relay has stopped")
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
