package keep

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
)

// SpillName is what the spill file is called for the moment that it has a name.
const SpillName = "spill"

// OpenSpill makes the journal's spill file, which has no name. Not every file system has O_TMPFILE.
func OpenSpill(dir string) (int, error) {
	path := filepath.Join(dir, SpillName)
	_ = unix.Unlink(path) // Creating it reports a name that is still there.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err == nil {
		if err = unix.Unlink(path); err == nil {
			return fd, nil
		}
		link.CloseAll(fd)
	}
	return -1, fmt.Errorf("make the journal's spill file in %s: %w", dir, err)
}

// unpolledDevice wraps the device while it is blocking, which keeps it out of the runtime's
// poller. No other relay is running, so the flag is ours to change.
func unpolledDevice(fd int) (*os.File, error) {
	err := unix.SetNonblock(fd, false)
	device := os.NewFile(uintptr(fd), "fuse")
	if err := errors.Join(err, unix.SetNonblock(fd, true)); err != nil {
		return nil, fmt.Errorf("prepare the device: %w", err)
	}
	return device, nil
}
