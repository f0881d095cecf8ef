package lazyfs

import (
	"context"
	"maps"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// present hands a child of this folder to the kernel.
func (n *node) present(ctx context.Context, child *inode, out *fuse.EntryOut) *fs.Inode {
	child.describe(&out.Attr)
	return n.NewInode(ctx, &node{daemon: n.daemon, inode: child}, fs.StableAttr{Mode: child.Mode & syscall.S_IFMT, Ino: child.Ino})
}

// setName makes a name in this folder stand for child, or for nothing if that is nil.
func (n *node) setName(name string, child *inode) {
	if old := n.inode.children[name]; old != nil {
		old.links--
		n.touch(old)
		delete(n.inode.children, name)
	}
	if child != nil {
		child.links++
		n.touch(child)
		n.inode.children[name] = child
	}
	n.touch(n.inode)
	n.inode.Mtime = n.inode.Ctime
}

// add makes a new inode. Only a symbolic link has a target.
func (n *node) add(ctx context.Context, name string, mode uint32, target string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	defer n.lock()()
	if n.inode.children[name] != nil {
		return nil, syscall.EEXIST
	}
	caller, _ := fuse.FromContext(ctx)
	child := n.daemon.image.newInode(mode, caller.Uid, caller.Gid)
	child.Target = target
	n.setName(name, child)
	return n.present(ctx, child, out), 0
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	defer n.lock()()
	child := n.inode.children[name]
	if child == nil {
		return nil, syscall.ENOENT
	}
	return n.present(ctx, child, out), 0
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	defer n.lock()()
	var entries []fuse.DirEntry
	for _, name := range slices.Sorted(maps.Keys(n.inode.children)) {
		child := n.inode.children[name]
		entries = append(entries, fuse.DirEntry{Name: name, Mode: child.Mode, Ino: child.Ino})
	}
	return fs.NewListDirStream(entries), 0
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	child, errno := n.add(ctx, name, syscall.S_IFREG|mode&0o7777, "", out)
	return child, newHandle(flags), 0, errno
}

func (n *node) Mknod(ctx context.Context, name string, mode, device uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if device != 0 {
		return nil, syscall.EPERM
	}
	return n.add(ctx, name, mode, "", out)
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFDIR|mode&0o7777, "", out)
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFLNK|0o777, target, out)
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	defer n.lock()()
	existing, ok := target.(*node)
	switch {
	case !ok:
		return nil, syscall.EXDEV
	case n.inode.children[name] != nil:
		return nil, syscall.EEXIST
	}
	n.setName(name, existing.inode)
	return n.present(ctx, existing.inode, out), 0
}

// mayRemove says why a name cannot be removed as a folder, or as something else.
func (n *node) mayRemove(name string, asFolder bool) syscall.Errno {
	switch child := n.inode.children[name]; {
	case child == nil:
		return syscall.ENOENT
	case child.isFolder() && !asFolder:
		return syscall.EISDIR
	case !child.isFolder() && asFolder:
		return syscall.ENOTDIR
	case len(child.children) > 0:
		return syscall.ENOTEMPTY
	}
	return 0
}

func (n *node) remove(name string, asFolder bool) syscall.Errno {
	defer n.lock()()
	errno := n.mayRemove(name, asFolder)
	if errno == 0 {
		n.setName(name, nil)
	}
	return errno
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno { return n.remove(name, false) }

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno { return n.remove(name, true) }

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	defer n.lock()()
	to, ok := newParent.(*node)
	if !ok {
		return syscall.EXDEV
	}
	moved, replaced := n.inode.children[name], to.inode.children[newName]
	var leftBehind *inode
	switch {
	case flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0:
		return syscall.EINVAL
	case moved == nil, replaced == nil && flags&unix.RENAME_EXCHANGE != 0:
		return syscall.ENOENT
	case replaced == nil:
	case flags&unix.RENAME_NOREPLACE != 0:
		return syscall.EEXIST
	case replaced == moved:
		return 0
	case flags&unix.RENAME_EXCHANGE != 0:
		leftBehind = replaced
	default:
		if errno := to.mayRemove(newName, moved.isFolder()); errno != 0 {
			return errno
		}
	}
	to.setName(newName, moved)
	n.setName(name, leftBehind)
	return 0
}
