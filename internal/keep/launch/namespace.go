package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
	mu sync.Mutex
	// These lead into it, and are -1 after Close. A thread that joins a namespace loses its root and its folder.
	handle, root, workdir int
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

// abortSwitches is where a daemon can end its mount's connection, as some do when they exit.
const abortSwitches = "/sys/fs/fuse/connections"

// CanHaveNamespace says whether this process may make one.
func CanHaveNamespace() bool { return proc.OnSpareThread(leaveMounts) == nil }

func leaveMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
}

// NewNamespace makes one for a run.
func NewNamespace(config NamespaceConfig) (*Namespace, error) {
	n := &Namespace{config: config, handle: -1, root: -1, workdir: -1, device: config.Device}
	var err error
	if n.table, err = os.Open("/proc/self/mountinfo"); err == nil {
		err = proc.OnSpareThread(n.make)
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("make a mount namespace for the daemon: %w", err)
	}
	go n.followMachine()
	return n, nil
}

func (n *Namespace) make() error {
	// The working directory moves into the new namespace with the thread.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Fchdir(n.config.Workdir); err != nil {
		return err
	}
	if err := leaveMounts(); err != nil {
		return err
	}
	var failures [4]error
	n.handle, failures[0] = unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	n.root, failures[1] = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	n.workdir, failures[2] = unix.Open("/proc/thread-self/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
	n.outside, failures[3] = mount.Infos(nil)
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	_ = unix.Unmount(abortSwitches, unix.MNT_DETACH) // Not every machine has them mounted.
	n.strip()
	return n.pin()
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
	detachAll(inside, func(m *mountinfo.Info) bool {
		return deviceOf(m) == n.device || m.Mountpoint == n.config.Mountpoint && m.FSType == "fuse."+fusemount.PlaceholderSubtype
	})
}

func deviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// detachAll leaves a mount that another covers, since its path leads to that one.
func detachAll(table []*mountinfo.Info, doomed func(*mountinfo.Info) bool) {
	covered := map[string]bool{}
	for _, m := range slices.Backward(table) {
		if !doomed(m) || covered[m.Mountpoint] {
			covered[m.Mountpoint] = true
		} else {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // It may have gone with another.
		}
	}
}

// Path is the daemon's mount point.
func (n *Namespace) Path() string { return n.config.Path }

// Enter moves the calling thread into the namespace for good.
func (n *Namespace) Enter() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.join()
}

func (n *Namespace) join() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(n.handle, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("enter the daemon's mount namespace: %w", err)
	}
	return errors.Join(unix.Fchdir(n.root), unix.Chroot("."), unix.Fchdir(n.workdir))
}

// inside does some work in the namespace. The caller has mu.
func (n *Namespace) inside(work func() error) error {
	return proc.OnSpareThread(func() error {
		if err := n.join(); err != nil {
			return err
		}
		return work()
	})
}

// Has also recognises the mount point as it is outside, where an absolute link leads this process.
func (n *Namespace) Has(target Target) (has bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if target.is(n.config.Path) || n.device != 0 && target.Device == n.device && target.is(n.config.Mountpoint) {
		return true
	}
	return n.inside(func() error { has = target.is(n.config.Path); return nil }) == nil && has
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
	err = n.inside(func() (err error) {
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
	_ = n.inside(func() error { n.strip(); return nil }) // This fails only after Close.
}

// Close lets the namespace end with its last process.
func (n *Namespace) Close() {
	_ = n.table.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	link.CloseAll(n.handle, n.root, n.workdir)
	n.handle, n.root, n.workdir = -1, -1, -1
}
