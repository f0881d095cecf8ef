package state

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// LinkRef refers to a Link.
type LinkRef uint32

// Link is a name in a directory. It keeps that directory's node alive. With a zero
// Node it is a mere note of a place, which Child does not find.
type Link struct {
	Parent, Node NodeRef
	// Next is the node's next name.
	Next   LinkRef
	chain  uint32
	more   pieceRef
	length uint16
	start  [34]byte
}

type pieceRef uint32

// piece continues a long name.
type piece struct {
	next pieceRef
	text [52]byte
}

// Place is a name in a directory.
type Place struct {
	Parent NodeRef
	Name   string
}

// placeKey is FNV-1a. Its values are stored, so it cannot be the runtime's hash.
func (s *State) placeKey(p Place) uint64 {
	const prime = 1099511628211
	h := (s.seed ^ uint64(p.Parent)) * prime
	for i := range len(p.Name) {
		h = (h ^ uint64(p.Name[i])) * prime
	}
	return h
}

func (s *State) nameChain(ref uint32) *uint32 { return &s.Links.At(LinkRef(ref)).chain }

// Crowded reports whether the tables might not hold the nodes and names that one
// more request can add. While they are not, AddLink and AddNode succeed.
func (s *State) Crowded() bool {
	const margin = maxRequests * 128
	return min(s.Nodes.Room(), s.Links.Room(), s.pieces.Room()) < margin ||
		min(s.Files.Room(), s.Handles.Room(), s.Locks.Room()) < 4*maxRequests
}

// AddLink gives a node a name that no node has. With a zero node it notes a place.
func (s *State) AddLink(p Place, n NodeRef) LinkRef {
	name := p.Name[:min(len(p.Name), wire.MaxName)]
	link := Link{Parent: p.Parent, Node: n, length: uint16(len(name))}
	name = name[copy(link.start[:], name):]
	l := s.Links.Add(link)
	for at := &s.Links.At(l).more; name != ""; at = &s.pieces.At(*at).next {
		var next piece
		name = name[copy(next.text[:], name):]
		shm.Set(s.Arena, at, s.pieces.Add(next))
	}
	children := &s.Nodes.At(p.Parent).Children
	shm.Set(s.Arena, children, *children+1)
	if n != 0 {
		first := &s.Nodes.At(n).Link
		shm.Set(s.Arena, &s.Links.At(l).Next, *first)
		shm.Set(s.Arena, first, l)
		s.byName.insert(s.placeKey(p), uint32(l), s.nameChain(uint32(l)))
	}
	return l
}

// RemoveLink frees a link, and returns its directory, which may now be unused.
func (s *State) RemoveLink(l LinkRef) NodeRef {
	link := s.Links.At(l)
	if link.Node != 0 {
		s.byName.remove(s.placeKey(s.Place(l)), uint32(l), s.nameChain)
		at := &s.Nodes.At(link.Node).Link
		for *at != l {
			at = &s.Links.At(*at).Next
		}
		shm.Set(s.Arena, at, link.Next)
	}
	for p := link.more; p != 0; p = s.pieces.At(p).next {
		s.pieces.Remove(p)
	}
	children := &s.Nodes.At(link.Parent).Children
	shm.Set(s.Arena, children, *children-1)
	s.Links.Remove(l)
	return link.Parent
}

func (s *State) appendName(b []byte, link *Link) []byte {
	end := len(b) + int(link.length)
	b = append(b, link.start[:]...)
	for p := link.more; p != 0; p = s.pieces.At(p).next {
		b = append(b, s.pieces.At(p).text[:]...)
	}
	return b[:end]
}

// Place returns where a link is.
func (s *State) Place(l LinkRef) Place {
	var room [128]byte
	link := s.Links.At(l)
	return Place{Parent: link.Parent, Name: string(s.appendName(room[:0], link))}
}

// LinkAt returns the link at a place, or zero.
func (s *State) LinkAt(p Place) LinkRef {
	var room [128]byte
	for ref := *s.byName.head(s.placeKey(p)); ref != 0; ref = *s.nameChain(ref) {
		link := s.Links.At(LinkRef(ref))
		if link.Parent == p.Parent && int(link.length) == len(p.Name) && string(s.appendName(room[:0], link)) == p.Name {
			return LinkRef(ref)
		}
	}
	return 0
}

// Child returns the node at a place, or zero.
func (s *State) Child(p Place) NodeRef {
	if l := s.LinkAt(p); l != 0 {
		return s.Links.At(l).Node
	}
	return 0
}

// Parent returns the directory of a node's first name, or zero.
func (s *State) Parent(n NodeRef) NodeRef {
	if l := s.Nodes.At(n).Link; l != 0 {
		return s.Links.At(l).Parent
	}
	return 0
}

// Within reports whether n is the directory dir or lies under it.
func (s *State) Within(n, dir NodeRef) bool {
	for n != 0 && n != dir {
		n = s.Parent(n)
	}
	return n != 0
}

// Path returns a node's path from the root, for people to read.
func (s *State) Path(n NodeRef) string {
	var names []string
	for ; n != Root; n = s.Parent(n) {
		l := s.Nodes.At(n).Link
		if l == 0 {
			names = append(names, "(removed)")
			break
		}
		names = append(names, s.Place(l).Name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// PathAt returns the path of a place.
func (s *State) PathAt(p Place) string {
	if p.Parent == Root {
		return p.Name
	}
	return s.Path(p.Parent) + "/" + p.Name
}
