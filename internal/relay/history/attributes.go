package history

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// setAllAttributes goes from the deepest up, because a folder's mode may close it.
func (r *repair) setAllAttributes() error {
	for _, at := range slices.Backward(r.settled) {
		o := at.owner
		if o == nil || r.stranded[o] || at.finding.Verdict > Extended {
			continue
		}
		path := "."
		if at.home != nil {
			if path = at.home.path(); at.home.changed || o.modified() {
				r.Vouched = append(r.Vouched, path)
			}
		}
		r.store.ActAs(o.by)
		err := r.setXattrs(o, at)
		if err == nil {
			err = r.setAttributes(o, at)
		}
		if refused(err) {
			r.Losses = append(r.Losses, Loss{Path: path, Reason: "the daemon would not take its attributes again: " + err.Error(), Err: err, OnlyAttributes: true})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// notKept reports whether the daemon says that it has no such attribute, or that it is not ours to set.
func notKept(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM)
}

func (r *repair) setAttributes(o *object, at *sighting) (err error) {
	shown := at.attr
	if r.wrote[at] {
		if shown, err = r.store.Stat(at.node); err != nil {
			return err
		}
	}
	was := func(same func(Attr) bool) bool {
		return at.fresh || r.SoleClient || slices.ContainsFunc(lookalikes(o, at), func(other *object) bool {
			return slices.ContainsFunc(other.earlier, same) || other != o && same(other.want)
		})
	}
	want, lacking := o.want, Fields(0)
	if o.set&Owner != 0 && (shown.UID != want.UID || shown.GID != want.GID) &&
		was(func(a Attr) bool { return a.UID == shown.UID && a.GID == shown.GID }) {
		lacking |= Owner
	}
	// A change of owner clears the set-user-ID bit.
	if differs := shown.Mode != want.Mode || lacking != 0 && want.Mode&(unix.S_ISUID|unix.S_ISGID) != 0; differs && shown.fileType() != unix.S_IFLNK {
		widenedByUs := r.wrote[at] && (o.seen || !o.old) || o.modified() || o.writtenAt != 0 && o.seen
		if o.set&Mode != 0 && (lacking != 0 || r.wrote[at] && !at.attr.isFolder() || was(func(a Attr) bool { return a.Mode == shown.Mode || widened(a).Mode == shown.Mode })) ||
			widenedByUs && shown.Mode == widened(want).Mode && (r.wrote[at] || r.Forgetful) {
			lacking |= Mode
		}
	}
	switch {
	case o.set&Mtime != 0 && !sameTime(shown.Mtime, want.Mtime) && at.finding.Verdict != Extended && (r.wrote[at] || !r.byAnother(shown.Ctime, o.changedAt)):
		lacking |= o.set & (Mtime | Atime)
	case o.set&Mtime == 0 && r.wrote[at] && o.content != nil && (o.content.changed || !o.old):
		want.Mtime = o.writtenAt
		if err := r.store.SetAttr(at.node, Mtime, want); unlessRefused(err) != nil {
			return err
		}
	}
	for _, fields := range []Fields{lacking & Owner, lacking & Mode, lacking & (Mtime | Atime)} {
		if fields == 0 {
			continue
		}
		if err := r.store.SetAttr(at.node, fields, want); err != nil && !notKept(err) {
			return err
		} else if err == nil && !r.wrote[at] {
			r.Fields |= fields
		}
	}
	return nil
}

func (r *repair) setXattrs(o *object, at *sighting) error {
	xattrs := xattrsFor(o, at)
	// An old file with the same bytes can serve for a new one, and may have had any value.
	anyValue := r.SoleClient || len(xattrs) > 0 && !o.old && slices.ContainsFunc(at.seen(), func(other *object) bool { return r.untouched(other, at.attr) })
	for _, name := range slices.Sorted(maps.Keys(xattrs)) {
		x := xattrs[name]
		if !x.wanted {
			continue
		}
		value, err := r.store.GetXattr(at.node, name)
		present := err == nil
		switch {
		case err != nil && !errors.Is(err, unix.ENODATA):
		case present == x.present && value == x.value, present && !anyValue && !slices.Contains(x.earlier, value):
			continue
		case !present && !r.wrote[at] && r.byAnother(at.attr.Ctime, o.changedAt):
			continue
		default:
			err = withRights(r.store, func() error {
				if x.present {
					return r.store.SetXattr(at.node, name, x.value)
				}
				return r.store.RemoveXattr(at.node, name)
			}, at)
		}
		if err != nil && !notKept(err) {
			return err
		} else if err == nil && !at.fresh {
			r.Fields |= Xattrs
		}
	}
	return nil
}

// xattrsFor returns an object's extended attributes. A new one may be served by an earlier file of
// its name, whose attributes it then must not have.
func xattrsFor(o *object, at *sighting) map[string]xattr {
	xattrs := map[string]xattr{}
	for name, x := range o.xattrs {
		xattrs[name] = *x
	}
	for _, other := range lookalikes(o, at) {
		for name, theirs := range other.xattrs {
			if x := xattrs[name]; other != o && !o.old {
				x.wanted, x.earlier = true, slices.Concat(x.earlier, theirs.earlier)
				xattrs[name] = x
			}
		}
	}
	return xattrs
}

// lookalikes returns an object, and those that it could have been taken for under any of its names.
func lookalikes(o *object, at *sighting) []*object {
	return append((&sighting{entries: slices.Concat(at.entries, o.trail), attr: o.want}).candidates(), o)
}
