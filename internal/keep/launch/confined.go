package launch

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

// mountCall is what a stand-in that may not call mount(2) sends instead.
type mountCall struct {
	Mountpoint string            `json:"mountpoint"`
	Options    fusemount.Options `json:"options"`
}

// mountAnswer comes with the daemon's socket, unless there is an error.
type mountAnswer struct {
	Error string `json:"error,omitempty"`
}

// mountBySocket finds the launcher beside the decoy, for a stand-in is told nothing else.
func mountBySocket(mountpoint string, options fusemount.Options) (int, error) {
	decoy, err := fusemount.Canonical(mountpoint)
	if err != nil {
		return -1, err
	}
	conn, err := link.Dial[mountAnswer, mountCall](filepath.Join(filepath.Dir(decoy), socketName))
	if err != nil {
		return -1, fmt.Errorf("mount(2) is refused, and no launcher answers: %w", err)
	}
	defer conn.Close()
	if err := conn.Send(mountCall{Mountpoint: decoy, Options: options}); err != nil {
		return -1, err
	}
	answer, fds, err := conn.Receive()
	if err != nil || len(fds) != 1 {
		link.CloseAll(fds...)
		return -1, errors.Join(err, errors.New(answer.Error))
	}
	return fds[0], nil
}

func (t *trap) serveStandIns(listener *net.UnixListener) {
	for {
		socket, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		go func() {
			conn := link.Over[mountCall, mountAnswer](socket)
			defer conn.Close()
			if err := t.answerStandIn(conn); err != nil {
				t.config.Refused(err)
				_ = conn.Send(mountAnswer{Error: err.Error()}) // If the stand-in has died, nobody is waiting.
			}
		}()
	}
}

func (t *trap) answerStandIn(conn *link.Conn[mountCall, mountAnswer]) error {
	call, fds, err := conn.Receive()
	link.CloseAll(fds...)
	_, pid, peerErr := conn.Peer()
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	if !t.isDecoy(pid, call.Mountpoint) {
		return fmt.Errorf("%s is not the daemon's mount point", call.Mountpoint)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	request, err := t.admit(pid, call.Options)
	if err == nil {
		err = conn.Send(mountAnswer{}, t.socket)
	}
	if err == nil {
		t.closeSocket()
		t.config.Mounted(*request)
	}
	return err
}
