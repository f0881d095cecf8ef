package onhost

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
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

// rescue is the mount's relay.Config.Rescue. It lies beside the folder, which it outlives.
func (f folder) rescue(mountID string) string { return string(f) + ".rescue-" + mountID }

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
func (f folder) remove(runner fusemount.Runner) error {
	for _, dir := range defaultStateDirs() {
		pointer := filepath.Join(dir, filepath.Base(string(f))+pointerSuffix)
		if target, _ := os.Readlink(pointer); target == string(f) {
			_ = unix.Unlink(pointer)
		}
	}
	err := errors.Join(
		keep.RemoveNotes(f.path(recordName), f.path(keep.AtRiskNoteName)), f.unlink(keep.HiddenNoteName+keep.DraftSuffix, keep.SpillName, controlName),
		launch.CleanFolder(string(f), runner))
	if unix.Access(f.path(keep.HiddenNoteName), unix.F_OK) == nil {
		return err // The next mount needs it.
	}
	return errors.Join(err, os.Remove(string(f)))
}
