package state

import (
	"iter"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
)

// NodeRef refers to a Node.
type NodeRef uint32

// Root is the mount's top directory. It is never removed, and always bound.
const Root NodeRef = 1

// NodeFlags are facts about a node.
type NodeFlags uint16

const (
	// KnowsMtime says that no change has passed since Mtime was seen.
	KnowsMtime NodeFlags = 1 << iota
	// KnowsCtime says the same of Ctime.
	KnowsCtime
	// Shared marks a file with hard links, which can change through another node.
	Shared
	// Written marks a file that was changed through this mount.
	Written
	// Made marks a directory that was made through this mount.
	Made
	// Counted says that DaemonIno is from a daemon without stable inode numbers.
	Counted
	// Placeholder marks a node that stands for a lost file which the store lacks.
	Placeholder
	// Vouched says that the history has accounted for the file that has the node's name, so that
	// the next daemon to find it need not recognise it.
	Vouched
	// Held marks a directory that is kept in the table because the daemon may forget it.
	Held
)

// Node is an inode that the kernel knows. One with no name and no binding is stale.
type Node struct {
	// Lookups is the kernel's reference count.
	Lookups uint64
	// Ino is the inode number that applications see. It never changes.
	Ino uint64
	// DaemonID and DaemonLookups are the daemon's name for the node and our count of
	// references to it. They hold only in Epoch.
	DaemonID, DaemonLookups uint64
	// DaemonIno, Size, Mtime and Ctime are what the file is recognised by after a restart.
	DaemonIno, Size uint64
	Mtime, Ctime    int64
	Epoch           uint32
	// ChangedAt is the low half of the request count at the last change.
	ChangedAt uint32
	// Link is the first of the node's names, and Children counts the links in it.
	Link     LinkRef
	Children uint32
	// File is set while the node is open.
	File                  FileRef
	inoChain, daemonChain uint32
	// Type is the S_IFMT part of the mode.
	Type  uint16
	Flags NodeFlags
}

// IsDir reports whether the node is a directory.
func (n *Node) IsDir() bool { return n.Type == unix.S_IFDIR }

func (s *State) inoChain(ref uint32) *uint32    { return &s.Nodes.At(NodeRef(ref)).inoChain }
func (s *State) daemonChain(ref uint32) *uint32 { return &s.Nodes.At(NodeRef(ref)).daemonChain }

// AddNode stores a node that has no name and no binding yet. It returns zero if the
// table is full.
func (s *State) AddNode(ino uint64, fileType uint16) NodeRef {
	n := s.Nodes.Add(Node{Ino: ino, Type: fileType})
	if n != 0 && ino != 0 {
		s.byIno.insert(ino, uint32(n), s.inoChain(uint32(n)))
	}
	return n
}

// RemoveNode frees a node that has no names left.
func (s *State) RemoveNode(n NodeRef) {
	node := s.Nodes.At(n)
	if s.Bound(n) {
		s.byDaemon.remove(node.DaemonID, uint32(n), s.daemonChain)
	}
	s.byIno.remove(node.Ino, uint32(n), s.inoChain)
	s.Nodes.Remove(n)
}

// Flag sets and clears flags of a node.
func (s *State) Flag(n NodeRef, set, unset NodeFlags) {
	flags := &s.Nodes.At(n).Flags
	shm.Set(s.Arena, flags, *flags&^unset|set)
}

// Bound reports whether the current daemon knows the node.
func (s *State) Bound(n NodeRef) bool { return n == Root || s.Nodes.At(n).Epoch == s.Mount.Epoch }

// Bind records the current daemon's name for a node that is not bound.
func (s *State) Bind(n NodeRef, daemonID uint64) {
	node := s.Nodes.Edit(n)
	node.Epoch, node.DaemonID, node.DaemonLookups = s.Mount.Epoch, daemonID, 0
	s.byDaemon.insert(daemonID, uint32(n), &node.daemonChain)
}

// Unbind voids the current daemon's name for a bound node.
func (s *State) Unbind(n NodeRef) {
	s.byDaemon.remove(s.Nodes.At(n).DaemonID, uint32(n), s.daemonChain)
	s.Nodes.Edit(n).Epoch = 0
}

// DaemonID returns the current daemon's name for a bound node.
func (s *State) DaemonID(n NodeRef) uint64 {
	if n == Root {
		return 1
	}
	return s.Nodes.At(n).DaemonID
}

// ByDaemonID returns the node bound last to a daemon's ID, or zero.
func (s *State) ByDaemonID(id uint64) NodeRef {
	if id == 1 {
		return Root
	}
	for ref := *s.byDaemon.head(id); ref != 0; ref = *s.daemonChain(ref) {
		if s.Nodes.At(NodeRef(ref)).DaemonID == id {
			return NodeRef(ref)
		}
	}
	return 0
}

// ByIno visits the nodes that show applications the given inode number.
func (s *State) ByIno(ino uint64) iter.Seq[NodeRef] {
	return func(yield func(NodeRef) bool) {
		for ref := *s.byIno.head(ino); ref != 0; ref = *s.inoChain(ref) {
			if s.Nodes.At(NodeRef(ref)).Ino == ino && !yield(NodeRef(ref)) {
				return
			}
		}
	}
}
