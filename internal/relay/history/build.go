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
	if stale := folder.children[name]; stale != nil && !r.Fresh && twin < 0 {
		// This daemon has had a try already, and some cannot rename one file over another.
		if err := r.remove(stale); err != nil {
			return nil, err
		}
		stale.owner = nil
	} else if stale != nil {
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
	if name != e.name {
		return at, r.move(at, folder, e.name)
	}
	return at, nil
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
	file := &lazyFile{store: r.store, node: at.node}
	finding, err := o.content.Compare(r.Source, Stored{File: file, Size: at.attr.Size, MayBeOld: at.finding.uncut, Overwrite: r.SoleClient}, false)
	return finding, errors.Join(err, file.Close())
}

// patch mends a file, and returns the sighting that then has its name.
func (r *repair) patch(at *sighting) (*sighting, error) {
	o := at.owner
	r.repaired(at.home, o)
	r.wrote[at] = true
	// An earlier file of this name can pass for the start of this one, and must not grow under its other names.
	mayBeLinked := slices.ContainsFunc(at.candidates(), func(other *object) bool { return other != o && other.linked })
	if replaceable := o.content.Whole() && len(o.homes) == 1; !replaceable || !mayBeLinked {
		if err := r.patchInPlace(at); !replaceable || !RefusesRandomWrites(err) {
			return at, err
		}
	}
	whole, err := r.build(at.home, at.parent, -1)
	if err != nil {
		return at, err
	}
	whole.home = at.home
	return whole, nil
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
