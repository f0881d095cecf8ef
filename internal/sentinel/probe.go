package sentinel

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// target is a mount to probe.
type target struct {
	// Root is "/" or a container's, and Path has no link in it.
	Root string `json:"root"`
	Path string `json:"path"`
	// Mount is the ID of the mount that must be there, or 0 for a folder that is to be listed.
	Mount int `json:"mount"`
}

// answer is a line from the helper. The first has the index -1, and says that it has begun.
type answer struct {
	Index int        `json:"index"`
	Errno unix.Errno `json:"errno"`
	// Empty is said only of a folder that was listed.
	Empty bool `json:"empty"`
	// ShutDown is said only of ext4.
	ShutDown bool `json:"shutDown"`
}

var errShutDown = errors.New("the file system has shut down")

// ServeProbes is the work of the helper: it asks all targets at once, and answers for each as soon as it can.
func ServeProbes(in io.Reader, out io.Writer) error {
	var targets []target
	if err := json.NewDecoder(in).Decode(&targets); err != nil {
		return fmt.Errorf("read the mounts to probe: %w", err)
	}
	answers := make(chan answer, len(targets)+1)
	answers <- answer{Index: -1}
	for i, t := range targets {
		go func() {
			empty, err := t.ask()
			for errors.Is(err, unix.EINTR) {
				empty, err = t.ask()
			}
			errno, _ := errors.AsType[unix.Errno](err)
			answers <- answer{Index: i, Errno: errno, Empty: empty, ShutDown: errors.Is(err, errShutDown)}
		}()
	}
	for range cap(answers) {
		if err := json.NewEncoder(out).Encode(<-answers); err != nil {
			return fmt.Errorf("answer: %w", err)
		}
	}
	return nil
}

func (t target) ask() (empty bool, err error) {
	root, err := unix.Open(t.Root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	fd, err := unix.Openat2(root, t.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
	if _ = unix.Close(root); err != nil {
		return false, err
	}
	defer func() { _ = unix.Close(fd) }()
	if t.Mount == 0 {
		return isEmpty(fd)
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat); err != nil {
		return false, err
	}
	if stat.Mask&unix.STATX_MNT_ID != 0 && stat.Mnt_id != uint64(t.Mount) {
		return false, unix.ENOENT
	}
	// A probe that waits on the mount itself would make kubelet's unmount fail with EBUSY.
	if clone, err := unix.OpenTree(fd, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
		_, fd = unix.Close(fd), clone
	}
	// No cache answers statfs for a server, and XFS that has shut down fails only stat.
	if err := unix.Fstatfs(fd, new(unix.Statfs_t)); err != nil && !errors.Is(err, unix.ENOSYS) {
		return false, err
	}
	if mount.ShutDown(fd) {
		return false, errShutDown
	}
	return false, unix.Fstat(fd, new(unix.Stat_t))
}

func isEmpty(folder int) (bool, error) {
	fd, err := unix.Openat(folder, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer func() { _ = unix.Close(fd) }()
	entries := make([]byte, 4096)
	size, err := unix.Getdents(fd, entries)
	if err != nil {
		return false, err
	}
	_, count, _ := unix.ParseDirent(entries[:size], 1, nil)
	return count == 0, nil
}
