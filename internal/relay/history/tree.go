package history

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// object is a file or folder that the history has met. An old one was in the store before, and
// the others were made since, so that the history knows all of them.
type object struct {
	number int
	// want is what it should have. Of the attributes, only those in set are ours to put back.
	want Attr
	set  Fields
	// before is what an old object had, if seen says that this is known.
	old, seen bool
	before    Attr
	sum       uint32
	sampled   bool

	// linked says that it has had several names at once.
	linked bool
	// showsLinks says by which attributes the daemon has shown that.
	showsLinks Fields
	// retimed says that an application has set its time.
	retimed bool

	target   string // of a symbolic link
	content  *Content
	coverage Coverage
	entries  map[string]*entry
	// homes are the names that it should have. An object with none is dead.
	homes []*entry
	// trail has every name that it has had, oldest first.
	trail []*entry

	// earlier has the modes and owners that it has had.
	earlier []Attr
	xattrs  map[string]*xattr

	by Caller
	// changedAt is the time of its last change, and writtenAt of the last to its bytes or names.
	changedAt, writtenAt int64
	// doubted says that a request of unknown outcome may have changed it, and doomed that this
	// may have removed it.
	doubted, doomed bool
	// released says that the history has no more claim on it.
	released bool
}

// entry is a name in a folder.
type entry struct {
	folder *object
	name   string
	// now should have the name, and is nil if nothing should. past has all that have had it, oldest first.
	now  *object
	past []*object
	// changed says that it has not always had the same object.
	changed bool
}

// xattr is an extended attribute that was set or removed.
type xattr struct {
	value           string
	present, wanted bool
	earlier         []string
}

// Tree is what a history comes to. The zero value is not ready for use.
type Tree struct {
	root    *object
	objects []*object
	// shared has the old files with hard links, by Attr.Shared.
	shared map[uint64]*object
	// witnesses were at the top of the store when the history began.
	witnesses []*object
	// incomplete has the files with bytes that are not in the journal.
	incomplete []*object

	entries, changes int
	written          uint64
}

// NewTree returns the Tree of an empty history.
func NewTree() *Tree {
	t := &Tree{shared: map[uint64]*object{}}
	t.root = t.add(Attr{Mode: unix.S_IFDIR}, true)
	return t
}

func (t *Tree) add(attr Attr, old bool) *object {
	o := &object{number: len(t.objects), want: attr, old: old}
	if attr.isFile() {
		o.content = NewContent(0)
	}
	t.objects = append(t.objects, o)
	return o
}

func (o *object) entry(name string) *entry {
	e := o.entries[name]
	if e == nil {
		if o.entries == nil {
			o.entries = map[string]*entry{}
		}
		e = &entry{folder: o, name: name}
		o.entries[name] = e
	}
	return e
}

// visit notes that an object may be found under a name.
func (e *entry) visit(o *object) {
	if len(e.past) == 0 || e.past[len(e.past)-1] != o {
		e.past, o.trail = append(e.past, o), append(o.trail, e)
	}
}

// give takes the name from the object that has it, and gives it to another or to none.
func (e *entry) give(o *object) {
	if e.now != nil {
		e.now.homes = slices.DeleteFunc(e.now.homes, func(home *entry) bool { return home == e })
	}
	if e.now = o; o != nil {
		o.homes = append(o.homes, e)
		e.visit(o)
	}
}

// change is give for a change that an application made.
func (e *entry) change(o *object, c Change) {
	if e.now != nil {
		e.now.changedAt, e.now.by = c.At, c.By
	}
	if e.give(o); o != nil {
		o.changedAt, o.by, o.doomed = c.At, c.By, false
	}
	e.changed = true
	e.folder.set &^= Mtime
	e.folder.writtenAt, e.folder.sampled = c.At, false
}

// entryAt returns the entry for a path that is not the root's. Folders that it has not met are old.
func (t *Tree) entryAt(path string) *entry {
	folder := t.root
	for {
		name, rest, more := strings.Cut(path, "/")
		e := folder.entry(name)
		if !more {
			return e
		}
		folder, path = t.oldAt(e, Attr{Mode: unix.S_IFDIR}), rest
	}
}

// oldAt returns the object that has a name. If none of that type has, somebody else has put one there.
func (t *Tree) oldAt(e *entry, attr Attr) *object {
	if e.now == nil || e.now.want.fileType() != attr.fileType() {
		o := t.shared[attr.Shared]
		if o == nil || o.released {
			o = t.add(attr, true)
		}
		if e.now != nil {
			e.now.release()
		}
		e.past, e.changed = nil, false
		e.give(o)
	}
	return e.now
}

// find returns the object at a path, or nil.
func (t *Tree) find(path string) *object {
	if path == "" {
		return t.root
	} else if e := t.findEntry(path); e != nil {
		return e.now
	}
	return nil
}

func (t *Tree) findEntry(path string) (e *entry) {
	folder := t.root
	for name := range strings.SplitSeq(path, "/") {
		if folder == nil {
			return nil
		} else if e = folder.entries[name]; e == nil {
			return nil
		}
		folder = e.now
	}
	return e
}

func (o *object) release() {
	o.released = true
	for _, e := range o.entries {
		if e.now != nil && len(e.now.homes) == 1 {
			e.now.release()
		}
	}
}

// alive reports whether the store should have an object.
func (o *object) alive() bool { return len(o.homes) > 0 && !o.released || o.number == 0 }

func (e *entry) path() string {
	if e.folder.number == 0 || len(e.folder.homes) == 0 {
		return e.name
	}
	return e.folder.homes[0].path() + "/" + e.name
}

// Apply adds a change.
func (t *Tree) Apply(c Change) {
	t.entries++
	if c.Kind >= Made && c.Kind <= RemovedXattr && !c.Doubtful {
		t.changes++
	}
	switch o := t.find(c.Path); {
	case c.Kind == Parked:
		if count := uint64(len(t.objects)); c.Offset < count && c.Length < count {
			e := t.objects[c.Offset].entry(c.Name)
			e.visit(t.objects[c.Length])
			e.changed = true
		}
	case c.Kind == Seen || c.Kind == Listed:
		t.see(c)
	case c.Kind == Released && c.Fields != 0:
		if o != nil {
			o.set, o.xattrs = 0, nil
		}
	case c.Kind == Made || c.Kind == Released || c.Kind >= Linked && c.Kind <= Exchanged:
		if c.Path != "" {
			t.applyToNames(o, c)
		}
	case o != nil:
		t.applyTo(o, c)
	}
}

func (t *Tree) see(c Change) {
	o := t.root
	if c.Path != "" {
		o = t.oldAt(t.entryAt(c.Path), c.Attr)
	}
	switch {
	case c.Kind == Listed && o != t.root:
		t.witnesses = append(t.witnesses, o)
	case c.Kind == Seen && o.old && !o.seen:
		o.seen, o.before, o.want, o.by = true, c.Attr, c.Attr, c.By
		if c.Attr.isFile() {
			o.content, o.coverage.From = NewContent(c.Attr.Size), c.Attr.Size
		}
		if c.Attr.Shared != 0 {
			t.shared[c.Attr.Shared], o.linked = o, true
		}
	}
}

func (t *Tree) applyToNames(o *object, c Change) {
	from := t.entryAt(c.Path)
	switch {
	case c.Kind == Released:
		if o != nil && len(o.homes) == 1 {
			o.release()
		}
		from.give(nil)
		delete(from.folder.entries, from.name)
	case c.Kind == Made:
		made := t.add(c.Attr, false)
		made.target, made.writtenAt, made.set, made.doubted = c.Name, c.At, Mode|Owner, c.Doubtful
		if from.changed = true; c.Doubtful {
			from.visit(made)
		} else {
			from.change(made, c)
		}
	case c.Kind == Removed && c.Doubtful:
		if o != nil {
			o.doubted, o.doomed = true, true
		}
	case c.Kind == Removed:
		from.change(nil, c)
	case c.Name != "" && c.Name != c.Path && !strings.HasPrefix(c.Name, c.Path+"/") && !strings.HasPrefix(c.Path, c.Name+"/"):
		move(from, t.entryAt(c.Name), c)
	}
}

// move applies a link, a rename or an exchange.
func move(from, to *entry, c Change) {
	source, target := from.now, to.now
	switch {
	case source == nil || c.Kind == Linked && source.want.isFolder():
	case c.Doubtful:
		to.visit(source)
		source.doubted, to.changed, from.changed = true, true, from.changed || c.Kind != Linked
		if target != nil {
			target.doubted, target.doomed = true, c.Kind == Renamed
			if c.Kind == Exchanged {
				from.visit(target)
			}
		}
	case c.Kind == Linked:
		source.linked, source.showsLinks = true, c.Fields
		to.change(source, c)
	case c.Kind == Exchanged:
		from.change(target, c)
		to.change(source, c)
	default:
		from.change(nil, c)
		to.change(source, c)
	}
}

// applyTo applies a change to an object's bytes or attributes.
func (t *Tree) applyTo(o *object, c Change) {
	if c.Doubtful {
		o.doubted = true
	} else if c.Kind >= Made {
		o.changedAt, o.by, o.doomed = c.At, c.By, false
	}
	switch c.Kind {
	case Sampled:
		o.sum, o.sampled = c.Sum, true
	case SawBytes, Wrote, Zeroed, Resized:
		if o.content != nil {
			t.applyToContent(o, c)
		}
	case SetAttr:
		o.earlier, o.retimed = append(o.earlier, o.want), o.retimed || c.Fields&Mtime != 0
		o.want, o.set = o.want.with(c.Fields, c.Attr), o.set|c.Fields
	case SawXattr, SetXattr, RemovedXattr:
		x := o.xattrs[c.Name]
		if x == nil {
			if o.xattrs == nil {
				o.xattrs = map[string]*xattr{}
			}
			x = &xattr{}
			o.xattrs[c.Name] = x
		}
		if c.Kind != RemovedXattr {
			x.earlier = append(x.earlier, c.Value)
		}
		if c.Kind != SawXattr {
			x.value, x.present, x.wanted, o.set = c.Value, c.Kind == SetXattr, true, o.set|Xattrs
		}
	default:
	}
}

func (t *Tree) applyToContent(o *object, c Change) {
	incomplete := o.content.incomplete
	o.content.Apply(c)
	if o.content.incomplete && !incomplete {
		t.incomplete = append(t.incomplete, o)
	}
	o.coverage.From = o.content.kept
	if c.Kind == SawBytes && c.Length <= LargestSeen {
		o.coverage.Add(Range{c.Offset, c.Offset + c.Length})
	} else if c.Kind != SawBytes && !c.Doubtful {
		o.set, o.writtenAt = o.set&^Mtime, c.At
		if c.Kind == Wrote {
			t.written += c.Length
		}
	}
}

// with returns the attributes with some of another's.
func (a Attr) with(fields Fields, other Attr) Attr {
	if fields&Mode != 0 {
		a.Mode = a.fileType() | other.Mode&^unix.S_IFMT
	}
	if fields&Owner != 0 {
		a.UID, a.GID = other.UID, other.GID
	}
	if fields&Mtime != 0 {
		a.Mtime = other.Mtime
	}
	if fields&Atime != 0 {
		a.Atime = other.Atime
	}
	return a
}

// modified reports whether an object's own bytes or attributes are the history's to put back.
func (o *object) modified() bool {
	return !o.old || o.set != 0 || o.content != nil && o.content.changed
}
