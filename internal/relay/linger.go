package relay

import (
	"time"

	"github.com/belay-storage/belay/internal/relay/state"
)

// A daemon that uploads after the close has the only copy in its cache until then,
// and a kill at the wrong moment can make it drop that copy. So the journal of a
// closed file lingers for Traits.Linger, as long as it takes nobody else's room.

// settled reports whether all of a file's journal is from before its last close.
func settled(file *state.File) bool { return file.ClosedAt != 0 && file.Closed == file.Tail }

// lingers reports whether to keep the journal of a file that nothing has open.
func (t *task) lingers(f state.FileRef) bool {
	file := t.st.Files.At(f)
	if _, spill := t.st.Journal.Usage(); spill > 0 || file.Flags&(state.Unprotected|state.Hidden) != 0 || t.drain != notAsked {
		return false
	}
	if !settled(file) {
		t.st.Files.Edit(f)
		file.Closed, file.ClosedAt = file.Tail, int64(t.now)
	}
	t.s.lingering = t.s.lingering || t.s.Traits.Linger > 0
	return t.worthKeeping(file)
}

func (r *Relay) worthKeeping(file *state.File) bool {
	// Each new daemon starts its wait before uploading afresh.
	since := max(time.Duration(file.ClosedAt), r.session.readyAt)
	return r.st.Nodes.At(file.Node).Link != 0 && r.now-since < r.session.Traits.Linger
}

// endLingering drops the lingering journals that are due, or all of them.
func (r *Relay) endLingering(all bool) {
	s := r.session
	if !r.serving() || !s.lingering {
		return
	}
	s.lingering = false
	for f := range r.st.Files.All() {
		file := r.st.Files.At(f)
		switch {
		case file.ClosedAt == 0:
		case file.Epoch != r.st.Mount.Epoch, !all && (file.Handles != 0 || r.worthKeeping(file)):
			s.lingering = s.lingering || file.Handles == 0 || all
		case settled(file):
			r.clean(f)
			r.spawnRetire(file.Node)
		case file.Closed.Changes > file.Head.Changes:
			r.dropBefore(f, file.Closed)
		}
		r.st.Commit()
	}
}

// makeRoom gives the room of lingering journals to a write that would otherwise spill.
func (t *task) makeRoom(bytes uint64) {
	if t.s.Traits.Linger > 0 && !t.st.Journal.FitsInMemory(int(bytes)+state.ChunkSize) && t.s.crowdedAt != t.nextTick {
		t.s.crowdedAt, t.s.lingering = t.nextTick, true
		t.endLingering(true)
	}
}

// dropSuperseded drops a lingering journal whose file was removed, or has been
// written since by someone else.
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
	if nanoseconds(attr.Mtime, attr.MtimeNsec) <= file.WrittenAt+int64(storeClockSlack) {
		return nil
	}
	t.clean(node.File)
	return nil
}
