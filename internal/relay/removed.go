package relay

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A daemon that removes names in the background can take one in again as it fills a cold cache from
// the store, and each restart makes its cache cold. It then shows a file that cannot be read. That
// looks like another client's new file, so nothing is removed: the daemon is restarted cleanly, and
// the next one, which shows what the store has, gets the call again.

// coldFor is how long after its start a daemon is doubted.
const coldFor = time.Minute

func (t *task) mayShowRemoved() bool {
	return t.keepsHistory() && !t.s.Traits.SoleClient && !t.s.believed && t.now-t.s.readyAt < coldFor && t.unproven()
}

// doubtRemoved returns errSevered if a name that the daemon has shown in a folder has cost it a restart.
func (t *task) doubtRemoved(folder state.NodeRef, shown ...wire.Dirent) error {
	if !t.mayShowRemoved() {
		return nil
	}
	removed := func(d wire.Dirent) bool {
		return t.history.tree.Removed(t.st.PathAt(state.Place{Parent: folder, Name: d.Name}))
	}
	if !slices.ContainsFunc(shown, removed) || !t.considerCheckpoint(true) {
		return nil
	}
	t.checkpoint.doubting = true
	return t.awaitCheckpoint()
}

// doubtNotEmpty is doubtRemoved for a folder that an RMDIR has failed on.
func (t *task) doubtNotEmpty(folder state.NodeRef) error {
	const most = 1000
	if folder == 0 || !t.mayShowRemoved() || !t.st.Bound(folder) {
		return nil
	}
	entries, err := t.entriesIn(t.st.DaemonID(folder), most)
	if err != nil {
		return unlessSevered(err)
	}
	return t.doubtRemoved(folder, entries...)
}
