package onhost

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// handoverVersion covers the handover and the order of its descriptors.
const handoverVersion = 1

// handover is all that a holder needs, beside the descriptors, to carry on from another.
type handover struct {
	Version    int           `json:"version"`
	Mountpoint string        `json:"mountpoint"`
	Folder     folder        `json:"folder"`
	Settings   keep.Settings `json:"settings"`
	Daemon     command       `json:"daemon"`
	// Env is the daemon's environment.
	Env        []verbatim `json:"env"`
	Foreground proc.ID    `json:"foreground"`
	// Inputs are what the daemon reads at its start. They can hold secrets.
	Inputs []launch.Input `json:"inputs,omitempty"`
	// RealPath says that the daemon is given the mount point itself. Otherwise it gets a decoy, which NotEmpty is for.
	RealPath bool `json:"realPath,omitempty"`
	NotEmpty bool `json:"notEmpty,omitempty"`
	// Source and Log are those of the Config.
	Source string `json:"source,omitempty"`
	Log    string `json:"log,omitempty"`

	// Mount is nil until the first daemon has asked for one.
	Mount *mounted `json:"mount,omitempty"`
	// Established says that the mount has served. Until then a failing daemon ends it.
	Established bool          `json:"established"`
	Kind        daemons.Kind  `json:"kind,omitempty"`
	Queue       daemons.Queue `json:"queue"`
	// SavesAtExit is that of the last daemon to mount. Server is the last process to answer INIT,
	// and zero while another is about to.
	SavesAtExit bool    `json:"savesAtExit,omitempty"`
	Server      proc.ID `json:"server,omitzero"`

	// Runs counts the daemon's starts.
	Runs            uint64             `json:"runs"`
	LastExit        string             `json:"lastExit,omitempty"`
	LastPause       time.Duration      `json:"lastPause"`
	LastDaemonStart time.Duration      `json:"lastDaemonStart"`
	Failures        supervise.Failures `json:"failures,omitempty"`
	// DownSince is when the present pause began, or zero.
	DownSince supervise.Instant `json:"downSince,omitempty"`

	// EndBy is the deadline of an unmount that is under way, or zero.
	EndBy supervise.Instant `json:"endBy,omitempty"`
	// Loss is the relay's account of writes that it lost while draining.
	Loss string `json:"loss,omitempty"`
}

// mountID tells this mount from others at the same mount point. It is derived rather than handed
// over, since a holder of an earlier release would drop it.
func (h handover) mountID(boot string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", boot, h.Foreground.PID, h.Foreground.Start))
	return hex.EncodeToString(sum[:6])
}

// mounted describes the real mount.
type mounted struct {
	Identity fusemount.Identity `json:"identity"`
	Options  fusemount.Options  `json:"options"`
}

// descriptors are what keeps a mount alive. A holder closes none but an input that it no longer needs.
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
	// inputs has one for each of the hand-over's that is open.
	inputs []int
}

func (d descriptors) list() []int {
	fds := []int{d.executable, d.lock, d.state, d.spill, d.listener, d.workdir}
	if d.device >= 0 {
		fds = append(fds, d.device)
	}
	return append(fds, d.inputs...)
}

func decodeHandover(text []byte, fds []int) (handover, descriptors, error) {
	var hand handover
	if err := keep.DecodeVersioned(text, handoverVersion, &hand); err != nil {
		return handover{}, descriptors{}, fmt.Errorf("read the hand-over: %w", err)
	}
	want := 6
	if hand.Mount != nil {
		want++
	}
	firstInput := want
	for _, input := range hand.Inputs {
		if input.Open {
			want++
		}
	}
	if len(fds) != want {
		return handover{}, descriptors{}, fmt.Errorf("read the hand-over: it has %d descriptors, not %d", len(fds), want)
	}
	files := descriptors{executable: fds[0], lock: fds[1], state: fds[2], spill: fds[3], listener: fds[4], workdir: fds[5], device: -1, inputs: fds[firstInput:]}
	if hand.Mount != nil {
		files.device = fds[6]
	}
	return hand, files, nil
}
