package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// An object store has no folders, only files with slashes in their names. An empty folder exists
// in the daemon's memory alone, and dies with it. So the relay holds each folder that this mount
// has made, or has taken a name from: it keeps its node, also once the kernel has forgotten it. A
// later daemon that lacks a held folder is given it again when someone first looks there, so the
// pause does not grow with their number.
//
// A hold ends when the folder is removed, when a file in it is stored, or when a later daemon turns
// out to have it. That keeps the table small, and leaves alone what another client removes afterwards.

// holdFolder holds a folder, and those above it, which may exist only for its sake.
func (t *task) holdFolder(n state.NodeRef) {
	if !t.s.Traits.ForgetsEmptyFolders || !t.st.Nodes.At(n).IsDir() {
		return
	}
	for ; n != 0 && n != state.Root; n = t.st.Parent(n) {
		t.st.Flag(n, state.Held, 0)
	}
}

// releaseFolders ends the holds on the folders above a file that the daemon will not forget.
func (r *Relay) releaseFolders(file state.NodeRef) {
	for n := r.st.Parent(file); n != 0; n = r.st.Parent(n) {
		r.st.Flag(n, 0, state.Held)
	}
}

// isHeld reports whether a node is a folder that is held and has not been removed.
func isHeld(node *state.Node) bool { return node.Flags&state.Held != 0 && node.Link != 0 }

// lookUpOrRemake is lookUp for the name of a node that is not bound. It makes a held folder again.
func (t *task) lookUpOrRemake(n state.NodeRef, p state.Place) (wire.EntryOut, error) {
	entry, err := t.lookUp(p)
	if !isHeld(t.st.Nodes.At(n)) || t.st.Child(p) != n || t.st.Bound(n) || !t.st.Bound(p.Parent) {
		return entry, err
	}
	if err == nil && !t.s.remade[entry.Node] {
		t.st.Flag(n, 0, state.Held)
	}
	if !errors.Is(err, unix.ENOENT) {
		return entry, err
	}
	// The folder is the mount's to give back, whatever the rights of whoever looks first.
	body, err := t.insist(wire.OpMkdir, p.Parent, wire.Encode(wire.MkdirIn{Mode: remadeFolderMode}, p.Name))
	if errors.Is(err, unix.EEXIST) {
		return t.lookUp(p)
	}
	return wire.Get[wire.EntryOut](body), err
}

// remadeFolderMode matters little: a daemon that forgets folders has no modes to keep.
const remadeFolderMode = 0o755

// remakeFolder makes a folder that only the daemon's IDs lead to. That a later lookup finds it
// then says nothing of the store.
func (t *task) remakeFolder(parent uint64, name string) (wire.EntryOut, error) {
	body, err := t.call(wire.OpMkdir, parent, wire.Encode(wire.MkdirIn{Mode: remadeFolderMode}, name), nil)
	entry := wire.Get[wire.EntryOut](body)
	if err == nil {
		t.s.remade[entry.Node] = true
	}
	return entry, err
}

// recallFolders gives the daemon the held folders that a request is about to look for, list, or
// count on being absent. It fails only if the daemon dies.
func (t *task) recallFolders(dir state.NodeRef) error {
	if !t.s.Traits.ForgetsEmptyFolders {
		return nil
	}
	var wanted []state.NodeRef
	switch q := t.req; {
	case q.Op == wire.OpLookup:
		wanted = append(wanted, t.st.Child(state.Place{Parent: dir, Name: q.Name}))
	case q.Op == wire.OpReaddir, q.Op == wire.OpReaddirplus:
		wanted = t.forgottenIn(dir)
	case q.changesNames():
		for _, p := range t.placesOf(q) {
			if n := t.st.Child(p); n != 0 && t.st.Nodes.At(n).IsDir() {
				wanted = append(wanted, t.forgottenIn(n)...)
			}
		}
	}
	for _, n := range wanted {
		if n == 0 || !t.st.Nodes.Has(n) || !isHeld(t.st.Nodes.At(n)) {
			continue
		}
		if err := t.bind(n); errors.Is(err, errSevered) {
			return err
		}
	}
	return nil
}

// forgottenIn returns the folders in a folder that were held when this daemon started. Some of those
// nodes may have been freed since, or used again. A folder is bound before it moves, so none is missed.
func (t *task) forgottenIn(dir state.NodeRef) []state.NodeRef {
	if t.s.forgotten == nil {
		t.s.forgotten = map[state.NodeRef][]state.NodeRef{}
		for n := range t.st.Nodes.All() {
			if isHeld(t.st.Nodes.At(n)) && !t.st.Bound(n) {
				t.s.forgotten[t.st.Parent(n)] = append(t.s.forgotten[t.st.Parent(n)], n)
			}
		}
	}
	return t.s.forgotten[dir]
}

// holdForRename holds the folder that a rename may empty, and those that may then exist only for the
// sake of what it moves.
func (t *task) holdForRename(from, to state.Place) {
	if from.Parent != to.Parent {
		t.holdFolder(from.Parent)
		t.holdFolder(to.Parent)
	}
}
