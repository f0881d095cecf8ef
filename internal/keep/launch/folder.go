package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

const (
	decoyName    = "decoy"
	standInsName = "bin"
	socketName   = "stand-in.sock"
	// pollProbeName is a file that go-fuse opens under its own mount point before it
	// reports success. It may only appear at the mount: libfuse 2 wants an empty folder.
	pollProbeName = ".go-fuse-epoll-hack"
)

// prepareFolder makes an empty decoy and the stand-ins. The decoy's path is the same in
// every run, because daemons derive the names of caches and locks from it.
func prepareFolder(folder string) (decoy, standIns string, err error) {
	decoy, standIns = filepath.Join(folder, decoyName), filepath.Join(folder, standInsName)
	if err := removeDecoy(decoy); err != nil {
		// Somebody has put files there, and they are not ours to delete.
		aside := fmt.Sprintf("%s.%d", decoy, time.Now().UnixNano())
		if err := os.Rename(decoy, aside); err != nil {
			return "", "", fmt.Errorf("move the used decoy aside: %w", err)
		}
	}
	if err := unix.Mkdir(decoy, 0o755); err != nil {
		return "", "", fmt.Errorf("make the decoy %s: %w", decoy, err)
	}
	if err := os.MkdirAll(standIns, 0o700); err != nil {
		return "", "", fmt.Errorf("make the stand-ins' folder: %w", err)
	}
	// This link reaches the running program even after its file has been replaced.
	self := proc.Path(os.Getpid(), "exe")
	for _, name := range standInNames() {
		path := filepath.Join(standIns, name)
		if target, _ := os.Readlink(path); target == self {
			continue
		}
		if err := errors.Join(remove(path), os.Symlink(self, path)); err != nil {
			return "", "", fmt.Errorf("make a stand-in for %s: %w", name, err)
		}
	}
	return decoy, standIns, nil
}

// CleanFolder removes what Start made in a folder, and nothing else.
func CleanFolder(folder string) error {
	standIns := filepath.Join(folder, standInsName)
	err := removeDecoy(filepath.Join(folder, decoyName))
	for _, name := range standInNames() {
		err = errors.Join(err, remove(filepath.Join(standIns, name)))
	}
	return errors.Join(err, remove(standIns), remove(filepath.Join(folder, socketName)))
}

func removeDecoy(decoy string) error {
	return errors.Join(remove(filepath.Join(decoy, pollProbeName)), remove(decoy))
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
