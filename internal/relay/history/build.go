package history

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// build makes an object under its name, or links it there if it has a sighting with the index twin.
// What has the name stays until the new one is complete.
func (r *repair) build(e *entry, folder *sighting, twin int) (*sighting, error) {
	o, name := e.now, e.name
	stale := folder.children[name]
	if stale != nil {
		name = r.spareName(folder, o)
	}
	at := &sighting{attr: o.want, owner: o, fresh: true, children: map[string]*sighting{}}
	at.attr.Mode |= 0o755 * bit(o.old && !o.seen)
	err := r.inFolders(func() (err error) {
		switch {
		case twin >= 0:
			other := r.found[o][twin]
			other.attr.Links++
			at.attr, at.finding, at.fresh = other.attr, other.finding, other.fresh
			at.node, err = r.store.Link(other.node, folder.node, name)
		case o.content != nil:
			at.node, err = r.create(e, folder, name)
		default:
			at.node, err = r.store.Make(folder.node, name, at.attr, o.target)
		}
		return err
	}, folder)
	if err != nil {
		return nil, err
	}
	r.put(at, folder, name)
	r.wrote[at], r.found[o] = true, append(r.found[o], at)
	if stale == nil {
		return at, nil
	}
	if err = r.replace(at, folder, e.name); r.Fresh || twin >= 0 || !notKept(err) {
		return at, err
	}
	// The daemon cannot rename at all, but has shown that it takes the new file.
	for _, old := range []*sighting{at, stale} {
		if err := r.remove(old); err != nil {
			return nil, err
		}
		old.owner = nil
	}
	return r.build(e, folder, twin)
}

// replace gives a name to a sighting that is complete.
func (r *repair) replace(at, folder *sighting, name string) error {
	// This daemon has had a try already, and some cannot rename one file over another.
	if stale := folder.children[name]; stale != nil && !r.Fresh {
		if err := r.move(at, folder, r.spareName(folder, at.owner)); err != nil {
			return err
		}
		if err := r.remove(stale); err != nil {
			return err
		}
		stale.owner = nil
	}
	return r.move(at, folder, name)
}

// bringHome gives a name to a sighting of its object from elsewhere. What has the name stays until
// that has all its bytes.
func (r *repair) bringHome(e *entry, at, folder *sighting) (*sighting, error) {
	if at.finding.Verdict == Behind && folder.children[e.name] != nil {
		if patched, err := r.tryPatch(at); err != nil {
			return nil, err
		} else if !patched {
			return r.build(e, folder, -1)
		}
		at.finding = Finding{}
	}
	return at, r.replace(at, folder, e.name)
}

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func (r *repair) create(e *entry, folder *sighting, name string) (Node, error) {
	node, file, err := r.store.Create(folder.node, name, e.now.want.Mode)
	if err != nil {
		return 0, err
	}
	err = e.now.content.Rewrite(r.Source, file, true)
	if err == nil && name == e.name && r.store.TakeOver(e.path(), file) {
		return node, nil
	}
	return node, errors.Join(err, file.Close())
}

// fillAll mends the bytes of each file that is in its place.
func (r *repair) fillAll() error {
	patched := map[*object]bool{}
	for i, at := range r.settled[1:] {
		o := at.owner
		r.store.ActAs(o.by)
		var err error
		if at.finding.Verdict == Behind && patched[o] { // through another of its names, unless that is a copy
			if at.attr, err = r.store.Stat(at.node); err == nil {
				o.content.progress = progress{}
				at.finding, err = r.compareAgain(o, at)
			}
		}
		if err == nil && at.finding.Verdict == Behind {
			patched[o] = true
			r.settled[i+1], err = r.patch(at)
		}
		switch {
		case err != nil:
			err = r.lose(at.home, "the daemon would not take its bytes again", err)
		case at.finding.Verdict == Unproven:
			err = r.lose(at.home, noRoomReason, nil)
		case at.finding.Verdict == Strange && !o.doomed:
			err = r.lose(at.home, strangeReason, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compareAgain is for a file that may have been written since the survey, and so proves nothing.
func (r *repair) compareAgain(o *object, at *sighting) (Finding, error) {
	file := r.lazily(r.store, at)
	finding, err := o.content.Compare(r.Source, Stored{File: file, Size: at.attr.Size, MayBeOld: at.finding.uncut, Overwrite: r.SoleClient}, false)
	return finding, errors.Join(err, file.Close())
}

// patch mends a file, and returns the sighting that then has its name.
func (r *repair) patch(at *sighting) (*sighting, error) {
	r.repaired(at.home, at.owner)
	if patched, err := r.tryPatch(at); patched || err != nil {
		return at, err
	}
	whole, err := r.build(at.home, at.parent, -1)
	if err != nil {
		return at, err
	}
	whole.home = at.home
	return whole, nil
}

// tryPatch mends a file in place, unless it has to be built anew.
func (r *repair) tryPatch(at *sighting) (patched bool, err error) {
	o := at.owner
	r.wrote[at] = true
	// An earlier file of this name can pass for the start of this one. It must not grow under its
	// other names, nor pass on extended attributes that the history has never seen.
	mayBeAnother := slices.ContainsFunc(at.candidates(), func(other *object) bool {
		return other != o && (other.linked || other.seen && r.untouched(other, at.attr))
	})
	replaceable := o.content.Whole() && len(o.homes) == 1
	if replaceable && mayBeAnother {
		return false, nil
	}
	if err = r.patchInPlace(at); replaceable && RefusesRandomWrites(err) {
		return false, nil
	}
	return err == nil, err
}

func (r *repair) patchInPlace(at *sighting) error {
	var file File
	err := withRights(r.store, func() (err error) {
		file, err = r.store.Open(at.node, unix.O_WRONLY)
		return err
	}, at)
	if err != nil {
		return err
	}
	return errors.Join(at.owner.content.Patch(r.Source, file, at.finding), file.Close())
}

// RefusesRandomWrites reports whether an error may be from a daemon that takes only a new file,
// written from its start.
func RefusesRandomWrites(err error) bool {
	return slices.ContainsFunc([]error{unix.EPERM, unix.ESPIPE, unix.EINVAL, unix.EOPNOTSUPP, unix.ENOSYS, unix.EBADF},
		func(errno error) bool { return errors.Is(err, errno) })
}
