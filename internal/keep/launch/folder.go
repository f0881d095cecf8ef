package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

const (
	decoyName    = "decoy"
	standInsName = "bin"
	checkName    = "check"
	pinName      = "pin"
	socketName   = "stand-in.sock"
)

// placeStandIns returns the folder with the stand-ins for fusermount.
func placeStandIns(folder string) (string, error) {
	standIns := filepath.Join(folder, standInsName)
	if err := os.MkdirAll(standIns, 0o700); err != nil {
		return "", fmt.Errorf("make the stand-ins' folder: %w", err)
	}
	// This link reaches the running program even after its file has been replaced.
	self := proc.Path(os.Getpid(), "exe")
	for _, name := range standInNames() {
		path := filepath.Join(standIns, name)
		if target, _ := os.Readlink(path); target == self {
			continue
		}
		if err := errors.Join(remove(path), os.Symlink(self, path)); err != nil {
			return "", fmt.Errorf("make a stand-in for %s: %w", name, err)
		}
	}
	return standIns, nil
}

// CheckFolder says whether runs can use a folder, which may be on a disk that is full or has failed.
func CheckFolder(folder string) error {
	standIns, err := placeStandIns(folder)
	if err != nil {
		return err
	}
	check := filepath.Join(standIns, checkName)
	return errors.Join(remove(check), os.Mkdir(check, 0o700), remove(check))
}

// CleanFolder removes what runs have made in a folder, and nothing else. runner may be nil if no Decoy had one.
func CleanFolder(folder string, runner fusemount.Runner) error {
	standIns := filepath.Join(folder, standInsName)
	err := removeDecoy(filepath.Join(folder, decoyName), runner)
	for _, name := range append(standInNames(), checkName) {
		err = errors.Join(err, remove(filepath.Join(standIns, name)))
	}
	return errors.Join(err, remove(standIns), remove(filepath.Join(folder, pinName)), remove(filepath.Join(folder, socketName)))
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
