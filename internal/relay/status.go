package relay

import (
	"cmp"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

func (r *Relay) status() Status {
	status := Status{
		Serving: r.serving(), GaveUp: r.gaveUp, Files: r.filesAtRisk(),
		Attached: r.session != nil && !r.session.checkpointed && !r.session.dismissed,
		Nodes:    r.st.Nodes.Len(), Handles: r.st.Handles.Len(), Requests: r.st.Requests.Len(),
	}
	if status.Attached {
		status.Silence = r.session.silence.reported()
	}
	status.JournalMemoryBytes, status.JournalSpillBytes = r.st.Journal.Usage()
	size := r.history.tree.Size()
	status.UndurableBytes, status.UndurableChanges = int64(size.Written), size.Changes-r.checkpoint.unstorable
	for f := range r.st.Files.All() {
		status.UndurableBytes += int64(r.st.Files.At(f).Tail.Bytes - r.st.Files.At(f).Head.Bytes)
	}
	status.Lost, status.Rescue, status.Damage = slices.Sorted(maps.Keys(r.losses.paths)), r.losses.rescue, r.losses.damage
	for _, q := range r.requests {
		if age := r.now - q.since; q.Op != wire.OpSetlkw && age > status.OldestRequestAge {
			status.OldestRequest, status.OldestRequestAge = q.Op.String(), age
		}
	}
	return status
}

func (r *Relay) filesAtRisk() []FileStatus {
	files := []FileStatus{}
	for f := range r.st.Files.All() {
		file := r.st.Files.At(f)
		status := FileStatus{Bytes: int64(file.Tail.Bytes - file.Head.Bytes), Protection: Protected}
		if file.Flags&state.Unprotected != 0 {
			status.Protection = Unprotected
		}
		if status.Bytes != 0 || status.Protection != Protected {
			if status.Path = r.st.Path(file.Node); !r.losses.paths[status.Path] {
				files = append(files, status)
			}
		}
	}
	const listed = 1000
	for _, file := range r.history.tree.Files(listed) {
		status := FileStatus{Path: file.Path, Bytes: int64(file.Bytes), Protection: Protected}
		if file.Incomplete {
			status.Protection = Unprotected
		}
		if !r.losses.paths[file.Path] {
			files = append(files, status)
		}
	}
	for path := range r.losses.paths {
		files = append(files, FileStatus{Path: path, Protection: Lost})
	}
	slices.SortFunc(files, func(a, b FileStatus) int { return cmp.Compare(a.Path, b.Path) })
	return files
}

// riskReport is what Config.AtRisk was last told.
type riskReport struct {
	changed, told bool
	files         []FileStatus
	hidden        []HiddenFile
}

func (r *Relay) reportRisk() {
	if !r.risk.changed {
		return
	}
	files := r.filesAtRisk()
	same := slices.EqualFunc(files, r.risk.files, func(a, b FileStatus) bool { return a.Path == b.Path && a.Protection == b.Protection })
	if r.config.AtRisk != nil && (!same || !r.risk.told) {
		r.config.AtRisk(slices.Clone(files))
	}
	hidden := r.hiddenFiles()
	if r.config.Hidden != nil && (!slices.Equal(hidden, r.risk.hidden) || !r.risk.told) {
		r.config.Hidden(slices.Clone(hidden))
	}
	r.risk = riskReport{told: true, files: files, hidden: hidden}
}
