package launch

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

// standInCall is what a stand-in that may not call mount(2) sends instead.
type standInCall struct {
	Mountpoint string            `json:"mountpoint"`
	Options    fusemount.Options `json:"options"`
}

// standInAnswer comes with the daemon's socket, unless there is an error.
type standInAnswer struct {
	Error string `json:"error,omitempty"`
}

// mountBySocket finds the launcher beside the decoy, for a stand-in is told nothing else.
func mountBySocket(mountpoint string, options fusemount.Options) (int, error) {
	decoy, err := fusemount.Canonical(mountpoint)
	if err != nil {
		return -1, err
	}
	conn, err := link.Dial[standInAnswer, standInCall](filepath.Join(filepath.Dir(decoy), socketName))
	if err != nil {
		return -1, fmt.Errorf("mount(2) is refused, and no launcher answers: %w", err)
	}
	defer conn.Close()
	if err := conn.Send(standInCall{Mountpoint: decoy, Options: options}); err != nil {
		return -1, err
	}
	answer, fds, err := conn.Receive()
	if err != nil || len(fds) != 1 {
		link.CloseAll(fds...)
		return -1, errors.Join(err, errors.New(answer.Error))
	}
	return fds[0], nil
}

func (t *Trap) serveStandIns() {
	for {
		socket, err := t.standIns.AcceptUnix()
		if err != nil {
			return
		}
		go func() {
			conn := link.Over[standInCall, standInAnswer](socket)
			defer conn.Close()
			if err := t.answerStandIn(conn); err != nil {
				t.config.Refused(err)
				_ = conn.Send(standInAnswer{Error: err.Error()}) // If the stand-in has died, nobody is waiting.
			}
		}()
	}
}

func (t *Trap) answerStandIn(conn *link.Conn[standInCall, standInAnswer]) error {
	call, fds, err := conn.Receive()
	link.CloseAll(fds...)
	_, pid, peerErr := conn.Peer()
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	_, point := t.find(pid, call.Mountpoint)
	if point == nil {
		return fmt.Errorf("%s is not the daemon's mount point", call.Mountpoint)
	}
	given := -1
	mounting := MountCall{
		Options: call.Options,
		Give:    func(socket int) error { given = socket; return nil },
		Succeed: func() bool { return conn.Send(standInAnswer{}, given) == nil },
	}
	if mounting.PID, mounting.Program, err = principal(pid); err != nil {
		return err
	}
	return point.Mount(mounting)
}
