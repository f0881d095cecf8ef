package history

import (
	"maps"
	"slices"
)

// Size says how large a history has become.
type Size struct {
	// Entries counts all that was applied, and Changes the part that applications did.
	Entries, Changes, Objects int
	// Incomplete counts the files with bytes that the journal had no room for.
	Incomplete int
	// Written counts the bytes of the writes.
	Written uint64
}

// Size returns the history's size.
func (t *Tree) Size() Size {
	return Size{Entries: t.entries, Changes: t.changes, Objects: len(t.objects), Incomplete: len(t.incomplete), Written: t.written}
}

// Witnessed reports whether the history has had its Listed.
func (t *Tree) Witnessed() bool { return len(t.witnesses) > 0 }

// Knows reports whether a path needs no Seen before it changes.
func (t *Tree) Knows(path string) bool {
	o := t.find(path)
	return o != nil && (o.seen || !o.old)
}

// KnowsXattr reports whether an extended attribute needs no SawXattr before it changes.
func (t *Tree) KnowsXattr(path, name string) bool {
	o := t.find(path)
	return o == nil || !o.old || o.xattrs[name] != nil
}

// LargestSeen bounds a range whose old bytes are worth noting. For a larger one, a SawBytes has no Data.
const LargestSeen = 16 << 20

// Unseen returns the ranges that need a SawBytes before a change to a file's bytes. Those are what
// it overwrites, and a page by which to know the file while the store lacks the change.
func (t *Tree) Unseen(c Change) []Range {
	o := t.find(c.Path)
	if o == nil || o.content == nil {
		return nil
	}
	kept, changed := o.content.kept, o.content.changed
	r := Range{c.Offset, c.Offset + c.Length}.within(Range{0, kept})
	switch {
	case c.Kind == Resized && c.Offset < kept && (changed || c.Offset > 0):
		r = Range{c.Offset - min(c.Offset, 1), c.Offset + 1}
	case c.Kind == Resized && c.Offset < kept, kept == 0:
		return nil
	case r.empty() && !changed:
		r = Range{kept - 1, kept}
	case !r.empty() && r.To-r.From > LargestSeen:
		return []Range{r}
	}
	if r.empty() {
		return nil
	}
	return o.coverage.Missing(r)
}

// NeedsSample reports whether an old object that is about to be renamed or linked could be mistaken for
// another old one, which has had the new name.
func (t *Tree) NeedsSample(from, to string) bool {
	o, e := t.find(from), t.findEntry(to)
	return o != nil && e != nil && o.old && !o.sampled && (o.want.isFolder() || o.content != nil && !o.content.changed) &&
		slices.ContainsFunc(e.past, func(other *object) bool {
			return other != o && other.old && other.want.fileType() == o.want.fileType() && (o.want.isFolder() || other.before.Size == o.before.Size)
		})
}

// Involves reports whether the history has a claim on a name, or on anything under it.
func (t *Tree) Involves(path string) bool {
	e := t.findEntry(path)
	return e != nil && e.claims()
}

func (e *entry) claims() bool {
	if e.changed || e.now == nil {
		return e.changed
	}
	for _, inner := range e.now.entries {
		if inner.claims() {
			return true
		}
	}
	return e.now.modified()
}

// KeptTime reports whether a folder still has the time that an application set, although names in
// it have changed since. Not every daemon stamps a folder then.
func (t *Tree) KeptTime(path string, mtime int64) bool {
	o := t.find(path)
	return o != nil && o.retimed && o.set&Mtime == 0 && o.want.Mtime == mtime
}

// Has reports whether the store should have something at a path.
func (t *Tree) Has(path string) bool { return t.find(path) != nil }

// Removed reports whether the last change to a name took it away.
func (t *Tree) Removed(path string) bool {
	e := t.findEntry(path)
	return e != nil && e.changed && e.now == nil
}

// Content returns that of the file at a path, or nil.
func (t *Tree) Content(path string) *Content {
	if o := t.find(path); o != nil {
		return o.content
	}
	return nil
}

// Written counts the bytes of the writes.
func (c *Content) Written() uint64 { return c.written }

// FinalSize returns the size that the file should have.
func (c *Content) FinalSize() uint64 { return c.size }

// WrittenFile is a file with writes in the history.
type WrittenFile struct {
	Path  string
	Bytes uint64
	// Incomplete says that the journal had no room for some of them.
	Incomplete bool
}

// Files returns every incomplete file, and the newest of the others up to a limit.
func (t *Tree) Files(limit int) (files []WrittenFile) {
	for _, o := range t.incomplete {
		if o.alive() {
			files = append(files, WrittenFile{o.homes[0].path(), o.content.written, true})
		}
	}
	for i := len(t.objects) - 1; i > 0 && limit > 0; i-- {
		if o := t.objects[i]; o.alive() && o.content != nil && o.content.written > 0 && !o.content.incomplete {
			files = append(files, WrittenFile{Path: o.homes[0].path(), Bytes: o.content.written})
			limit--
		}
	}
	return files
}

// Loss is a path whose changes the store lacks.
type Loss struct {
	Path string
	// Reason completes "the changes are lost because".
	Reason string
	// Err is the daemon's answer, if one was the cause. Another try may then succeed.
	Err error
	// OnlyAttributes says that the bytes, or what lies under a folder, are still the history's to keep.
	OnlyAttributes bool
	// Content is nil unless there are bytes to rescue.
	Content *Content
}

// Release returns the change that ends the history's claim on what is lost.
func (l Loss) Release() Change {
	c := Change{Kind: Released, Path: l.Path}
	if l.OnlyAttributes {
		c.Fields = Mode | Owner | Mtime | Atime | Xattrs
	}
	if l.Path == "." {
		c.Path = ""
	}
	return c
}

// Everything returns each change of the history as a loss, for a mount that ends without proof of any.
func (t *Tree) Everything(reason string) (losses []Loss) {
	if t.root.set != 0 {
		losses = append(losses, Loss{Path: ".", Reason: reason})
	}
	for _, e := range t.root.sortedEntries() {
		losses = e.appendLosses(losses, Loss{Reason: reason}, true)
	}
	return losses
}

// appendLosses adds the changes at and under a name. Removals count only if asked for.
func (e *entry) appendLosses(losses []Loss, loss Loss, removals bool) []Loss {
	o := e.now
	if o == nil {
		if removals && e.changed && slices.ContainsFunc(e.past, func(past *object) bool { return past.old }) {
			loss.Path = e.path()
			losses = append(losses, loss)
		}
		return losses
	}
	for _, inner := range o.sortedEntries() {
		losses = inner.appendLosses(losses, loss, removals)
	}
	if e.changed || o.modified() {
		if loss.Path = e.path(); o.content != nil && o.content.written > 0 {
			loss.Content = o.content
		}
		losses = append(losses, loss)
	}
	return losses
}

func (o *object) sortedEntries() []*entry {
	entries := make([]*entry, 0, len(o.entries))
	for _, name := range slices.Sorted(maps.Keys(o.entries)) {
		entries = append(entries, o.entries[name])
	}
	return entries
}
