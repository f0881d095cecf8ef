package state

import (
	"iter"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// FileRef refers to a File.
type FileRef uint32

// FileFlags are facts about an open file.
type FileFlags uint32

const (
	// Dirty says that the daemon may hold changes that are not durable.
	Dirty FileFlags = 1 << iota
	// Unprotected says that those changes are not in the journal.
	Unprotected
	// Created says that the file's very existence is such a change.
	Created
	// Whole says that the journal holds all of the file's content.
	Whole
	// HasMetadata says that the journal holds changes other than to content.
	HasMetadata
	// Moved says that the file was renamed while it was dirty.
	Moved
	// Unlocked says that recovery has widened the file's mode, and must put Mode back.
	Unlocked
	// Hidden says that one of the file's names is a hidden one, to remove at the last close.
	Hidden
)

// Mark is a moment in a file's journal.
type Mark struct {
	// Position is in the stream, and Bytes counts the data written before it.
	Position, Bytes uint64
	// Changes counts the entries before it, kept or not.
	Changes uint64
}

// File is a node that is open, or that still has something to finish.
type File struct {
	Journal Stream
	// Head and Tail bound the changes that are not durable.
	Head, Tail Mark
	// Closed is where the journal stood when nothing last had the file open, and
	// ClosedAt the monotonic time of that, or zero. WrittenAt is the wall-clock time
	// just before the last change to its content.
	Closed              Mark
	ClosedAt, WrittenAt int64
	// Emptied is the position of the last truncation to nothing.
	Emptied uint64
	// MinSize and MaxSize bound the size that the store can have after a crash.
	MinSize, MaxSize uint64
	Node             NodeRef
	Handles          HandleRef
	Locks            LockRef
	// Former notes the name that the file had when it became dirty, if it has moved.
	Former LinkRef
	// Holds counts the requests that hid the file and may yet put it back.
	Holds uint32
	// Epoch is the last in which the file was restored.
	Epoch uint32
	// Mode is the one to create the file with, or to put back.
	Mode uint32
	// Writer is who made the last change through a handle.
	Writer wire.Caller
	Flags  FileFlags
	_      uint32
}

// HandleRef refers to a Handle.
type HandleRef uint32

// HandleFlags are facts about a handle.
type HandleFlags uint32

const (
	// Pending says that the handle made changes, from First on, that are not durable.
	Pending HandleFlags = 1 << iota
	// Unflushed says that it made a change after its last FLUSH.
	Unflushed
	// Lost says that writes to the file were lost while the handle was open.
	Lost
	// Closing says that the kernel has released it, and the daemon has yet to.
	Closing
	// Implicit says that the daemon has no OPEN, and so no handle to release.
	Implicit
	// Polled says that Waiter awaits a wake-up.
	Polled
	// Positioned says that it was opened again without its O_APPEND.
	Positioned
)

// Handle is an open file description in the kernel.
type Handle struct {
	First Mark
	// Listing holds the names that a directory handle has given out.
	Listing Stream
	// DaemonID is the daemon's name for the handle. It holds only in Epoch.
	DaemonID uint64
	Waiter   uint64
	// Release is what the kernel sent, once Closing.
	Release    wire.ReleaseIn
	Epoch      uint32
	File       FileRef
	next, prev HandleRef
	// Opener and OpenFlags are what it was opened by and with.
	Opener    wire.Caller
	OpenFlags uint32
	Flags     HandleFlags
	_         uint32
}

// Writable reports whether the handle was opened for writing.
func (h *Handle) Writable() bool { return h.OpenFlags&unix.O_ACCMODE != unix.O_RDONLY }

// OpenFile returns a node's file, and adds it if the node has none.
func (s *State) OpenFile(n NodeRef) FileRef {
	node := s.Nodes.At(n)
	if node.File == 0 {
		shm.Set(s.Arena, &node.File, s.Files.Add(File{Node: n, Epoch: s.Mount.Epoch, MinSize: node.Size, MaxSize: node.Size}))
	}
	return node.File
}

// RemoveFile frees a file that has no handles, journal or former name.
func (s *State) RemoveFile(f FileRef) {
	shm.Set(s.Arena, &s.Nodes.At(s.Files.At(f).Node).File, 0)
	s.Files.Remove(f)
}

// AddHandle stores a handle of the file h.File.
func (s *State) AddHandle(h Handle) HandleRef {
	first := &s.Files.At(h.File).Handles
	h.next = *first
	ref := s.Handles.Add(h)
	if h.next != 0 {
		shm.Set(s.Arena, &s.Handles.At(h.next).prev, ref)
	}
	shm.Set(s.Arena, first, ref)
	return ref
}

// RemoveHandle frees a handle, with its listing and the locks taken through it.
func (s *State) RemoveHandle(ref HandleRef) {
	h := s.Handles.At(ref)
	s.Listings.Trim(&h.Listing, h.Listing.Tail)
	s.DropLocks(h.File, func(l *Lock) bool { return l.Handle == ref })
	if h.prev != 0 {
		shm.Set(s.Arena, &s.Handles.At(h.prev).next, h.next)
	} else {
		shm.Set(s.Arena, &s.Files.At(h.File).Handles, h.next)
	}
	if h.next != 0 {
		shm.Set(s.Arena, &s.Handles.At(h.next).prev, h.prev)
	}
	s.Handles.Remove(ref)
}

// HandlesOf visits a file's handles, newest first.
func (s *State) HandlesOf(f FileRef) iter.Seq2[HandleRef, *Handle] {
	return func(yield func(HandleRef, *Handle) bool) {
		for h := s.Files.At(f).Handles; h != 0; h = s.Handles.At(h).next {
			if !yield(h, s.Handles.At(h)) {
				return
			}
		}
	}
}

// FlagFile sets and clears flags of a file.
func (s *State) FlagFile(f FileRef, set, unset FileFlags) {
	flags := &s.Files.At(f).Flags
	shm.Set(s.Arena, flags, *flags&^unset|set)
}

// FlagHandle sets and clears flags of a handle.
func (s *State) FlagHandle(h HandleRef, set, unset HandleFlags) {
	flags := &s.Handles.At(h).Flags
	shm.Set(s.Arena, flags, *flags&^unset|set)
}
