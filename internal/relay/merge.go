package relay

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// finishFolderRename completes a rename that an object store's daemon makes one object
// at a time. It applies only if the new name did not exist before, and now both do.
func (t *task) finishFolderRename(from, to state.Place) (done bool, err error) {
	n := t.st.Child(from)
	if n == 0 || !t.st.Nodes.At(n).IsDir() || t.req.Existed || t.st.Child(to) != 0 || t.s.Traits.StableInodes {
		return false, nil
	}
	if attr, err := t.probe(to); err != nil || fileType(attr) != unix.S_IFDIR {
		return false, ignoreGone(err)
	}
	defer t.holdUploads(from)()
	return true, t.merge(t.st.DaemonID(from.Parent), from.Name, t.st.DaemonID(to.Parent), to.Name)
}

// merge moves the entries of one directory into another, and removes it. The
// directories are given by the daemon's IDs, since the tables know none of this.
func (t *task) merge(fromParent uint64, fromName string, toParent uint64, toName string) error {
	source, err := t.peek(fromParent, fromName)
	if err != nil {
		return err
	}
	target, err := t.peek(toParent, toName)
	if err != nil {
		return err
	}
	names, err := t.namesIn(source.Node)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := t.mergeEntry(source.Node, target.Node, name); err != nil {
			return err
		}
	}
	_, err = t.call(wire.OpRmdir, fromParent, nil, wire.AppendNames(nil, fromName))
	return ignoreGone(err)
}

func (t *task) mergeEntry(source, target uint64, name string) error {
	entry, err := t.peek(source, name)
	if err != nil {
		return ignoreGone(err)
	}
	if fileType(entry.Attr) == unix.S_IFDIR {
		if _, err := t.peek(target, name); err == nil {
			return t.merge(source, name, target, name)
		} else if !gone(err) {
			return err
		}
	}
	_, err = t.call(wire.OpRename, source, wire.Encode(target, name, name), nil)
	return err
}

// peek is probe for a directory that only the daemon knows.
func (t *task) peek(parent uint64, name string) (wire.EntryOut, error) {
	body, err := t.call(wire.OpLookup, parent, nil, wire.AppendNames(nil, name))
	entry := wire.Get[wire.EntryOut](body)
	if err != nil {
		return entry, err
	} else if entry.Node == 0 {
		return entry, unix.ENOENT
	}
	t.s.probed = append(t.s.probed, entry.Node)
	return entry, nil
}

// namesIn lists a directory by the daemon's ID for it, hidden names too.
func (t *task) namesIn(dir uint64) (names []string, err error) {
	entries, err := t.entriesIn(dir, math.MaxInt)
	for _, d := range entries {
		names = append(names, d.Name)
	}
	return names, err
}

// entriesIn returns a directory's first entries, up to a limit.
func (t *task) entriesIn(dir uint64, limit int) (entries []wire.Dirent, err error) {
	body, err := t.ask(wire.OpOpendir, dir, wire.Encode(wire.OpenIn{Flags: unix.O_DIRECTORY}), nil)
	in := wire.IOIn{Handle: wire.Get[wire.OpenOut](body).Handle, Size: listingBatch}
	if err == nil {
		defer func() { _, _ = t.call(wire.OpReleasedir, dir, wire.Encode(wire.ReleaseIn{Handle: in.Handle}), nil) }()
	} else if !errors.Is(err, unix.ENOSYS) {
		return nil, err
	}
	for {
		if body, err = t.call(wire.OpReaddir, dir, wire.Bytes(&in), nil); err != nil {
			return nil, err
		}
		before := in.Offset
		_ = wire.EachDirent(body, false, func(d wire.Dirent) { // the reply was checked when it arrived
			if in.Offset = d.Offset; d.Name != "." && d.Name != ".." {
				entries = append(entries, d)
			}
		})
		if in.Offset == before || len(entries) >= limit {
			return entries[:min(len(entries), limit)], nil
		}
	}
}
