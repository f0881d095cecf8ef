package launch

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// The kernel passes mounts and unmounts on to a namespace only where the machine's mounts are shared,
// as under systemd. Elsewhere, as in many containers, a copy would keep a file system in use after
// its unmount, the kept mount among them, and a daemon would write below a mount that it cannot see.
// So the launcher passes on whatever the kernel has not.

// noteOutside makes sure that catchUp takes the loss of a device for an unmount. The caller has mu.
func (n *Namespace) noteOutside(device uint64) {
	n.outside = append(n.outside, &mountinfo.Info{Major: int(unix.Major(device)), Minor: int(unix.Minor(device))})
}

// placement tells mounts apart across namespaces, where their IDs differ.
type placement struct {
	device uint64
	path   string
}

func placements(table []*mountinfo.Info) (placed map[placement]bool, devices map[uint64]bool) {
	placed, devices = map[placement]bool{}, map[uint64]bool{}
	for _, m := range table {
		placed[placement{mount.DeviceOf(m), m.Mountpoint}], devices[mount.DeviceOf(m)] = true, true
	}
	return placed, devices
}

func (n *Namespace) catchUp() {
	n.mu.Lock()
	defer n.mu.Unlock()
	outside, err := mount.Infos(nil)
	if err != nil {
		return // The next change brings another try.
	}
	earlier, hadDevice := placements(n.outside)
	_, hasDevice := placements(outside)
	n.outside = outside
	var inside []*mountinfo.Info
	err = n.space.Do(func() (err error) {
		inside, err = mount.Infos(nil)
		mount.DetachAll(inside, func(m *mountinfo.Info) bool { return hadDevice[mount.DeviceOf(m)] && !hasDevice[mount.DeviceOf(m)] })
		return err
	})
	if err != nil {
		return
	}
	arrived, _ := placements(inside)
	for _, m := range outside {
		if at := (placement{mount.DeviceOf(m), m.Mountpoint}); earlier[at] || arrived[at] || at.device == n.device || n.isOurs(at.path) {
			continue
		}
		if copied := copyMount(m.Mountpoint, mount.DeviceOf(m)); copied >= 0 {
			_ = n.space.Do(func() error { return attach(copied, m.Mountpoint) }) // The daemon may have hidden that place.
			link.CloseAll(copied)
		}
	}
}

// isOurs is true of the mount point, and of a path that only the kept mount could resolve.
func (n *Namespace) isOurs(path string) bool {
	return slices.ContainsFunc([]string{n.config.Path, n.config.Mountpoint, AbortSwitches}, func(top string) bool {
		return path == top || strings.HasPrefix(path, top+"/")
	})
}
