package mount

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/idmap"
)

// Tree is a mount that is in no mount table yet. It goes when it is closed, or its process dies,
// unless it has been attached. So a mount can be made whole before anything sees it.
type Tree struct{ fd int }

// New mounts a file system. Each option is NAME or NAME=VALUE.
func New(fsType, source string, options ...string) (*Tree, error) {
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("ask the kernel for %s: %w", fsType, err)
	}
	defer func() { _ = unix.Close(config) }()
	err = unix.FsconfigSetString(config, "source", source)
	for _, option := range options {
		if name, value, valued := strings.Cut(option, "="); valued {
			err = errors.Join(err, unix.FsconfigSetString(config, name, value))
		} else {
			err = errors.Join(err, unix.FsconfigSetFlag(config, name))
		}
	}
	tree := &Tree{}
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err == nil {
		tree.fd, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("mount %s as %s: %w", source, fsType, err)
	}
	return tree, nil
}

// Copy returns a bind mount of what is at path, without the mounts below it.
func Copy(path string) (*Tree, error) { return clone(unix.AT_FDCWD, path, path, 0) }

// CopyWhole is Copy with the mounts below. The copy shares no later mount or unmount with its original.
func CopyWhole(path string) (*Tree, error) {
	tree, err := clone(unix.AT_FDCWD, path, path, unix.AT_RECURSIVE|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return nil, err
	}
	if err := unix.MountSetattr(tree.fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE}); err != nil {
		tree.Close()
		return nil, fmt.Errorf("copy the mount at %s (this needs Linux 5.12): %w", path, err)
	}
	return tree, nil
}

// CopyOpen is Copy for an open folder, wherever that has been moved since.
func CopyOpen(folder *os.File) (*Tree, error) { return clone(int(folder.Fd()), "", folder.Name(), 0) }

func clone(at int, path, name string, flags uint) (*Tree, error) {
	fd, err := unix.OpenTree(at, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|flags)
	if err != nil {
		return nil, fmt.Errorf("copy the mount at %s: %w", name, err)
	}
	return &Tree{fd: fd}, nil
}

// Close lets go of the mount.
func (t *Tree) Close() { _ = unix.Close(t.fd) }

// Root opens the mount's top folder.
func (t *Tree) Root() (*os.File, error) {
	fd, err := unix.Openat(t.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the root of a new mount: %w", err)
	}
	return os.NewFile(uintptr(fd), "/"), nil
}

func (t *Tree) restrict(restrictions Restrictions) error {
	attr := unix.MountAttr{Attr_set: restrictions.bits(unix.MOUNT_ATTR_RDONLY, unix.MOUNT_ATTR_NOEXEC, unix.MOUNT_ATTR_NOATIME)}
	if restrictions.NoATime {
		attr.Attr_clr = unix.MOUNT_ATTR__ATIME
	}
	if attr.Attr_set == 0 {
		return nil
	}
	return t.set("restrict the mount (this needs Linux 5.12)", attr)
}

// Confine makes set-user-ID programs and device nodes powerless, and leaves the peer group of the
// mount that was copied: what is mounted below this one must not appear below that.
func (t *Tree) Confine() error {
	return t.set("confine the mount (this needs Linux 5.12)",
		unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE})
}

// Map makes the mount show other owners. Not every file system allows it.
func (t *Tree) Map(ids idmap.Map) error {
	if ids.Identity() {
		return nil
	}
	namespace, err := ids.Namespace()
	if err != nil {
		return err
	}
	defer namespace.Close()
	return t.set("map the mount's IDs", unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())})
}

func (t *Tree) set(action string, attr unix.MountAttr) error {
	if err := unix.MountSetattr(t.fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return fmt.Errorf("%s: %w", action, err)
	}
	return nil
}

// Attach makes the mount appear at target, with the restrictions.
func (t *Tree) Attach(target string, restrictions Restrictions) error {
	return t.attach(target, restrictions, 0)
}

func (t *Tree) attach(target string, restrictions Restrictions, flags int) error {
	err := t.restrict(restrictions)
	if err == nil {
		err = unix.MoveMount(t.fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|flags)
	}
	if err != nil {
		return fmt.Errorf("mount on %s: %w", target, err)
	}
	return nil
}
