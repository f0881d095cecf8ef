package history

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Conditions are the circumstances of a repair.
type Conditions struct {
	Source Source
	// Record adds a change to the history, and applies it to the Tree.
	Record func(Change)
	// SparePrefix starts the names that a repair uses for a moment.
	SparePrefix string
	// Fresh says that nothing has been written to this daemon, so that what it shows is stored.
	Fresh bool
	// Quick says that the last daemon had its chance to store everything, so that the size and
	// the last block of a file that was only appended to are proof enough.
	Quick bool
	// StableInodes says that inode numbers are the store's own.
	StableInodes bool
	// SoleClient says that nothing in the store is another client's work.
	SoleClient bool
	// Forgetful says that the daemon has lost changes before.
	Forgetful bool
	// Born is when the mount was made, and Started when this daemon was, in nanoseconds since 1970.
	Born, Started int64
	// QuietSince is a time after which the last daemon did not touch the store, or zero. It is
	// given only if the store's times can be trusted.
	QuietSince int64
}

// byAnother reports whether the store's stamp on something is too late to be from our change.
func (c *Conditions) byAnother(stamp, changedAt int64) bool {
	const longestDelay = int64(time.Minute)
	return c.QuietSince != 0 && stamp > min(c.QuietSince, changedAt+longestDelay) && stamp < c.Started-int64(clockTick)
}

// clockTick is how far the kernel's stamps can lag behind its clock.
const clockTick = 10 * time.Millisecond

// sameTime allows for a store that keeps only whole seconds, or even ones.
func sameTime(shown, want int64) bool {
	for _, grain := range [...]time.Duration{time.Microsecond, time.Millisecond, 2 * time.Second} {
		if shown%int64(min(grain, time.Second)) == 0 && time.Duration(shown-want).Abs() < grain {
			return true
		}
	}
	return shown == want
}

// untouched reports whether an old object has the size and the time that it had.
func (s *survey) untouched(o *object, attr Attr) bool {
	// A daemon with no times to report gives the time of day, or of its start.
	timeless := !s.StableInodes && s.Started != 0 && o.before.Mtime >= s.Born-int64(time.Second) && attr.Mtime >= s.Started-int64(time.Second)
	return !o.seen || attr.Size == o.before.Size && (attr.Mtime == o.before.Mtime || timeless || o.retimed)
}

// identify says which object each sighting is.
func (s *survey) identify() error {
	s.found = map[*object][]*sighting{s.root: {s.top}}
	if err := s.findMoved(true); err != nil {
		return err
	}
	for _, at := range s.all {
		at.entries = slices.DeleteFunc(at.entries, func(e *entry) bool { return !slices.Contains(at.parent.folders, e.folder) })
		at.seenCandidates = nil
		if at.err == nil && at.attr.isFolder() {
			s.identifyFolder(at)
		}
	}
	if err := s.tellLookalikesApart(); err != nil {
		return err
	}
	if err := s.findMoved(false); err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(s.all), func(at *sighting) bool { return at.err != nil || at.attr.isFolder() })
	err := s.store.Each(len(rest), func(store Store, i int) error {
		rest[i].err = s.identifyFile(store, rest[i])
		return unlessRefused(rest[i].err)
	})
	for _, home := range []bool{true, false} {
		for _, at := range rest {
			if at.owner != nil && (at.expected() == at.owner) == home && !slices.Contains(s.found[at.owner], at) {
				s.claim(at.owner, at)
			}
		}
	}
	return err
}

func (s *survey) claim(o *object, at *sighting) {
	at.owner, at.precious = o, o.old && o.alive() && len(s.found[o]) == 0
	s.found[o] = append(s.found[o], at)
}

// moved reports whether an old object is still wanted, and at none of the names that it began with.
func (o *object) moved() bool {
	return o.old && o.number != 0 && o.alive() && !slices.ContainsFunc(o.homes, func(e *entry) bool { return !e.changed })
}

// findMoved finds the old folders, or the other old objects, that were renamed. The history lacks
// their contents, so they go first, and each that has only one place left rules it out for the rest.
func (s *survey) findMoved(folders bool) error {
	err := s.findAmong(func(o *object) bool { return o.want.isFolder() == folders && o.moved() && !o.doomed })
	if err != nil {
		return err
	}
	return s.findAmong(func(o *object) bool { return o.want.isFolder() == folders && o.moved() && o.doomed })
}

func (s *survey) findAmong(sought func(*object) bool) error {
	options := map[*object][]*sighting{}
	var pending []*object
	for _, at := range s.all {
		if at.err != nil {
			continue
		}
		for _, o := range at.candidates() {
			if sought(o) && s.couldBe(o, at) {
				if options[o] == nil {
					pending = append(pending, o)
				}
				options[o] = append(options[o], at)
			}
		}
	}
	for thorough := false; len(pending) > 0; {
		var failure error
		before := len(pending)
		pending = slices.DeleteFunc(pending, func(o *object) bool {
			options[o] = slices.DeleteFunc(options[o], func(at *sighting) bool { return at.owner != nil })
			if thorough && failure == nil {
				options[o], failure = s.likeliest(o, options[o])
			}
			if len(options[o]) == 1 {
				s.claim(o, options[o][0])
			}
			return len(options[o]) <= 1
		})
		switch {
		case failure != nil:
			return failure
		case len(pending) < before:
		case !thorough:
			thorough = true
		default:
			s.settleTie(pending[0], options[pending[0]])
			pending = pending[1:]
		}
	}
	return nil
}

// couldBe reports whether a sighting's attributes suit an old object. An object store renames by
// copying, which gives a file a new time.
func (s *survey) couldBe(o *object, at *sighting) bool {
	switch {
	case !o.seen:
		return true
	case s.isAnother(o, at):
		return false
	case o.want.isFolder(), s.untouched(o, at.attr):
		return true
	case o.content != nil && (o.content.changed || o.content.touchedOld || o.content.least < o.before.Size):
		return at.attr.Size >= o.content.least && at.attr.Size <= o.content.most
	}
	copied := at.attr.Mtime%int64(time.Millisecond) == 0 && at.attr.Mtime > o.before.Mtime
	return copied && at.attr.Size == o.before.Size && (o.trail[0].now == o || !slices.Contains(at.entries, o.trail[0]))
}

// isAnother reports whether a sighting has just the size and time of some other old object.
func (s *survey) isAnother(o *object, at *sighting) bool {
	exactly := func(other *object) bool {
		return other.seen && at.attr.Size == other.before.Size && at.attr.Mtime == other.before.Mtime
	}
	telling := o.old || at.attr.Mtime%int64(time.Millisecond) != 0 && (o.content == nil || o.content.Whole())
	return telling && at.hasBytesOf != o && !exactly(o) && (o.set&Mtime == 0 || at.attr.Mtime != o.want.Mtime) && slices.ContainsFunc(at.seen(), exactly)
}

// tellLookalikesApart is for a store with coarse times, where a file can have just the size and time of
// the one that it has replaced. If the history has all its bytes, those decide.
func (s *survey) tellLookalikesApart() error {
	for _, at := range s.all {
		o := at.expected()
		if at.err != nil || !at.attr.isFile() || o == nil || !o.old || o.content == nil || !o.content.Whole() || !s.isAnother(o, at) ||
			slices.ContainsFunc(at.candidates(), func(other *object) bool { return other != o && other.alive() }) {
			continue
		}
		finding, err := s.compare(s.store, o, at)
		if unlessRefused(err) != nil {
			return err
		}
		if err == nil && finding.Verdict == Same {
			at.hasBytesOf = o
		}
	}
	return nil
}

// likeliest narrows the places of an old object by each piece of evidence that leaves any.
func (s *survey) likeliest(o *object, options []*sighting) (_ []*sighting, failure error) {
	for _, suits := range []func(*sighting) (bool, error){
		func(at *sighting) (bool, error) { return s.StableInodes && at.attr.Ino == o.before.Ino, nil },
		func(at *sighting) (bool, error) { return s.onlyExplanation(o, at) },
		func(at *sighting) (bool, error) {
			return at.attr.Mtime == o.before.Mtime && o.writtenAt == 0, nil
		},
		func(at *sighting) (bool, error) {
			if o.content != nil && o.content.changed {
				finding, err := s.compare(s.store, o, at)
				return finding.Verdict <= Behind, err
			} else if !o.sampled {
				return false, nil
			}
			sum, err := Sample(s.store, at.node, at.attr.isFolder())
			return sum == o.sum, err
		},
	} {
		if len(options) < 2 {
			break
		}
		left := slices.DeleteFunc(slices.Clone(options), func(at *sighting) bool {
			suited, err := suits(at)
			failure = errors.Join(failure, unlessRefused(err))
			return !suited || err != nil
		})
		if len(left) > 0 {
			options = left
		}
	}
	return options, failure
}

func (s *survey) onlyExplanation(o *object, at *sighting) (bool, error) {
	for _, other := range at.candidates() {
		if other != o && (!other.moved() || len(s.found[other]) == 0) {
			if finding, err := s.judge(s.store, other, at); err != nil || finding.Verdict <= Behind {
				return false, err
			}
		}
	}
	return true, nil
}

// settleTie puts an object that could be in several places where it belongs. That is a guess if
// another old object could be there too, unless the two are alike in every byte.
func (s *survey) settleTie(o *object, options []*sighting) {
	at := options[max(0, slices.IndexFunc(options, func(at *sighting) bool { return at.isHomeOf(o) }))]
	s.claim(o, at)
	rival := slices.ContainsFunc(at.candidates(), func(other *object) bool {
		alike := o.content != nil && o.sampled && other.sampled && o.sum == other.sum && o.before.Size <= sampleSize
		return other != o && other.moved() && len(s.found[other]) == 0 && s.couldBe(other, at) && !alike
	})
	if rival && !s.Quick {
		s.twins = append(s.twins, o)
	}
}

// identifyFolder picks a folder's owner, and the objects whose names may be in it.
func (s *survey) identifyFolder(at *sighting) {
	candidates := at.candidates()
	if at.owner != nil {
		at.folders = slices.DeleteFunc(candidates, func(o *object) bool { return o != at.owner && o.moved() })
		if !slices.Contains(at.folders, at.owner) {
			at.folders = append(at.folders, at.owner)
		}
		return
	}
	// An object store renames a folder one file at a time, so part of a moved one may be left here.
	at.folders = candidates
	for _, suits := range []func(*object) bool{
		func(o *object) bool {
			return o.alive() && !o.moved() && at.isHomeOf(o) && at.parent.owner == o.homes[0].folder
		},
		func(o *object) bool { return o.alive() && !o.moved() && len(s.found[o]) == 0 && !s.homeIsTaken(o) },
		func(o *object) bool { return !o.alive() && !s.byAnother(at.attr.Mtime, o.changedAt) },
		func(o *object) bool { return !s.byAnother(at.attr.Mtime, o.changedAt) },
	} {
		if i := slices.IndexFunc(candidates, suits); i >= 0 {
			if o := candidates[i]; o.alive() && s.homeIsTaken(o) && at.parent.owner != o.homes[0].folder {
				at.owner = o // a copy, which must not pass for the one at home
			} else {
				s.claim(o, at)
			}
			return
		}
	}
}

// homeIsTaken reports whether the folder that should hold an object has something under its name.
func (s *survey) homeIsTaken(o *object) bool {
	home := o.homes[0]
	return slices.ContainsFunc(s.found[home.folder], func(folder *sighting) bool { return folder.precious && folder.children[home.name] != nil })
}

// identifyFile picks the owner of anything but a folder, and compares it.
func (s *survey) identifyFile(store Store, at *sighting) (err error) {
	if at.owner != nil {
		at.finding, err = s.judge(store, at.owner, at)
		return err
	}
	at.file = s.lazily(store, at)
	defer func() { at.file, err = nil, errors.Join(err, at.file.Close()) }()
	candidates := at.candidates()
	rank := func(o *object) int {
		return slices.Index([]bool{o.alive() && at.isHomeOf(o), o.alive(), true}, true)
	}
	expected := at.expected()
	slices.SortStableFunc(candidates, func(a, b *object) int {
		return cmp.Or(rank(a)-rank(b), int(bit(b == expected))-int(bit(a == expected)))
	})
	first := Finding{Verdict: Strange}
	for i, o := range candidates {
		store.ActAs(o.by)
		finding, err := s.judge(store, o, at)
		if err != nil {
			return err
		}
		if i == 0 {
			first = finding
		}
		// What is mended or removed must not bear another client's stamp.
		changes := finding.Verdict == Behind || rank(o) != 0
		if finding.Verdict <= Behind && (!changes || !s.byAnother(at.attr.Mtime, o.changedAt)) {
			at.owner, at.finding = o, finding
			return nil
		}
	}
	if len(candidates) == 0 || rank(candidates[0]) != 0 {
		return nil
	}
	// Nothing else explains it, so it is the file that belongs here, changed by somebody else.
	o := candidates[0]
	if first.Verdict == Behind || first.Verdict == Extended && (len(o.content.cuts) > 0 || o.content.rewritten && !o.old || o.content.written == 0 && len(candidates) > 1) {
		first.Verdict = Strange
	}
	if !o.moved() || len(s.found[o]) == 0 {
		at.owner, at.finding = o, first
	}
	return nil
}

// judge says how a sighting stands to an object that it may be.
func (s *survey) judge(store Store, o *object, at *sighting) (Finding, error) {
	verdict := func(same bool) Finding {
		if same {
			return Finding{Verdict: Same}
		}
		return Finding{Verdict: Strange}
	}
	switch {
	case s.isAnother(o, at):
		return verdict(false), nil
	case o.content != nil && (!o.old || o.content.changed):
		return s.compare(store, o, at)
	case o.content != nil && o.sampled && !o.doubted && len(at.candidates()) > 1 && s.couldBe(o, at):
		sum, err := Sample(store, at.node, false)
		return verdict(sum == o.sum), err
	case o.old:
		return verdict(s.couldBe(o, at) || o.alive() && len(at.candidates()) == 1 && at.expected() == o && (len(s.found[o]) == 0 || !anyChanged(at.entries))), nil
	case at.attr.fileType() == unix.S_IFLNK:
		target, err := store.Readlink(at.node)
		return verdict(target == o.target), err
	}
	return verdict(true), nil
}

func (s *survey) compare(store Store, o *object, at *sighting) (finding Finding, err error) {
	c := o.content
	// A size that it never had rules an object out, unless this may be it with more appended.
	if at.attr.Size > c.most && !at.isHomeOf(o) {
		return Finding{Verdict: Strange}, nil
	}
	file := at.file
	if file == nil {
		file = s.lazily(store, at)
		defer func() { err = errors.Join(err, file.Close()) }()
	}
	stored := Stored{File: file, Size: at.attr.Size, MayBeOld: o.old && s.untouched(o, at.attr)}
	alone := len(at.entries) == 1 && len(at.entries[0].past) == 1
	// A file that was changed in place can have its last change and lack an earlier one.
	if s.Quick && at.isHomeOf(o) && (c.incomplete || !o.old && !c.rewritten) {
		if same, err := c.LooksSame(s.Source, stored); same || err != nil {
			return Finding{}, err
		}
	}
	stored.Overwrite = s.SoleClient && at.isHomeOf(o) && (alone || !slices.ContainsFunc(at.candidates(), func(other *object) bool { return other.old }))
	return c.Compare(s.Source, stored, s.Fresh && len(o.homes) == 1 && at.isHomeOf(o) && len(at.entries) == 1)
}
