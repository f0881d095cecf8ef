package relay

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that loses its connection often fails the calls in its hands before it exits. Such an
// error says nothing about the call, so it is held back until the daemon has outlived it.

const (
	// lastWordsWithin is how soon after such an error a daemon's death counts as its cause.
	lastWordsWithin = 2 * time.Second
	// errorsAreReal is how long errors then pass at once, if the daemon has lived.
	errorsAreReal = 10 * time.Second
	// mostReconnects is how many daemons in a row must fail one kind of call on one file before its caller hears of it.
	mostReconnects = 5
	// fewReconnects is that for an error which an ordinary file can give too.
	fewReconnects = 2
)

func lostConnection(err error) bool {
	return err != nil && slices.ContainsFunc([]error{
		unix.EIO, unix.ENOTCONN, unix.ECONNABORTED, unix.ECONNRESET, unix.ECONNREFUSED, unix.EPIPE, unix.ESHUTDOWN,
		unix.ETIMEDOUT, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ENETDOWN, unix.ENETUNREACH, unix.ENETRESET,
	}, func(errno error) bool { return errors.Is(err, errno) })
}

// failingCall is a kind of call on one file, by the relay's ID for that, and at one offset.
type failingCall struct {
	op           wire.Op
	node, offset uint64
}

type failures struct {
	count int
	last  time.Duration
}

func (t *task) mayBeLastWords(op wire.Op, result error) bool {
	switch op {
	case wire.OpInit, wire.OpDestroy, wire.OpGetxattr, wire.OpListxattr: // some daemons answer every question about attributes with EIO
		return false
	case wire.OpRead, wire.OpReaddir, wire.OpReaddirplus:
		// A new connection's server knows nothing of the handle, and says so in its own way.
		if t.s.Traits.Disconnects && result != nil && !errors.Is(result, unix.EINTR) {
			return true
		}
	default:
	}
	torn := t.s.Traits.BlockSize != 0 && errors.Is(result, unix.EIO)
	return lostConnection(result) && !torn
}

// confirmEnd checks the answer to a READ that ends before the file was known to. A lost connection
// can look so, and the kernel would take the file for shorter.
func (t *task) confirmEnd(header wire.InHeader, fixed, body []byte) ([]byte, error) {
	in, n := wire.Get[wire.IOIn](fixed), t.st.ByDaemonID(header.Node)
	if len(body) == int(in.Size) || n != 0 && in.Offset+uint64(len(body)) == t.st.Nodes.At(n).Size {
		return body, nil
	}
	body, err := t.call(wire.OpGetattr, header.Node, wire.Encode(wire.GetattrIn{Flags: 1, Handle: in.Handle}), nil)
	if errors.Is(err, errSevered) {
		return nil, err
	}
	end := min(wire.Get[wire.AttrOut](body).Attr.Size, in.Offset+uint64(in.Size))
	header.Unique = t.s.nextUnique()
	if body, err = t.exchangeOnce(header, fixed, nil); err != nil || in.Offset+uint64(len(body)) >= end {
		return body, err
	}
	// The size may be old or, as in sysfs, made up. A new handle is on a connection that works.
	size := len(body)
	file, err := t.daemon().open(header.Node, unix.O_RDONLY)
	if err != nil {
		return nil, cmp.Or(unlessSevered(err), error(unix.EIO))
	}
	in.Handle, header.Unique = file.handle, t.s.nextUnique()
	body, err = t.exchangeOnce(header, wire.Bytes(&in), nil)
	body = slices.Clone(body)
	if err = cmp.Or(err, file.Close()); err == nil && len(body) != size {
		return nil, unix.EIO
	}
	return body, err
}

// outlive returns a call's result, or errSevered if the daemon's death explains it.
func (t *task) outlive(header wire.InHeader, fixed []byte, result error) error {
	if result == nil && len(t.failing) == 0 {
		return nil
	}
	call := failingCall{op: header.Op}
	if n := t.st.ByDaemonID(header.Node); n != 0 {
		call.node = t.st.Nodes.ID(n)
	}
	if header.Op == wire.OpRead || header.Op == wire.OpWrite {
		call.offset = wire.Get[wire.IOIn](fixed).Offset
	}
	if !t.mayBeLastWords(header.Op, result) {
		delete(t.failing, call)
		return result
	}
	if t.s.Traits.Disconnects {
		for other, f := range t.failing {
			if t.now-f.last > time.Minute {
				delete(t.failing, other)
			}
		}
		most := fewReconnects
		if lostConnection(result) {
			most = mostReconnects
		}
		// Even a daemon that connects again by itself has lost its open files.
		if t.failing[call] = (failures{t.failing[call].count + 1, t.now}); t.failing[call].count <= most {
			t.sever("it lost its connection")
			return errSevered
		}
	}
	for began := t.now; t.now >= t.s.errorsRealUntil; {
		if t.now-began >= lastWordsWithin {
			t.s.errorsRealUntil = t.now + errorsAreReal
		} else if err := t.sleep(); err != nil {
			return err
		}
	}
	return result
}
