package relay

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// makeName serves MKNOD, MKDIR, SYMLINK and LINK.
func (t *task) makeName(parent state.NodeRef) error {
	q := t.req
	place := state.Place{Parent: parent, Name: q.Name}
	defer t.latchAll(nameLatch(place))()
	fixed, rest := q.Split()
	var source state.NodeRef
	var from *state.Place
	want := madeType(&q.message)
	if q.Op == wire.OpLink {
		var err error
		if source, err = t.node(wire.Get[uint64](fixed)); err != nil {
			return err
		}
		if err := t.reach(source); err != nil {
			return err
		}
		t.st.Flag(source, state.Shared, 0)
		fixed, want = wire.Encode(t.st.DaemonID(source)), t.st.Nodes.At(source).Type
		if l := t.st.Nodes.At(source).Link; l != 0 {
			from = new(t.st.Place(l))
			t.pin(from.Parent)
			if err := cmp.Or(t.noteBeforeAt(*from), t.noteSample(*from, place)); err != nil {
				return err
			}
		}
	}
	entry, done, err := t.madeAlready(place, want)
	if err != nil {
		return err
	}
	if !done {
		repeated := q.Phase == state.Sent
		body, failure := t.apply(parent, fixed, rest)
		if entry, done = wire.Get[wire.EntryOut](body), failure == nil; repeated && errors.Is(failure, unix.EEXIST) {
			// A server has acted on the last daemon's request meanwhile.
			entry, done, err = t.madeAlready(place, want)
		}
		if !done || err != nil {
			return cmp.Or(err, failure)
		}
	}
	if source == 0 {
		if err := t.checkNotReused(entry); err != nil {
			return err
		}
	}
	n, err := t.admit(place, entry, made)
	if err != nil {
		return err
	}
	if source != 0 {
		t.st.Flag(n, state.Shared, 0)
		if err := t.rememberLink(source, from, place, entry.Attr); err != nil {
			return err
		}
	} else {
		t.rememberMade(place, entry.Attr, q.Name2)
	}
	if q.Op == wire.OpMkdir {
		t.st.Flag(n, state.Made, 0)
		t.holdFolder(n)
	}
	t.answer(wire.Encode(t.hand(n, entry)))
	return nil
}

// madeType returns the type of what a request makes, or zero.
func madeType(msg *message) uint16 {
	switch msg.Op {
	case wire.OpMknod:
		return uint16(wire.Get[uint32](msg.Body) & unix.S_IFMT)
	case wire.OpMkdir:
		return unix.S_IFDIR
	case wire.OpSymlink:
		return unix.S_IFLNK
	case wire.OpCreate:
		return unix.S_IFREG
	default:
		return 0
	}
}

// removed makes the tables follow an unlink or an rmdir. The directory must be pinned.
func (t *task) removed(p state.Place) {
	t.rememberNames(history.Removed, p)
	t.removedAt(p)
	t.dropName(p)
}

// removeName serves UNLINK and RMDIR.
func (t *task) removeName(parent state.NodeRef) error {
	q := t.req
	place := state.Place{Parent: parent, Name: q.Name}
	release, err := t.secure(place)
	defer release()
	t.holdFolder(parent)
	if err == nil {
		err = t.makeWay(place)
	}
	switch {
	case err != nil:
		return err
	case q.Displaced != 0 && q.Abandoned:
		return t.putBack(place, unix.EINTR)
	case t.isPlaceholder(t.st.Child(place)):
		t.removed(place)
	case q.Displaced == 0:
		if _, err := t.apply(parent, nil, q.Body); errors.Is(err, unix.ENOTEMPTY) {
			return cmp.Or(t.doubtNotEmpty(t.st.Child(place)), err)
		} else if err != nil && !q.landedLate(err) {
			return err
		}
		t.removed(place)
	}
	t.answer(nil)
	return nil
}

// rename serves RENAME and RENAME2.
func (t *task) rename(parent state.NodeRef) error {
	in := t.req.Rename()
	newParent, err := t.node(in.NewParent)
	if err != nil {
		return err
	}
	if err := t.bind(newParent); err != nil {
		return err
	}
	from, to := state.Place{Parent: parent, Name: t.req.Name}, state.Place{Parent: newParent, Name: t.req.Name2}
	if t.st.Child(to) != 0 && t.req.Displaced == 0 {
		shm.Set(t.st.Arena, &t.req.Existed, true)
	}
	release, err := t.secure(from, to)
	defer release()
	t.holdForRename(from, to)
	defer t.holdUploads(from)()
	if err == nil {
		err = t.noteSample(from, to)
	}
	if err == nil && in.Flags&unix.RENAME_EXCHANGE != 0 {
		err = t.noteSample(to, from)
	}
	if err == nil && in.Flags&(unix.RENAME_EXCHANGE|unix.RENAME_NOREPLACE) == 0 {
		err = t.makeWay(to)
	}
	if err == nil {
		fixed, rest := t.req.Split()
		in.NewParent = t.st.DaemonID(newParent)
		_, err = t.apply(parent, wire.Bytes(&in)[:len(fixed)], rest)
		if t.req.landedLate(err) && in.Flags&unix.RENAME_EXCHANGE == 0 {
			if _, lookupErr := t.probe(to); lookupErr == nil || errors.Is(lookupErr, errSevered) {
				err = lookupErr
			}
		}
	}
	if err != nil {
		return t.putBack(to, err)
	}
	t.renamed(from, to, in.Flags&unix.RENAME_EXCHANGE != 0)
	t.answer(nil)
	return nil
}

// secure prepares for names to change. It latches them and their nodes, and binds
// the nodes, which could not be looked up while their names are in doubt.
func (t *task) secure(places ...state.Place) (release func(), err error) {
	var names, opens []latchKey
	for _, p := range places {
		names = append(names, nameLatch(p))
	}
	releaseNames := t.latchAll(names...)
	for _, p := range places {
		if n := t.st.Child(p); n != 0 {
			t.pin(n)
			opens = append(opens, latchKey{kind: latchOpen, node: n})
		}
	}
	releaseOpens := t.latchAll(opens...)
	release = func() {
		releaseOpens()
		releaseNames()
	}
	for _, key := range opens {
		// A file that cannot be restored can still be removed.
		if err := t.restore(key.node); errors.Is(err, errSevered) {
			return release, err
		}
		if err := t.bind(key.node); err != nil && !gone(err) {
			return release, err
		}
		if err := t.bindAnotherName(key.node, places); err != nil {
			return release, err
		}
		t.st.Flag(key.node, 0, state.KnowsCtime)
		t.touch(key.node)
	}
	for _, p := range places {
		if err := t.noteBeforeAt(p); err != nil {
			return release, err
		}
	}
	return release, nil
}

// bindAnotherName sees that the daemon knows a file with hard links by a name that stays. It may
// know the file only by one of those that are going, and any other may be gone already.
func (t *task) bindAnotherName(n state.NodeRef, going []state.Place) error {
	if l := t.st.Nodes.At(n).Link; l == 0 || t.st.Links.At(l).Next == 0 {
		return nil
	}
	tried := map[state.Place]bool{}
	for _, p := range going {
		if tried[p] = true; t.st.Child(p) == n {
			if _, err := t.checkName(n, p); err != nil {
				return err
			}
		}
	}
	// The names can change while the daemon is asked, so each search starts anew.
	for l := t.st.Nodes.At(n).Link; l != 0; {
		p := t.st.Place(l)
		if tried[p] {
			l = t.st.Links.At(l).Next
			continue
		}
		if holds, err := t.checkName(n, p); holds || err != nil {
			return err
		}
		tried[p], l = true, t.st.Nodes.At(n).Link
	}
	return nil
}

// checkName reports whether a name still leads to a node, and drops one that leads nowhere. It
// fails only if the daemon dies.
func (t *task) checkName(n state.NodeRef, p state.Place) (holds bool, err error) {
	entry, err := t.probeEntry(p)
	if gone(err) && t.st.Child(p) == n {
		t.dropName(p)
	}
	return err == nil && t.st.Child(p) == n && t.st.Bound(n) && entry.Node == t.st.DaemonID(n), unlessSevered(err)
}

// renamed makes the tables follow a rename. Both directories must be pinned.
func (t *task) renamed(from, to state.Place, exchange bool) {
	t.moveLosses(from, to, exchange)
	if exchange {
		t.rememberNames(history.Exchanged, from, to)
	} else {
		t.rememberNames(history.Renamed, from, to)
	}
	source, target := t.st.Child(from), t.st.Child(to)
	for _, n := range [...]state.NodeRef{source, target} {
		if n != 0 {
			t.pin(n)
			t.st.Flag(n, 0, state.KnowsCtime)
			t.touch(n)
		}
	}
	t.dropName(from)
	t.dropName(to)
	t.arrive(source, from, to)
	if exchange {
		t.arrive(target, to, from)
	}
}

func (t *task) arrive(n state.NodeRef, from, to state.Place) {
	if n == 0 || t.st.Within(to.Parent, n) {
		return
	}
	t.st.AddLink(to, n)
	f := t.st.Nodes.At(n).File
	if f == 0 {
		return
	}
	// Some daemons put a rename off until the file is closed.
	if file := t.st.Files.At(f); file.Flags&(state.Dirty|state.Moved) == state.Dirty {
		t.st.FlagFile(f, state.Moved, 0)
		shm.Set(t.st.Arena, &file.Former, t.st.AddLink(from, 0))
	}
}
