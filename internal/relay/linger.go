package relay

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that uploads after the close has the only copy in its cache until then, and a kill at
// the wrong moment can make it drop that copy. So the journal of a closed file lingers until the
// cache shows that the file is uploaded, or safe.

// reviewEvery is how often the cache is asked about lingering journals, while they have room.
const reviewEvery = time.Second

// settled reports whether all of a file's journal is from before its last close.
func settled(file *state.File) bool { return file.ClosedAt != 0 && file.Closed == file.Tail }

// leftToCache reports whether the daemon's cache answers for a file once the mount has ended.
func (r *Relay) leftToCache(file *state.File) bool { return settled(file) && !r.config.FleetingCache }

// lingers reports whether to keep the journal of a file that nothing has open.
func (t *task) lingers(f state.FileRef) bool {
	file := t.st.Files.At(f)
	if file.Flags&state.Hidden != 0 || t.st.Nodes.At(file.Node).Link == 0 {
		return false
	} else if t.s.Traits.Linger == 0 {
		t.releaseFolders(file.Node)
		return false
	}
	if !settled(file) {
		t.st.Files.Edit(f)
		file.Closed, file.ClosedAt = file.Tail, int64(t.now)
		if file.Flags&state.Unprotected != 0 {
			t.s.reviewAt = 0
		}
	}
	if !t.s.lingering && file.Flags&state.Unprotected == 0 {
		t.s.reviewAt = t.now + reviewEvery
	}
	t.s.lingering = true
	return true
}

// endLingering drops the lingering journals that the cache makes needless. It asks the cache when
// that is due, which in a hurry is once in each tick.
func (r *Relay) endLingering(hurry bool) {
	s := r.session
	if !r.serving() || !s.lingering || s.reviewing || (r.now < s.reviewAt && (!hurry || s.hurriedAt == r.nextTick)) {
		return
	}
	s.reviewing, s.hurriedAt, s.reviewAt = true, r.nextTick, r.now+reviewEvery
	r.spawn(func(t *task) {
		t.reviewLingering()
		s.reviewing, s.lingering = false, len(t.closedFiles()) > 0
	})
}

// makeRoom hastens the end of lingering journals, for a write that would spill.
func (t *task) makeRoom(bytes uint64) {
	if t.s.lingering && !t.st.Journal.FitsInMemory(int(bytes)+state.ChunkSize) {
		t.endLingering(true)
	}
}

// closedFile is a file with a lingering journal, as it was when the cache was asked about it.
type closedFile struct {
	node   state.NodeRef
	path   string
	closed state.Mark
	// changes differs after a rename of the file, or of a folder above it.
	changes uint32
}

func (r *Relay) closedFile(n state.NodeRef) (_ closedFile, lingers bool) {
	f := r.st.Nodes.At(n).File
	if f == 0 {
		return closedFile{}, false
	}
	file := r.st.Files.At(f)
	if file.ClosedAt == 0 || !settled(file) && (file.Closed.Changes <= file.Head.Changes || file.Flags&state.Unprotected != 0) {
		return closedFile{}, false
	}
	c := closedFile{node: n, path: r.st.Path(n), closed: file.Closed}
	for above := n; above != 0; above = r.st.Parent(above) {
		c.changes += r.st.Nodes.At(above).ChangedAt
	}
	return c, true
}

// closedFiles returns the files with lingering journals, pinned.
func (t *task) closedFiles() (files []closedFile) {
	for f := range t.st.Files.All() {
		if c, lingers := t.closedFile(t.st.Files.At(f).Node); lingers {
			t.pin(c.node)
			files = append(files, c)
		}
	}
	return files
}

func (t *task) askAbout(files []closedFile) ([]CacheReport, error) {
	if len(files) == 0 {
		return nil, nil
	}
	question := CacheQuestion{Written: true}
	for _, c := range files {
		question.Paths = append(question.Paths, []byte(c.path))
	}
	reports, err := t.askCache(question)
	for i := range reports {
		if t.config.FleetingCache && reports[i].State == CacheSafe {
			reports[i].State = CacheUnsafe
		}
	}
	return reports, err
}

func (t *task) reviewLingering() {
	files := slices.DeleteFunc(t.closedFiles(), func(c closedFile) bool { return !t.restored(c.node) })
	reports, _ := t.askAbout(files) // Without an answer, they linger on.
	renaming := slices.ContainsFunc(t.backlog(), (*request).renames)
	for i, report := range reports {
		c, lingers := t.closedFile(files[i].node)
		switch {
		case !lingers, t.s.latches[latchKey{kind: latchOpen, node: c.node}].mode == exclusive:
		case t.st.Nodes.At(c.node).Link == 0:
			t.dropLingering(c)
		case c.path != files[i].path || c.closed != files[i].closed, report.State == CacheUnsafe:
		case report.State == CacheAbsent && (renaming || c != files[i]):
			// The cache may have had it under another name.
		default:
			t.releaseFolders(c.node)
			t.dropLingering(c)
		}
	}
}

// dropLingering drops what a file's journal has from before its last close.
func (t *task) dropLingering(c closedFile) {
	if f := t.st.Nodes.At(c.node).File; !settled(t.st.Files.At(f)) {
		t.dropBefore(f, c.closed)
	} else if t.clean(f); t.serving() {
		t.spawnRetire(c.node)
	}
	t.st.Commit()
}

// reviewAfterRestart drops the lingering journals of files that the new daemon has found in its
// cache or will find in the store. The others are left for replay. It fails only if the daemon dies.
func (t *task) reviewAfterRestart() error {
	if t.s.Traits.Linger == 0 {
		return nil
	}
	t.rescueDropped()
	files := t.closedFiles()
	reports, _ := t.askAbout(files) // Without an answer, all are replayed.
	for i, report := range reports {
		c, node := files[i], t.st.Nodes.At(files[i].node)
		kept := !report.Guessed && (report.State == CacheSafe || report.State == CacheUploaded)
		if !kept && t.st.Files.At(node.File).Flags&state.Unprotected != 0 && node.Link != 0 && !t.config.FleetingCache {
			// Nothing can be replayed, and the daemon has dropped no file of this name from a cache that lasts.
			attr, err := t.probe(t.st.Place(node.Link))
			kept = err == nil && attr.Size == node.Size
		}
		if kept || node.Link == 0 {
			t.dropLingering(c)
		}
	}
	t.s.lingering = true
	if t.s.severed {
		return errSevered
	}
	return nil
}

// dropSuperseded drops a lingering journal whose file was removed through the mount. If someone else
// has written the file since, it gives the journal up, so that replay does not undo their work.
func (t *task) dropSuperseded(n state.NodeRef) error {
	node := t.st.Nodes.At(n)
	file := t.st.Files.At(node.File)
	if !settled(file) || file.Flags&state.Dirty == 0 {
		return nil
	} else if node.Link == 0 {
		t.clean(node.File)
		return nil
	}
	place := t.st.Place(node.Link)
	if err := t.remakeDirectory(place.Parent); err != nil {
		return ignoreGone(err)
	}
	attr, err := t.probe(place)
	if err != nil {
		return ignoreGone(err)
	}
	if t.isSuperseded(n, attr) {
		t.lose(node.File, "the daemon's cache lacks it, and the stored file has changed since")
	}
	return nil
}

// isSuperseded reports whether the daemon shows a file that is younger than our last write to it.
// One that is empty has nothing to undo: an upload in place leaves that when it is cut short.
func (t *task) isSuperseded(n state.NodeRef, attr wire.Attr) bool {
	file := t.st.Files.At(t.st.Nodes.At(n).File)
	mtime := nanoseconds(attr.Mtime, attr.MtimeNsec)
	// A time that lies ahead was set by an application, and says nothing of when it wrote.
	return attr.Size != 0 && mtime > file.WrittenAt+int64(storeClockSlack) && mtime <= time.Now().Add(storeClockSlack).UnixNano()
}
