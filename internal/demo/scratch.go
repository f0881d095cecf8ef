package demo

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// removeScratch removes the demo's folder. It follows no link and enters no mount.
func removeScratch(dir string) error {
	if err := removeAt(unix.AT_FDCWD, dir, unix.RESOLVE_NO_MAGICLINKS); err != nil {
		return fmt.Errorf("%s is left behind: %w", dir, err)
	}
	return nil
}

func removeAt(parent int, name string, resolve uint64) error {
	if err := unix.Unlinkat(parent, name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	// A mount point answers EBUSY, and so is never opened.
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST) {
		return err
	}
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: resolve,
	})
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	children, err := folder.Readdirnames(0)
	for _, child := range children {
		err = errors.Join(err, removeAt(fd, child, unix.RESOLVE_NO_XDEV))
	}
	if err != nil {
		return err
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}
