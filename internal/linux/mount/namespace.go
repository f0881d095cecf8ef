package mount

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Namespace is a mount namespace that this process is not in. It lasts while a descriptor of it, or a
// process in it, does.
type Namespace struct {
	// A thread that joins a namespace loses its root and its working directory.
	handle, root, workdir int
}

// Follow moves the calling thread, for good, into a copy of its mount namespace. Mounts and unmounts
// come into that from the original, where they are shared, and none goes out.
func Follow() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
}

// NewNamespace makes such a copy, with workdir as its working directory, and runs prepare in it.
func NewNamespace(workdir int, prepare func() error) (*Namespace, error) {
	n := &Namespace{handle: -1, root: -1, workdir: -1}
	err := proc.OnSpareThread(func() error {
		// The working directory moves into the new namespace with the thread.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Fchdir(workdir); err != nil {
			return err
		}
		if err := Follow(); err != nil {
			return err
		}
		var failures [3]error
		n.handle, failures[0] = unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		n.root, failures[1] = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
		n.workdir, failures[2] = unix.Open("/proc/thread-self/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err := errors.Join(failures[:]...); err != nil {
			return err
		}
		return prepare()
	})
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("make a mount namespace: %w", err)
	}
	return n, nil
}

// Join moves the calling thread into the namespace of a descriptor, for good.
func Join(handle int) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(handle, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("enter a mount namespace: %w", err)
	}
	return nil
}

// Enter moves the calling thread into the namespace for good.
func (n *Namespace) Enter() error {
	if err := Join(n.handle); err != nil {
		return err
	}
	return errors.Join(unix.Fchdir(n.root), unix.Chroot("."), unix.Fchdir(n.workdir))
}

// Do does some work in the namespace.
func (n *Namespace) Do(work func() error) error {
	return proc.OnSpareThread(func() error {
		if err := n.Enter(); err != nil {
			return err
		}
		return work()
	})
}

// Name is what the link ns/mnt in /proc says of a process in the namespace.
func (n *Namespace) Name() string {
	name, _ := os.Readlink(link.Path(n.handle)) // After Close it has none.
	return name
}

// Close makes later calls fail. No other may be under way.
func (n *Namespace) Close() {
	link.CloseAll(n.handle, n.root, n.workdir)
	n.handle, n.root, n.workdir = -1, -1, -1
}

// Watch calls changed after changes to an open mount table, until that is closed.
func Watch(table *os.File, changed func()) {
	raw, err := table.SyscallConn()
	if err != nil {
		return
	}
	due := make(chan struct{}, 1)
	defer close(due)
	go func() {
		for range due {
			changed()
		}
	}()
	_ = raw.Read(func(uintptr) bool { // This returns only at the close.
		select {
		case due <- struct{}{}:
		default:
		}
		return false
	})
}

// DeviceOf returns the number that stat gives for a mount's files.
func DeviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// DetachAll detaches the doomed mounts of this thread's table. It leaves one that another covers, since its path leads to that one.
func DetachAll(table []*mountinfo.Info, doomed func(*mountinfo.Info) bool) {
	stacks := Stacks(table)
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(stacks))) {
		for _, m := range stacks[path] {
			if !doomed(m) {
				break
			}
			_ = Detach(path) // It may have gone with another.
		}
	}
}
