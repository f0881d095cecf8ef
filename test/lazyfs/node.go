package lazyfs

import (
	"context"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// node answers the requests for one inode. This file has those about its bytes and attributes.
type node struct {
	fs.Inode
	daemon *daemon
	inode  *inode
}

// handle is an open file.
type handle struct{ writes bool }

func newHandle(flags uint32) *handle {
	return &handle{writes: flags&syscall.O_ACCMODE != syscall.O_RDONLY}
}

// lock takes the daemon's lock, and returns the function that frees it.
func (n *node) lock() func() {
	n.daemon.mu.Lock()
	return n.daemon.mu.Unlock
}

// touch notes a change to an inode.
func (n *node) touch(i *inode) {
	i.Ctime = time.Now()
	n.daemon.image.changed = true
}

// resize comes before any change to the bytes.
func (n *node) resize(size int) {
	i := n.inode
	if !i.unsaved {
		i.unsaved, i.savedMtime = true, i.Mtime
	}
	i.data = append(i.data, make([]byte, max(0, size-len(i.data)))...)[:size]
	i.Mtime = time.Now()
	n.touch(i)
}

func (i *inode) isFolder() bool { return i.Mode&syscall.S_IFMT == syscall.S_IFDIR }

func (i *inode) describe(out *fuse.Attr) {
	out.Ino, out.Mode, out.Nlink = i.Ino, i.Mode, i.links
	out.Uid, out.Gid = i.UID, i.GID
	out.Size = uint64(len(i.data) + len(i.Target))
	out.SetTimes(&i.Atime, &i.Mtime, &i.Ctime)
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	n.inode.describe(&out.Attr)
	return 0
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	i := n.inode
	if size, set := in.GetSize(); set {
		n.resize(int(size))
	}
	if mode, set := in.GetMode(); set {
		i.Mode = i.Mode&syscall.S_IFMT | mode
	}
	if uid, set := in.GetUID(); set {
		i.UID = uid
	}
	if gid, set := in.GetGID(); set {
		i.GID = gid
	}
	if atime, set := in.GetATime(); set {
		i.Atime = atime
	}
	if mtime, set := in.GetMTime(); set {
		i.Mtime = mtime
	}
	n.touch(i)
	i.describe(&out.Attr)
	return 0
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	defer n.lock()()
	if flags&syscall.O_TRUNC != 0 {
		n.resize(0)
	}
	return newHandle(flags), 0, 0
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	defer n.lock()()
	data := n.inode.data
	return fuse.ReadResultData(dest[:copy(dest, data[min(int(offset), len(data)):])]), 0
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	defer n.lock()()
	n.resize(max(len(n.inode.data), int(offset)+len(data)))
	return uint32(copy(n.inode.data[offset:], data)), 0
}

func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	defer n.lock()()
	return n.daemon.synced(n.inode)
}

func (n *node) Release(_ context.Context, file fs.FileHandle) syscall.Errno {
	if h, ok := file.(*handle); ok && h.writes {
		n.daemon.closed(n.inode)
	}
	return 0
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	defer n.lock()()
	return []byte(n.inode.Target), 0
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(n.daemon.image.dir, &stat); err != nil {
		return fs.ToErrno(err)
	}
	out.FromStatfsT(&stat)
	return 0
}

// fill gives an attribute or a list of them, or only its size if dest is too small.
func fill(dest, value []byte) (uint32, syscall.Errno) {
	if copy(dest, value) < len(value) {
		return uint32(len(value)), syscall.ERANGE
	}
	return uint32(len(value)), 0
}

func (n *node) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	defer n.lock()()
	value, found := n.inode.Xattrs[name]
	if !found {
		return 0, syscall.ENODATA
	}
	return fill(dest, value)
}

func (n *node) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	defer n.lock()()
	var list []byte
	for _, name := range slices.Sorted(maps.Keys(n.inode.Xattrs)) {
		list = append(append(list, name...), 0)
	}
	return fill(dest, list)
}

func (n *node) Setxattr(_ context.Context, name string, value []byte, flags uint32) syscall.Errno {
	defer n.lock()()
	switch _, found := n.inode.Xattrs[name]; {
	case found && flags&unix.XATTR_CREATE != 0:
		return syscall.EEXIST
	case !found && flags&unix.XATTR_REPLACE != 0:
		return syscall.ENODATA
	case n.inode.Xattrs == nil:
		n.inode.Xattrs = map[string][]byte{}
	}
	n.inode.Xattrs[name] = slices.Clone(value)
	n.touch(n.inode)
	return 0
}

func (n *node) Removexattr(_ context.Context, name string) syscall.Errno {
	defer n.lock()()
	if _, found := n.inode.Xattrs[name]; !found {
		return syscall.ENODATA
	}
	delete(n.inode.Xattrs, name)
	n.touch(n.inode)
	return 0
}
