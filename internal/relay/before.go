package relay

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A store that lacks one of our changes and a store in which another client has overwritten it
// both differ from the journal. Only what was there before tells them apart, so the relay looks
// before it first changes something. Each function here fails only if the daemon dies.

// unlessSevered is for a step that may fail.
func unlessSevered(err error) error {
	if errors.Is(err, errSevered) {
		return err
	}
	return nil
}

// noteWitnesses begins a history with a few names from the top of the store. If they are all gone
// after a restart, the daemon has come back to a damaged store.
func (t *task) noteWitnesses() error {
	const enough = 8
	if !t.keepsHistory() || t.s.witnessed {
		return nil
	}
	t.s.witnessed = true
	if t.history.tree.Witnessed() {
		return nil
	}
	before := t.history.tree.Size().Changes
	entries, err := t.entriesIn(1, enough)
	if err != nil || t.history.tree.Size().Changes != before {
		return unlessSevered(err)
	}
	for _, d := range entries {
		const typeShift = 12
		if !strings.HasPrefix(d.Name, ".") && !t.history.tree.Involves(d.Name) && !t.history.tree.Has(d.Name) {
			t.remember(history.Change{Kind: history.Listed, Path: d.Name, Attr: history.Attr{Mode: d.Type << typeShift}})
		}
	}
	return nil
}

// noteBefore adds a bound node's attributes to the history, before its first change.
func (t *task) noteBefore(n state.NodeRef) error {
	if n == 0 || t.st.Nodes.At(n).Link == 0 {
		return t.noteBeforeAs(n, func() string { return "" })
	}
	return t.noteBeforeAs(n, func() string { return t.st.Path(n) })
}

// noteBeforeAt is noteBefore for the node that has a name, which may not be its only one.
func (t *task) noteBeforeAt(p state.Place) error {
	return t.noteBeforeAs(t.st.Child(p), func() string { return t.st.PathAt(p) })
}

func (t *task) noteBeforeAs(n state.NodeRef, path func() string) error {
	if n == 0 || !t.st.Bound(n) {
		return nil
	}
	if _, ok := t.about(n, history.Seen); !ok || t.history.tree.Knows(path()) {
		return nil
	}
	node := t.st.Nodes.At(n)
	attr := history.Attr{Mode: uint32(node.Type), Size: node.Size, Mtime: node.Mtime}
	if shown, err := t.daemon().Stat(history.Node(t.st.DaemonID(n))); errors.Is(err, errSevered) {
		return err
	} else if err == nil {
		attr = shown
	}
	if node.Flags&state.Shared != 0 {
		attr.Shared = node.Ino
	}
	if c, ok := t.about(n, history.Seen); ok && !t.history.tree.Knows(path()) {
		c.Path, c.Attr = path(), attr
		t.remember(c)
	}
	return nil
}

// noteSample tells an old file from the one whose name it is about to get.
func (t *task) noteSample(from, to state.Place) error {
	n := t.st.Child(from)
	if c, ok := t.aboutNames(history.Sampled, from, to); !ok || n == 0 || !t.st.Bound(n) || !t.history.tree.NeedsSample(c.Path, c.Name) {
		return nil
	}
	sum, err := history.Sample(t.daemon(), history.Node(t.st.DaemonID(n)), t.st.Nodes.At(n).IsDir())
	if c, ok := t.aboutNames(history.Sampled, from); ok && err == nil {
		c.Sum = sum
		t.remember(c)
	}
	return unlessSevered(err)
}

func (t *task) noteXattr(n state.NodeRef, name string) error {
	if err := t.noteBefore(n); err != nil {
		return err
	}
	if c, ok := t.about(n, history.SawXattr); !ok || t.history.tree.KnowsXattr(c.Path, name) {
		return nil
	}
	value, err := t.daemon().GetXattr(history.Node(t.st.DaemonID(n)), name)
	if c, ok := t.about(n, history.SawXattr); ok && err == nil {
		c.Name, c.Value = name, value
		t.remember(c)
	}
	return unlessSevered(err)
}

// noteBytes notes what a change to a file is about to overwrite. The handle may be zero.
func (t *task) noteBytes(n state.NodeRef, h state.HandleRef, change history.Change) error {
	if err := t.noteBefore(n); err != nil || change.Kind == 0 {
		return err
	}
	c, ok := t.about(n, history.SawBytes)
	if !ok {
		return t.noteBytesInJournal(n, h, change)
	}
	change.Path = c.Path
	return t.readRanges(n, h, t.history.tree.Unseen(change), func(r history.Range, data []byte) {
		c, ok := t.about(n, history.SawBytes)
		if c.Offset, c.Length = r.From, r.To-r.From; ok && data != nil {
			t.rememberBytes(c, data)
		} else if ok {
			t.remember(c)
		}
	})
}

// readRanges gives note each range's bytes in parts, or nil for those that cannot be read.
func (t *task) readRanges(n state.NodeRef, h state.HandleRef, ranges []history.Range, note func(history.Range, []byte)) error {
	if len(ranges) == 0 {
		return nil
	}
	file, done, err := t.reader(n, h)
	defer done()
	for _, r := range ranges {
		for err == nil && r.From < r.To && r.To-r.From <= history.LargestSeen {
			data := make([]byte, min(r.To-r.From, state.MaxPayload))
			if _, err = file.Read(data, r.From); err == nil {
				note(history.Range{From: r.From, To: r.From + uint64(len(data))}, data)
				r.From += uint64(len(data))
			}
		}
		if errors.Is(err, errSevered) {
			return err
		} else if r.From < r.To {
			note(r, nil)
		}
	}
	return nil
}

// reader returns a way to read a file that is being changed through a handle, or through none.
// For a handle that cannot read, it opens another, which lasts as long.
func (t *task) reader(n state.NodeRef, h state.HandleRef) (file history.File, done func(), err error) {
	done, node := func() {}, t.st.DaemonID(n)
	if h != 0 {
		if handle := t.st.Handles.At(h); handle.OpenFlags&unix.O_ACCMODE == unix.O_RDWR && handle.OpenFlags&unix.O_DIRECT == 0 {
			return &daemonFile{task: t, node: node, handle: handle.DaemonID}, done, nil
		} else if reader, ok := t.s.readers[h]; ok {
			return &daemonFile{task: t, node: node, handle: reader.handle}, done, reader.err
		}
	}
	opened, err := t.daemon().open(node, unix.O_RDONLY)
	if _, taken := t.s.readers[h]; h != 0 && !taken {
		t.s.readers[h] = reader{handle: opened.handle, implicit: opened.implicit, err: err}
	} else if err == nil {
		done = func() { _ = opened.Close() } // nothing was written
	}
	return opened, done, err
}

// reader is a daemon's handle that the relay has opened beside an application's, or why it could not.
type reader struct {
	handle   uint64
	implicit bool
	err      error
}

func (t *task) closeReader(n state.NodeRef, h state.HandleRef) error {
	reader, ok := t.s.readers[h]
	if delete(t.s.readers, h); !ok || reader.err != nil {
		return nil
	}
	return unlessSevered((&daemonFile{task: t, node: t.st.DaemonID(n), handle: reader.handle, implicit: reader.implicit}).Close())
}

// A file's own journal has such notes as writes with an odd number, which no request has. Each is
// harmless to a relay that takes it for a write.
const (
	// noteGuarded has no data. It says that the later writes have notes of what they overwrite.
	noteGuarded = 1
	// noteOld has old bytes.
	noteOld = 3
	// noteUnknown has no data. It says that the store may have anything in a range, whose length is in LockOwner.
	noteUnknown = 5
)

func journalNote(note uint64, r history.Range, data []byte) []byte {
	entry := synthetic(wire.OpWrite, wire.Caller{}, wire.Encode(wire.IOIn{Offset: r.From, Size: uint32(len(data)), LockOwner: r.To - r.From}), data)
	header := wire.Get[wire.InHeader](entry)
	header.Unique = note
	wire.Put(entry, header)
	return entry
}

// guard is what a file's journal has noted since its last noteGuarded.
type guard struct {
	history.Coverage
	head state.Mark
}

func (t *task) noteBytesInJournal(n state.NodeRef, h state.HandleRef, change history.Change) error {
	if h == 0 || t.s.Traits.Durability != DurableAtFsync || t.s.Traits.BlockSize != 0 || t.keepsHistory() || change.Kind == history.Resized {
		return nil
	}
	file, g := t.st.Files.At(t.st.Handles.At(h).File), t.s.guards[n]
	if file.Flags&state.Unprotected != 0 {
		return nil
	}
	if g == nil || g.head != file.Head {
		// Notes for a change that is under way may have gone with the head.
		if delete(t.s.guards, n); t.s.changing[n] != 0 {
			return nil
		}
		t.record(n, h, journalNote(noteGuarded, history.Range{}, nil), effect{content: true})
		g = &guard{Coverage: history.Coverage{From: t.st.Nodes.At(n).Size}, head: file.Head}
		t.s.guards[n] = g
	}
	g.From = min(g.From, t.st.Nodes.At(n).Size)
	ranges := []history.Range{{From: change.Offset, To: change.Offset + change.Length}}
	if change.Length <= history.LargestSeen {
		ranges = g.Missing(ranges[0])
	}
	return t.readRanges(n, h, ranges, func(r history.Range, data []byte) {
		note := uint64(noteUnknown)
		if data != nil {
			note = noteOld
			g.Add(r)
		}
		t.record(n, h, journalNote(note, r, data), effect{content: true})
	})
}

// doubtInJournal notes a change of unknown outcome in a file's own journal.
func (r *Relay) doubtInJournal(n state.NodeRef, c history.Change) {
	f := r.st.Nodes.At(n).File
	if f == 0 || r.st.Files.At(f).Flags&(state.Dirty|state.Unprotected) != state.Dirty || c.Length == 0 {
		return
	}
	file := r.st.Files.At(f)
	if !settled(file) && r.st.Journal.Fits(state.ChunkSize) {
		r.keep(f, journalNote(noteUnknown, history.Range{From: c.Offset, To: c.Offset + c.Length}, nil))
		r.st.Files.Edit(f).Tail.Position = file.Journal.Tail
	}
}
