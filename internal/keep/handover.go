package keep

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// handoverVersion covers the handover and the order of its descriptors.
const handoverVersion = 1

// handover is all that a holder needs, beside the descriptors, to carry on from another.
type handover struct {
	Version    int      `json:"version"`
	Mountpoint string   `json:"mountpoint"`
	Folder     folder   `json:"folder"`
	Settings   Settings `json:"settings"`
	Daemon     command  `json:"daemon"`
	// Env is the daemon's environment.
	Env        []verbatim `json:"env"`
	Foreground proc.ID    `json:"foreground"`

	// Mount is nil until the first daemon has asked for one.
	Mount *mounted `json:"mount,omitempty"`
	// Established says that the mount has served. Until then a failing daemon ends it.
	Established bool          `json:"established"`
	Kind        daemons.Kind  `json:"kind,omitempty"`
	Queue       daemons.Queue `json:"queue"`

	// Runs counts the daemon's starts.
	Runs            uint64        `json:"runs"`
	LastExit        string        `json:"lastExit,omitempty"`
	LastPause       time.Duration `json:"lastPause"`
	LastDaemonStart time.Duration `json:"lastDaemonStart"`
	// DownSince is when the present pause began, or zero.
	DownSince supervise.Instant `json:"downSince,omitempty"`

	// EndBy is the deadline of an unmount that is under way, or zero.
	EndBy supervise.Instant `json:"endBy,omitempty"`
	// Loss is the relay's account of writes that it lost while draining.
	Loss string `json:"loss,omitempty"`
}

// mounted describes the real mount.
type mounted struct {
	Identity fusemount.Identity `json:"identity"`
	Options  fusemount.Options  `json:"options"`
}

// descriptors are what keeps a mount alive. A holder never closes one.
type descriptors struct {
	// executable is the Belay binary, which stays usable if its file is replaced. It comes
	// first in every version: the foreground needs it and understands nothing else.
	executable int
	lock       int
	state      int
	spill      int
	listener   int
	// workdir is the daemon's working directory.
	workdir int
	// device is -1 until mounted.
	device int
}

func (d descriptors) list() []int {
	fds := []int{d.executable, d.lock, d.state, d.spill, d.listener, d.workdir}
	if d.device >= 0 {
		fds = append(fds, d.device)
	}
	return fds
}

func decodeHandover(text []byte, fds []int) (handover, descriptors, error) {
	var hand handover
	if err := decodeVersioned(text, handoverVersion, &hand); err != nil {
		return handover{}, descriptors{}, fmt.Errorf("read the hand-over: %w", err)
	}
	want := 6
	if hand.Mount != nil {
		want++
	}
	if len(fds) != want {
		return handover{}, descriptors{}, fmt.Errorf("read the hand-over: it has %d descriptors, not %d", len(fds), want)
	}
	files := descriptors{executable: fds[0], lock: fds[1], state: fds[2], spill: fds[3], listener: fds[4], workdir: fds[5], device: -1}
	if hand.Mount != nil {
		files.device = fds[6]
	}
	return hand, files, nil
}

// decodeVersioned looks at the version first, since any other field may differ with it.
func decodeVersioned[T handover | record | ledger](text []byte, known int, into *T) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return err
	}
	if head.Version != known {
		return fmt.Errorf("it has version %d, and this program knows version %d", head.Version, known)
	}
	return json.Unmarshal(text, into)
}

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
	// PID is the successor's.
	PID   int    `json:"pid,omitempty"`
	Error string `json:"error,omitempty"`
}

// holderLink is the parent's end of the link to a holder.
type holderLink = link.Conn[bulletin, order]

// startHolder runs the executable that leads fds, and gives it its first order.
func startHolder(reaper *proc.Reaper, mountpoint string, first order, fds []int) (proc.Child, *holderLink, error) {
	child, conn, err := startRole[bulletin, order](reaper, roleSpec{
		role: roleHolder, executable: fds[0], mountpoint: mountpoint, session: first.Kind != orderCheck,
	})
	if err == nil {
		// If the holder has died already, the first Receive says so.
		_ = conn.Send(first, fds...)
	}
	return child, conn, err
}
