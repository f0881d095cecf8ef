package onhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Recorded returns the mount points that have a record, whether they are alive or dead.
func (c Client) Recorded() (mountpoints []string) {
	folders, _ := findFolders(c.StateDir) // List reports the error.
	for _, f := range folders {
		if left, err := f.record(); err == nil {
			mountpoints = append(mountpoints, left.Mountpoint)
		}
	}
	return mountpoints
}

// NextStateDir returns the state folder that a new mount would get, and the nearest folder on its
// path that exists. It makes nothing. The error is about those that were refused, and may come
// with a folder.
func (c Client) NextStateDir() (dir, existing string, refused error) {
	dirs, err := candidateStateDirs(c.StateDir)
	if err != nil {
		return "", "", err
	}
	for _, dir := range dirs {
		existing := dir
		for _, err := os.Lstat(existing); errors.Is(err, fs.ErrNotExist); _, err = os.Lstat(existing) {
			existing = filepath.Dir(existing)
		}
		err := unix.Access(existing, unix.W_OK|unix.X_OK)
		if err != nil {
			err = fmt.Errorf("write to %s: %w", existing, err)
		} else if existing == dir {
			err = checkStateDir(dir)
		}
		if err == nil {
			return dir, existing, refused
		}
		refused = errors.Join(refused, err)
	}
	return "", "", refused
}
