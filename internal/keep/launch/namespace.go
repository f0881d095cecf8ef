package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Namespace is the View for root: a copy of the machine's mounts, without the kept one until the
// daemon has asked for it. Mounts and unmounts come into it from the machine, and none goes out.
type Namespace struct {
	config NamespaceConfig
	table  *os.File
	// mu is held while the namespace is used, and protects the fields below.
	mu    sync.Mutex
	space *mount.Namespace
	// outside is the machine's mount table as it was last seen.
	outside []*mountinfo.Info
	// device is that of the kept mount, or zero while there is none.
	device uint64
}

// NamespaceConfig describes a Namespace.
type NamespaceConfig struct {
	// Path is where the daemon mounts, and Mountpoint where the application's mount is.
	Path, Mountpoint string
	// Folder is the job's.
	Folder string
	// Device is that of the application's mount, if there is one yet.
	Device uint64
	// Workdir is the daemon's working directory. It stays the caller's.
	Workdir int
	// Kept waits until the application's mount is joined to the daemon, and identifies it.
	Kept func(context.Context) (fusemount.Identity, error)
}

// AbortSwitches is where a daemon can end its mount's connection, as some do when they exit.
const AbortSwitches = "/sys/fs/fuse/connections"

// CanHaveNamespace says whether this process may make one.
func CanHaveNamespace() bool { return proc.OnSpareThread(mount.Follow) == nil }

// NewNamespace makes one for a run.
func NewNamespace(config NamespaceConfig) (*Namespace, error) {
	table, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	n := &Namespace{config: config, table: table, device: config.Device}
	n.space, err = mount.NewNamespace(config.Workdir, func() (err error) {
		if n.outside, err = mount.Infos(nil); err != nil {
			return err
		}
		_ = mount.Detach(AbortSwitches) // Not every machine has them mounted.
		n.strip()
		return n.pin()
	})
	if err != nil {
		return nil, errors.Join(err, table.Close())
	}
	go mount.Watch(table, n.catchUp)
	return n, nil
}

// pin keeps the daemon from removing or renaming its mount point, as a script does that tidies up.
// The kernel would then detach the application's mount, unless the folder is a mount point in the
// caller's own namespace. So it is made one there, out of the way.
func (n *Namespace) pin() error {
	place := filepath.Join(n.config.Folder, pinName)
	err := os.MkdirAll(place, 0o700)
	for range 2 {
		if err == nil {
			err = unix.Mount(n.config.Path, place, "", unix.MS_BIND, "")
		}
	}
	if err != nil {
		return fmt.Errorf("pin the mount point: %w", err)
	}
	return nil
}

// strip runs inside, and takes away whatever covers the mount point, and the kept mount wherever it is bound.
func (n *Namespace) strip() {
	for unix.Unmount(n.config.Path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue
	}
	inside, _ := mount.Infos(nil) // Then the daemon may see its mount in the table.
	mount.DetachAll(inside, func(m *mountinfo.Info) bool {
		return mount.DeviceOf(m) == n.device || m.Mountpoint == n.config.Mountpoint && m.FSType == "fuse."+fusemount.PlaceholderSubtype
	})
}

// Path is the daemon's mount point.
func (n *Namespace) Path() string { return n.config.Path }

// Enter moves the calling thread into the namespace for good.
func (n *Namespace) Enter() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.space.Enter()
}

// Has also recognises the mount point as it is outside, where an absolute link leads this process.
func (n *Namespace) Has(target Target) (has bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if target.is(n.config.Path) || n.device != 0 && target.Device == n.device && target.is(n.config.Mountpoint) {
		return true
	}
	return n.space.Do(func() error { has = target.is(n.config.Path); return nil }) == nil && has
}

// Show binds the application's mount in. If that has left the mount table, as in an unmount that is
// under way, the daemon gets an empty one.
func (n *Namespace) Show(ctx context.Context, options fusemount.Options) (same bool, err error) {
	kept, err := n.config.Kept(ctx)
	if err != nil {
		return false, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.device = kept.Device
	copied := -1
	if path, found := fusemount.Where(kept); found {
		copied = copyMount(path, kept.Device)
		defer link.CloseAll(copied)
	}
	n.noteOutside(kept.Device)
	device := -1
	err = n.space.Do(func() (err error) {
		if top, _ := targetAt(n.config.Path); top.Device == kept.Device { // It came in by itself.
			return nil
		}
		if copied >= 0 {
			return attach(copied, n.config.Path)
		}
		device, err = fusemount.MountAsRoot(n.config.Path, options)
		return err
	})
	if device >= 0 {
		return false, fusemount.ServeEmpty(device)
	}
	return err == nil, err
}

// copyMount returns a detached copy of the top mount at a path, or -1 if that is not of the device.
func copyMount(path string, device uint64) int {
	copied, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return -1
	}
	if found, _ := targetAt(link.Path(copied)); found.Device != device {
		link.CloseAll(copied)
		return -1
	}
	return copied
}

func attach(copied int, path string) error {
	if err := unix.MoveMount(copied, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("attach a mount at %s: %w", path, err)
	}
	return unix.Mount("", path, "", unix.MS_SLAVE, "") // A copy begins as its original's peer.
}

// Hide leaves the bare folder.
func (n *Namespace) Hide() {
	n.mu.Lock()
	defer n.mu.Unlock()
	_ = n.space.Do(func() error { n.strip(); return nil }) // This fails only after Close.
}

// Close lets the namespace end with its last process.
func (n *Namespace) Close() {
	_ = n.table.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.space.Close()
}
