package history

import (
	"errors"
	"hash/crc32"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Node is a store's own name for a file or folder. It follows the file through a rename.
type Node uint64

// Root is the store's top folder.
const Root Node = 1

// Store is a daemon's files. An error that holds a unix.Errno is the daemon's answer about one
// file. Any other ends the whole repair.
type Store interface {
	// ActAs says in whose name the following calls are made.
	ActAs(Caller)
	// Each runs a job for each number below count. Several may be under way, each with a Store of
	// its own, but only one runs at a time.
	Each(count int, job func(Store, int) error) error

	Lookup(folder Node, name string) (Node, Attr, error)
	Stat(Node) (Attr, error)
	List(folder Node) ([]string, error)
	Readlink(Node) (string, error)
	GetXattr(node Node, name string) (string, error)
	Open(node Node, flags uint32) (File, error)

	// Create makes a regular file, and Make anything else.
	Create(folder Node, name string, mode uint32) (Node, File, error)
	Make(folder Node, name string, attr Attr, target string) (Node, error)
	Link(node, folder Node, name string) (Node, error)
	Rename(folder Node, name string, toFolder Node, toName string) error
	Unlink(folder Node, name string) error
	Rmdir(folder Node, name string) error
	SetAttr(Node, Fields, Attr) error
	SetXattr(node Node, name, value string) error
	RemoveXattr(node Node, name string) error

	// TakeOver reports whether the store keeps a new file open, because an application is still
	// writing it. Some daemons would not open it for writing again.
	TakeOver(path string, file File) bool
}

// File is an open file of a Store.
type File interface {
	// Read fills b, and returns less only at the end of the file.
	Read(b []byte, offset uint64) (int, error)
	Write(b []byte, offset uint64) error
	Truncate(size uint64) error
	Punch(offset, length uint64) error
	Sync() error
	Close() error
}

// refused reports whether an error is the daemon's answer.
func refused(err error) bool {
	_, is := errors.AsType[unix.Errno](err)
	return is
}

// unlessRefused is for a step that the repair can do without.
func unlessRefused(err error) error {
	if refused(err) {
		return nil
	}
	return err
}

func absent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// Checksum is the Sum of a Change.
func Checksum(b []byte) uint32 { return crc32.ChecksumIEEE(b) }

// sampleSize is how much of a file's start a sample covers.
const sampleSize = 64 << 10

// Sample returns a sum of a file's first bytes, or of a folder's names, which tells it from others
// of the same size and time.
func Sample(store Store, node Node, folder bool) (uint32, error) {
	if folder {
		names, err := store.List(node)
		slices.Sort(names)
		return Checksum([]byte(strings.Join(names, "/"))), err
	}
	file, err := store.Open(node, unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	start := make([]byte, sampleSize)
	size, err := file.Read(start, 0)
	return Checksum(start[:size]), errors.Join(err, unlessRefused(file.Close()))
}
