package wire

import (
	"bytes"
	"errors"
	"fmt"
)

// ErrUnknownOp reports an opcode whose layout this package does not know.
var ErrUnknownOp = errors.New("unknown opcode")

// Request is a decoded request. Body aliases the message.
type Request struct {
	InHeader
	Body []byte
	// Name and Name2 are the request's strings: for RENAME the old and the new name,
	// for SYMLINK the name and the target.
	Name, Name2 string
}

// ParseRequest decodes one whole message. The header is valid even with an error,
// as long as the message is long enough to have one.
func ParseRequest(msg []byte) (Request, error) {
	r := Request{InHeader: Get[InHeader](msg)}
	if len(msg) < InHeaderSize || int64(r.Len) != int64(len(msg)) {
		return r, fmt.Errorf("request of %d bytes claims %d", len(msg), r.Len)
	}
	r.Body = msg[InHeaderSize:]
	s := r.Op.shape()
	if s.name == "" {
		return r, fmt.Errorf("%w %d", ErrUnknownOp, uint32(r.Op))
	}
	if len(r.Body) < s.fixed {
		return r, fmt.Errorf("%v has %d bytes of the %d it needs", r.Op, len(r.Body), s.fixed)
	}
	rest := r.Body[s.fixed:]
	var names [2]string
	for i := range s.names {
		name, after, found := bytes.Cut(rest, []byte{0})
		if !found {
			return r, fmt.Errorf("%v has a name with no end", r.Op)
		}
		names[i], rest = string(name), after
	}
	r.Name, r.Name2 = names[0], names[1]
	if r.Op == OpWrite && int64(Get[IOIn](r.Body).Size) != int64(len(rest)) {
		return r, fmt.Errorf("WRITE carries %d bytes and claims another size", len(rest))
	}
	return r, nil
}

// HandleAt returns where in the body the request's file handle is, if it has one.
func (r *Request) HandleAt() (offset int, ok bool) {
	switch r.Op {
	case OpGetattr, OpStatx:
		return 8, Get[uint32](r.Body)&1 != 0
	case OpSetattr:
		return 8, Get[uint32](r.Body)&SetHandle != 0
	default:
		return 0, r.Op.shape().handle
	}
}

// Split returns the fixed part of the body, and the names or data after it.
func (r *Request) Split() (fixed, rest []byte) {
	n := r.Op.shape().fixed
	return r.Body[:n], r.Body[n:]
}

// Rename decodes the fixed part of RENAME or RENAME2.
func (r *Request) Rename() RenameIn {
	fixed, _ := r.Split()
	return Get[RenameIn](fixed)
}

// Setxattr returns the attribute's name and the XATTR_ flags of a SETXATTR, whose
// layout depends on the features agreed.
func (r *Request) Setxattr(agreed Features) (name string, flags uint32) {
	text, _, _ := bytes.Cut(r.Body[min(setxattrSize(agreed), len(r.Body)):], []byte{0})
	return string(text), Get[uint32](r.Body[4:])
}

// XattrValue returns the value of a SETXATTR.
func (r *Request) XattrValue(agreed Features) []byte {
	_, value, _ := bytes.Cut(r.Body[min(setxattrSize(agreed), len(r.Body)):], []byte{0})
	return value[:min(len(value), int(Get[uint32](r.Body)))]
}

// EncodeSetxattr returns the body of a SETXATTR with no flags.
func EncodeSetxattr(agreed Features, name, value string) []byte {
	fixed := make([]byte, setxattrSize(agreed))
	Put(fixed, uint32(len(value)))
	return append(AppendNames(fixed, name), value...)
}

func setxattrSize(agreed Features) int {
	if agreed&FeatureSetxattrExt != 0 {
		return 16
	}
	return 8
}
