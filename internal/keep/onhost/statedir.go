package onhost

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/fusemount"
)

// defaultStateDirs lists the places for state, the best first.
func defaultStateDirs() []string {
	last := "/tmp/belay-" + strconv.Itoa(os.Geteuid())
	if os.Geteuid() == 0 {
		return []string{"/var/lib/belay", last}
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return []string{filepath.Join(dir, "belay"), last}
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return []string{filepath.Join(home, ".local", "state", "belay"), last}
	}
	return []string{last}
}

// candidateStateDirs lists the state folders that a new mount may get. An empty stateDir means the default.
func candidateStateDirs(stateDir string) ([]string, error) {
	if stateDir == "" {
		return defaultStateDirs(), nil
	}
	dir, err := fusemount.Canonical(stateDir)
	return []string{dir}, err
}

// checkStateDir refuses a folder in which another user could replace a mount's folder: the
// daemon runs programs from there. A default one must be no link, as anybody may make one in /tmp.
func checkStateDir(dir string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil {
		return fmt.Errorf("inspect the state folder %s: %w", dir, err)
	}
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return fmt.Errorf("the state folder %s is not a folder", dir)
	case stat.Uid != 0 && int(stat.Uid) != os.Geteuid():
		return fmt.Errorf("the state folder %s belongs to another user: choose another with --state-dir", dir)
	case stat.Mode&(unix.S_IWGRP|unix.S_IWOTH|unix.S_ISVTX) == unix.S_IWGRP && int(stat.Gid) != os.Getegid():
		return fmt.Errorf("another group may write to the state folder %s: restrict it, or choose another with --state-dir", dir)
	case stat.Mode&unix.S_IWOTH != 0 && stat.Mode&unix.S_ISVTX == 0:
		return fmt.Errorf("every user may write to the state folder %s: restrict it, or choose another with --state-dir", dir)
	}
	return nil
}

func makeStateDir(dir, mountpoint string) error {
	switch {
	case keep.Within(dir, mountpoint):
		return fmt.Errorf("the state folder %s lies in the mount point: choose another with --state-dir", dir)
	case strings.Contains(dir, ":") || !utf8.ValidString(dir):
		return fmt.Errorf("the state folder %s goes on the daemon's PATH, so its path must be UTF-8 without a colon", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("write to the state folder %s: %w", dir, err)
	}
	return checkStateDir(dir)
}

// chooseFolder returns where a new mount's state goes. An empty stateDir means the default.
func chooseFolder(stateDir, mountpoint string) (folder, error) {
	dirs, err := candidateStateDirs(stateDir)
	if err != nil {
		return "", err
	}
	var failures error
	for _, dir := range dirs {
		err := makeStateDir(dir, mountpoint)
		if err == nil {
			return folder(filepath.Join(dir, folderName(mountpoint))), nil
		}
		failures = errors.Join(failures, err)
	}
	return "", failures
}

// findFolders lists the mounts' folders in stateDir, or else those that the default folders know of.
func findFolders(stateDir string) ([]folder, error) {
	dirs := []string{stateDir}
	if stateDir == "" {
		dirs = slices.DeleteFunc(defaultStateDirs(), func(dir string) bool { return checkStateDir(dir) != nil })
	}
	var found []folder
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read the state folder: %w", err)
		}
		for _, entry := range entries {
			name := strings.TrimSuffix(entry.Name(), pointerSuffix)
			if _, err := hex.DecodeString(name); err != nil || len(name) != folderNameSize {
				continue
			}
			path, err := fusemount.Canonical(filepath.Join(dir, entry.Name()))
			if err != nil || slices.Contains(found, folder(path)) {
				continue
			}
			// A pointer may outlive its folder, whose name another user could then take.
			var stat unix.Stat_t
			if unix.Lstat(path, &stat) == nil && (stateDir != "" || int(stat.Uid) == os.Geteuid()) {
				found = append(found, folder(path))
			}
		}
	}
	return found, nil
}
