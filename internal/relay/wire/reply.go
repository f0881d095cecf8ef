package wire

import (
	"fmt"
	"syscall"
)

// maxErrno is the first number that the kernel refuses as an error.
const maxErrno = 512

// Reply is a decoded reply or, with a zero Unique, a notification. Body aliases the message.
type Reply struct {
	Unique uint64
	Errno  syscall.Errno
	Notice Notice
	Body   []byte
}

// ParseReply decodes one whole message from a daemon.
func ParseReply(msg []byte) (Reply, error) {
	h := Get[OutHeader](msg)
	if len(msg) < OutHeaderSize || int64(h.Len) != int64(len(msg)) {
		return Reply{}, fmt.Errorf("message of %d bytes claims %d", len(msg), h.Len)
	}
	r := Reply{Unique: h.Unique, Body: msg[OutHeaderSize:]}
	switch {
	case h.Unique == 0:
		r.Notice = Notice(h.Error)
		return r, r.Notice.check(r.Body)
	case h.Error > 0 || h.Error <= -maxErrno:
		return Reply{}, fmt.Errorf("reply has the error number %d", h.Error)
	case h.Error != 0 && len(r.Body) != 0:
		return Reply{}, fmt.Errorf("error reply carries %d bytes", len(r.Body))
	}
	r.Errno = syscall.Errno(-h.Error)
	return r, nil
}

// Expectation is what a successful reply to one request may look like.
type Expectation struct {
	op    Op
	limit uint64 // of the reply's size, or of the count that it reports
}

// Expect returns the expectation for a request, given the start of its body.
func Expect(op Op, body []byte) Expectation {
	e := Expectation{op: op}
	switch op {
	case OpRead, OpReaddir, OpReaddirplus, OpWrite:
		e.limit = uint64(Get[IOIn](body).Size)
	case OpGetxattr, OpListxattr:
		e.limit = uint64(Get[SizeOut](body).Size)
	case OpCopyRange, OpCopyRange64:
		e.limit = Get[CopyIn](body).Length
	default:
	}
	return e
}

// Op returns the opcode of the request.
func (e Expectation) Op() Op { return e.op }

// CheckReply reports whether body can be a successful reply to the request.
func (e Expectation) CheckReply(body []byte) error {
	if !e.fits(body) {
		return fmt.Errorf("reply of %d bytes does not fit its %v", len(body), e.op)
	}
	if e.op == OpReaddir || e.op == OpReaddirplus {
		return EachDirent(body, e.op == OpReaddirplus, func(Dirent) {})
	}
	return nil
}

func (e Expectation) fits(body []byte) bool {
	size := uint64(len(body))
	if want := e.op.shape().reply; want != variable && len(body) != want {
		return false
	}
	switch e.op {
	case OpRead, OpReaddir, OpReaddirplus:
		return size <= e.limit
	case OpGetxattr, OpListxattr:
		return (e.limit == 0 && size == 8) || (e.limit != 0 && size <= e.limit)
	case OpWrite, OpCopyRange, OpCopyRange64:
		return Count(e.op, body) <= e.limit
	case OpInit:
		return size >= 24 && size <= 64
	case OpIoctl:
		return size >= 16
	case OpMknod, OpMkdir, OpSymlink, OpLink, OpCreate, OpTmpfile:
		return Get[EntryOut](body).Node != 0
	default:
		return true
	}
}

// Count returns how many bytes a reply to WRITE or COPY_FILE_RANGE says were written.
func Count(op Op, body []byte) uint64 {
	if op == OpCopyRange64 {
		return Get[uint64](body)
	}
	return uint64(Get[SizeOut](body).Size)
}
