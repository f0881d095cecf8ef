package inplugin

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// handoverFacts is the part of a hand-over that is no descriptor.
type handoverFacts struct {
	ID string `json:"id"`
	// Path is where the plugin mounts, and Name that of the PersistentVolume, once a call has shown it.
	Path     string            `json:"path"`
	Name     string            `json:"name,omitempty"`
	Options  fusemount.Options `json:"options"`
	Settings keep.Settings     `json:"settings"`
	Device   uint64            `json:"device,omitempty"`
	// Established says that a daemon has served, and Ending that the mount is no longer wanted.
	Established bool `json:"established,omitempty"`
	Ending      bool `json:"ending,omitempty"`
	// Severed says why it is ending though kubelet has not asked for that.
	Severed string `json:"severed,omitempty"`
	// Crashes counts the relays that have failed on its state.
	Crashes int `json:"crashes,omitempty"`
	// Standing says that the plugin has made it with no call under way, so that no call ends it either.
	Standing bool `json:"standing,omitempty"`
	// Daemon is the name of the last one's program, and Queue where it has left work unfinished.
	Daemon string        `json:"daemon,omitempty"`
	Queue  daemons.Queue `json:"queue,omitzero"`

	// These go on from one wrapper to the next. Pause adds up what the Restarts have cost.
	Restarts  int                `json:"restarts,omitempty"`
	Pause     time.Duration      `json:"pause,omitempty"`
	LastPause time.Duration      `json:"lastPause,omitempty"`
	LastExit  string             `json:"lastExit,omitempty"`
	Failures  supervise.Failures `json:"failures,omitempty"`
	DownSince supervise.Instant  `json:"downSince,omitempty"`
}

// The order of a hand-over's descriptors.
const (
	handoverDevice = iota
	handoverState
	handoverSpill
	// handoverAside is a fusemount.Aside.
	handoverAside
	handoverSize
)

// handover is one process's copy of all that a mount needs to go on.
type handover struct {
	handoverFacts
	fds []int
}

// newHandover makes the mount. The PIDs in its requests are those of this process's namespace.
func newHandover(folder driverFolder, facts handoverFacts) (handover, error) {
	made, dir := handover{handoverFacts: facts, fds: slices.Repeat([]int{-1}, handoverSize)}, folder.mount(facts.Path)
	made.ID = rand.Text()
	var state *os.File
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		state, err = relay.NewState(facts.Settings.Journal)
	}
	if err == nil {
		made.fds[handoverState], err = link.Unwrap(state)
	}
	if err == nil {
		made.fds[handoverSpill], err = keep.OpenSpill(dir)
	}
	if err == nil {
		var aside fusemount.Aside
		aside, made.fds[handoverDevice], made.Device, err = fusemount.MountAside(dir, facts.Options)
		made.fds[handoverAside] = int(aside)
	}
	if err != nil {
		made.drop()
	}
	return made, err
}

// receiveHandover takes over the descriptors that came with a message.
func receiveHandover(m message, fds []int) (handover, error) {
	if len(fds) != handoverSize || m.Handover.ID == "" {
		link.CloseAll(fds...)
		return handover{}, fmt.Errorf("a hand-over came with the ID %q and %d descriptors", m.Handover.ID, len(fds))
	}
	return handover{handoverFacts: m.Handover, fds: fds}, nil
}

// duplicate returns a copy that stays valid when this one is dropped.
func (h *handover) duplicate() (handover, error) {
	fds, err := link.DupAll(h.fds)
	return handover{handoverFacts: h.handoverFacts, fds: fds}, err
}

func (h *handover) drop() {
	link.CloseAll(h.fds...)
	h.fds = nil
}

// startCore runs a relay on copies of the descriptors. config has what differs between a wrapper and the holder.
func (h *handover) startCore(folder driverFolder, config keep.CoreConfig) (*keep.Core, error) {
	fds, err := link.DupAll(h.fds[:handoverAside])
	if err != nil {
		return nil, err
	}
	config.Device, config.State, config.Spill = fds[handoverDevice], fds[handoverState], fds[handoverSpill]
	config.Folder, config.MountID = folder.mount(h.Path), h.ID
	inner := &config.Relay
	inner.GiveUp, inner.Rescue, inner.SharesProcess, inner.FleetingCache = h.Settings.GiveUp, folder.rescue(h.handoverFacts), true, true
	core, err := keep.StartCore(config)
	if err != nil {
		return nil, fmt.Errorf("take over the mount at %s: %w", h.Path, err)
	}
	return core, nil
}

// abandon gives up on what a mount's journal holds, and tells of that. core is nil if no relay can read it.
func abandon(core *keep.Core, folder driverFolder, of handoverFacts) Ending {
	if core == nil {
		return Ending{Name: of.Name, Path: of.Path, Loss: lastAtRisk(folder.mount(of.Path))}
	}
	ctx, cancel := context.WithTimeout(context.Background(), keep.RescuePatience)
	defer cancel()
	last, _, err := keep.Account(ctx, core.Relay, folder.rescue(of), true)
	ending := Ending{Name: of.Name, Path: of.Path, Rescue: folder.rescued(of, last.Rescue)}
	last.Rescue = ""
	if ending.Loss = keep.LossesOf(last).String(); err != nil {
		ending.Loss = lastAtRisk(folder.mount(of.Path))
	}
	return ending
}
