package onhost

import (
	"encoding/json"
	"errors"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Orders and bulletins pass between a holder and its parent. The foreground is never
// upgraded, so these may gain fields and must not change in any other way.

type orderKind string

const (
	// orderHold starts a holder. It carries a hand-over, as the next two do.
	orderHold orderKind = "hold"
	// orderCheck asks only whether the binary could hold the mount.
	orderCheck orderKind = "check"
	// orderTry starts a holder on trial: it reports once, when it serves or has failed.
	orderTry orderKind = "try"
	// orderCommit ends the trial, and lets the holder take the control socket.
	orderCommit orderKind = "commit"
	// orderStop unmounts by force.
	orderStop orderKind = "stop"
)

// order is a message to a holder.
type order struct {
	Kind     orderKind       `json:"kind"`
	Handover json.RawMessage `json:"handover,omitempty"`
	// Death says how the previous holder ended, and DiedAt when.
	Death  string            `json:"death,omitempty"`
	DiedAt supervise.Instant `json:"diedAt,omitempty"`
	// Stragglers are killed processes of the previous daemon that the kernel still holds.
	Stragglers []proc.ID `json:"stragglers,omitempty"`
	// Spared says that they were not killed, because the daemon saves at its exit. Any child of the
	// foreground is then that daemon's, unless it is Belay's or in one of the ForeignSessions.
	Spared          bool  `json:"spared,omitempty"`
	ForeignSessions []int `json:"foreignSessions,omitempty"`
}

type bulletinKind string

const (
	// bulletinHandover carries the latest hand-over.
	bulletinHandover bulletinKind = "handover"
	// bulletinSuccessor carries a new holder's hand-over, and last of all the link to it.
	bulletinSuccessor bulletinKind = "successor"
	// bulletinDone says that the holder is about to exit and wants no replacement.
	bulletinDone bulletinKind = "done"
)

// bulletin is a message from a holder.
type bulletin struct {
	Kind     bulletinKind    `json:"kind"`
	Handover json.RawMessage `json:"handover,omitempty"`
	// SavesAtExit comes with a hand-over, and asks that the daemon be spared if the holder dies.
	SavesAtExit bool `json:"savesAtExit,omitempty"`
	// Established comes with a hand-over, and says that the mount has served.
	Established bool `json:"established,omitempty"`
	// TakesRealPath answers orderCheck, from a binary that can run a command line without a placeholder.
	TakesRealPath bool `json:"takesRealPath,omitempty"`
	// PID is the successor's.
	PID   int    `json:"pid,omitempty"`
	Error string `json:"error,omitempty"`
}

// holderLink is the parent's end of the link to a holder.
type holderLink = link.Conn[bulletin, order]

// startHolder runs the executable that leads fds, and gives it its first order.
func startHolder(reaper *proc.Reaper, mountpoint string, first order, fds []int) (proc.Child, *holderLink, error) {
	child, conn, err := startRole[bulletin, order](reaper, keep.RoleSpec{
		Role: keep.RoleHolder, Executable: fds[0], Mountpoint: mountpoint, Session: first.Kind != orderCheck,
	})
	if err == nil {
		// If the holder has died already, the first Receive says so.
		_ = conn.Send(first, fds...)
	}
	return child, conn, err
}

// errorFrom and errorText carry an error through a message.
func errorFrom(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(text)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
