// Package state holds everything that a relay must not forget: the kernel's nodes
// and their names, open files, requests in flight and the write journal.
//
// It lives in a memory file that other processes keep open. Changes take effect
// together at Commit, and Open rolls back what a killed owner left unfinished. The
// layout of every record here is a stored format: a change needs a new Version.
package state

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// Version is that of the layout. Version 2 adds only to space that version 1 left zero, so a state
// says 1 while it uses none of that: a relay of the last release can then still take it back.
const Version = 2

const (
	magic = "BELAYSTA"

	maxNodes    = 1 << 25
	maxHandles  = 1 << 21
	maxLocks    = 1 << 20
	maxRequests = 1 << 13
	maxListing  = 1 << 16 // chunks
	maxJournal  = 1 << 40 // bytes, of memory or of spill
	buckets     = 1 << 19
)

// ErrFull reports a Store with no room left.
var ErrFull = errors.New("no room left")

// preamble starts the file, in every version.
type preamble struct {
	Magic   [8]byte
	Version uint64
	// The journal's bounds in chunks, which decide the rest of the layout.
	MemoryChunks, SpillChunks uint64
}

// Mount is what is known about the mount as a whole.
type Mount struct {
	Key [32]byte // encrypts the spill file
	Tag [8]byte  // tells this mount's hidden files from those of any other
	// Offer is what each daemon is offered, and Agreed what the kernel was told.
	Offer  wire.InitIn
	Agreed wire.InitOut
	// Seq counts requests, and Inodes the inode numbers that the relay made up.
	Seq, Inodes uint64
	// DownSince is the monotonic time at which service stopped, or zero. DownWall is
	// the wall-clock time at which it last stopped. Both are in nanoseconds.
	DownSince, DownWall int64
	// Born is the wall-clock time just before the first daemon started.
	Born int64
	// RootIno is the root's inode number as the first daemon gave it.
	RootIno uint64
	// Epoch names the current run of the daemon. Bindings of other epochs are void.
	Epoch uint32
	// Abandoned counts the files whose writes were lost after their last close.
	Abandoned uint32
	Intake    BufferRef
	Greeted   bool
	_         [3]byte

	// The rest came with version 2, and is zero in a state of version 1.

	// Changes is the history, in Listings, and Contents has the bytes that it refers to, in Journal.
	Changes, Contents Stream
	// Losses, in Listings, has the paths that were lost, and those that were then put right.
	Losses Stream
	// SavingUntil is the monotonic time until which callers wait for a dismissed daemon, or zero.
	SavingUntil int64
	// Unkept has the kinds of attribute that the daemon does not keep even over a clean exit.
	Unkept uint32
	// Misses counts the clean exits in a row after which the daemon lacked part of the history.
	Misses uint8
	// Forgetful says that a daemon has been found without a change that it had acknowledged, and
	// Replayed that the relay has changed the store since the history was last empty.
	Forgetful, Replayed bool
	_                   byte
}

// State is an open state file.
type State struct {
	*shm.Arena
	Mount    *Mount
	Nodes    shm.Table[NodeRef, Node]
	Links    shm.Table[LinkRef, Link]
	Files    shm.Table[FileRef, File]
	Handles  shm.Table[HandleRef, Handle]
	Locks    shm.Table[LockRef, Lock]
	Requests shm.Pool[RequestRef, Request]
	Journal  Store
	Listings Store

	pieces                  shm.Table[pieceRef, piece]
	buffers                 shm.Pool[BufferRef, struct{}]
	warm                    map[BufferRef]bool
	byName, byIno, byDaemon index
	seed                    uint64
	preamble                *preamble
}

type layout struct {
	shm.Layout
	mount, undo, byName, byIno, byDaemon          shm.Region
	nodes, links, pieces, files, handles, locks   shm.Region
	requests, requestData, buffers, bufferData    shm.Region
	listing, listingData, memory, memData, spills shm.Region
}

const maxBuffers = 2*maxRequests + 1 // a message and an answer for each, and the intake

func plan(p preamble) layout {
	var l layout
	l.Add(1) // the preamble
	l.mount = l.Add(1)
	l.undo = l.Add(512<<20 + 128*int64(p.MemoryChunks+p.SpillChunks))
	l.byName, l.byIno, l.byDaemon = l.Add(4*buckets), l.Add(4*buckets), l.Add(4*buckets)
	l.nodes = l.Add(shm.TableSize[Node](maxNodes))
	l.links = l.Add(shm.TableSize[Link](maxNodes))
	l.pieces = l.Add(shm.TableSize[piece](maxNodes))
	l.files = l.Add(shm.TableSize[File](maxHandles))
	l.handles = l.Add(shm.TableSize[Handle](maxHandles))
	l.locks = l.Add(shm.TableSize[Lock](maxLocks))
	l.requests, l.requestData = l.Add(shm.TableSize[Request](maxRequests)), l.Add(maxRequests*requestSpace)
	l.buffers, l.bufferData = l.Add(shm.TableSize[struct{}](maxBuffers)), l.Add(maxBuffers*BufferSize)
	l.listing, l.listingData = l.Add(shm.TableSize[chunk](maxListing)), l.Add(maxListing*ChunkSize)
	l.memory, l.memData = l.Add(shm.TableSize[chunk](int(p.MemoryChunks))), l.Add(int64(p.MemoryChunks)*ChunkSize)
	l.spills = l.Add(shm.TableSize[chunk](int(p.SpillChunks)))
	return l
}

// Create returns the memory file for a new mount, whose journal may take the given
// bytes of memory and of spill.
func Create(memory, spill int64) (*os.File, error) {
	if memory < 0 || spill < 0 || memory > maxJournal || spill > maxJournal {
		return nil, errors.New("the journal's bounds must be between 0 and 1 TiB")
	}
	fd, err := unix.MemfdCreate("belay-state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create the state in memory: %w", err)
	}
	f := os.NewFile(uintptr(fd), "belay-state")
	p := preamble{
		Magic: [8]byte([]byte(magic)), Version: 1,
		MemoryChunks: uint64(memory / ChunkSize), SpillChunks: uint64(spill / ChunkSize),
	}
	if err := format(f, p); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("prepare the state in memory: %w", err)
	}
	return f, nil
}

func format(f *os.File, p preamble) error {
	l := plan(p)
	if err := errors.Join(f.Chmod(0o600), f.Truncate(l.Size), binary.Write(f, binary.NativeEndian, p)); err != nil {
		return err
	}
	arena, err := shm.Map(f, l.Size, l.undo)
	if err != nil {
		return err
	}
	m := shm.At[Mount](arena, l.mount)
	_, _ = rand.Read(m.Key[:]) // never fails
	_, _ = rand.Read(m.Tag[:])
	m.Born = time.Now().UnixNano()
	shm.OpenTable[NodeRef, Node](arena, l.nodes, maxNodes).Add(Node{Lookups: 1, Type: unix.S_IFDIR})
	m.Intake = shm.OpenTable[BufferRef, struct{}](arena, l.buffers, maxBuffers).Add(struct{}{})
	arena.Commit()
	return arena.Close()
}

// Check reports whether Open would understand f. It changes nothing.
func Check(f *os.File) error {
	_, err := readPreamble(f)
	return err
}

func readPreamble(f *os.File) (preamble, error) {
	var p preamble
	raw := make([]byte, binary.Size(p))
	if _, err := f.ReadAt(raw, 0); err != nil {
		return p, fmt.Errorf("read the mount's state: %w", err)
	}
	if _, err := binary.Decode(raw, binary.NativeEndian, &p); err != nil || string(p.Magic[:]) != magic {
		return p, errors.New("the mount's state was not made by Belay")
	}
	if p.Version < 1 || p.Version > Version {
		return p, fmt.Errorf("the mount's state has version %d, and this Belay reads only up to version %d", p.Version, Version)
	}
	info, err := f.Stat()
	if err != nil {
		return p, err
	}
	if max(p.MemoryChunks, p.SpillChunks) > maxJournal/ChunkSize || info.Size() != plan(p).Size {
		return p, errors.New("the mount's state has the wrong size")
	}
	return p, nil
}

// Open takes over a state file as it was at its last commit. Its previous owner
// must be dead.
func Open(f, spill *os.File) (*State, error) {
	p, err := readPreamble(f)
	if err != nil {
		return nil, err
	}
	l := plan(p)
	a, err := shm.Map(f, l.Size, l.undo)
	if err != nil {
		return nil, err
	}
	a.Rollback()
	s := &State{
		Arena: a, Mount: shm.At[Mount](a, l.mount), preamble: shm.At[preamble](a, shm.Region{}), warm: map[BufferRef]bool{},
		byName: openIndex(a, l.byName), byIno: openIndex(a, l.byIno), byDaemon: openIndex(a, l.byDaemon),
		Nodes:    shm.OpenTable[NodeRef, Node](a, l.nodes, maxNodes),
		Links:    shm.OpenTable[LinkRef, Link](a, l.links, maxNodes),
		pieces:   shm.OpenTable[pieceRef, piece](a, l.pieces, maxNodes),
		Files:    shm.OpenTable[FileRef, File](a, l.files, maxHandles),
		Handles:  shm.OpenTable[HandleRef, Handle](a, l.handles, maxHandles),
		Locks:    shm.OpenTable[LockRef, Lock](a, l.locks, maxLocks),
		Requests: shm.OpenPool(shm.OpenTable[RequestRef, Request](a, l.requests, maxRequests), l.requestData, requestSpace),
		buffers:  shm.OpenPool(shm.OpenTable[BufferRef, struct{}](a, l.buffers, maxBuffers), l.bufferData, BufferSize),
	}
	s.seed = binary.NativeEndian.Uint64(s.Mount.Tag[:])
	block, err := aes.NewCipher(s.Mount.Key[:])
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	s.Journal = Store{
		arena:  a,
		memory: shm.OpenPool(shm.OpenTable[chunkRef, chunk](a, l.memory, int(p.MemoryChunks)), l.memData, ChunkSize),
		spill:  shm.OpenTable[chunkRef, chunk](a, l.spills, int(p.SpillChunks)), spillFile: spill, sealer: sealer,
	}
	s.Listings = Store{
		arena:  a,
		memory: shm.OpenPool(shm.OpenTable[chunkRef, chunk](a, l.listing, maxListing), l.listingData, ChunkSize),
	}
	return s, nil
}

// EditMount returns the mount's record for changing, until the next commit.
func (s *State) EditMount() *Mount { return shm.Edit(s.Arena, s.Mount) }

// NeedVersion labels the state with the oldest version that has all that it holds now.
func (s *State) NeedVersion() {
	version := uint64(1)
	if !s.Mount.Changes.Empty() || !s.Mount.Losses.Empty() {
		version = Version
	}
	shm.Set(s.Arena, &s.preamble.Version, version)
}

// HiddenStart starts the name of a file that any mount has hidden.
const HiddenStart = ".belay-hidden-"

// HiddenPrefix starts the name of every file that this mount has hidden.
func (s *State) HiddenPrefix() string {
	return HiddenStart + hex.EncodeToString(s.Mount.Tag[:]) + "-"
}

// NextEpoch commits, and voids every binding to a daemon, in constant time.
func (s *State) NextEpoch() {
	s.EditMount().Epoch++
	s.Discard(s.byDaemon.region, 0)
}

// Tidy commits, and gives back the memory and spill space that are not in use.
func (s *State) Tidy() {
	s.Nodes.Shrink()
	s.Links.Shrink()
	s.pieces.Shrink()
	s.Files.Shrink()
	s.Handles.Shrink()
	s.Locks.Shrink()
	s.Requests.Shrink()
	s.tidyBuffers()
	s.Journal.tidy()
	s.Listings.tidy()
	s.Arena.Tidy()
}
