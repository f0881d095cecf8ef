package keep

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
)

// folder is the path of one mount's part of the state folder. Only its owner may enter it,
// and whoever has it locked keeps the mount.
type folder string

const (
	controlName = "control"
	recordName  = "mount.json"
	ledgerName  = "at-risk.json"
	spillName   = "spill"
	// draftSuffix marks a file that is being written.
	draftSuffix = ".new"
	// pointerSuffix marks a link, in the default state folder, to a mount's folder elsewhere.
	pointerSuffix = ".link"

	folderNameSize = 16
)

var errLocked = errors.New("the mount's folder is locked")

func folderName(mountpoint string) string {
	sum := sha256.Sum256([]byte(mountpoint))
	return hex.EncodeToString(sum[:])[:folderNameSize]
}

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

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
	case within(dir, mountpoint):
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

// lock makes the folder if need be, and locks it until every copy of the descriptor is closed.
func (f folder) lock() (int, error) {
	// Processes that were killed a moment ago may not have let go yet.
	const patience, interval = time.Second, 10 * time.Millisecond
	for deadline := supervise.After(patience); ; time.Sleep(interval) {
		fd, err := f.tryLock()
		if !errors.Is(err, errLocked) || supervise.Now() > deadline {
			return fd, err
		}
	}
}

func (f folder) tryLock() (int, error) {
	if err := unix.Mkdir(string(f), 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, fmt.Errorf("make %s: %w", f, err)
	}
	fd, err := unix.Open(string(f), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", f, err)
	}
	var held, named unix.Stat_t
	switch err = errors.Join(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.Fstat(fd, &held)); {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = errLocked
	case err != nil:
		err = fmt.Errorf("lock %s: %w", f, err)
	case unix.Lstat(string(f), &named) != nil || named.Ino != held.Ino:
		err = errLocked // Its last owner removed it in between.
	case int(held.Uid) != os.Geteuid() || held.Mode&0o077 != 0:
		err = fmt.Errorf("%s must belong to this user and have mode 0700", f)
	default:
		return fd, nil
	}
	link.CloseAll(fd)
	return -1, err
}

// listen returns the control socket. Its address goes through the lock, because the
// folder's own path may be too long for one.
func (f folder) listen(lock int) (int, error) {
	const backlog = 128
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("make the control socket: %w", err)
	}
	err = errors.Join(f.unlink(controlName), unix.Fchmod(fd, 0o600))
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: link.Path(lock) + "/" + controlName})
	}
	if err == nil {
		err = unix.Listen(fd, backlog)
	}
	if err != nil {
		link.CloseAll(fd)
		return -1, fmt.Errorf("listen on %s: %w", f.path(controlName), err)
	}
	return fd, nil
}

// OpenSpill makes the journal's spill file, which has no name. Not every file system has O_TMPFILE.
func OpenSpill(dir string) (int, error) {
	path := filepath.Join(dir, spillName)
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

// advertise lets other commands find a folder that lies outside the default state folder.
// Without the pointer they only need --state-dir, so a failure does not matter.
func (f folder) advertise(mountpoint string) {
	if slices.Contains(defaultStateDirs(), filepath.Dir(string(f))) {
		return
	}
	if usual, err := chooseFolder("", mountpoint); err == nil {
		pointer := string(usual) + pointerSuffix
		_ = unix.Unlink(pointer)
		_ = os.Symlink(string(f), pointer)
	}
}

func (f folder) unlink(names ...string) error {
	var failures error
	for _, name := range names {
		if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// remove deletes what Belay put in the folder, and the folder if that was all. The caller has the lock.
func (f folder) remove() error {
	for _, dir := range defaultStateDirs() {
		pointer := filepath.Join(dir, filepath.Base(string(f))+pointerSuffix)
		if target, _ := os.Readlink(pointer); target == string(f) {
			_ = unix.Unlink(pointer)
		}
	}
	return errors.Join(
		f.unlink(recordName, recordName+draftSuffix, ledgerName, ledgerName+draftSuffix, spillName, controlName),
		launch.CleanFolder(string(f)), os.Remove(string(f)))
}
