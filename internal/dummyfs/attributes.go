package dummyfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

var _ interface {
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeGetxattrer
	fs.NodeSetxattrer
	fs.NodeListxattrer
	fs.NodeRemovexattrer
} = (*node)(nil)

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	return n.with(func(fd int) error { return n.store.stat(fd, n.ino(), &out.Attr) })
}

func (n *node) Setattr(_ context.Context, opened fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	return n.with(func(fd int) error {
		file, err := n.store.hold(n, n.ino(), fd)
		if err != nil {
			return err
		}
		defer n.store.release(file)

		// In this order, because a chown clears mode bits and a truncation sets times.
		if err := setOwner(fd, in); err != nil {
			return err
		}
		if mode, ok := in.GetMode(); ok {
			if err := unix.Chmod(procPath(fd), mode); err != nil {
				return err
			}
		}
		if err := setSize(file, opened, in); err != nil {
			return err
		}
		if err := setTimes(file, in); err != nil {
			return err
		}
		return file.stat(fd, &out.Attr)
	})
}

func setOwner(fd int, in *fuse.SetAttrIn) error {
	// An absent ID reads as -1, which chown leaves alone.
	uid, hasUID := in.GetUID()
	gid, hasGID := in.GetGID()
	if !hasUID && !hasGID {
		return nil
	}
	return unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH)
}

func setSize(file *openFile, opened fs.FileHandle, in *fuse.SetAttrIn) error {
	size, ok := in.GetSize()
	if !ok {
		return nil
	}
	return file.truncate(int64(size), func() error {
		// A writable descriptor may truncate whatever the mode has become.
		if h, ok := opened.(*handle); ok && h.writable {
			return unix.Ftruncate(h.fd, int64(size))
		}
		return unix.Truncate(procPath(file.pin), int64(size))
	})
}

func setTimes(file *openFile, in *fuse.SetAttrIn) error {
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	pick := func(given, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&given == 0:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		default:
			return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
		}
	}
	set := func() error {
		return unix.UtimesNano(procPath(file.pin), []unix.Timespec{
			pick(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
			pick(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
		})
	}
	if modified, ok := in.GetMTime(); ok {
		return file.setModified(modified, set)
	}
	return set()
}

// sized runs a call that fills a buffer, or reports the size that it needs.
func (n *node) sized(call func(path string) (int, error)) (uint32, syscall.Errno) {
	var size int
	errno := n.with(func(fd int) (err error) {
		size, err = call(procPath(fd))
		return err
	})
	return uint32(max(size, 0)), errno
}

func (n *node) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return n.sized(func(path string) (int, error) { return unix.Getxattr(path, name, dest) })
}

func (n *node) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return n.sized(func(path string) (int, error) { return unix.Listxattr(path, dest) })
}

func (n *node) Setxattr(_ context.Context, name string, value []byte, flags uint32) syscall.Errno {
	return n.with(func(fd int) error { return unix.Setxattr(procPath(fd), name, value, int(flags)) })
}

func (n *node) Removexattr(_ context.Context, name string) syscall.Errno {
	return n.with(func(fd int) error { return unix.Removexattr(procPath(fd), name) })
}
