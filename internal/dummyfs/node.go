package dummyfs

import (
	"cmp"
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// node is a file of any type in the backing folder. It keeps no descriptor unless
// it is open, so the kernel may cache millions of them.
type node struct {
	fs.Inode
	store *store
	// held is the file's shared state, and current while it has handles.
	held *openFile
}

var _ interface {
	fs.NodeOpener
	fs.NodeOpendirHandler
	fs.NodeReadlinker
	fs.NodeStatfser
} = (*node)(nil)

func (n *node) ino() uint64 { return n.StableAttr().Ino }

// locate returns an O_PATH descriptor of the node. The caller holds store.names.
func (n *node) locate() (int, error) {
	n.store.mu.Lock()
	if n.held != nil && n.held.handles > 0 {
		defer n.store.mu.Unlock()
		return dup(n.held.pin)
	}
	n.store.mu.Unlock()

	fd, err := openBeneath(n.store.root, cmp.Or(n.Path(n.Root()), "."), unix.O_PATH, 0)
	if err != nil {
		return -1, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Ino != n.ino() || st.Mode&unix.S_IFMT != n.Mode() {
		closeFD(fd)
		return -1, unix.ESTALE // The kernel then looks the name up again.
	}
	return fd, nil
}

// with calls use with an O_PATH descriptor of the node.
func (n *node) with(use func(fd int) error) syscall.Errno {
	n.store.names.RLock()
	fd, err := n.locate()
	n.store.names.RUnlock()
	if err != nil {
		return fs.ToErrno(err)
	}
	defer closeFD(fd)
	return fs.ToErrno(use(fd))
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	var opened *handle
	errno := n.with(func(located int) error {
		fd, err := unix.Open(procPath(located), backingFlags(flags), 0)
		if err == nil {
			opened, err = newHandle(n, n.ino(), fd, flags)
		}
		return err
	})
	return opened, 0, errno
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	var opened *folderHandle
	errno := n.with(func(located int) error {
		fd, err := unix.Open(procPath(located), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		stream, _ := fs.NewLoopbackDirStreamFd(fd)
		entries, ok := stream.(listing)
		if !ok {
			closeFD(fd)
			return unix.ENOTSUP
		}
		file, err := n.store.hold(n, n.ino(), fd)
		if err != nil {
			closeFD(fd)
			return err
		}
		opened = &folderHandle{listing: entries, store: n.store, file: file}
		return nil
	})
	return opened, 0, errno
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	target := make([]byte, unix.PathMax)
	errno := n.with(func(fd int) error {
		size, err := unix.Readlinkat(fd, "", target)
		target = target[:max(size, 0)]
		return err
	})
	return target, errno
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	var st syscall.Statfs_t
	err := syscall.Fstatfs(n.store.root, &st)
	out.FromStatfsT(&st)
	return fs.ToErrno(err)
}
