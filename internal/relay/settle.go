package relay

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A request that was Sent to a daemon that died may have taken effect. The kernel
// looks a name up before it makes, removes or renames it, and holds its directory
// locked until we answer. So we know how the name stood before, and how it stands
// now tells what happened.

func (q *request) renames() bool { return q.Op == wire.OpRename || q.Op == wire.OpRename2 }

func (q *request) changesNames() bool {
	return q.renames() || q.Op == wire.OpUnlink || q.Op == wire.OpRmdir
}

// landedLate reports whether a name that is gone can be the work of a server that acted on the last
// daemon's request after this daemon had looked.
func (q *request) landedLate(err error) bool { return q.Disruptions > 0 && errors.Is(err, unix.ENOENT) }

// unsettled reports whether the tables may have names that the store no longer has.
func (q *request) unsettled() bool {
	return q.changesNames() && (q.Phase == state.Sent || q.Move.Node != 0)
}

// placesOf returns the names that a request removes or renames. A Parent may be zero.
func (r *Relay) placesOf(q *request) []state.Place {
	places := []state.Place{{Parent: r.st.Nodes.Find(q.Node), Name: q.Name}}
	if q.renames() {
		places = append(places, state.Place{Parent: r.st.Nodes.Find(q.Rename().NewParent), Name: q.Name2})
	}
	return places
}

// liesUnder reports whether q works inside a directory that other renames.
func (r *Relay) liesUnder(q, other *request) bool {
	for _, moved := range r.placesOf(other) {
		for _, p := range r.placesOf(q) {
			if dir := r.st.Child(moved); other != q && dir != 0 && r.st.Within(p.Parent, dir) {
				return true
			}
		}
	}
	return false
}

// settleAll brings the tables' names up to date, before anything relies on them. The
// rename of a directory is settled before any request under it.
func (t *task) settleAll() error {
	pending := slices.DeleteFunc(t.backlog(), func(q *request) bool { return !q.unsettled() })
	for _, q := range pending {
		q.active = true
	}
	for len(pending) > 0 {
		next := max(0, slices.IndexFunc(pending, func(q *request) bool {
			return !slices.ContainsFunc(pending, func(other *request) bool { return other.renames() && t.liesUnder(q, other) })
		}))
		q := pending[next]
		pending = slices.Delete(pending, next, next+1)
		t.req, t.who = q, q.Caller
		err := t.persist(t.settle)
		q.active = false
		if err != nil && !errors.Is(err, errSevered) {
			t.config.Log.Error("cannot tell whether a request in flight took effect", "request", q.Op.String(), "name", q.Name, "error", err)
			t.keepDisplaced()
			t.conclude(unix.EIO, nil)
		}
	}
	t.req, t.who = nil, t.owner
	if t.s.severed {
		return errSevered
	}
	return nil
}

// keepDisplaced keeps the data of a file that a request of unknown outcome had hidden.
func (t *task) keepDisplaced() {
	if n := t.req.Displaced; n != 0 {
		t.st.FlagFile(t.st.Nodes.At(n).File, 0, state.Hidden)
		t.config.Log.Error("the file that it would replace is kept in the store under a hidden name", "keptAs", t.st.Path(n))
	}
}

// persist tries a step of recovery a few times, since a daemon that has only just
// started may not have reached its store.
func (t *task) persist(step func() error) error {
	const attempts = 4
	err := step()
	for i := 1; i < attempts && err != nil && !errors.Is(err, errSevered); i++ {
		if err = t.sleep(); err == nil {
			err = step()
		}
	}
	return err
}

func (t *task) settle() error {
	q := t.req
	if q.Move.Node != 0 {
		left, err := t.hasLeft(t.st.Place(q.Move.From))
		if err != nil {
			return err
		} else if left {
			t.moved()
		}
		t.endMove(q)
		return nil
	}
	parent, err := t.node(q.Node)
	if err != nil {
		return err
	}
	from, to := state.Place{Parent: parent, Name: q.Name}, state.Place{Name: q.Name2}
	var flags uint32
	if q.renames() {
		if to.Parent, err = t.node(q.Rename().NewParent); err != nil {
			return err
		}
		flags = q.Rename().Flags
	}
	var done bool
	if flags&unix.RENAME_EXCHANGE != 0 {
		done, err = t.exchanged(from, to)
	} else {
		done, err = t.hasLeft(from)
		if err == nil && !done && to.Parent != 0 {
			done, err = t.finishFolderRename(from, to)
		}
		if err == nil && !done && to.Parent != 0 {
			done, err = t.finishReplacement(from, to)
		}
		if err == nil && !done && to.Parent != 0 {
			done, err = t.finishLinking(from, to)
		}
	}
	switch {
	case err != nil:
		return err
	case !done:
		if q.Op == wire.OpRmdir {
			if _, err := t.mendDirectory(from, wire.MkdirIn{Mode: 0o700}); err != nil {
				return err
			}
		}
		t.setPhase(state.Waiting)
		return nil
	case to.Parent != 0:
		t.renamed(from, to, flags&unix.RENAME_EXCHANGE != 0)
	default:
		t.removed(from)
	}
	t.answer(nil)
	return nil
}

// finishReplacement makes a rename whose target is gone already. The caller may give up before the
// request is sent again, and would then be left with neither file under that name.
func (t *task) finishReplacement(from, to state.Place) (done bool, err error) {
	if t.st.Child(to) == 0 || !t.keepsHistory() {
		return false, nil
	}
	if _, err := t.probe(to); !gone(err) {
		return false, unlessSevered(err)
	}
	_, err = t.call(wire.OpRename, t.st.DaemonID(from.Parent), wire.Encode(t.st.DaemonID(to.Parent), from.Name, to.Name), nil)
	return err == nil, unlessSevered(err)
}

// finishLinking ends a rename that has given the file its new name, and left it the old one too.
// To send it again would do nothing, since both are links of one file.
func (t *task) finishLinking(from, to state.Place) (done bool, err error) {
	source, target := t.st.Child(from), t.st.Child(to)
	if source == 0 || t.st.Nodes.At(source).IsDir() || target != 0 && t.st.Nodes.At(target).DaemonIno == t.st.Nodes.At(source).DaemonIno {
		return false, nil
	}
	old, err := t.probe(from)
	if err != nil || old.Nlink < 2 || old.Ino == 0 || old.Ino == wire.UnknownIno {
		return false, unlessSevered(err)
	}
	now, err := t.probe(to)
	if err != nil || now.Ino != old.Ino || now.Size != old.Size || now.Ctime != old.Ctime || now.CtimeNsec != old.CtimeNsec {
		return false, unlessSevered(err)
	}
	_, err = t.call(wire.OpUnlink, t.st.DaemonID(from.Parent), nil, wire.AppendNames(nil, from.Name))
	return err == nil, unlessSevered(err)
}

// hasLeft reports whether the file that had a name has it no longer.
func (t *task) hasLeft(p state.Place) (bool, error) {
	attr, err := t.probe(p)
	t.crash(CrashDuringSettle)
	if err != nil {
		if gone(err) {
			return true, nil
		}
		return false, err
	}
	n := t.st.Child(p)
	return n != 0 && !(evidence{node: *t.st.Nodes.At(n), traits: t.s.Traits}).matches(attr), nil
}

// exchanged reports whether two names have swapped files. Both exist either way, so
// the files themselves must differ in something that we have seen.
func (t *task) exchanged(a, b state.Place) (bool, error) {
	if n := t.st.Child(a); n != 0 && t.st.Nodes.At(n).Flags&state.Vouched != 0 {
		return false, nil // the history has put both where they were
	}
	attr, err := t.probe(a)
	if err != nil {
		return false, err
	}
	resembles := func(p state.Place) bool {
		n := t.st.Child(p)
		if n == 0 {
			return true
		}
		e := evidence{node: *t.st.Nodes.At(n), traits: t.s.Traits}
		if !e.matches(attr) || e.stable() {
			return e.matches(attr) && attr.Ino == e.node.DaemonIno
		}
		if e.file = (&state.File{MinSize: e.node.Size, MaxSize: e.node.Size}); e.node.File != 0 {
			e.file = t.st.Files.At(e.node.File)
		}
		e.traits.Durability = DurableAtFsync // take its times at their word
		return e.matches(attr)
	}
	if resembles(a) == resembles(b) {
		return false, errors.New("the two files cannot be told apart")
	}
	return resembles(b), nil
}

// madeAlready returns the entry for a name, if an earlier daemon made it for this request.
func (t *task) madeAlready(p state.Place, want uint16) (entry wire.EntryOut, done bool, err error) {
	if t.req.Phase != state.Sent || t.req.Abandoned {
		return entry, false, nil
	}
	entry, err = t.lookUp(p)
	t.crash(CrashDuringSettle)
	if err != nil {
		return entry, false, ignoreGone(err)
	}
	done = fileType(entry.Attr) == want && (want != unix.S_IFREG || t.req.Op == wire.OpLink || entry.Attr.Size == 0)
	if done && want == unix.S_IFDIR {
		var replaced bool
		if replaced, err = t.mendDirectory(p, wire.Get[wire.MkdirIn](t.req.Body)); replaced {
			t.s.probed = append(t.s.probed, entry.Node)
			entry, err = t.lookUp(p)
			return entry, err == nil, err
		}
	}
	if !done || err != nil {
		t.s.forget(entry.Node, 1)
	}
	return entry, done, err
}

// mendDirectory replaces a directory that a daemon died halfway through making or
// removing, which is one that cannot be listed. The daemon may not remove such a one,
// but it lets a sound directory be renamed over it, and only if it is empty.
// mendDirectory fails only if the daemon dies.
func (t *task) mendDirectory(p state.Place, mode wire.MkdirIn) (replaced bool, err error) {
	replaced = t.replaceBroken(t.st.DaemonID(p.Parent), p.Name, t.prefix+strconv.FormatUint(t.req.Seq, 16), mode)
	if t.s.severed {
		return false, errSevered
	}
	return replaced, nil
}

func (t *task) replaceBroken(parent uint64, name, spare string, mode wire.MkdirIn) bool {
	entry, err := t.peek(parent, name)
	if err != nil {
		return false
	}
	if _, err := t.namesIn(entry.Node); !errors.Is(err, unix.EIO) && !gone(err) {
		return false
	}
	body, err := t.call(wire.OpMkdir, parent, wire.Encode(mode, spare), nil)
	if err == nil {
		t.s.probed = append(t.s.probed, wire.Get[wire.EntryOut](body).Node)
	} else if errors.Is(err, unix.EEXIST) { // another daemon died here too
		t.replaceBroken(parent, spare, spare+"x", mode)
	}
	if _, err = t.call(wire.OpRename, parent, wire.Encode(parent, spare, name), nil); err != nil {
		_, _ = t.call(wire.OpRmdir, parent, nil, wire.AppendNames(nil, spare))
	}
	return err == nil
}
