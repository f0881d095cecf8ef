package relay

import (
	"errors"
	"slices"
	"strconv"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that works by path gives each hard link a node, and so a journal, of its
// own. Replaying one could undo a later change through another. So the names of a file
// take turns, and one's journal ends before the file changes through the next.

// share marks a file as having hard links, and with it any node of the same inode
// that was seen before the link was made.
func (t *task) share(n state.NodeRef) {
	node := t.st.Nodes.At(n)
	if node.Flags&state.Shared != 0 {
		return
	}
	t.st.Flag(n, state.Shared, 0)
	if !t.s.Traits.StableInodes {
		return
	}
	for other := range t.st.ByIno(node.DaemonIno) {
		if o := t.st.Nodes.At(other); t.st.Bound(other) && o.DaemonIno == node.DaemonIno {
			t.st.Flag(other, state.Shared, 0)
		}
	}
}

// mayBeLinked reports whether other can be another name of the shared file n.
func (t *task) mayBeLinked(n, other state.NodeRef) bool {
	if other == 0 || other == n {
		return false
	}
	o := t.st.Nodes.At(other)
	switch {
	case o.Flags&state.Shared == 0:
		return false
	case o.DaemonIno == t.st.Nodes.At(n).DaemonIno:
		return true
	case o.Flags&state.Counted == 0:
		return false
	}
	// A needless sync does no harm, but a journal is given up only if the numbers say
	// nothing: they are an earlier daemon's, or merely its IDs for the names.
	return t.s.Traits.honoursFsync() || !t.st.Bound(other) || o.DaemonIno == o.DaemonID
}

// excludeOtherLinks lets a file change through n alone, until release is called.
// The kernel does not see to that, since it takes each node for a file of its own.
func (t *task) excludeOtherLinks(n state.NodeRef, e effect) (release func(), err error) {
	node := t.st.Nodes.At(n)
	if node.Flags&state.Shared == 0 {
		return func() {}, nil
	}
	key := latchKey{kind: latchLinks}
	if t.s.Traits.StableInodes {
		key.name = strconv.FormatUint(node.DaemonIno, 16)
	}
	t.latch(key, exclusive)
	for t.req.Phase != state.Sent && t.changesElsewhere(n) {
		t.unlatch(key)
		if err := t.sleep(); err != nil {
			return func() {}, err
		}
		t.latch(key, exclusive)
	}
	return func() { t.unlatch(key) }, t.endOtherJournals(n, e)
}

// changesElsewhere reports whether a change through another name is under way without
// the latch: one that the last daemon had, or that began before the link was known.
func (t *task) changesElsewhere(n state.NodeRef) bool {
	for _, q := range t.requests {
		if q.active && q.Phase == state.Sent && altersContent(&q.message) && t.mayBeLinked(n, t.st.Nodes.Find(q.Node)) {
			return true
		}
	}
	return false
}

// endOtherJournals syncs each other name whose journal could undo a change through n.
// A journal that outlasts that is given up, so that a kill gives EIO and not old data.
func (t *task) endOtherJournals(n state.NodeRef, e effect) error {
	conflicts := func(f state.FileRef) bool {
		if f == 0 {
			return false
		}
		flags := t.st.Files.At(f).Flags
		return flags&state.Dirty != 0 && (e.content || flags&state.HasMetadata != 0)
	}
	var others []state.NodeRef
	for f := range t.st.Files.All() {
		if other := t.st.Files.At(f).Node; conflicts(f) && t.mayBeLinked(n, other) {
			t.pin(other)
			others = append(others, other)
		}
	}
	for _, other := range others {
		err := t.restore(other)
		if err == nil {
			err = t.store(other)
		}
		if errors.Is(err, errSevered) {
			return err
		}
		if f := t.st.Nodes.At(other).File; conflicts(f) {
			t.unprotect(f, errors.New("it may have changed since through a hard link"))
		}
	}
	return nil
}

// forgetLinked makes the daemon forget the task's file, and reports whether to ask again. A daemon that
// did not make a file's hard links itself may know it by one name only, and lose it with that name.
func (t *task) forgetLinked() bool {
	q := t.req
	n := t.st.Nodes.Find(q.Node)
	if q.Op == wire.OpLink {
		n = t.st.Nodes.Find(wire.Get[uint64](q.Body))
	}
	if n == 0 || t.s.severed || !t.st.Bound(n) {
		return false
	}
	node := t.st.Nodes.At(n)
	own := len(slices.DeleteFunc(slices.Clone(t.pinned), func(other state.NodeRef) bool { return other != n }))
	if node.Flags&state.Shared == 0 || node.Link == 0 || node.File != 0 || t.pins[n] > own {
		return false
	}
	probed := len(t.s.probed)
	t.s.probed = slices.DeleteFunc(t.s.probed, func(id uint64) bool { return id == node.DaemonID })
	t.s.forget(node.DaemonID, node.DaemonLookups+uint64(probed-len(t.s.probed)))
	t.st.Unbind(n)
	for range 2 { // a FORGET has no answer, and a LOOKUP could overtake it
		_ = t.sleep() // asking again finds a daemon that has died
	}
	return true
}

// refreshSize makes a remote store's daemon forget the size that it has cached for a
// name, which a change through another has left behind. An empty write does that.
func (t *task) refreshSize(n state.NodeRef, h state.HandleRef) error {
	if t.st.Nodes.At(n).Flags&(state.Shared|state.Counted) != state.Shared|state.Counted || !t.s.Traits.honoursFsync() {
		return nil
	}
	in := wire.IOIn{Handle: t.st.Handles.At(h).DaemonID}
	if _, err := t.call(wire.OpWrite, t.st.DaemonID(n), wire.Bytes(&in), nil); errors.Is(err, errSevered) {
		return err
	}
	return nil
}
