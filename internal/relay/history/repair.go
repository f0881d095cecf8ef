package history

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Report says what a repair found.
type Report struct {
	// Repaired has the paths that were put right, but for those in Folders, and Fields the kinds of
	// attribute that were.
	Repaired []Loss
	Fields   Fields
	// Folders makes again the folders that had to be made. An object store may never keep one.
	Folders []Change
	// Forgot says that the store lacked something that no request of unknown outcome accounts for.
	Forgot bool
	Losses []Loss
	// Damage says why the store seems damaged. Nothing was changed then.
	Damage string
	// Vouched has the paths that now hold the right object, whatever its inode number and times.
	Vouched []string
}

// Changed reports whether the repair changed the store.
func (r *Report) Changed() bool { return len(r.Repaired) > 0 || len(r.Folders) > 0 || r.Fields != 0 }

// Add takes in the report of a later try, whose losses replace this one's.
func (r *Report) Add(later Report) {
	r.Repaired, r.Folders = append(r.Repaired, later.Repaired...), append(r.Folders, later.Folders...)
	r.Fields, r.Forgot, r.Losses, r.Damage = r.Fields|later.Fields, r.Forgot || later.Forgot, later.Losses, later.Damage
}

// repair is the work of one call of Repair.
type repair struct {
	survey
	Report
	// settled has the sightings that stand where they belong, parents first.
	settled []*sighting
	// slight are the losses that are more likely another client's doing, unless the daemon forgets.
	slight []Loss
	// stranded has the objects that could not be put in their places.
	stranded map[*object]bool
	// byIno has the sightings of files with hard links.
	byIno map[uint64][]*sighting
}

// Repair brings a store to the state that the history says, as far as it safely can. New things
// are put in place before old ones are removed.
func (t *Tree) Repair(store Store, conditions Conditions) (Report, error) {
	r := &repair{survey: survey{Tree: t, Conditions: conditions, store: store, wrote: map[*sighting]bool{}}, stranded: map[*object]bool{}}
	if err := r.explore(); err != nil {
		return Report{}, err
	}
	if r.top.err != nil {
		return Report{}, fmt.Errorf("look at the top folder: %w", r.top.err)
	}
	if r.emptied() {
		const damage = "everything that the store had at its top before is gone"
		return Report{Damage: damage, Losses: t.Everything(damage), Forgot: true}, nil
	}
	if err := r.identify(); err != nil {
		return Report{}, err
	}
	r.settled, r.byIno = []*sighting{r.top}, map[uint64][]*sighting{}
	for _, at := range r.all {
		if at.attr.Links > 1 && at.attr.isFile() && at.attr.Ino != r.top.attr.Ino && at.attr.Ino != 0 {
			r.byIno[at.attr.Ino] = append(r.byIno[at.attr.Ino], at)
		}
	}
	for _, step := range []func() error{
		func() error { return r.placeAll(r.root, r.top) }, r.gatherRemains, r.fillAll,
		func() error { return r.removeStale(r.top) }, r.setAllAttributes,
	} {
		if err := step(); err != nil {
			return r.Report, err
		}
	}
	for _, o := range r.twins {
		r.slight = o.homes[0].appendLosses(r.slight, Loss{Reason: "it cannot be told from another file that has had its name"}, false)
	}
	if r.Forgot || r.Forgetful || r.SoleClient {
		r.Losses = append(r.Losses, r.slight...)
	}
	return r.Report, nil
}

// Forget drops what the daemons of one outage have shown.
func (t *Tree) Forget() {
	for _, o := range t.objects {
		if o.content != nil {
			o.content.progress = progress{}
		}
	}
}

// emptied reports whether all the witnesses that no change can have removed are gone, as from an
// archive that was cut to nothing.
func (r *repair) emptied() bool {
	gone := false
	for _, o := range r.witnesses {
		if e := o.trail[0]; o.alive() && !o.seen && !e.changed && !o.mayBeEmptied() {
			if r.top.children[e.name] != nil {
				return false
			}
			gone = true
		}
	}
	ours := slices.ContainsFunc(r.root.sortedEntries(), func(e *entry) bool { return e.now != nil && !e.now.doubted && e.claims() })
	return gone && (r.SoleClient || ours && len(r.top.children) == 0)
}

// mayBeEmptied reports whether anything old may have left a folder. On an object store, a folder
// goes with its last file.
func (o *object) mayBeEmptied() bool {
	for _, e := range o.entries {
		if slices.ContainsFunc(e.past, func(inner *object) bool {
			return inner.old && (e.changed || inner.doubted || inner.released || inner.seen && !inner.modified() || inner.mayBeEmptied())
		}) {
			return true
		}
	}
	return false
}

func (r *repair) repaired(e *entry, o *object) {
	loss := Loss{Path: e.path()}
	if o.alive() && o.content != nil && o.content.written > 0 {
		loss.Content = o.content
	}
	r.Repaired, r.Forgot = append(r.Repaired, loss), r.Forgot || !e.doubted()
}

func (e *entry) doubted() bool {
	return slices.ContainsFunc(e.past, func(o *object) bool { return o.doubted }) || len(e.folder.homes) > 0 && e.folder.homes[0].doubted()
}

// lose gives up on a name and what lies under it. It passes on an error that ends the repair.
func (r *repair) lose(e *entry, reason string, cause error) error {
	if cause != nil && !refused(cause) {
		return cause
	} else if cause != nil {
		reason += ": " + cause.Error()
	}
	r.strand(e)
	for _, loss := range e.appendLosses(nil, Loss{Reason: reason, Err: cause}, cause != nil) {
		if loss.Content != nil || cause != nil || r.find(loss.Path).content != nil && r.find(loss.Path).content.changed {
			r.Losses = append(r.Losses, loss)
		} else {
			r.slight = append(r.slight, loss)
		}
	}
	return nil
}

func (r *repair) strand(e *entry) {
	if e.now != nil {
		r.stranded[e.now] = true
		for _, inner := range e.now.entries {
			r.strand(inner)
		}
	}
}

const (
	strangeReason = "the store has something there that is neither ours nor what was there before"
	noRoomReason  = "the journal had no room for its writes"
)

// placeAll gives each name in a folder its object, and then does the same for the folders in it.
func (r *repair) placeAll(folder *object, at *sighting) error {
	for _, e := range folder.sortedEntries() {
		if e.now == nil || !e.now.alive() {
			continue
		}
		there, err := r.place(e, at)
		if err != nil {
			if err := r.lose(e, "the daemon would not put it back", err); err != nil {
				return err
			}
		} else if there != nil {
			there.home, there.owner, r.settled = e, e.now, append(r.settled, there)
			if e.now.want.isFolder() {
				if err := r.placeAll(e.now, there); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// place returns the sighting that has a name in the end, or nil if its object is not there.
func (r *repair) place(e *entry, folder *sighting) (*sighting, error) {
	o, there := e.now, folder.children[e.name]
	r.store.ActAs(o.by)
	switch {
	case there == nil:
	case there.err != nil && !e.claims():
		return nil, nil
	case there.err != nil && (o.old || !r.SoleClient):
		return nil, there.err
	case there.err != nil:
	case o.want.isFolder() && !o.old && there.attr.isFolder() && r.isAnother(o, there) && !there.precious:
		there.owner = there.candidates()[slices.IndexFunc(there.candidates(), func(other *object) bool { return other.seen })]
	case there.owner == o && r.isAlias(there):
	case there.owner == o && r.isCopy(there):
		there.precious = false
	case there.owner == o && (there.precious || !r.hasPreciousElsewhere(o)),
		o.want.isFolder() && there.attr.isFolder() && !there.precious && !r.hasPreciousElsewhere(o) && !o.moved():
		return there, nil
	case there.stranger() && !there.precious && !r.SoleClient:
		return nil, r.lose(e, strangeReason, nil)
	}
	spare := slices.IndexFunc(r.found[o], func(at *sighting) bool {
		return at.home == nil && at.owner == o && at.finding.Verdict <= Behind && !r.isCopy(at) && !r.isAlias(at)
	})
	if spare >= 0 && (r.found[o][spare].isHomeOf(o) && len(o.homes) > 1) {
		spare = -1
	}
	twin := slices.IndexFunc(r.found[o], func(at *sighting) bool {
		return at.owner == o && !at.attr.isFolder() && at.finding.Verdict <= Behind && !r.isAlias(at)
	})
	if placed := r.placed(o); placed >= 0 {
		twin = placed
	}
	if spare < 0 && twin < 0 {
		if reason := r.cannotMake(e, folder); reason != "" {
			if o.doomed || !e.claims() {
				return nil, nil
			}
			return nil, r.lose(e, reason, nil)
		}
	}
	if err := r.makeWay(there, o); err != nil {
		return nil, err
	}
	if o.want.isFolder() && spare < 0 {
		attr := o.want
		if !o.seen && o.old {
			attr.Mode |= 0o755
		}
		r.Folders, r.Forgot = append(r.Folders, Change{Kind: Made, Path: e.path(), Attr: attr, By: o.by, At: o.changedAt}), r.Forgot || !e.doubted()
	} else {
		r.repaired(e, o)
	}
	if spare >= 0 {
		return r.bringHome(e, r.found[o][spare], folder)
	}
	return r.build(e, folder, twin)
}

// placed returns the index of an object's first sighting that has its name, or -1.
func (r *repair) placed(o *object) int {
	return slices.IndexFunc(r.found[o], func(at *sighting) bool { return at.home != nil && at.finding.Verdict <= Behind })
}

// isCopy reports whether a sighting is another file than the one that already has a name of its
// owner, however alike the two are.
func (r *repair) isCopy(at *sighting) bool {
	o, placed := at.owner, r.placed(at.owner)
	if placed < 0 || at.stranger() {
		return false
	}
	first := r.found[o][placed]
	if o.showsLinks&SameIno != 0 {
		return first.fresh || at.attr.Ino != first.attr.Ino
	}
	return first.fresh || o.showsLinks&LinkCount != 0 && min(at.attr.Links, first.attr.Links) < 2
}

// isAlias reports whether a new file's sighting is also that of another object that is still wanted.
// A daemon that renames by linking leaves such a one, and a change to either would change both.
func (r *repair) isAlias(at *sighting) bool {
	if o := at.owner; at.stranger() || o.old || o.content == nil || !o.content.Whole() {
		return false
	}
	return slices.ContainsFunc(r.byIno[at.attr.Ino], func(other *sighting) bool {
		return other.owner != nil && other.owner != at.owner && other.owner.alive() && other.parent.children[other.name] == other
	})
}

func (r *repair) hasPreciousElsewhere(o *object) bool {
	return len(o.homes) == 1 && slices.ContainsFunc(r.found[o], func(at *sighting) bool { return at.precious })
}

// cannotMake says why an object that is nowhere in the store must not be made again.
func (r *repair) cannotMake(e *entry, folder *sighting) string {
	switch o := e.now; {
	case !folder.fresh && folder.children[e.name] == nil && r.byAnother(folder.attr.Mtime, e.folder.writtenAt):
		return "another client seems to have removed it"
	case o.content != nil && o.content.incomplete:
		return noRoomReason
	case !o.old, o.content != nil && o.content.changed && o.content.Whole() && r.SoleClient:
		return ""
	case o.want.isFolder() && !o.moved() && o.holdsNew() && !r.SoleClient:
		return "" // on an object store, a folder goes with its last file
	}
	return "it is gone from the store, and the journal has only the changes to it"
}

func (o *object) holdsNew() bool {
	for _, e := range o.entries {
		if e.now != nil && (e.changed || e.now.holdsNew()) {
			return true
		}
	}
	return false
}

// makeWay moves aside what has a name, unless it can simply be replaced.
func (r *repair) makeWay(there *sighting, o *object) error {
	if there == nil || !there.precious && !there.attr.isFolder() && !o.want.isFolder() && there.err == nil {
		return nil
	}
	if there.owner == nil { // only a sole client comes here
		if there.attr.isFolder() {
			return unix.EEXIST
		}
		return r.remove(there)
	}
	return r.move(there, there.parent, r.spareName(there.parent, there.owner))
}

// spareName returns a free name in a folder at which a later survey looks for an object.
func (r *repair) spareName(folder *sighting, o *object) string {
	name := r.SparePrefix + strconv.Itoa(r.entries)
	r.Record(Change{Kind: Parked, Name: name, Offset: uint64(folder.owner.number), Length: uint64(o.number)})
	return name
}

func (r *repair) move(at, folder *sighting, name string) error {
	err := r.inFolders(func() error { return r.store.Rename(at.parent.node, at.name, folder.node, name) }, at.parent, folder)
	if err == nil {
		delete(at.parent.children, at.name)
		r.put(at, folder, name)
	}
	return err
}

// put notes that a sighting has a name, in place of any other.
func (r *repair) put(at, folder *sighting, name string) {
	if replaced := folder.children[name]; replaced != nil {
		replaced.owner = nil
	}
	at.parent, at.name, folder.children[name] = folder, name, at
}

// inFolders changes names in folders. If their modes forbid that by now, the owner gets the
// right until their attributes are set.
func (r *repair) inFolders(change func() error, folders ...*sighting) error {
	for _, folder := range folders {
		r.wrote[folder] = true
	}
	return withRights(r.store, change, folders...)
}

func withRights(store Store, attempt func() error, subjects ...*sighting) error {
	err := attempt()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	for _, at := range subjects {
		if wider := widened(at.attr); wider != at.attr && at.owner != nil && (at.owner.seen || !at.owner.old) {
			if err := store.SetAttr(at.node, Mode, wider); err != nil {
				return err
			}
			at.attr = wider
		}
	}
	return attempt()
}

func widened(attr Attr) Attr {
	if attr.Mode |= unix.S_IRUSR | unix.S_IWUSR; attr.isFolder() {
		attr.Mode |= unix.S_IXUSR
	}
	return attr
}
