// Package wire encodes and decodes FUSE messages, protocol 7.12 to 7.45.
//
// It holds no state. No input makes it panic: a message that is short, or whose
// lengths disagree, is an error. A reply that passes CheckReply has the size that
// the kernel expects, and can be decoded without further checks.
package wire

import "unsafe"

// InHeader starts every request.
type InHeader struct {
	Len    uint32
	Op     Op
	Unique uint64
	Node   uint64
	Caller
	ExtLen uint16
	_      uint16
}

// Caller identifies the process behind a request.
type Caller struct{ UID, GID, PID uint32 }

// OutHeader starts every reply and notification.
type OutHeader struct {
	Len    uint32
	Error  int32
	Unique uint64
}

// Attr is a file's attributes.
type Attr struct {
	Ino, Size, Blocks               uint64
	Atime, Mtime, Ctime             int64
	AtimeNsec, MtimeNsec, CtimeNsec uint32
	Mode, Nlink, UID, GID           uint32
	Rdev, Blksize, Flags            uint32
}

// EntryOut answers a request that finds or makes a name.
type EntryOut struct {
	Node, Generation              uint64
	EntryValid, AttrValid         uint64
	EntryValidNsec, AttrValidNsec uint32
	Attr                          Attr
}

// AttrOut answers GETATTR and SETATTR.
type AttrOut struct {
	Valid     uint64
	ValidNsec uint32
	_         uint32
	Attr      Attr
}

// StatxOut answers STATX. Only the fields that a relay rewrites have names.
type StatxOut struct {
	Before [48]byte
	Nlink  uint32
	Owner  [12]byte
	Ino    uint64
	After  [216]byte
}

// GetattrIn is the body of GETATTR.
type GetattrIn struct {
	Flags  uint32
	_      uint32
	Handle uint64
}

// SetattrIn is the body of SETATTR. Valid says which fields count.
type SetattrIn struct {
	Valid                           uint32
	_                               uint32
	Handle, Size, LockOwner         uint64
	Atime, Mtime, Ctime             int64
	AtimeNsec, MtimeNsec, CtimeNsec uint32
	Mode                            uint32
	_                               uint32
	UID, GID                        uint32
	_                               uint32
}

// Bits of SetattrIn.Valid.
const (
	SetMode   = 1 << 0
	SetOwner  = 3 << 1
	SetSize   = 1 << 3
	SetAtime  = 1 << 4
	SetMtime  = 1 << 5
	SetHandle = 1 << 6
)

// OpenIn is the body of OPEN and OPENDIR.
type OpenIn struct{ Flags, OpenFlags uint32 }

// CreateIn precedes the name in CREATE and TMPFILE.
type CreateIn struct{ Flags, Mode, Umask, OpenFlags uint32 }

// MkdirIn precedes the name in MKDIR.
type MkdirIn struct{ Mode, Umask uint32 }

// MknodIn precedes the name in MKNOD.
type MknodIn struct {
	Mode, Rdev, Umask uint32
	_                 uint32
}

// OpenOut answers OPEN and OPENDIR, and follows the entry in an answer to CREATE.
type OpenOut struct {
	Handle    uint64
	Flags     uint32
	BackingID int32
}

// Bits of OpenOut.Flags.
const (
	OpenKeepCache = 1 << 1
	OpenCacheDir  = 1 << 3
)

// IOIn is the body of READ and READDIR, and precedes the data in WRITE.
type IOIn struct {
	Handle, Offset uint64
	Size, IOFlags  uint32
	LockOwner      uint64
	Flags          uint32
	_              uint32
}

// WriteFromCache is the bit of IOIn.IOFlags that marks the write-back of cached pages.
const WriteFromCache = 1

// SizeOut answers WRITE and COPY_FILE_RANGE. It is also the fixed part of GETXATTR.
type SizeOut struct {
	Size uint32
	_    uint32
}

// ReleaseIn is the body of RELEASE and RELEASEDIR.
type ReleaseIn struct {
	Handle              uint64
	Flags, ReleaseFlags uint32
	LockOwner           uint64
}

// FlushIn is the body of FLUSH.
type FlushIn struct {
	Handle    uint64
	_         uint64
	LockOwner uint64
}

// FsyncIn is the body of FSYNC and FSYNCDIR.
type FsyncIn struct {
	Handle uint64
	Flags  uint32
	_      uint32
}

// FallocateIn is the body of FALLOCATE.
type FallocateIn struct {
	Handle, Offset, Length uint64
	Mode                   uint32
	_                      uint32
}

// CopyIn is the body of both forms of COPY_FILE_RANGE.
type CopyIn struct {
	Handle, Offset             uint64
	ToNode, ToHandle, ToOffset uint64
	Length, Flags              uint64
}

// LockIn is the body of GETLK, SETLK and SETLKW. End is inclusive.
type LockIn struct {
	Handle, Owner, Start, End uint64
	Type, PID, Flags          uint32
	_                         uint32
}

// LockFlock is the bit of LockIn.Flags that marks a flock(2) lock.
const LockFlock = 1

// PollIn is the body of POLL.
type PollIn struct {
	Handle, Waiter uint64
	Flags, Events  uint32
}

// IoctlIn precedes the data in IOCTL.
type IoctlIn struct {
	Handle          uint64
	Flags, Command  uint32
	Arg             uint64
	InSize, OutSize uint32
}

// RenameIn precedes the names in RENAME2. RENAME has only NewParent.
type RenameIn struct {
	NewParent uint64
	Flags     uint32
	_         uint32
}

// Forget is one item of BATCH_FORGET.
type Forget struct{ Node, Lookups uint64 }

// Fixed is any fixed-size part of a message.
type Fixed interface {
	uint32 | uint64 | InHeader | OutHeader | EntryOut | AttrOut | StatxOut | GetattrIn | SetattrIn |
		OpenIn | CreateIn | MkdirIn | MknodIn | OpenOut | IOIn | SizeOut | ReleaseIn | FlushIn | FsyncIn |
		FallocateIn | CopyIn | LockIn | PollIn | IoctlIn | RenameIn | Forget | InitIn | InitOut | direntHeader
}

// Sizes of the fixed parts that something else follows.
const (
	InHeaderSize  = int(unsafe.Sizeof(InHeader{}))
	OutHeaderSize = int(unsafe.Sizeof(OutHeader{}))
	EntryOutSize  = int(unsafe.Sizeof(EntryOut{}))
	IOInSize      = int(unsafe.Sizeof(IOIn{}))
	ForgetSize    = int(unsafe.Sizeof(Forget{}))
)

// Bytes returns the memory of v, which is its encoding.
func Bytes[T Fixed](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// Get decodes the start of b. Fields beyond its end are zero, which is how the
// protocol treats the shorter forms of older versions.
func Get[T Fixed](b []byte) T {
	var v T
	copy(Bytes(&v), b)
	return v
}

// Put encodes v over the start of b, as far as b reaches.
func Put[T Fixed](b []byte, v T) { copy(b, Bytes(&v)) }

// Append encodes v at the end of b.
func Append[T Fixed](b []byte, v T) []byte { return append(b, Bytes(&v)...) }

// Encode returns v followed by each name with its terminator.
func Encode[T Fixed](v T, names ...string) []byte { return AppendNames(Append(nil, v), names...) }

// AppendNames adds each name with its terminator.
func AppendNames(b []byte, names ...string) []byte {
	for _, name := range names {
		b = append(append(b, name...), 0)
	}
	return b
}
