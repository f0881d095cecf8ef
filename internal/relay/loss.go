package relay

import (
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A path whose acknowledged changes the store lacks is lost. It stays so, and gives EIO when it is
// opened, until it is replaced or removed, or a person acknowledges the loss.

// lossNote is the first byte of a record in the state's list of losses. A text follows it.
type lossNote byte

const (
	noteLost    lossNote = '+' // the text is a path
	noteFound   lossNote = '-' // likewise
	noteDamaged lossNote = '!' // the text is the reason, or empty once it is acknowledged
	noteRescued lossNote = 'r' // the text is the rescue folder
)

// losses is what the state's list comes to.
type losses struct {
	paths          map[string]bool
	damage, rescue string
}

func (l *losses) apply(note lossNote, text string) {
	switch note {
	case noteLost:
		l.paths[text] = true
	case noteFound:
		delete(l.paths, text)
	case noteDamaged:
		l.damage = text
	case noteRescued:
		l.rescue = text
	}
}

func (r *Relay) loadLosses() error {
	r.losses = losses{paths: map[string]bool{}}
	for reader := r.st.Listings.Read(&r.st.Mount.Losses); ; {
		record, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.losses.apply(lossNote(record[0]), string(record[1:]))
	}
}

func (r *Relay) noteLoss(note lossNote, text string) {
	r.losses.apply(note, text)
	delete(r.replacing, text)
	r.risk.changed = true
	list := &r.st.Mount.Losses
	if len(r.losses.paths) == 0 && r.losses.damage == "" && note != noteRescued {
		r.losses.rescue = ""
		r.st.Listings.Trim(list, list.Tail)
	} else if err := r.st.Listings.Append(list, append([]byte{byte(note)}, text...)); err != nil {
		r.config.Log.Error("cannot record a loss for the next relay", "file", text, "error", err)
	}
	r.st.NeedVersion()
}

// markLost is loud about a path.
func (r *Relay) markLost(path, reason string) {
	r.config.Log.Error("acknowledged changes to a file are lost; opening it gives EIO until it is replaced, removed or acknowledged",
		"file", path, "reason", reason, "rescue", r.losses.rescue)
	if !r.losses.paths[path] {
		r.noteLoss(noteLost, path)
	}
}

// markDamaged stops all changes to the store.
func (r *Relay) markDamaged(reason string) {
	if r.losses.damage == "" {
		r.config.Log.Error("the store seems damaged, so changes fail with EROFS; unmount and check it", "reason", reason)
		r.noteLoss(noteDamaged, reason)
	}
}

// suspectDamage hears that the task's request fails with EIO. If that is about a name, after a crash of a
// daemon that has its store to itself, it is damage in a part which the history has no claim on.
func (t *task) suspectDamage() {
	q := t.req
	aboutName := q.changesNames() || slices.Contains([]wire.Op{wire.OpLookup, wire.OpGetattr, wire.OpReaddir, wire.OpReaddirplus}, q.Op)
	if n := t.st.Nodes.Find(q.Node); aboutName && n != 0 && t.crashed && t.s.Traits.SoleClient && len(t.losses.paths) == 0 {
		t.markDamaged("since a crash, the daemon fails calls on " + path.Join(".", t.st.Path(n), q.Name))
	}
}

// isLost reports whether a node has a name that is lost.
func (r *Relay) isLost(n state.NodeRef) bool {
	if len(r.losses.paths) == 0 {
		return false
	}
	for l := r.st.Nodes.At(n).Link; l != 0; l = r.st.Links.At(l).Next {
		if r.isLostAt(r.st.Place(l)) {
			return true
		}
	}
	return false
}

func (r *Relay) isLostAt(p state.Place) bool {
	return len(r.losses.paths) != 0 && r.losses.paths[r.st.PathAt(p)]
}

// lostUnder returns the lost paths that are the given one or lie under it.
func (r *Relay) lostUnder(top string) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.losses.paths)), func(path string) bool {
		return top != "." && path != top && !strings.HasPrefix(path, top+"/")
	})
}

// replacedAt ends the loss of a name that an application has made anew or emptied.
func (r *Relay) replacedAt(p state.Place) {
	if r.isLostAt(p) {
		r.noteLoss(noteFound, r.st.PathAt(p))
	}
}

// removedAt ends the losses at and under a name that an application has removed.
func (r *Relay) removedAt(p state.Place) {
	if len(r.losses.paths) != 0 {
		r.acknowledge([]string{r.st.PathAt(p)})
	}
}

// moveLosses lets losses follow a rename, which ends those that it replaces.
func (r *Relay) moveLosses(from, to state.Place, exchange bool) {
	if len(r.losses.paths) == 0 {
		return
	}
	source, target := r.st.PathAt(from), r.st.PathAt(to)
	var moved []string
	for _, path := range r.lostUnder(source) {
		moved = append(moved, target+path[len(source):])
	}
	if exchange {
		for _, path := range r.lostUnder(target) {
			moved = append(moved, source+path[len(target):])
		}
	}
	ended := append(r.lostUnder(source), r.lostUnder(target)...)
	for _, path := range moved {
		r.noteLoss(noteLost, path)
	}
	for _, path := range ended {
		if !slices.Contains(moved, path) {
			r.noteLoss(noteFound, path)
		}
	}
}

func (r *Relay) acknowledge(paths []string) (count int) {
	for _, top := range paths {
		for _, path := range r.lostUnder(top) {
			r.noteLoss(noteFound, path)
			count++
		}
		if top == "." && r.losses.damage != "" {
			r.noteLoss(noteDamaged, "")
		}
	}
	return count
}

// A lost file that the store lacks altogether would give ENOENT, as if it had never been written.
// So a lookup finds a placeholder, which cannot be opened, and can be replaced or removed.

func (r *Relay) isPlaceholder(n state.NodeRef) bool {
	return n != 0 && r.st.Nodes.At(n).Flags&state.Placeholder != 0
}

// answerWithPlaceholder serves a LOOKUP of a lost name that the daemon does not have.
func (t *task) answerWithPlaceholder(p state.Place) error {
	n := t.st.Child(p)
	if !t.isPlaceholder(n) {
		if t.st.Crowded() {
			return unix.ENOMEM
		}
		t.dropName(p)
		n = t.st.AddNode(t.madeUpIno(), unix.S_IFREG)
		t.st.Flag(n, state.Placeholder, 0)
		t.st.AddLink(p, n)
	}
	t.pin(n)
	t.answer(wire.Encode(t.hand(n, wire.EntryOut{Attr: t.placeholderAttr(n)})))
	return nil
}

func (t *task) placeholderAttr(n state.NodeRef) wire.Attr {
	return wire.Attr{Ino: t.st.Nodes.At(n).Ino, Mode: unix.S_IFREG | 0o666, Nlink: 1, UID: t.who.UID, GID: t.who.GID}
}

// servePlaceholder serves any request about a placeholder. ESTALE has the kernel look the name up
// again, and then make the file.
func (t *task) servePlaceholder(n state.NodeRef) error {
	switch q := t.req; {
	case !t.isLost(n):
		return unix.ESTALE
	case q.Op == wire.OpGetattr:
		t.answerAsIs(wire.Encode(wire.AttrOut{Attr: t.placeholderAttr(n)}))
		return nil
	case q.Op == wire.OpOpen && t.replaces(wire.Get[wire.OpenIn](q.Body).Flags):
		t.replacing[t.st.Path(n)] = q.PID
		return unix.ESTALE
	case q.Op == wire.OpGetxattr:
		return unix.ENODATA
	}
	return unix.EIO
}

// replaces reports whether an open may be the start of writing a file anew. Unless the daemon
// truncates as it opens, the kernel does not show O_TRUNC.
func (r *Relay) replaces(flags uint32) bool {
	if r.opensTruncate() {
		return flags&unix.O_TRUNC != 0
	}
	return flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_WRONLY
}

// needsPlaceholder reports whether a name that the daemon lacks is to look as if it were there.
func (t *task) needsPlaceholder(p state.Place) bool {
	if !t.isLostAt(p) {
		return false
	}
	path := t.st.PathAt(p)
	if pid, ok := t.replacing[path]; ok && pid == t.req.PID {
		return false
	}
	return len(t.lostUnder(path)) == 1 // a folder is left free to be made again
}

// emptied ends the loss of a file that an application has truncated to nothing.
func (r *Relay) emptied(n state.NodeRef) {
	if !r.isLost(n) {
		return
	}
	for l := r.st.Nodes.At(n).Link; l != 0; l = r.st.Links.At(l).Next {
		r.replacedAt(r.st.Place(l))
	}
}

func (r *Relay) madeUpIno() uint64 {
	count := &r.st.Mount.Inodes
	shm.Set(r.st.Arena, count, *count+1)
	return firstMadeUpIno + *count
}

// changesStore reports whether a request may change the store.
func changesStore(msg *message) bool {
	switch msg.Op {
	case wire.OpWrite, wire.OpSetattr, wire.OpFallocate, wire.OpSetxattr, wire.OpRemovexattr, wire.OpCopyRange, wire.OpCopyRange64,
		wire.OpMknod, wire.OpMkdir, wire.OpSymlink, wire.OpLink, wire.OpCreate, wire.OpTmpfile,
		wire.OpUnlink, wire.OpRmdir, wire.OpRename, wire.OpRename2:
		return true
	case wire.OpOpen:
		return wire.Get[wire.OpenIn](msg.Body).Flags&(unix.O_ACCMODE|unix.O_TRUNC) != unix.O_RDONLY
	default:
		return false
	}
}

// abandon gives up on all that the journal holds.
func (r *Relay) abandon() {
	const reason = "the mount ended before the daemon had stored them"
	for f := range r.st.Files.All() {
		if file := r.st.Files.At(f); file.Flags&state.Dirty != 0 && !r.leftToCache(file) {
			r.lose(f, reason)
		}
	}
	if r.history.tree.Size().Changes > r.checkpoint.unstorable {
		for _, loss := range r.history.tree.Everything(reason) {
			r.loseFromHistory(loss)
		}
	}
	if r.scheduler.busy == 0 { // a task may be reading it
		r.dropHistory()
	}
}
