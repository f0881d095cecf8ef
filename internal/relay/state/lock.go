package state

import (
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// LockRef refers to a Lock.
type LockRef uint32

// Lock is a range that the daemon, rather than the kernel, holds locked. The ranges
// of one owner never overlap, so they can be taken again in any order.
type Lock struct {
	wire.LockIn
	Handle HandleRef
	next   LockRef
}

// SetLock records a lock or an unlock that the daemon has granted.
func (s *State) SetLock(h HandleRef, in wire.LockIn) {
	f := s.Handles.At(h).File
	var kept []Lock
	s.DropLocks(f, func(l *Lock) bool {
		if l.Owner != in.Owner || l.Flags&wire.LockFlock != in.Flags&wire.LockFlock || l.End < in.Start || l.Start > in.End {
			return false
		}
		if before := *l; l.Start < in.Start {
			before.End = in.Start - 1
			kept = append(kept, before)
		}
		if after := *l; l.End > in.End {
			after.Start = in.End + 1
			kept = append(kept, after)
		}
		return true
	})
	if in.Type != unix.F_UNLCK {
		kept = append(kept, Lock{LockIn: in, Handle: h})
	}
	first := &s.Files.At(f).Locks
	for _, l := range kept {
		l.next = *first
		if ref := s.Locks.Add(l); ref != 0 {
			shm.Set(s.Arena, first, ref)
		}
	}
}

// DropLocks forgets the locks of a file that match.
func (s *State) DropLocks(f FileRef, match func(*Lock) bool) {
	for at := &s.Files.At(f).Locks; *at != 0; {
		ref := *at
		if l := s.Locks.At(ref); match(l) {
			shm.Set(s.Arena, at, l.next)
			s.Locks.Remove(ref)
		} else {
			at = &l.next
		}
	}
}

// LocksOf returns a copy of a file's locks.
func (s *State) LocksOf(f FileRef) []Lock {
	var locks []Lock
	for ref := s.Files.At(f).Locks; ref != 0; ref = s.Locks.At(ref).next {
		locks = append(locks, *s.Locks.At(ref))
	}
	return locks
}
