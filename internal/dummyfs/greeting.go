package dummyfs

import (
	"context"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// The only file of a mount without a backing folder.
const (
	GreetingName = "dummy-file.txt"
	Greeting     = "Hello world!\n"
)

// Inode numbers and times are constants, so that every run of the daemon serves
// what is recognisably the same file.
const (
	greetingRootIno = 1
	greetingIno     = 2
)

type greetingRoot struct{ fs.Inode }

func (r *greetingRoot) OnAdd(ctx context.Context) {
	file := r.NewPersistentInode(ctx, &greetingFile{}, fs.StableAttr{Mode: fuse.S_IFREG, Ino: greetingIno})
	r.AddChild(GreetingName, file, false)
}

func (*greetingRoot) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Attr = fuse.Attr{Mode: 0o555, Nlink: 2, Owner: processOwner()}
	return 0
}

type greetingFile struct{ fs.Inode }

func (*greetingFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Attr = fuse.Attr{Mode: 0o444, Nlink: 1, Size: uint64(len(Greeting)), Owner: processOwner()}
	return 0
}

func (*greetingFile) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if writable(flags) {
		return nil, 0, syscall.EROFS
	}
	return nil, 0, 0
}

func (*greetingFile) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n := copy(dest, Greeting[min(offset, int64(len(Greeting))):])
	return fuse.ReadResultData(dest[:n]), 0
}

func processOwner() fuse.Owner {
	return fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
}
