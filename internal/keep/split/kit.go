package split

import (
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// Secret is a volume's credentials, by key.
type Secret map[string][]byte

// kitFacts is the part of a kit that may be shown. Each fact is set once, and any copy may learn it first.
type kitFacts struct {
	// ID is empty if there is no kit.
	ID string `json:"id"`
	// Settings are those of the pod that the kit was made for. A stand-by has no others.
	Settings keep.Settings `json:"settings"`
	// Mount is zero until the holder has mounted.
	Mount kitMount `json:"mount,omitzero"`
	// Established says that a daemon has served. Until then the kit is worth nothing.
	Established bool `json:"established,omitempty"`
	// EndBy is set once the mount is ending. The daemon has until then to store what it holds.
	EndBy supervise.Instant `json:"endBy,omitempty"`
}

type kitMount struct {
	Device uint64 `json:"device"`
	// Access is that of the mount's fusemount.Options.
	Access string `json:"access"`
}

func (f kitFacts) mounted() bool { return f.Mount != kitMount{} }

// learn adds what another copy of the same kit knows, but for the mount, which needs its descriptor.
func (f *kitFacts) learn(other kitFacts) {
	if f.ID != other.ID {
		return
	}
	f.Established = f.Established || other.Established
	if f.EndBy == 0 {
		f.EndBy = other.EndBy
	}
}

// The order of a kit's descriptors in a message. The device is absent until there is a mount.
const (
	kitLock = iota
	kitState
	kitSpill
	kitDevice
)

// kit is one process's copy. The zero value is none.
type kit struct {
	kitFacts
	secret Secret
	fds    []int
}

// newKit takes over the descriptor of the kit lock.
func newKit(dir string, lock int, settings keep.Settings, secret Secret) (kit, error) {
	made := kit{kitFacts: kitFacts{ID: rand.Text(), Settings: settings}, secret: secret, fds: []int{lock, -1, -1}}
	state, err := relay.NewState(settings.Journal)
	if err == nil {
		made.fds[kitState], err = link.Unwrap(state)
	}
	if err == nil {
		made.fds[kitSpill], err = keep.OpenSpill(dir)
	}
	if err != nil {
		made.drop()
	}
	return made, err
}

// receiveKit takes over the descriptors that came with a message.
func receiveKit(facts kitFacts, secret Secret, fds []int) (kit, error) {
	want := 0
	if facts.mounted() {
		want = kitDevice + 1
	} else if facts.ID != "" {
		want = kitDevice
	}
	if len(fds) != want {
		link.CloseAll(fds...)
		return kit{}, fmt.Errorf("a kit came with %d descriptors instead of %d", len(fds), want)
	}
	return kit{kitFacts: facts, secret: secret, fds: fds}, nil
}

// duplicate returns a copy that stays valid when this one is dropped.
func (k *kit) duplicate() (kit, error) {
	twin := kit{kitFacts: k.kitFacts, secret: k.secret}
	for _, fd := range k.fds {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			twin.drop()
			return kit{}, errors.Join(errors.New("copy the mount's descriptors"), err)
		}
		twin.fds = append(twin.fds, copied)
	}
	return twin, nil
}

func (k *kit) drop() {
	link.CloseAll(k.fds...)
	*k = kit{}
}

// kernelOptions returns what the kernel is given for a daemon that asked for these options.
// The request comes from the daemon's container, and root will make the mount.
func kernelOptions(asked fusemount.Options) fusemount.Options {
	const harmless = unix.MS_RDONLY | unix.MS_NOEXEC | unix.MS_NOSYMFOLLOW | unix.MS_SYNCHRONOUS | unix.MS_DIRSYNC |
		unix.MS_NOATIME | unix.MS_NODIRATIME | unix.MS_RELATIME | unix.MS_STRICTATIME | unix.MS_LAZYTIME
	return fusemount.Options{
		Flags: asked.Flags&harmless | unix.MS_NOSUID | unix.MS_NODEV,
		// Pods run as any user, and only they can reach the mount.
		AllowOther:         true,
		DefaultPermissions: asked.DefaultPermissions, MaxRead: asked.MaxRead,
	}
}
