package safepath

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Empty removes all that lies in a folder, and leaves the folder, which may be a mount point. A link
// in its path is an error. A mount below it stays, with the folders above that, and is reported as EXDEV.
func Empty(folder string) error {
	top, err := openWithoutLinks(folder)
	if err != nil {
		return err
	}
	defer top.Close()
	names, err := top.Readdirnames(-1)
	for _, name := range names {
		if failure := removeEntry(top, name, true); err == nil && failure != nil {
			err = fmt.Errorf("remove %q: %w", name, failure)
		}
	}
	return err
}

// CheckNoLinks says why Empty could not open a folder.
func CheckNoLinks(folder string) error {
	top, err := openWithoutLinks(folder)
	if err != nil {
		return err
	}
	return top.Close()
}

func openWithoutLinks(folder string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, folder, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ELOOP) {
		return nil, errors.New("its path has a symbolic link in it, which is not followed: name the folder by its real path")
	} else if err != nil {
		return nil, fmt.Errorf("open it: %w", err)
	}
	return os.NewFile(uintptr(fd), folder), nil
}
