package mount

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// SetReadOnly changes one mount of this namespace, and none of its copies. It gives EBUSY while a
// file is open for writing through that mount.
func SetReadOnly(m Mount, readOnly bool) error {
	fd, err := openMount(unix.AT_FDCWD, m, 0)
	if err != nil {
		return err
	}
	defer link.CloseAll(fd)
	return setReadOnly(fd, m, readOnly)
}

// MakeReadOnlyIn is SetReadOnly for a mount in the table of a process, which is given by its folder in a proc file system.
func MakeReadOnlyIn(process string, m Mount) error {
	namespace, err := unix.Open(filepath.Join(process, "ns/mnt"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	root, rootErr := unix.Open(filepath.Join(process, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	defer link.CloseAll(namespace, root)
	if err := errors.Join(err, rootErr); err != nil {
		return fmt.Errorf("open the mount namespace of %s: %w", process, err)
	}
	fd, err := openMount(root, m, unix.RESOLVE_IN_ROOT)
	if err != nil {
		return err
	}
	defer link.CloseAll(fd)
	return proc.OnSpareThread(func() error {
		if err := Join(namespace); err != nil {
			return err
		}
		return setReadOnly(fd, m, true)
	})
}

// openMount fails unless the mount's path still leads to it.
func openMount(at int, m Mount, resolve uint64) (int, error) {
	fd, err := unix.Openat2(at, m.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, fmt.Errorf("open the mount at %q: %w", m.Path, err)
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat); err != nil || stat.Mnt_id != uint64(m.ID) {
		link.CloseAll(fd)
		return -1, errors.Join(fmt.Errorf("%q leads to another mount now: %w", m.Path, unix.ENOENT), err)
	}
	return fd, nil
}

func setReadOnly(fd int, m Mount, readOnly bool) error {
	attr := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	if readOnly {
		attr = unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return fmt.Errorf("change whether the mount at %q is read-only: %w", m.Path, err)
	}
	return nil
}
