package relay

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/history"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// Nothing that an unknown daemon says proves that a change is stored. So every change goes into one
// history for the whole mount, which ends only when a later run of the daemon shows all of it.
// This file writes the history, reconcile.go compares it, and checkpoint.go brings that run about.

// memory is the history as this process sees it.
type memory struct {
	tree     *history.Tree
	contents *state.Seeker
	scratch  []byte
}

func (r *Relay) keepsHistory() bool {
	return !r.st.Mount.Changes.Empty() || (r.session != nil && r.session.Traits.SavesAtExit())
}

func (r *Relay) loadHistory() error {
	r.history = memory{tree: history.NewTree(), contents: r.st.Journal.Seek(&r.st.Mount.Contents)}
	for reader := r.st.Listings.Read(&r.st.Mount.Changes); ; {
		record, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var c history.Change
		if err == nil {
			c, err = history.Decode(record)
		}
		if err != nil {
			return err
		}
		r.history.tree.Apply(c)
	}
}

// dropHistory begins a new history.
func (r *Relay) dropHistory() {
	m := r.st.EditMount()
	r.st.Listings.Trim(&m.Changes, m.Changes.Tail)
	r.st.Journal.Trim(&m.Contents, m.Contents.Tail)
	m.Misses, m.Replayed = 0, false
	r.st.NeedVersion()
	r.st.Commit()
	r.history = memory{tree: history.NewTree(), contents: r.st.Journal.Seek(&m.Contents)}
	r.checkpoint.historyEnded()
	r.risk.changed = true
}

func (r *Relay) source(ref history.Ref) ([]byte, error) {
	return r.history.contents.At(uint64(ref) - 1)
}

// remember adds to the history.
func (r *Relay) remember(c history.Change) {
	if c.At == 0 {
		c.At = time.Now().UnixNano()
	}
	r.history.scratch = c.Append(r.history.scratch[:0])
	if err := r.st.Listings.Append(&r.st.Mount.Changes, r.history.scratch); err != nil {
		r.markDamaged("the history of changes is full, and the daemon will not store them")
		return
	}
	r.st.NeedVersion()
	r.history.tree.Apply(c)
	r.risk.changed = true
}

// rememberBytes adds a change with its bytes, or with their sum if they do not fit.
func (r *Relay) rememberBytes(c history.Change, data []byte) {
	contents := &r.st.Mount.Contents
	c.Length, c.Data = uint64(len(data)), history.Ref(contents.Tail+1)
	if err := r.st.Journal.Append(contents, data); err != nil {
		if content := r.history.tree.Content(c.Path); c.Kind == history.Wrote && content != nil && content.Complete() {
			r.config.Log.Warn("the journal cannot hold a file's writes; they will be lost if the daemon dies before it stores them", "file", c.Path, "reason", err)
		}
		c.Data, c.Sum = 0, history.Checksum(data)
	}
	r.remember(c)
}

// about starts a change to a node. It fails for one with no name, which the store cannot keep anyway.
func (t *task) about(n state.NodeRef, kind history.Kind) (history.Change, bool) {
	if !t.keepsHistory() || !t.st.Within(n, state.Root) || t.isPlaceholder(n) {
		return history.Change{}, false
	}
	return history.Change{Kind: kind, Path: t.st.Path(n), By: history.Caller(t.who)}, true
}

// rememberNames adds a change to one name, or to two.
func (t *task) rememberNames(kind history.Kind, places ...state.Place) {
	if c, ok := t.aboutNames(kind, places...); ok && t.history.tree.Knows(c.Path) {
		c.By = history.Caller(t.who)
		t.remember(c)
		for _, p := range places {
			t.syncLater(p.Parent)
		}
	}
}

func (r *Relay) aboutNames(kind history.Kind, places ...state.Place) (history.Change, bool) {
	for _, p := range places {
		if !r.keepsHistory() || !r.st.Within(p.Parent, state.Root) {
			return history.Change{}, false
		}
	}
	c := history.Change{Kind: kind, Path: r.st.PathAt(places[0])}
	if len(places) > 1 {
		c.Name = r.st.PathAt(places[1])
	}
	return c, true
}

// rememberMade adds a new file, folder or link, which has its name in the tables.
func (t *task) rememberMade(p state.Place, attr wire.Attr, target string) {
	if c, ok := t.aboutNames(history.Made, p); ok {
		c.Attr, c.Name, c.By = attrOf(attr), target, history.Caller(t.who)
		t.remember(c)
		t.syncLater(p.Parent)
		if fileType(attr) == unix.S_IFREG {
			t.syncLater(t.st.Child(p))
		}
	}
}

// rememberContent adds a change to a file's bytes, given as for a file's own journal.
func (t *task) rememberContent(n state.NodeRef, entry []byte, e effect) {
	c, ok := t.about(n, history.Wrote)
	if !ok || !e.content {
		return
	}
	t.syncLater(n)
	msg, err := wire.ParseRequest(entry)
	if err != nil {
		c.Offset, c.Length = e.size-e.bytes, e.bytes
		t.remember(c)
		return
	}
	if c.Kind, c.Offset, c.Length = contentChange(&msg); c.Kind == history.Wrote {
		_, data := msg.Split()
		t.rememberBytes(c, data)
	} else if c.Kind != 0 {
		t.remember(c)
	}
	if content := t.history.tree.Content(c.Path); content != nil && e.size > content.FinalSize() {
		c.Kind, c.Offset, c.Length = history.Resized, e.size, 0
		t.remember(c)
	}
}

// contentChange says what a request does to a file's bytes. The kind is zero if it leaves them alone.
func contentChange(msg *message) (kind history.Kind, offset, length uint64) {
	switch e := effectOf(msg); {
	case msg.Op == wire.OpWrite:
		return history.Wrote, e.size - e.bytes, e.bytes
	case e.truncates:
		return history.Resized, e.size, 0
	case msg.Op == wire.OpFallocate:
		if in := wire.Get[wire.FallocateIn](msg.Body); in.Mode&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_ZERO_RANGE) != 0 {
			return history.Zeroed, in.Offset, in.Length
		}
	}
	return 0, 0, 0
}

// rememberAttributes adds what a SETATTR has set, as the daemon answered it.
func (t *task) rememberAttributes(n state.NodeRef, in wire.SetattrIn, attr wire.Attr) {
	c, ok := t.about(n, history.SetAttr)
	if in.Valid&wire.SetSize != 0 {
		in.Valid &^= wire.SetMtime
	}
	for valid, fields := range map[uint32]history.Fields{
		wire.SetMode: history.Mode, wire.SetOwner: history.Owner | history.Mode, wire.SetMtime: history.Mtime, wire.SetAtime: history.Atime,
	} {
		if in.Valid&valid != 0 {
			c.Fields |= fields
		}
	}
	if c.Attr = attrOf(attr); ok && c.Fields != 0 {
		t.remember(c)
		t.syncLater(n)
	}
}

// rememberXattr adds the task's SETXATTR or REMOVEXATTR.
func (t *task) rememberXattr(n state.NodeRef, name string) {
	c, ok := t.about(n, history.RemovedXattr)
	if c.Name = name; t.req.Op == wire.OpSetxattr {
		c.Kind, c.Value = history.SetXattr, string(t.req.XattrValue(t.st.Mount.Agreed.Features()))
	}
	if ok {
		t.remember(c)
		t.syncLater(n)
	}
}

// rememberLink adds a hard link. A file that had no name is new to the history, so its bytes are read back.
func (t *task) rememberLink(source state.NodeRef, from *state.Place, to state.Place, attr wire.Attr) error {
	if from != nil {
		c, ok := t.aboutNames(history.Linked, *from, to)
		if c.By = history.Caller(t.who); attr.Nlink > 1 {
			c.Fields |= history.LinkCount
		}
		if attr.Ino == t.st.Nodes.At(source).DaemonIno {
			c.Fields |= history.SameIno
		}
		if ok {
			t.remember(c)
			t.syncLater(to.Parent)
		}
		return nil
	} else if !t.keepsHistory() {
		return nil
	}
	t.rememberMade(to, attr, "")
	n := t.st.Child(to)
	file, err := t.daemon().Open(history.Node(t.st.DaemonID(source)), unix.O_RDONLY)
	if err == nil {
		defer func() { _ = file.Close() }() // nothing was written
	}
	buffer := make([]byte, min(attr.Size, state.MaxPayload))
	for offset := uint64(0); offset < attr.Size; {
		size := 0
		if err == nil {
			size, err = file.Read(buffer, offset)
		}
		if err != nil || size == 0 {
			t.rememberContent(n, nil, effect{content: true, size: attr.Size, bytes: attr.Size - offset})
			return unlessSevered(err)
		}
		write := synthetic(wire.OpWrite, t.who, wire.Encode(wire.IOIn{Offset: offset, Size: uint32(size)}), buffer[:size])
		offset += uint64(size)
		t.rememberContent(n, write, effect{content: true, size: offset, bytes: uint64(size)})
	}
	return nil
}

// sawFolder takes note of a folder that has kept the time which an application gave it.
func (t *task) sawFolder(n state.NodeRef, attr wire.Attr) {
	if t.st.Mount.Changes.Empty() || !t.s.ready {
		return
	}
	if c, ok := t.about(n, history.SetAttr); ok && t.history.tree.KeptTime(c.Path, attrOf(attr).Mtime) {
		c.Fields, c.Attr = history.Mtime, attrOf(attr)
		t.remember(c)
	}
}

// sawAbsent takes note that the daemon which acknowledged a name no longer has it, so that another
// client must have removed it.
func (t *task) sawAbsent(p state.Place) {
	if t.st.Mount.Changes.Empty() || t.s.Traits.SoleClient || t.req.Abandoned {
		return
	}
	if c, ok := t.aboutNames(history.Released, p); ok && t.history.tree.Has(c.Path) {
		t.remember(c)
	}
}

// doubt takes note that the store may have a change that was never acknowledged.
func (r *Relay) doubt(q *request) {
	n := r.st.Nodes.Find(q.Node)
	if q.doubted || n == 0 {
		return
	}
	q.doubted = true
	c, ok := history.Change{}, false
	switch places := r.placesOf(q); {
	case q.Move.Node != 0:
		c, ok = r.aboutNames(history.Renamed, r.st.Place(q.Move.From), r.st.Place(q.Move.To))
	case q.Op == wire.OpOpen && r.truncatesOnOpen(&q.message):
		c, ok = history.Change{Kind: history.Resized, Path: r.st.Path(n)}, true
	case q.Phase != state.Sent:
	case q.renames() && q.Rename().Flags&unix.RENAME_EXCHANGE != 0:
		c, ok = r.aboutNames(history.Exchanged, places...)
	case q.renames():
		c, ok = r.aboutNames(history.Renamed, places...)
	case q.changesNames():
		c, ok = r.aboutNames(history.Removed, places...)
	case q.Op == wire.OpLink:
		if source := r.st.Nodes.Find(wire.Get[uint64](q.Body)); source != 0 && r.st.Nodes.At(source).Link != 0 {
			c, ok = r.aboutNames(history.Linked, r.st.Place(r.st.Nodes.At(source).Link), places[0])
		}
	case madeType(&q.message) != 0:
		c, ok = r.aboutNames(history.Made, places...)
		c.Attr.Mode, c.Name = uint32(madeType(&q.message)), q.Name2
	default:
		if n, c = r.doubtfulContent(q); n != 0 && c.Kind != 0 {
			r.doubtInJournal(n, c)
			c.Path, ok = r.st.Path(n), true
		}
	}
	tree, twoNames := r.history.tree, c.Kind == history.Linked || c.Kind == history.Renamed || c.Kind == history.Exchanged
	if c.Doubtful = true; ok && (c.Kind != history.Linked && tree.Involves(c.Path) || twoNames && tree.Involves(c.Name)) {
		r.remember(c)
	}
	q.doubted = ok && q.Move.Node == 0 // a request that made way has yet to be sent itself
}

// doubtfulContent returns the file whose bytes a request changes, and how.
func (r *Relay) doubtfulContent(q *request) (n state.NodeRef, c history.Change) {
	if q.Op == wire.OpCopyRange || q.Op == wire.OpCopyRange64 {
		in := wire.Get[wire.CopyIn](q.Body)
		return r.st.Nodes.Find(in.ToNode), history.Change{Kind: history.Wrote, Offset: in.ToOffset, Length: in.Length}
	}
	c.Kind, c.Offset, c.Length = contentChange(&q.message)
	if e := effectOf(&q.message); c.Kind == 0 && e.size > 0 {
		c.Kind, c.Offset, c.Length = history.Wrote, e.size-1, 1 // an allocation, which may have made the file longer
	}
	return r.st.Nodes.Find(q.Node), c
}

func attrOf(a wire.Attr) history.Attr {
	return history.Attr{
		Mode: a.Mode, UID: a.UID, GID: a.GID, Rdev: a.Rdev, Size: a.Size, Ino: a.Ino, Links: a.Nlink,
		Atime: nanoseconds(a.Atime, a.AtimeNsec), Mtime: nanoseconds(a.Mtime, a.MtimeNsec), Ctime: nanoseconds(a.Ctime, a.CtimeNsec),
	}
}
