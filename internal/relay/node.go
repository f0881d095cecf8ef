package relay

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// gone reports whether an error says that a file is not there, as opposed to saying
// that the daemon cannot tell.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOTDIR)
}

func denied(err error) bool { return errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM) }

// reach makes a pinned node known to the daemon, with its recent writes if it is open.
func (t *task) reach(n state.NodeRef) error {
	if err := t.restore(n); err != nil {
		return err
	}
	return t.bind(n)
}

// bind looks a node up again by its names. A name that leads nowhere, or to another
// file, is dropped, and a node with none left is stale.
func (t *task) bind(n state.NodeRef) error {
	if t.st.Bound(n) {
		return nil
	}
	t.pin(n)
	key := latchKey{kind: latchBind, node: n}
	t.latch(key, exclusive)
	defer t.unlatch(key)
	for !t.st.Bound(n) {
		l := t.st.Nodes.At(n).Link
		if t.s.severed {
			return errSevered
		} else if l == 0 || t.isPlaceholder(n) {
			return unix.ESTALE
		}
		place := t.st.Place(l)
		entry, err := t.lookUpOrRemake(n, place)
		if err != nil && !gone(err) {
			return err
		}
		if err == nil && t.st.Child(place) == n && t.rebind(n, entry) {
			continue
		}
		if err == nil {
			t.s.forget(entry.Node, 1)
		}
		if t.st.Child(place) == n && !t.st.Bound(n) {
			t.dropName(place)
		}
	}
	return nil
}

// rebind takes an entry as the node's, if it is the same file.
func (t *task) rebind(n state.NodeRef, entry wire.EntryOut) bool {
	if !t.st.Bound(n) && t.recognises(n, entry.Attr) {
		t.attachNode(n, entry)
	}
	if !t.st.Bound(n) || t.st.DaemonID(n) != entry.Node {
		return false
	}
	t.countDaemonLookup(n)
	t.observe(n, entry.Attr)
	return true
}

func (t *task) attachNode(n state.NodeRef, entry wire.EntryOut) {
	t.st.Bind(n, entry.Node)
	t.st.Flag(n, 0, state.Vouched)
	shm.Set(t.st.Arena, &t.st.Nodes.At(n).DaemonIno, entry.Attr.Ino)
	if t.s.Traits.StableInodes {
		t.st.Flag(n, 0, state.Counted)
	} else {
		t.st.Flag(n, state.Counted, 0)
	}
}

func (t *task) countDaemonLookup(n state.NodeRef) {
	count := &t.st.Nodes.At(n).DaemonLookups
	shm.Set(t.st.Arena, count, *count+1)
}

// lookUp asks the daemon for a name. The entry must be admitted or forgotten.
func (t *task) lookUp(p state.Place) (wire.EntryOut, error) {
	t.pin(p.Parent)
	if err := t.bind(p.Parent); err != nil {
		return wire.EntryOut{}, err
	}
	// A descriptor or a working directory outlasts the right to search for it.
	body, err := t.insist(wire.OpLookup, p.Parent, wire.AppendNames(nil, p.Name))
	entry := wire.Get[wire.EntryOut](body)
	if err == nil && entry.Node == 0 {
		err = unix.ENOENT
	}
	return entry, err
}

// insist makes a call for something that the caller has been granted before, and
// makes it again as the mount's owner if it is denied now.
func (t *task) insist(op wire.Op, n state.NodeRef, body []byte) ([]byte, error) {
	return t.ask(op, t.st.DaemonID(n), body, nil)
}

// probe returns the attributes of what has a name. A reference that no node can take is given back only
// once the mount is quiet: go-fuse can lose track of a file whose FORGET races a LOOKUP.
func (t *task) probe(p state.Place) (wire.Attr, error) {
	entry, err := t.probeEntry(p)
	return entry.Attr, err
}

func (t *task) probeEntry(p state.Place) (wire.EntryOut, error) {
	entry, err := t.lookUp(p)
	if err != nil {
		return wire.EntryOut{}, err
	}
	if n := t.st.ByDaemonID(entry.Node); n != 0 {
		t.countDaemonLookup(n)
	} else {
		t.s.probed = append(t.s.probed, entry.Node)
	}
	return entry, nil
}

// find serves LOOKUP.
func (t *task) find(parent state.NodeRef) error {
	place := state.Place{Parent: parent, Name: t.req.Name}
	if strings.HasPrefix(place.Name, t.prefix) {
		return unix.ENOENT
	}
	t.latch(nameLatch(place), shared)
	defer t.unlatch(nameLatch(place))
	if child := t.st.Child(place); child != 0 && !t.restored(child) {
		t.pin(child)
		if err := t.restore(child); errors.Is(err, errSevered) {
			return err
		}
	}
	body, err := t.pass(parent, nil, t.req.Body)
	entry := wire.Get[wire.EntryOut](body)
	if errors.Is(err, unix.ENOENT) || (err == nil && entry.Node == 0) {
		if t.sawAbsent(place); t.needsPlaceholder(place) {
			return t.answerWithPlaceholder(place)
		}
	}
	if err != nil {
		return err
	}
	if entry.Node == 0 {
		t.answerAsIs(body)
		return nil
	}
	if err := t.doubtRemoved(parent, wire.Dirent{Name: place.Name}); err != nil {
		return err
	}
	if err := t.bindOtherLinks(entry.Attr); err != nil {
		return err
	}
	n, err := t.admit(place, entry, found)
	if err == nil {
		t.answer(wire.Encode(t.hand(n, entry)))
	}
	return err
}

// bindOtherLinks binds the nodes that an entry may be a hard link to, so that admit
// does not give the kernel a second inode for one file.
func (t *task) bindOtherLinks(attr wire.Attr) error {
	if attr.Nlink < 2 || fileType(attr) == unix.S_IFDIR {
		return nil
	}
	sentAt := t.sentAt
	others := slices.DeleteFunc(slices.Collect(t.st.ByIno(attr.Ino)), t.st.Bound)
	for _, n := range others {
		t.pin(n)
	}
	for _, n := range others {
		if err := t.reach(n); errors.Is(err, errSevered) {
			return err
		}
	}
	t.sentAt = sentAt
	return nil
}

// origin says how an entry came about.
type origin uint8

const (
	found  origin = iota // by LOOKUP
	listed               // by READDIRPLUS, whose attributes a daemon may have cached
	made                 // by a request that made the name
)

// admit returns the node for an entry that the daemon gave, pinned, and named by place.
func (t *task) admit(place state.Place, entry wire.EntryOut, how origin) (state.NodeRef, error) {
	st := t.st
	if how == made {
		t.replacedAt(place)
	}
	n := st.Child(place)
	if n != 0 && !t.isPlaceholder(n) && how != made && !st.Bound(n) && t.recognises(n, entry.Attr) {
		t.attachNode(n, entry)
	}
	if n == 0 || !st.Bound(n) || st.DaemonID(n) != entry.Node {
		n = st.ByDaemonID(entry.Node)
	}
	if n == 0 || st.Nodes.At(n).Type != fileType(entry.Attr) {
		if st.Crowded() {
			t.s.forget(entry.Node, 1)
			return 0, unix.ENOMEM
		}
		n = st.AddNode(t.inodeNumber(entry.Attr.Ino), fileType(entry.Attr))
		t.attachNode(n, entry)
	}
	t.pin(n)
	t.countDaemonLookup(n)
	if how != listed || st.Nodes.At(n).Flags&state.Written == 0 {
		t.observe(n, entry.Attr)
	}
	if st.Child(place) != n && place.Name != "." && place.Name != ".." {
		t.giveName(n, place, entry.Attr.Nlink)
	}
	return n, nil
}

func (t *task) giveName(n state.NodeRef, place state.Place, nlink uint32) {
	node := t.st.Nodes.At(n)
	if n == state.Root || (node.IsDir() && t.st.Within(place.Parent, n)) {
		return // a loop, which the kernel refuses too
	}
	if node.IsDir() || (nlink <= 1 && node.Flags&state.Shared == 0 && !t.hidden(n)) {
		for node.Link != 0 { // it was renamed behind our back
			t.collect(t.st.RemoveLink(node.Link))
		}
	}
	t.dropName(place)
	t.st.AddLink(place, n)
}

// hand returns an entry as the kernel is to see it, and counts the kernel's reference.
func (t *task) hand(n state.NodeRef, entry wire.EntryOut) wire.EntryOut {
	if count := &t.st.Nodes.At(n).Lookups; !t.req.Abandoned {
		shm.Set(t.st.Arena, count, *count+1)
	}
	entry.Node, entry.Generation, entry.Attr = t.st.Nodes.ID(n), 0, t.present(n, entry.Attr)
	return entry
}

// dropName takes a name from the node that has it, if any. The directory must be pinned.
func (r *Relay) dropName(p state.Place) {
	if l := r.st.LinkAt(p); l != 0 {
		n := r.st.Links.At(l).Node
		r.st.RemoveLink(l)
		r.collect(n)
	}
}

// forget serves FORGET.
func (r *Relay) forget(id, lookups uint64) {
	if n := r.st.Nodes.Find(id); n != 0 && lookups != 0 {
		count := &r.st.Nodes.At(n).Lookups
		shm.Set(r.st.Arena, count, *count-min(*count, lookups))
		r.collect(n)
	}
}

// forgetBatch strikes each item out as it goes, so that a successor does only the rest.
func (r *Relay) forgetBatch(msg *message) {
	for _, items := msg.Split(); len(items) >= wire.ForgetSize; items = items[wire.ForgetSize:] {
		item := wire.Get[wire.Forget](items)
		r.forget(item.Node, item.Lookups)
		r.st.Save(items[:wire.ForgetSize])
		clear(items[:wire.ForgetSize])
		r.st.Commit()
	}
}

// collect frees a node that nothing refers to, and then its directories likewise.
func (r *Relay) collect(n state.NodeRef) {
	if n == state.Root || !r.st.Nodes.Has(n) {
		return
	}
	node := r.st.Nodes.At(n)
	if node.Lookups != 0 || node.Children != 0 || node.File != 0 || r.pins[n] != 0 || isHeld(node) {
		return
	}
	if r.session != nil && r.st.Bound(n) {
		r.session.forget(node.DaemonID, node.DaemonLookups)
	}
	for node.Link != 0 {
		r.collect(r.st.RemoveLink(node.Link))
	}
	r.st.RemoveNode(n)
}

func (s *session) forget(daemonID, lookups uint64) {
	if lookups != 0 && !s.severed {
		s.send(wire.InHeader{Op: wire.OpForget, Unique: s.nextUnique(), Node: daemonID}, wire.Bytes(&lookups), nil)
	}
}

func (s *session) forgetProbed() {
	for _, id := range s.probed {
		s.forget(id, 1)
	}
	s.probed = nil
}
