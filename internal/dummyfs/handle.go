package dummyfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// handle is one open of a regular file.
type handle struct {
	store    *store
	file     *openFile
	fd       int
	writable bool
}

var _ interface {
	fs.FileReader
	fs.FileWriter
	fs.FileFlusher
	fs.FileFsyncer
	fs.FileAllocater
	fs.FileReleaser
} = (*handle)(nil)

func writable(flags uint32) bool { return flags&unix.O_ACCMODE != unix.O_RDONLY }

// backingFlags keeps the open flags that the backing file should see. The kernel
// turns O_APPEND into offsets, O_TRUNC into SETATTR and O_SYNC into FSYNC.
func backingFlags(flags uint32) int { return int(flags&unix.O_ACCMODE) | unix.O_CLOEXEC }

// newHandle takes over fd, even if it fails.
func newHandle(n *node, ino uint64, fd int, flags uint32) (*handle, error) {
	file, err := n.store.hold(n, ino, fd)
	if err != nil {
		closeFD(fd)
		return nil, err
	}
	h := &handle{store: n.store, file: file, fd: fd, writable: writable(flags)}
	if h.writable {
		if err := file.admitWriter(fd); err != nil {
			h.close()
			return nil, err
		}
	}
	return h, nil
}

func (h *handle) close() {
	closeFD(h.fd)
	h.store.release(h.file)
}

func (h *handle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n, err := h.file.read(h.fd, dest, offset)
	return fuse.ReadResultData(dest[:n]), fs.ToErrno(err)
}

func (h *handle) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	if !h.writable {
		return 0, syscall.EBADF
	}
	if err := h.file.write(data, offset); err != nil {
		return 0, fs.ToErrno(err)
	}
	return uint32(len(data)), 0
}

// Flush stores nothing for a reader, so that looking at a file does not make it durable.
func (h *handle) Flush(context.Context) syscall.Errno {
	if !h.writable {
		return 0
	}
	return fs.ToErrno(h.file.flush())
}

func (h *handle) Fsync(context.Context, uint32) syscall.Errno {
	if err := h.file.flush(); err != nil {
		return fs.ToErrno(err)
	}
	return fs.ToErrno(unix.Fsync(h.fd))
}

func (h *handle) Allocate(_ context.Context, offset, size uint64, mode uint32) syscall.Errno {
	// The other modes change bytes, so they must come after the writes before them.
	if mode&^unix.FALLOC_FL_KEEP_SIZE != 0 {
		if err := h.file.flush(); err != nil {
			return fs.ToErrno(err)
		}
	}
	return fs.ToErrno(unix.Fallocate(h.fd, mode, int64(offset), int64(size)))
}

// Release flushes again, because a mapping can write after the last close.
func (h *handle) Release(ctx context.Context) syscall.Errno {
	defer h.close()
	return h.Flush(ctx)
}

// listing is what go-fuse's stream over a real folder can do.
type listing interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileFsyncdirer
	fs.FileReleasedirer
}

// folderHandle is one open of a folder. It holds the folder so that fstat works
// after a removal.
type folderHandle struct {
	listing
	store *store
	file  *openFile
}

func (h *folderHandle) Releasedir(ctx context.Context, flags uint32) {
	h.listing.Releasedir(ctx, flags)
	h.store.release(h.file)
}
