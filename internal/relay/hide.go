package relay

import (
	"errors"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon can open a file again only by a name. So an open file never loses its last
// one: it is renamed to a hidden name instead, and removed at its last close.

func (r *Relay) hidden(n state.NodeRef) bool {
	f := r.st.Nodes.At(n).File
	return f != 0 && r.st.Files.At(f).Flags&state.Hidden != 0
}

// hiddenPlace returns a node's hidden name, if it has one.
func (r *Relay) hiddenPlace(n state.NodeRef) (state.Place, bool) {
	for l := r.st.Nodes.At(n).Link; l != 0; l = r.st.Links.At(l).Next {
		if p := r.st.Place(l); strings.HasPrefix(p.Name, r.prefix) {
			return p, true
		}
	}
	return state.Place{}, false
}

// makeWay prepares for a secured name to be removed or replaced. If the daemon will
// not rename, the request goes ahead and the open file lasts only as long as the daemon.
func (t *task) makeWay(p state.Place) error {
	n := t.st.Child(p)
	if n == 0 || t.req.Displaced != 0 || t.req.Abandoned {
		return nil
	}
	node := t.st.Nodes.At(n)
	if node.IsDir() {
		return t.evacuate(n, p.Parent)
	}
	if node.File == 0 || t.st.Files.At(node.File).Handles == 0 || t.st.Links.At(node.Link).Next != 0 {
		return nil
	}
	t.removedAt(p)
	hidden := state.Place{Parent: p.Parent, Name: t.prefix + strconv.FormatUint(t.req.Seq, 16)}
	err := t.move(n, p, hidden)
	if err != nil && !errors.Is(err, errSevered) {
		t.config.Log.Debug("cannot keep a name for a file that is removed while open", "file", t.st.Path(n), "error", err)
		return nil
	}
	return err
}

// evacuate moves the hidden files of a directory up, since it looks empty to its users.
func (t *task) evacuate(dir, parent state.NodeRef) error {
	if t.st.Nodes.At(dir).Children == 0 {
		return nil
	}
	var inside []state.NodeRef
	for f := range t.st.Files.All() {
		if n := t.st.Files.At(f).Node; t.hidden(n) {
			if p, ok := t.hiddenPlace(n); ok && p.Parent == dir {
				t.pin(n)
				inside = append(inside, n)
			}
		}
	}
	for _, n := range inside {
		release := t.latchAll(latchKey{kind: latchOpen, node: n})
		err := t.reach(n)
		if p, ok := t.hiddenPlace(n); err == nil && ok && t.hidden(n) {
			err = t.move(n, p, state.Place{Parent: parent, Name: p.Name})
		}
		release()
		if errors.Is(err, errSevered) {
			return err
		}
	}
	return nil
}

// putBack undoes makeWay for a request that failed, and returns its error.
func (t *task) putBack(p state.Place, failure error) error {
	n := t.req.Displaced
	if n == 0 || errors.Is(failure, errSevered) {
		return failure
	}
	t.pin(n)
	t.setPhase(state.Waiting)
	hidden, ok := t.hiddenPlace(n)
	if !ok {
		return failure
	}
	err := t.reach(n)
	if err == nil {
		if _, err = t.probe(p); gone(err) {
			err = t.move(n, hidden, p)
		} else if err == nil {
			return failure // something has replaced it after all
		}
	}
	if errors.Is(err, errSevered) {
		return err
	} else if err != nil {
		t.st.FlagFile(t.st.Nodes.At(n).File, 0, state.Hidden)
		t.config.Log.Error("cannot give a file its name back after a failed rename; its data is kept in the store under a hidden name",
			"name", p.Name, "keptAs", t.st.Path(n), "error", err)
	}
	return failure
}

// move renames an open file for the relay's own ends, noting the attempt first.
func (t *task) move(n state.NodeRef, from, to state.Place) error {
	t.pin(from.Parent)
	t.pin(to.Parent)
	if err := errors.Join(t.bind(from.Parent), t.bind(to.Parent)); err != nil {
		return err
	}
	if err := t.noteBeforeAt(from); err != nil {
		return err
	}
	t.st.Flag(n, 0, state.KnowsCtime)
	t.touch(n)
	shm.Set(t.st.Arena, &t.req.Move, state.Move{Node: n, From: t.st.AddLink(from, 0), To: t.st.AddLink(to, 0)})
	_, err := t.call(wire.OpRename, t.st.DaemonID(from.Parent), wire.Encode(t.st.DaemonID(to.Parent), from.Name, to.Name), nil)
	switch {
	case err == nil:
		t.crash(CrashAfterHide)
		t.moved()
	case !errors.Is(err, errSevered):
		t.endMove(t.req)
	}
	return err
}

// moved makes the tables follow the request's move.
func (t *task) moved() {
	q := t.req
	n, from, to := q.Move.Node, t.st.Place(q.Move.From), t.st.Place(q.Move.To)
	t.pin(from.Parent)
	t.pin(to.Parent)
	t.endMove(q)
	t.renamed(from, to, false)
	t.risk.changed = true
	f := t.st.Nodes.At(n).File
	switch wasHidden, isHidden := strings.HasPrefix(from.Name, t.prefix), strings.HasPrefix(to.Name, t.prefix); {
	case f == 0, wasHidden == isHidden:
	case isHidden:
		t.st.FlagFile(f, state.Hidden, 0)
		t.st.Files.Edit(f).Holds++
		shm.Set(t.st.Arena, &q.Displaced, n)
	default:
		t.st.FlagFile(f, 0, state.Hidden)
		t.letGo(q)
	}
}

func (r *Relay) endMove(q *request) {
	if move := q.Move; move.Node != 0 {
		shm.Set(r.st.Arena, &q.Move, state.Move{})
		r.collect(r.st.RemoveLink(move.From))
		r.collect(r.st.RemoveLink(move.To))
	}
}

// letGo ends a request's hold on the file that it displaced.
func (r *Relay) letGo(q *request) {
	if q.Displaced != 0 {
		r.st.Files.Edit(r.st.Nodes.At(q.Displaced).File).Holds--
		shm.Set(r.st.Arena, &q.Displaced, 0)
	}
}

// removeHidden removes the hidden name of a file that nothing holds open.
func (t *task) removeHidden(n state.NodeRef) error {
	p, ok := t.hiddenPlace(n)
	if !ok {
		return nil
	}
	t.pin(p.Parent)
	err := t.bind(n)
	if err == nil {
		err = t.bind(p.Parent)
	}
	if err == nil {
		err = t.noteBeforeAt(p)
	}
	if err == nil {
		t.holdFolder(p.Parent)
		_, err = t.insist(wire.OpUnlink, p.Parent, wire.AppendNames(nil, p.Name))
	}
	if errors.Is(err, errSevered) {
		return err
	} else if err != nil && !gone(err) {
		t.config.Log.Warn("cannot remove a deleted file from the store", "file", t.st.Path(n), "error", err)
	}
	t.removed(p)
	t.risk.changed = true
	return nil
}
