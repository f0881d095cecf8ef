package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Target is the folder that a call of mount(2) or umount2(2) names.
type Target struct {
	// Path is as the caller wrote it, and Canonical as a mount table would.
	Path, Canonical string
	Device, Inode   uint64
	// Caller is the thread that has named it.
	Caller int
}

// targetAt looks at a folder without asking its file system, which may be waiting for the daemon.
func targetAt(path string) (Target, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	return Target{Path: path, Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino}, err
}

// is says whether the target is what this thread finds at a path.
func (t Target) is(path string) bool {
	other, err := targetAt(path)
	return err == nil && other.Device == t.Device && other.Inode == t.Inode
}

// reach returns a path that leads this process where another's leads that one.
func reach(pid int, path string) string {
	path = filepath.Clean(path)
	switch own, ok := strings.CutPrefix(path, "/proc/self/"); {
	case ok:
		return proc.Path(pid, own)
	case filepath.IsAbs(path):
		return proc.Path(pid, "root"+path)
	}
	return proc.Path(pid, "cwd/"+path)
}

// resolve finds a path as the process would.
func resolve(pid int, path string) (Target, error) {
	fd, err := unix.Open(reach(pid, path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return Target{Path: path}, err
	}
	defer link.CloseAll(fd)
	target, err := targetAt(link.Path(fd))
	canonical, linkErr := os.Readlink(link.Path(fd))
	target.Path, target.Canonical, target.Caller = path, canonical, pid
	return target, errors.Join(err, linkErr)
}

// readStrings reads C strings from a process's memory. A null pointer reads as empty.
func readStrings(pid int, addresses ...uint64) ([]string, error) {
	memory, err := os.Open(proc.Path(pid, "mem"))
	if err != nil {
		return nil, fmt.Errorf("read the daemon's mount call: %w", err)
	}
	defer func() { _ = memory.Close() }()
	texts := make([]string, len(addresses))
	buffer := make([]byte, unix.PathMax)
	for i, address := range addresses {
		if address == 0 {
			continue
		}
		// The read stops short at the end of a mapping, which a string may lie close to.
		size, err := memory.ReadAt(buffer, int64(address))
		if size == 0 {
			return nil, fmt.Errorf("read the daemon's mount call: %w", err)
		}
		text, _, _ := bytes.Cut(buffer[:size], []byte{0})
		texts[i] = string(text)
	}
	return texts, nil
}

// principal names the process that pid mounts for: itself, or its parent if it is a fusermount.
func principal(pid int) (_ int, program string, _ error) {
	// The kernel cuts names short, and "mergerfs-fuserm" is all that is left of one.
	if process, err := proc.Inspect(pid); err == nil && strings.Contains(process.Name, "fuserm") {
		pid = process.Parent
	}
	// This process adopts orphans, and its own command line must not pass for the daemon's.
	if pid == os.Getpid() {
		return 0, "", errors.New("the daemon ended while it was mounting")
	}
	if path, err := os.Readlink(proc.Path(pid, "exe")); err == nil {
		program = filepath.Base(path)
	}
	return pid, program, nil
}
