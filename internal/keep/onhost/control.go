package onhost

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// controlVersion covers requests and replies. A connection carries one of each.
const controlVersion = 1

// controlPatience is how long either side waits for a message that takes no work.
const controlPatience = 10 * time.Second

type requestKind string

const (
	requestStatus      requestKind = "status"
	requestUnmount     requestKind = "unmount"
	requestAcknowledge requestKind = "acknowledge"
	// requestUpgrade comes with the new executable and, with a Daemon, its working directory.
	requestUpgrade requestKind = "upgrade"
)

type request struct {
	Version int           `json:"version"`
	Kind    requestKind   `json:"kind"`
	Force   bool          `json:"force,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	Daemon  *command      `json:"daemon,omitempty"`
	// Traits, if set, replace those declared for the daemon.
	Traits *daemons.Traits `json:"traits,omitempty"`
	// Paths are those of relay.Relay.Acknowledge.
	Paths []verbatim `json:"paths,omitempty"`
}

type reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	Status  Status `json:"status,omitzero"`
	Warning string `json:"warning,omitempty"`
	// Acknowledged counts the files that were taken off the list of losses.
	Acknowledged int `json:"acknowledged,omitempty"`
	// TakesTraits comes with an upgrade, from a holder that has not dropped the request's.
	TakesTraits bool `json:"takesTraits,omitempty"`
	// Leaving are the processes that are about to exit.
	Leaving []proc.ID `json:"leaving,omitempty"`
}

// control is the holder's side of the control socket. The foreground has the socket too, so
// a client that connects between two holders waits for the second.
type control struct {
	listener atomic.Pointer[net.UnixListener]
	// guarding is held while the mount's folder is made again.
	guarding sync.Mutex
	// answering is read-locked for each connection.
	answering sync.RWMutex
}

func adoptListener(fd int) (*net.UnixListener, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("adopt the control socket: %w", err)
	}
	file := os.NewFile(uintptr(copied), controlName)
	defer func() { _ = file.Close() }()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, fmt.Errorf("adopt the control socket: %w", err)
	}
	socket, ok := listener.(*net.UnixListener)
	if !ok {
		return nil, errors.New("adopt the control socket: not a Unix socket")
	}
	return socket, nil
}

// finish takes no more requests, and gives those in hand a moment. A client that gets no reply asks again.
func (c *control) finish() {
	_ = c.listener.Load().Close()
	done := make(chan struct{})
	go func() {
		c.answering.Lock()
		defer c.answering.Unlock()
		close(done)
	}()
	supervise.AwaitClosed(done, time.Second)
}

func (h *holder) serveControl(listener *net.UnixListener) {
	for {
		socket, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			h.log.Warn("cannot accept on the control socket", "error", err)
			time.Sleep(time.Second)
			continue
		}
		h.control.answering.RLock()
		go func() {
			defer h.control.answering.RUnlock()
			conn := link.Over[request, reply](socket)
			defer conn.Close()
			if answer, ok := h.answer(conn); ok {
				answer.Version = controlVersion
				conn.SetDeadline(time.Now().Add(controlPatience))
				_ = conn.Send(answer) // The client has gone, which undoes nothing.
			}
		}()
	}
}

// answer returns false if the client should get no reply.
func (h *holder) answer(conn *link.Conn[request, reply]) (reply, bool) {
	if uid, _, err := conn.Peer(); err != nil || uid != 0 && uid != os.Geteuid() {
		return reply{Error: "permission denied: only root and the user who made the mount may control it"}, true
	}
	conn.SetDeadline(time.Now().Add(controlPatience))
	asked, fds, err := conn.Receive()
	if err != nil {
		return reply{}, false
	}
	defer link.CloseAll(fds...)
	switch {
	case asked.Version != controlVersion:
		err = fmt.Errorf("the request has version %d, and the mount's Belay knows version %d", asked.Version, controlVersion)
	case asked.Kind == requestStatus:
		return reply{Status: h.status()}, true
	case asked.Kind == requestUnmount:
		if err = h.unmount(asked.Force, asked.Timeout); err == nil {
			<-h.ended
			hand, _ := h.snapshot()
			return reply{Error: errorText(h.outcome.err), Warning: h.outcome.warning, Leaving: append(self(), hand.Foreground)}, !h.outcome.replaced
		}
	case asked.Kind == requestAcknowledge:
		answer, err := h.view.Load().relay.ask(relayQuery{Question: questionAcknowledge, Paths: asked.Paths})
		return reply{Error: errorText(err), Acknowledged: answer.Acknowledged}, true
	case asked.Kind == requestUpgrade:
		if err = h.upgrade(asked.Daemon, asked.Traits, fds); err == nil {
			return reply{Leaving: self(), TakesTraits: true}, true
		}
	default:
		err = fmt.Errorf("the mount's Belay knows no request %q", asked.Kind)
	}
	return reply{Error: err.Error()}, true
}

func self() []proc.ID {
	process, err := proc.Inspect(os.Getpid())
	if err != nil {
		return nil
	}
	return []proc.ID{process.ID}
}
