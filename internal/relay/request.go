package relay

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// request is a call from the kernel: its message, its record in the state, and what
// only this process needs to know.
type request struct {
	message
	*state.Request
	ref    state.RequestRef
	since  time.Duration
	active bool // a task is serving it
	// handle, and for a copy otherHandle, are those that the task is using.
	handle, otherHandle state.HandleRef

	daemonUnique           uint64 // while the daemon has it in hand
	interrupted, forwarded bool
	// doubted says that the journal has a note of what it may have changed.
	doubted bool
	// awaitsRoom says that its task waits for a checkpoint.
	awaitsRoom bool
}

type message = wire.Request

// takeOver picks up where the previous relay was killed.
func (r *Relay) takeOver() {
	r.markDown()
	r.st.NextEpoch()
	for ref := range r.st.Requests.All() {
		r.adopt(ref)
	}
	r.claim()
	for _, q := range r.backlog() {
		switch {
		case q.Phase == state.Answered:
			r.deliver(q)
		case q.Abandoned, !r.device.awaits(q.Unique):
			r.refuse(q, unix.EIO)
		default:
			r.disrupt(q)
		}
	}
	r.activeAt = r.now
}

func (r *Relay) adopt(ref state.RequestRef) *request {
	q := &request{Request: r.st.Requests.At(ref), ref: ref, since: r.now}
	q.message, _ = wire.ParseRequest(r.st.Message(ref)) // it was checked before it was recorded
	r.requests[q.Unique] = q
	return q
}

// backlog returns the requests in the order of their arrival.
func (r *Relay) backlog() []*request {
	return slices.SortedFunc(maps.Values(r.requests), func(a, b *request) int { return cmp.Compare(a.Seq, b.Seq) })
}

// receive takes one request from the kernel.
func (r *Relay) receive() error {
	r.st.Commit()
	switch _, err := read(r.device.fd, r.st.Intake()); {
	case err == nil:
		r.crash(CrashAfterRead)
		r.claim()
	case errors.Is(err, unix.ENODEV), errors.Is(err, unix.ECONNABORTED):
		r.st.ClearIntake()
		r.device.ended = true
		r.emit(Event{Kind: EventUnmounted})
		r.beginDrain()
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOENT):
	default:
		return fmt.Errorf("read the FUSE device: %w", err)
	}
	return nil
}

// claim deals with the message in the intake buffer, if there is one.
func (r *Relay) claim() {
	raw := r.st.Unclaimed()
	if raw == nil {
		return
	}
	msg, err := wire.ParseRequest(raw)
	switch {
	case errors.Is(err, wire.ErrUnknownOp):
		r.tell(msg.Unique, unix.ENOSYS, nil) // it may hold IDs that we cannot translate
	case err != nil:
		r.config.Log.Error("the kernel sent a request that Belay cannot read", "error", err)
		r.tell(msg.Unique, unix.EIO, nil)
	case !r.handleAtOnce(&msg):
		r.accept(r.adopt(r.st.Claim()))
		return
	}
	r.st.ClearIntake()
	r.st.Commit()
}

// handleAtOnce handles the messages that never wait for a daemon. If the relay dies
// meanwhile, doing so again does no harm.
func (r *Relay) handleAtOnce(msg *message) bool {
	switch msg.Op {
	case wire.OpForget:
		r.forget(msg.Node, wire.Get[uint64](msg.Body))
	case wire.OpBatchForget:
		r.forgetBatch(msg)
	case wire.OpInterrupt:
		r.interrupt(wire.Get[uint64](msg.Body))
	case wire.OpNotifyReply:
		r.passRetrieved(msg)
	case wire.OpRelease, wire.OpReleasedir:
		r.release(wire.Get[wire.ReleaseIn](msg.Body))
		r.tell(msg.Unique, 0, nil)
	case wire.OpDestroy:
		r.tell(msg.Unique, 0, nil)
	default:
		return false
	}
	return true
}

func (r *Relay) accept(q *request) {
	r.st.Commit()
	switch {
	case q.Op == wire.OpInit:
		r.startEpoch()
	case r.drain != notAsked, r.givenUpOn(q):
		r.refuse(q, unix.EIO)
	case r.serving():
		r.start(q)
	}
}

func (r *Relay) start(q *request) {
	q.active = true
	t := r.spawn((*task).serve)
	t.req, t.who = q, q.Caller
}

// tell commits, and writes an answer to the kernel.
func (r *Relay) tell(unique uint64, errno syscall.Errno, body []byte) {
	r.st.Commit()
	header := answerHeader(unique, errno, body)
	r.write(wire.Bytes(&header), body)
}

func answerHeader(unique uint64, errno syscall.Errno, body []byte) wire.OutHeader {
	return wire.OutHeader{Len: uint32(wire.OutHeaderSize + len(body)), Error: -int32(errno), Unique: unique}
}

func (r *Relay) write(head, body []byte) {
	if err := r.device.write(head, body); err != nil && !r.device.ended {
		r.config.Log.Warn("the kernel refused an answer", "error", err)
	}
}

// answer finishes a request that changed the tables. The answer is committed with
// those changes, so that a successor gives it again and does not redo them.
func (t *task) answer(body []byte) { t.conclude(0, body) }

func (t *task) conclude(errno syscall.Errno, body []byte) {
	q := t.req
	if errno == unix.EIO {
		t.suspectDamage()
	}
	if q.Abandoned {
		t.remove(q)
		return
	}
	t.st.SetAnswer(q.ref, answerHeader(q.Unique, errno, body), body)
	t.crash(CrashBeforeCommit)
	t.st.Commit()
	t.crash(CrashBeforeAnswer)
	t.deliver(q)
}

func (r *Relay) deliver(q *request) {
	r.write(r.st.Answer(q.ref), nil)
	r.crash(CrashAfterAnswer)
	r.remove(q)
}

// answerAsIs finishes a request that could safely be served again.
func (t *task) answerAsIs(body []byte) {
	if !t.req.Abandoned {
		t.tell(t.req.Unique, 0, body)
	}
	t.remove(t.req)
}

// refuse gives a caller an error in the daemon's stead. The record stays for as long
// as the tables may have to follow what a daemon did with the request.
func (r *Relay) refuse(q *request, errno syscall.Errno) {
	if !q.Abandoned && q.changesNames() {
		r.holdNodes(q)
	}
	if !q.changesNames() {
		r.doubt(q)
	}
	shm.Set(r.st.Arena, &q.Abandoned, true)
	r.tell(q.Unique, errno, nil)
	if !q.active && !q.unsettled() && q.Displaced == 0 {
		r.remove(q)
	}
}

// holdNodes keeps the directories and files that a request names, as its caller did.
func (r *Relay) holdNodes(q *request) {
	held := &r.st.Requests.Edit(q.ref).Held
	for i, p := range r.placesOf(q) {
		held[2*i], held[2*i+1] = p.Parent, r.st.Child(p)
	}
	for _, n := range held {
		if n != 0 {
			r.st.Nodes.Edit(n).Lookups++
		}
	}
}

func (r *Relay) remove(q *request) {
	displaced := q.Displaced
	r.risk.changed = r.risk.changed || displaced != 0
	r.endMove(q)
	r.letGo(q)
	for _, n := range q.Held {
		if n != 0 {
			r.forget(r.st.Nodes.ID(n), 1)
		}
	}
	delete(r.requests, q.Unique)
	r.st.RemoveRequest(q.ref)
	r.st.Commit()
	if displaced != 0 && r.serving() {
		r.spawnRetire(displaced)
	}
}

func (t *task) setPhase(phase state.Phase) { shm.Set(t.st.Arena, &t.req.Phase, phase) }
