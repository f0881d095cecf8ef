package relay

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// errSevered unwinds a task whose daemon is gone. It never reaches a caller.
var errSevered = errors.New("the daemon is gone")

// session is the relay's conversation with one run of the daemon. Nothing in it
// needs to outlive either of them.
type session struct {
	Daemon
	fd       int
	features wire.Features
	unique   uint64 // of the last message sent
	calls    map[uint64]call
	outbox   [][]byte // messages that the socket had no room for
	starved  bool     // the kernel had no memory for the first of them
	pid      int      // of the process that answered INIT

	started, ready, dismissed, severed bool
	// restoring says that it serves, and has yet to open some files again.
	restoring bool
	// lacksFlush says that it has answered the kernel's FLUSH with ENOSYS.
	lacksFlush bool
	// left says that the daemon closed its end.
	left bool
	// checkpointed says that it was dismissed for a checkpoint, and witnessed that its top folder has been listed.
	checkpointed, witnessed bool
	// believed says that it follows a daemon which showed a removed name, and is not doubted in turn.
	believed        bool
	errorsRealUntil time.Duration
	syncer          syncer
	silence         silence
	// writing counts the writes that it has in hand.
	writing int

	latches  map[latchKey]latch
	changing map[state.NodeRef]int  // changes to a node that the daemon has in hand
	opening  map[state.NodeRef]int  // likewise for opens
	doubtful map[state.NodeRef]bool // nodes with a change that the last daemon had in hand
	closing  map[state.HandleRef]bool
	listings map[state.HandleRef]*listing
	coverage map[state.NodeRef]*coverage
	guards   map[state.NodeRef]*guard
	readers  map[state.HandleRef]reader
	replayed tries
	// takenOver has the daemon's handles that a repair has left open for streams, and reopened the
	// handles that have taken no write since they were opened again.
	takenOver map[state.HandleRef]uint64
	reopened  map[state.HandleRef]bool
	// appendedAlone says when each handle's file was last seen to have no other appender.
	appendedAlone map[state.HandleRef]time.Duration
	// lingering says that some closed file may still have a journal, and reviewing that the cache
	// is being asked about those. That is next due at reviewAt, and last began before the tick hurriedAt.
	lingering, reviewing         bool
	readyAt, reviewAt, hurriedAt time.Duration
	inquiry                      cacheInquiry
	forgotten                    map[state.NodeRef][]state.NodeRef // see forgottenIn
	remade                       map[uint64]bool                   // the daemon's IDs of the folders from remakeFolder
	probed                       []uint64                          // the daemon's IDs of nodes that we have looked up and not kept
}

// call is a message that the daemon has yet to answer.
type call struct {
	task   *task
	expect wire.Expectation
	since  time.Duration
}

// NewSocketPair returns what stands in for /dev/fuse between a relay and a daemon.
func NewSocketPair() (relayEnd, daemonEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create the daemon's socket: %w", err)
	}
	// The buffer bounds the size of a message. The handshake adapts to what we get.
	const want = 2 * state.MaxPayload
	for _, fd := range fds {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, want) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, want)
		}
	}
	return os.NewFile(uintptr(fds[0]), "relay socket"), os.NewFile(uintptr(fds[1]), "daemon socket"), nil
}

func (r *Relay) attach(d Daemon) {
	r.sever("another daemon took its place")
	r.scheduler.run()
	r.endSaving()
	fd, err := rawDescriptor(d.Socket)
	if err == nil {
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	}
	r.session = &session{
		Daemon: d, fd: fd, calls: map[uint64]call{}, latches: map[latchKey]latch{},
		changing: map[state.NodeRef]int{}, opening: map[state.NodeRef]int{}, doubtful: map[state.NodeRef]bool{},
		closing: map[state.HandleRef]bool{}, listings: map[state.HandleRef]*listing{},
		coverage: map[state.NodeRef]*coverage{}, remade: map[uint64]bool{}, guards: map[state.NodeRef]*guard{}, readers: map[state.HandleRef]reader{},
		takenOver: map[state.HandleRef]uint64{}, reopened: map[state.HandleRef]bool{},
		appendedAlone: map[state.HandleRef]time.Duration{}, syncer: newSyncer(), replayed: tries{},
	}
	if err != nil {
		r.sever("its socket is unusable: " + err.Error())
		return
	}
	r.startEpoch()
}

// sever ends the epoch. Its tasks unwind the next time that the scheduler runs.
func (r *Relay) sever(reason string) {
	s := r.session
	if s == nil {
		return
	}
	r.session, s.severed = nil, true
	r.poller.drop(pollDaemon)
	_ = s.Socket.Close()
	r.markDown()
	r.st.NextEpoch()
	for _, c := range s.calls {
		r.scheduler.wake(c.task)
	}
	clear(s.calls)
	r.scheduler.wakeSleepers()
	switch {
	case s.dismissed:
		r.emit(Event{Kind: EventDismissed, Run: s.Run})
	case s.checkpointed:
		r.emit(Event{Kind: EventCheckpoint, Run: s.Run})
	default:
		if r.crashed = true; s.ready && s.left {
			r.diedAt = time.Now().UnixNano()
		}
		r.emit(Event{Kind: EventDaemonLost, Run: s.Run, Reason: reason, Left: s.left})
	}
}

// send passes a message on, or queues a copy of it. A socket that has failed is left
// for the loop to find, so that the daemon's last answers are read first.
func (s *session) send(header wire.InHeader, fixed, rest []byte) {
	header.Len = uint32(wire.InHeaderSize + len(fixed) + len(rest))
	if len(s.outbox) > 0 || writev(s.fd, wire.Bytes(&header), fixed, rest) != nil {
		s.outbox = append(s.outbox, slices.Concat(wire.Bytes(&header), fixed, rest))
	}
}

// nextUnique returns an even number: the odd one after it is for an interrupt.
func (s *session) nextUnique() uint64 {
	s.unique += 2
	return s.unique
}

// call asks the daemon something on the relay's own behalf. The answer is valid
// until the task is next suspended.
func (t *task) call(op wire.Op, daemonID uint64, fixed, rest []byte) ([]byte, error) {
	return t.roundTrip(wire.InHeader{Op: op, Unique: t.s.nextUnique(), Node: daemonID, Caller: t.who}, fixed, rest)
}

func (t *task) roundTrip(header wire.InHeader, fixed, rest []byte) ([]byte, error) {
	body, err := t.exchangeOnce(header, fixed, rest)
	if err == nil && header.Op == wire.OpRead && t.s.Traits.Disconnects {
		body, err = t.confirmEnd(header, fixed, body)
	}
	if errors.Is(err, errSevered) {
		return nil, err
	}
	return body, t.outlive(header, fixed, err)
}

func (t *task) exchangeOnce(header wire.InHeader, fixed, rest []byte) ([]byte, error) {
	if t.s.severed {
		return nil, errSevered
	}
	t.st.Commit()
	t.sentAt = t.st.Mount.Seq
	t.s.calls[header.Unique] = call{task: t, expect: wire.Expect(header.Op, fixed), since: t.now}
	t.s.send(header, fixed, rest)
	if t.req != nil && t.req.daemonUnique == header.Unique && t.req.Phase == state.Sent {
		t.crash(CrashAfterSend)
	}
	t.park()
	if t.s.severed {
		return nil, errSevered
	}
	return t.reply.Body, errorOf(t.reply.Errno)
}

// exchange does what the daemon's socket is ready for.
func (r *Relay) exchange(events int16) {
	s := r.session
	if events&^unix.POLLOUT != 0 {
		if err := r.hear(s); err != nil {
			r.sever(err.Error())
			return
		}
	}
	for len(s.outbox) > 0 && !s.severed && events&unix.POLLOUT != 0 {
		switch err := writev(s.fd, s.outbox[0], nil, nil); {
		case err == nil:
			s.outbox[0] = nil
			s.outbox = s.outbox[1:]
		case errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
			s.starved = true
			return
		case errors.Is(err, unix.EAGAIN), events&unix.POLLIN != 0:
			return
		default:
			s.left = true
			r.sever("it takes no more requests: " + err.Error())
		}
	}
}

// hear handles one message from the daemon. An error ends the epoch.
func (r *Relay) hear(s *session) error {
	n, err := s.read(r.inbox)
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return nil
	case errors.Is(err, unix.ECONNRESET):
		// It died with requests unread. Answers that it sent before are still queued.
		return nil
	case err != nil:
		return fmt.Errorf("its socket failed: %w", err)
	case n == 0:
		r.session.left = true
		return errors.New("it closed its device")
	}
	reply, err := wire.ParseReply(r.inbox[:n])
	if err != nil {
		return fmt.Errorf("it sent a malformed message: %w", err)
	}
	if reply.Unique == 0 {
		r.notify(s, reply)
		return nil
	}
	s.silence.end(r.now)
	c, ok := s.calls[reply.Unique]
	if !ok {
		if reply.Unique > s.unique+1 {
			return errors.New("it sent a malformed message: an answer to a request that was never made")
		}
		return nil // an answer to an interrupt or a FORGET
	}
	if reply.Errno == 0 {
		if err := c.expect.CheckReply(reply.Body); err != nil {
			return fmt.Errorf("it sent a malformed message: %w", err)
		}
	}
	delete(s.calls, reply.Unique)
	c.task.reply = reply
	c.task.resume() // at once, while the inbox holds its answer
	return nil
}

// read takes one message. The first also tells which process the daemon really is.
func (s *session) read(b []byte) (int, error) {
	if s.pid != 0 {
		return read(s.fd, b)
	}
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	n, controlSize, _, _, err := unix.Recvmsg(s.fd, b, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	s.pid = -1
	if messages, err := unix.ParseSocketControlMessage(control[:controlSize]); err == nil && len(messages) > 0 {
		if creds, err := unix.ParseUnixCredentials(&messages[0]); err == nil && creds.Pid > 0 {
			s.pid = int(creds.Pid)
		}
	}
	return n, unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 0)
}
