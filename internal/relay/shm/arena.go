// Package shm keeps data structures in a memory file, where they outlive the
// process that changes them.
//
// Every change first saves the old bytes in an undo log, and Commit empties the log
// with one store. A successor calls Rollback and sees exactly the last commit,
// wherever its predecessor was killed. One goroutine of one process may use an
// arena at a time. Values in it must hold no pointers.
package shm

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Alignment is that of every region. It is a multiple of any page size in use, so
// that the layout does not depend on the machine.
const Alignment = 64 << 10

// undoTrailer is the offset and length that follow the saved bytes of a change.
const undoTrailer = 16

// Region is a span of the file.
type Region struct{ Offset, Size int64 }

// Layout hands out consecutive regions. Pages that are never touched cost nothing.
type Layout struct{ Size int64 }

// Add reserves a region.
func (l *Layout) Add(size int64) Region {
	r := Region{Offset: l.Size, Size: roundUp(size)}
	l.Size += r.Size
	return r
}

func roundUp(n int64) int64 { return (n + Alignment - 1) &^ (Alignment - 1) }

// Arena is a mapped memory file.
type Arena struct {
	mem      []byte
	undo     Region
	undoUsed *atomic.Int64
	undoLog  []byte
}

// Map maps the first size bytes of f. The undo region must be able to hold the
// largest transaction.
func Map(f *os.File, size int64, undo Region) (*Arena, error) {
	mem, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of state: %w", size, err)
	}
	// The arena holds users' data and a key, and a core dump would fill its holes.
	if err := unix.Madvise(mem, unix.MADV_DONTDUMP); err != nil {
		_ = unix.Munmap(mem)
		return nil, fmt.Errorf("keep the state out of core dumps: %w", err)
	}
	a := &Arena{mem: mem, undo: undo}
	a.undoUsed = At[atomic.Int64](a, undo)
	a.undoLog = a.Bytes(undo)[8:]
	return a, nil
}

// Close unmaps the arena without committing.
func (a *Arena) Close() error { return unix.Munmap(a.mem) }

// Bytes returns a region. Writes to it are not logged, so they suit only space that
// nothing committed refers to.
func (a *Arena) Bytes(r Region) []byte { return a.mem[r.Offset : r.Offset+r.Size : r.Offset+r.Size] }

// At returns the value at the start of a region.
func At[T comparable](a *Arena, r Region) *T { return (*T)(unsafe.Pointer(&a.mem[r.Offset])) }

// Slice returns the first n values of a region.
func Slice[T comparable](a *Arena, r Region, n int) []T { return unsafe.Slice(At[T](a, r), n) }

// Edit saves *p, which must lie in the arena, and returns p for changing. The
// permission lasts until the next Commit.
func Edit[T comparable](a *Arena, p *T) *T {
	a.Save(unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)))
	return p
}

// Set assigns to a value in the arena.
func Set[T comparable](a *Arena, p *T, v T) {
	if *p != v {
		*Edit(a, p) = v
	}
}

// Save logs bytes of the arena that are about to change.
func (a *Arena) Save(b []byte) {
	offset := uintptr(unsafe.Pointer(&b[0])) - uintptr(unsafe.Pointer(&a.mem[0]))
	used := a.undoUsed.Load()
	entry := a.undoLog[used:][:len(b)+undoTrailer]
	copy(entry, a.mem[offset:][:len(b)])
	binary.NativeEndian.PutUint64(entry[len(b):], uint64(offset))
	binary.NativeEndian.PutUint64(entry[len(b)+8:], uint64(len(b)))
	a.undoUsed.Store(used + int64(len(entry)))
}

// Commit makes every change so far permanent.
func (a *Arena) Commit() {
	if a.undoUsed.Load() != 0 {
		a.undoUsed.Store(0)
	}
}

// Rollback undoes every change since the last Commit. It may itself be interrupted.
func (a *Arena) Rollback() {
	for used := a.undoUsed.Load(); used > 0; a.undoUsed.Store(used) {
		trailer := a.undoLog[used-undoTrailer:]
		offset, size := binary.NativeEndian.Uint64(trailer), int64(binary.NativeEndian.Uint64(trailer[8:]))
		used -= undoTrailer + size
		copy(a.mem[offset:], a.undoLog[used:][:size])
	}
}

// Discard commits, and gives back the memory of a region after its first keep
// bytes. Whole pages there read as zero afterwards.
func (a *Arena) Discard(r Region, keep int64) {
	a.Commit()
	if keep = roundUp(keep); keep < r.Size {
		_ = unix.Madvise(a.Bytes(r)[keep:], unix.MADV_REMOVE) // failing only costs memory
	}
}

// Tidy commits, and gives back the memory that large transactions took.
func (a *Arena) Tidy() { a.Discard(a.undo, 1) }
