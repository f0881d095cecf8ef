package state

import (
	"os"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/wire"
)

const (
	// MaxPayload is the most data that one message carries.
	MaxPayload = 1 << 20
	// BufferSize holds any message.
	BufferSize = MaxPayload + shm.Alignment

	// A request's own space holds a small message, and then a small answer.
	requestSpace = 16 << 10
	smallMessage = 9 << 10
)

// RequestRef refers to a Request.
type RequestRef uint32

// BufferRef refers to the space for one large message.
type BufferRef uint32

// Phase is how far a request has come.
type Phase uint8

const (
	// Waiting means that no daemon has applied the request.
	Waiting Phase = iota
	// Sent means that a daemon may have applied it.
	Sent
	// Answered means that the tables reflect it, and its answer is stored.
	Answered
)

// Move is a rename of an open file that the relay makes for its own ends, and that
// a daemon may have applied. From and To are notes.
type Move struct {
	Node     NodeRef
	From, To LinkRef
}

// Request is a call that the kernel has handed over and that is not finished.
type Request struct {
	Seq uint64
	// DisruptedAt is the monotonic time at which a daemon first died with it in hand.
	DisruptedAt int64
	Move        Move
	// Held are nodes that it keeps in the table once the kernel no longer does.
	Held [4]NodeRef
	// Displaced is the open file that was hidden to make way for the request.
	Displaced             NodeRef
	size, answerSize      uint32
	message, answerBuffer BufferRef
	// Disruptions counts the daemons that died with it in hand.
	Disruptions uint8
	Phase       Phase
	// Abandoned says that its caller got an error, so nothing more may be applied.
	Abandoned bool
	// Existed says that the attribute which it creates or removes, or the name which it
	// renames to, was there before.
	Existed bool
	// memoSize is that of a note which a relay of version 1 may ignore.
	memoSize uint32
}

// Intake returns the buffer into which the next request must be read. The kernel
// thereby records the request in the same step that hands it over.
func (s *State) Intake() []byte {
	ref := s.Mount.Intake
	buffer := s.buffers.Buffer(ref)
	if !s.warm[ref] && s.Unclaimed() == nil {
		// A read that must fault its pages in can be cut short by SIGKILL, and the
		// kernel then fails the request.
		used := len(buffer)
		if s.Mount.Greeted {
			used = min(used, max(int(s.Mount.Agreed.MaxWrite), 128<<10)+2*os.Getpagesize())
		}
		for at := 0; at < used; at += os.Getpagesize() {
			buffer[at] = 0
		}
		s.warm[ref] = true
	}
	return buffer
}

// Unclaimed returns the message in the intake buffer, or nil if it is empty.
func (s *State) Unclaimed() []byte {
	buffer := s.buffers.Buffer(s.Mount.Intake)
	if size := wire.Get[uint32](buffer); size != 0 {
		return buffer[:min(int(size), len(buffer))]
	}
	return nil
}

// ClearIntake empties the intake buffer.
func (s *State) ClearIntake() {
	length := s.buffers.Buffer(s.Mount.Intake)[:4]
	s.Save(length)
	clear(length)
}

// Claim moves the message in the intake buffer to a new request. The table must
// have room.
func (s *State) Claim() RequestRef {
	msg := s.Unclaimed()
	shm.Set(s.Arena, &s.Mount.Seq, s.Mount.Seq+1)
	request := Request{Seq: s.Mount.Seq, size: uint32(len(msg))}
	if len(msg) > smallMessage {
		request.message = s.Mount.Intake
		shm.Set(s.Arena, &s.Mount.Intake, s.buffers.Add(struct{}{}))
	}
	ref := s.Requests.Add(request)
	if request.message == 0 {
		copy(s.Requests.Buffer(ref), msg)
	}
	s.ClearIntake()
	return ref
}

// Message returns a request's message.
func (s *State) Message(ref RequestRef) []byte {
	r := s.Requests.At(ref)
	if r.message != 0 {
		return s.buffers.Buffer(r.message)[:r.size]
	}
	return s.Requests.Buffer(ref)[:r.size]
}

// SetAnswer stores the whole reply to a request, and marks it Answered.
func (s *State) SetAnswer(ref RequestRef, header wire.OutHeader, body []byte) {
	r := s.Requests.Edit(ref)
	r.Phase, r.answerSize = Answered, header.Len
	if header.Len > requestSpace-smallMessage {
		r.answerBuffer = s.buffers.Add(struct{}{})
	}
	answer := s.Answer(ref)
	wire.Put(answer, header)
	copy(answer[wire.OutHeaderSize:], body)
}

// Answer returns what SetAnswer stored.
func (s *State) Answer(ref RequestRef) []byte {
	r := s.Requests.At(ref)
	if r.answerBuffer != 0 {
		return s.buffers.Buffer(r.answerBuffer)[:r.answerSize]
	}
	return s.Requests.Buffer(ref)[smallMessage:][:r.answerSize]
}

// LongestMemo leaves room before it for an answer that has no body.
const LongestMemo = requestSpace - smallMessage - wire.OutHeaderSize

// Memo returns what the relay has noted for a further try at a request, which is at the end of its space.
func (s *State) Memo(ref RequestRef) []byte {
	return s.Requests.Buffer(ref)[requestSpace-s.Requests.At(ref).memoSize : requestSpace]
}

// SetMemo replaces that note.
func (s *State) SetMemo(ref RequestRef, memo []byte) {
	s.Requests.Edit(ref).memoSize = uint32(len(memo))
	if len(memo) > 0 {
		s.Save(s.Memo(ref))
		copy(s.Memo(ref), memo)
	}
}

// RemoveRequest frees a request and its buffers.
func (s *State) RemoveRequest(ref RequestRef) {
	r := s.Requests.At(ref)
	for _, buffer := range [...]BufferRef{r.message, r.answerBuffer} {
		if buffer != 0 {
			s.buffers.Remove(buffer)
		}
	}
	s.Requests.Remove(ref)
}

func (s *State) tidyBuffers() {
	// The intake moves to the first buffer, so that all after it can be given back.
	if s.buffers.Len() == 1 && s.Mount.Intake != 1 && s.Unclaimed() == nil {
		var taken []BufferRef
		for !s.buffers.Has(1) {
			taken = append(taken, s.buffers.Add(struct{}{}))
		}
		for _, ref := range append(taken[:len(taken)-1], s.Mount.Intake) {
			s.buffers.Remove(ref)
		}
		shm.Set(s.Arena, &s.Mount.Intake, 1)
		s.ClearIntake()
	}
	s.buffers.Shrink()
	for ref := range s.warm {
		if ref > s.buffers.High() {
			delete(s.warm, ref)
		}
	}
}
