package history

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// sighting is what the store has under a name that the history has met.
type sighting struct {
	parent *sighting
	name   string
	node   Node
	attr   Attr
	// err is the daemon's answer if it could not look at this, or into it.
	err error
	// entries are the history's names that this may stand at: one for each folder that its parent may be.
	entries  []*entry
	children map[string]*sighting
	// folders are the objects that a folder may be.
	folders []*object

	// owner is the object that it is taken for, or nil for a stranger.
	owner   *object
	finding Finding
	// precious says that it is an old object that is still wanted, and so the only copy.
	precious bool
	// home is the name for which the repair has settled on it.
	home *entry
	// fresh says that the repair has made it.
	fresh bool

	// seenCandidates and file save work while it is compared with each of its many candidates.
	seenCandidates []*object
	file           *lazyFile
	// hasBytesOf is an object whose bytes it has, though its size and time are those of another.
	hasBytesOf *object
}

// survey is a look at the store. It changes nothing but the modes that would keep it out.
type survey struct {
	*Tree
	Conditions
	store Store
	top   *sighting
	// all has every sighting but top, parents first.
	all []*sighting
	// found has each object's sightings, the best first.
	found map[*object][]*sighting
	// twins are the old objects that could not be told from each other.
	twins []*object
	// wrote has the sightings whose times or modes we have changed. If it is nil, none may be.
	wrote map[*sighting]bool
}

// candidates returns the objects of its type that have had its name, the newest first.
func (s *sighting) candidates() (objects []*object) {
	met := map[*object]bool{}
	for _, e := range s.entries {
		for _, o := range e.past {
			if !met[o] && !o.released && o.want.fileType() == s.attr.fileType() {
				met[o], objects = true, append(objects, o)
			}
		}
	}
	slices.SortFunc(objects, func(a, b *object) int { return b.number - a.number })
	return objects
}

// seen returns the candidates that were in the store before, with known attributes.
func (s *sighting) seen() []*object {
	if s.seenCandidates == nil {
		s.seenCandidates = append([]*object{}, slices.DeleteFunc(s.candidates(), func(o *object) bool { return !o.seen })...)
	}
	return s.seenCandidates
}

func (s *sighting) path() string {
	if s.parent.parent == nil {
		return s.name
	}
	return s.parent.path() + "/" + s.name
}

// stranger reports whether it holds something that the history does not explain.
func (s *sighting) stranger() bool { return s.owner == nil || s.finding.Verdict > Behind }

// expected returns the object that belongs here, if its folder is the one that it is taken for.
func (s *sighting) expected() *object {
	if folder := s.parent.owner; folder != nil && folder.entries[s.name] != nil {
		return folder.entries[s.name].now
	}
	return nil
}

// isHomeOf reports whether it may stand at a name that the object should have.
func (s *sighting) isHomeOf(o *object) bool {
	return slices.ContainsFunc(s.entries, func(e *entry) bool { return e.now == o })
}

// explore looks up every name that the history has met, in every folder where it could be.
func (s *survey) explore() error {
	s.store.ActAs(s.lastCaller())
	attr, err := s.store.Stat(Root)
	if unlessRefused(err) != nil {
		return err
	}
	s.top = &sighting{node: Root, attr: attr, err: err, folders: []*object{s.root}, owner: s.root, precious: true}
	for level := []*sighting{s.top}; len(level) > 0; {
		found, err := s.exploreLevel(level)
		if err != nil {
			return err
		}
		s.all, level = append(s.all, found...), nil
		for _, child := range found {
			if child.err == nil && child.attr.isFolder() {
				child.folders, level = child.candidates(), append(level, child)
			}
		}
	}
	return nil
}

func (t *Tree) lastCaller() Caller {
	last := t.root
	for _, o := range t.objects {
		if o.changedAt > last.changedAt {
			last = o
		}
	}
	return last.by
}

func (s *survey) exploreLevel(folders []*sighting) ([]*sighting, error) {
	asked, listings := make([][]*sighting, len(folders)), make([]map[string]bool, len(folders))
	err := s.store.Each(len(folders), func(store Store, i int) (err error) {
		asked[i], listings[i], err = namesToTry(store, folders[i])
		return err
	})
	all := slices.Concat(asked...)
	if err == nil {
		err = s.store.Each(len(all), func(store Store, i int) error {
			child := all[i]
			child.err = s.withAccess(store, child.parent, func() (err error) {
				child.node, child.attr, err = store.Lookup(child.parent.node, child.name)
				return err
			})
			if !absent(child.err) {
				child.parent.children[child.name] = child
			}
			return unlessRefused(child.err)
		})
	}
	if err == nil {
		err = s.store.Each(len(folders), func(store Store, i int) error {
			if listings[i] != nil {
				return nil
			}
			return dropAliases(store, folders[i])
		})
	}
	return slices.DeleteFunc(all, func(child *sighting) bool { return child.parent.children[child.name] == nil }), err
}

// namesToTry returns a sighting to fill in for each name that a folder may have. If most of the
// names are gone for good, as those of temporary files are, one listing rules them out.
func namesToTry(store Store, folder *sighting) (tries []*sighting, listing map[string]bool, err error) {
	const manyGone = 64
	folder.children = map[string]*sighting{}
	byName, gone := map[string][]*entry{}, 0
	for _, o := range folder.folders {
		for name, e := range o.entries {
			if byName[name] = append(byName[name], e); e.now == nil {
				gone++
			}
		}
	}
	if gone > manyGone {
		if listing, err = list(store, folder); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if entries := byName[name]; listing == nil || listing[name] || !anyChanged(entries) {
			tries = append(tries, &sighting{parent: folder, name: name, entries: entries})
		}
	}
	return tries, listing, nil
}

func anyChanged(entries []*entry) bool {
	return slices.ContainsFunc(entries, func(e *entry) bool { return e.changed })
}

// list returns a folder's names, or nil if the daemon will not list it.
func list(store Store, folder *sighting) (map[string]bool, error) {
	names, err := store.List(folder.node)
	if err != nil {
		return nil, unlessRefused(err)
	}
	listing := make(map[string]bool, len(names))
	for _, name := range names {
		listing[name] = true
	}
	return listing, nil
}

// dropAliases forgets the names that a folder answers to and does not list. A store that ignores
// case finds a renamed file under its old name too, and removing that would remove the file.
func dropAliases(store Store, folder *sighting) error {
	unwanted := func(child *sighting) bool {
		return !slices.ContainsFunc(child.entries, func(e *entry) bool { return e.now != nil })
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(folder.children)), unwanted) {
		return nil
	}
	listing, err := list(store, folder)
	if listing != nil {
		maps.DeleteFunc(folder.children, func(name string, child *sighting) bool { return !listing[name] && anyChanged(child.entries) })
	}
	return err
}

// withAccess looks into something. If the mode that an application gave it forbids that, the owner
// gets the right until its attributes are set.
func (s *survey) withAccess(store Store, at *sighting, look func() error) error {
	err := look()
	if !errors.Is(err, unix.EACCES) || s.wrote == nil {
		return err
	}
	explains := func(o *object) bool { return (o.seen || !o.old) && o.want.Mode == at.attr.Mode }
	if wider := widened(at.attr); wider != at.attr && slices.ContainsFunc(at.candidates(), explains) {
		if err := store.SetAttr(at.node, Mode, wider); err != nil {
			return err
		}
		at.attr, s.wrote[at] = wider, true
	}
	return look()
}

// lazyFile opens a file when it is first read, since many comparisons need only its size.
type lazyFile struct {
	File
	open func() error
	// start has the longest read from offset zero.
	start []byte
}

func (s *survey) lazily(store Store, at *sighting) *lazyFile {
	f := &lazyFile{}
	f.open = func() error {
		return s.withAccess(store, at, func() error {
			file, err := store.Open(at.node, unix.O_RDONLY)
			if err == nil {
				f.File = file
			}
			return err
		})
	}
	return f
}

func (f *lazyFile) Read(b []byte, offset uint64) (int, error) {
	if offset+uint64(len(b)) <= uint64(len(f.start)) {
		return copy(b, f.start[offset:]), nil
	}
	if f.File == nil {
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	size, err := f.File.Read(b, offset)
	if offset == 0 && err == nil {
		f.start = slices.Clone(b[:size])
	}
	return size, err
}

func (f *lazyFile) Close() error {
	if f.File == nil {
		return nil
	}
	return unlessRefused(f.File.Close())
}
