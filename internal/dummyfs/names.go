package dummyfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

var _ interface {
	fs.NodeLookuper
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeMknoder
	fs.NodeSymlinker
	fs.NodeLinker
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
} = (*node)(nil)

const permissionBits = 0o7777

// adopt describes the file behind fd in out, and returns an inode for it.
func (n *node) adopt(ctx context.Context, child *node, fd int, out *fuse.EntryOut) (*fs.Inode, error) {
	// The first call finds the inode number, under which the second finds the buffer.
	if err := fstat(fd, &out.Attr); err != nil {
		return nil, err
	}
	if err := n.store.stat(fd, out.Ino, &out.Attr); err != nil {
		return nil, err
	}
	return n.NewInode(ctx, child, fs.StableAttr{Mode: out.Mode, Ino: out.Ino}), nil
}

// entry calls prepare with the folder's descriptor, and then looks name up in it.
func (n *node) entry(ctx context.Context, name string, out *fuse.EntryOut, prepare func(dir int) error) (*fs.Inode, syscall.Errno) {
	var inode *fs.Inode
	errno := n.with(func(dir int) error {
		if err := prepare(dir); err != nil {
			return err
		}
		fd, err := openBeneath(dir, name, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer closeFD(fd)
		inode, err = n.adopt(ctx, &node{store: n.store}, fd, out)
		return err
	})
	return inode, errno
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, name, out, func(int) error { return nil })
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, name, out, func(dir int) error { return unix.Mkdirat(dir, name, mode) })
}

func (n *node) Mknod(ctx context.Context, name string, mode, device uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, name, out, func(dir int) error { return unix.Mknodat(dir, name, mode, int(device)) })
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.entry(ctx, name, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	source, ok := target.(*node)
	if !ok {
		return nil, syscall.EXDEV
	}
	return n.entry(ctx, name, out, func(dir int) error {
		errno := source.with(func(fd int) error {
			return unix.Linkat(unix.AT_FDCWD, procPath(fd), dir, name, unix.AT_SYMLINK_FOLLOW)
		})
		if errno != 0 {
			return errno
		}
		return nil
	})
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	var inode *fs.Inode
	var opened *handle
	errno := n.with(func(dir int) error {
		// The name may exist after all, and the kernel sends no SETATTR after a CREATE.
		fd, err := openBeneath(dir, name, backingFlags(flags)|unix.O_CREAT|int(flags&(unix.O_EXCL|unix.O_TRUNC)), mode&permissionBits)
		if err != nil {
			return err
		}
		child := &node{store: n.store}
		if inode, err = n.adopt(ctx, child, fd, out); err != nil {
			closeFD(fd)
			return err
		}
		opened, err = newHandle(child, out.Ino, fd, flags)
		return err
	})
	return inode, opened, 0, errno
}

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.with(func(dir int) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
}

// Unlink runs under namesGuard's lock.
func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	dir, err := n.locate()
	if err != nil {
		return fs.ToErrno(err)
	}
	defer closeFD(dir)
	return fs.ToErrno(unix.Unlinkat(dir, name, 0))
}

// Rename runs under namesGuard's lock.
func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	destination, ok := newParent.(*node)
	if !ok {
		return syscall.EXDEV
	}
	from, err := n.locate()
	if err != nil {
		return fs.ToErrno(err)
	}
	defer closeFD(from)
	to, err := destination.locate()
	if err != nil {
		return fs.ToErrno(err)
	}
	defer closeFD(to)
	return fs.ToErrno(unix.Renameat2(from, name, to, newName, uint(flags)))
}
