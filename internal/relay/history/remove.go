package history

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// removeStale removes what an earlier state has left in a folder.
func (r *repair) removeStale(folder *sighting) error {
	for _, name := range slices.Sorted(maps.Keys(folder.children)) {
		at := folder.children[name]
		if err := r.removeStale(at); err != nil {
			return err
		}
		if at.home != nil || at.precious || at.owner != nil && (r.stranded[at.owner] || at.owner.released) {
			continue
		}
		e := r.vacantEntry(at)
		if e == nil {
			continue
		}
		err := at.err
		switch {
		case !at.stranger(), r.SoleClient && !slices.ContainsFunc(at.candidates(), (*object).moved):
			if at.owner != nil {
				r.store.ActAs(at.owner.by)
			}
			err = r.remove(at)
		case err == nil:
			err = unix.ENOTEMPTY
		}
		switch loss := (Loss{Path: at.path(), Reason: "it should be gone, and " + strangeReason}); {
		case err == nil && at.owner != nil:
			r.repaired(e, at.owner)
			r.Repaired[len(r.Repaired)-1] = Loss{Path: loss.Path}
		case err == nil:
			r.Repaired, r.Forgot = append(r.Repaired, Loss{Path: loss.Path}), true
		case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
			r.slight = append(r.slight, loss)
		case !refused(err):
			return err
		default:
			loss.Reason, loss.Err = "the daemon would not remove it again: "+err.Error(), err
			r.Losses = append(r.Losses, loss)
		}
	}
	return nil
}

// vacantEntry returns the name at which a sighting stands, if that should have nothing.
func (r *repair) vacantEntry(at *sighting) *entry {
	folder := at.parent.owner
	if folder == nil {
		return nil
	}
	e := folder.entries[at.name]
	switch {
	case at.parent.home == nil && at.parent != r.top && r.stranded[folder]:
		return nil
	case e != nil && e.now != nil && (at.parent.home != nil || at.parent == r.top):
		return nil // it was reported when the name was not given to its object
	case e != nil:
		return e
	case len(at.entries) > 0:
		return at.entries[0]
	}
	return nil
}

func (r *repair) remove(at *sighting) error {
	remove := r.store.Unlink
	if at.attr.isFolder() {
		remove = r.store.Rmdir
	}
	err := r.inFolders(func() error { return remove(at.parent.node, at.name) }, at.parent)
	if err == nil || absent(err) {
		delete(at.parent.children, at.name)
		return nil
	}
	return err
}

// gatherRemains finishes the renames of old folders that an object store has made in part. Of the
// files in them, the history has met only those that were changed.
func (r *repair) gatherRemains() error {
	if r.StableInodes {
		return nil
	}
	for _, at := range r.all {
		for _, o := range at.folders {
			if at.precious || !o.moved() || len(r.found[o]) == 0 || r.found[o][0].home == nil {
				continue
			}
			met := func(name string) bool {
				return slices.ContainsFunc(at.folders, func(folder *object) bool { return folder.entries[name] != nil })
			}
			r.store.ActAs(o.by)
			moved, err := r.gather(at.node, r.found[o][0].node, o.changedAt, met)
			if moved {
				r.repaired(o.homes[0], o)
			}
			if err != nil {
				if err := r.lose(o.homes[0], "the daemon would not finish its rename", err); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// gather moves the files that are older than a rename from one folder to another.
func (r *repair) gather(from, to Node, renamedAt int64, skip func(string) bool) (moved bool, err error) {
	const clockSkew = int64(2 * time.Second)
	names, err := r.store.List(from)
	if err != nil {
		return false, err
	}
	for _, name := range slices.DeleteFunc(names, skip) {
		node, attr, err := r.store.Lookup(from, name)
		switch {
		case err != nil:
		case attr.isFolder():
			var inner bool
			inner, err = r.gatherFolder(node, attr, from, to, name, renamedAt)
			moved = moved || inner
		case attr.Mtime <= renamedAt+clockSkew*int64(bit(attr.Mtime%int64(time.Second) == 0)):
			var copied Attr
			if _, copied, err = r.store.Lookup(to, name); absent(err) || err == nil && copied.Size == attr.Size && copied.Mtime >= attr.Mtime && copied.Mtime >= renamedAt-clockSkew {
				moved, err = true, r.store.Rename(from, name, to, name)
			}
		}
		if err != nil && !absent(err) {
			return moved, err
		}
	}
	return moved, nil
}

func (r *repair) gatherFolder(node Node, attr Attr, from, to Node, name string, renamedAt int64) (moved bool, err error) {
	target, _, err := r.store.Lookup(to, name)
	made := absent(err)
	if made {
		target, err = r.store.Make(to, name, attr, "")
	}
	if err == nil {
		moved, err = r.gather(node, target, renamedAt, func(string) bool { return false })
	}
	if err != nil {
		return moved, err
	}
	if err := r.store.Rmdir(from, name); !refused(err) {
		return true, err
	} else if made && !moved { // all of it is another client's
		return false, unlessRefused(r.store.Rmdir(to, name))
	}
	return moved, nil
}
