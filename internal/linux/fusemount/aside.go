package fusemount

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Aside is the descriptor of a mount namespace that has one FUSE mount and no process. Whoever has a
// copy of it can mount that file system anywhere, and no mount table shows that they can: kubelet
// will not unstage a volume that it finds mounted elsewhere.
type Aside int

const asideName = "mount"

// MountAside mounts FUSE, as root, in such a namespace. It borrows a folder, and leaves nothing there.
// It returns the descriptor of /dev/fuse and the mount's device number.
func MountAside(folder string, options Options) (aside Aside, fd int, device uint64, err error) {
	handle := -1
	fd = -1
	err = proc.OnSpareThread(func() (err error) {
		if err = mount.Follow(); err == nil {
			err = unix.Mount("belay", folder, "tmpfs", 0, "size=4k")
		}
		if err == nil {
			err = errors.Join(unix.Chdir(folder), unix.Mkdir(filepath.Join(folder, asideName), 0o700))
		}
		if err == nil {
			fd, err = MountAsRoot(asideName, options)
		}
		if err == nil {
			handle, err = unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		}
		if err == nil {
			err = unix.PivotRoot(".", ".")
		}
		if err != nil {
			return err
		}
		var stat unix.Statx_t
		err = errors.Join(mount.Detach("."), unix.Statx(unix.AT_FDCWD, "/"+asideName, unix.AT_STATX_DONT_SYNC, 0, &stat))
		device = unix.Mkdev(stat.Dev_major, stat.Dev_minor)
		return err
	})
	if err != nil {
		link.CloseAll(handle, fd)
		return -1, -1, 0, fmt.Errorf("make a FUSE mount: %w", err)
	}
	return Aside(handle), fd, device, nil
}

// Copy returns a mount of the file system, to be attached.
func (a Aside) Copy() (tree *mount.Tree, err error) {
	err = proc.OnSpareThread(func() (err error) {
		if err = mount.Join(int(a)); err == nil {
			tree, err = mount.Copy("/" + asideName)
		}
		return err
	})
	return tree, err
}
