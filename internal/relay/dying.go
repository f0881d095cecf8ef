package relay

import (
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
)

func lostConnection(err error) bool {
	return err != nil && slices.ContainsFunc([]error{
		unix.EIO, unix.ENOTCONN, unix.ECONNABORTED, unix.ECONNRESET, unix.ECONNREFUSED, unix.EPIPE, unix.ESHUTDOWN,
		unix.ETIMEDOUT, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ENETDOWN, unix.ENETUNREACH, unix.ENETRESET,
	}, func(errno error) bool { return errors.Is(err, errno) })
}

// failingCall is a kind of call on one file, by the relay's ID for that.
type failingCall struct {
	op   wire.Op
	node uint64
}

type failures struct {
	count int
	last  time.Duration
}

// outlive returns a call's result, or errSevered if the daemon's death explains it.
func (t *task) outlive(header wire.InHeader, result error) error {
	if result == nil && len(t.failing) == 0 {
		return nil
	}
	call := failingCall{op: header.Op}
	if n := t.st.ByDaemonID(header.Node); n != 0 {
		call.node = t.st.Nodes.ID(n)
	}
	torn := t.s.Traits.BlockSize != 0 && errors.Is(result, unix.EIO)
	if !lostConnection(result) || torn || header.Op == wire.OpInit || header.Op == wire.OpDestroy {
		delete(t.failing, call)
		return result
	}
	if t.s.Traits.Disconnects {
		for other, f := range t.failing {
			if t.now-f.last > time.Minute {
				delete(t.failing, other)
			}
		}
		// Even a daemon that connects again by itself has lost its open files.
		if t.failing[call] = (failures{t.failing[call].count + 1, t.now}); t.failing[call].count <= mostReconnects {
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
