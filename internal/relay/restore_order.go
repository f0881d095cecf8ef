package relay

import (
	"errors"
	"slices"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// After a restart, most open files need nothing but to be opened again, and no other file depends on
// that. If there are many, the relay serves first and opens them meanwhile. A call that needs one
// of them restores it by itself.

// fewFiles is how many open files are not worth that: the sooner each is open, the less time
// another client has to replace it.
const fewFiles = 64

// openFiles returns those to restore before any call is served, and the others, pinned.
func (t *task) openFiles() (first, later []state.NodeRef) {
	for f := range t.st.Files.All() {
		if n := t.st.Files.At(f).Node; t.st.Files.Len() <= fewFiles || t.cannotWait(f) {
			first = append(first, n)
		} else if !t.restored(n) {
			t.pin(n)
			later = append(later, n)
		}
	}
	return first, later
}

// cannotWait reports whether restoring a file changes the store or takes a lock, or whether
// the file could change meanwhile: through another name, or by its upload.
func (t *task) cannotWait(f state.FileRef) bool {
	file := t.st.Files.At(f)
	node := t.st.Nodes.At(file.Node)
	if file.Flags != 0 || file.Locks != 0 || node.Flags&state.Shared != 0 || node.Flags&state.Written != 0 && t.s.Traits.Linger != 0 {
		return true
	}
	for h := range t.st.HandlesOf(f) {
		if _, takenOver := t.s.takenOver[h]; takenOver || t.streamOf(h) != nil {
			return true
		}
	}
	return false
}

func (t *task) restorePatiently(n state.NodeRef) {
	if err := t.persist(func() error { return t.restore(n) }); err != nil && !errors.Is(err, errSevered) {
		t.config.Log.Warn("cannot restore an open file yet; its writes are kept, and its next use tries again", "file", t.st.Path(n), "error", err)
	}
}

func (t *task) restoreWhileServing(files []state.NodeRef) {
	t.s.restoring = true
	t.together(len(files), func(worker *task, i int) {
		if !worker.s.dismissed && worker.drain == notAsked {
			worker.restorePatiently(files[i])
		}
	})
	if t.s.restoring = false; len(files) > 0 {
		t.scheduler.wakeSleepers()
	}
}

// awaitFilesBelow holds a change to a folder back until the open files are restored. A new mode could
// put those in it out of reach, and a rename in an object store makes copies of them.
func (t *task) awaitFilesBelow(n state.NodeRef) error {
	for t.s.restoring && t.changesFolder(n) {
		if err := t.sleep(); err != nil {
			return err
		}
	}
	return nil
}

func (t *task) changesFolder(n state.NodeRef) bool {
	q := t.req
	if q.renames() {
		return slices.ContainsFunc(t.placesOf(q), func(p state.Place) bool {
			child := t.st.Child(p)
			return child != 0 && t.st.Nodes.At(child).IsDir()
		})
	}
	return t.st.Nodes.At(n).IsDir() && (q.Op == wire.OpSetattr || q.Op == wire.OpSetxattr || q.Op == wire.OpRemovexattr)
}
