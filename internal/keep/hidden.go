package keep

import (
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

const hiddenVersion = 1

// HiddenNoteName is the file of HiddenNotes. It exists only while it names something, and must
// outlive a dead mount.
const HiddenNoteName = "hidden.json"

// hiddenNote names the hidden files in a store, so that the next mount can clear away those of one
// that died whole.
type hiddenNote struct {
	Version int `json:"version"`
	// Mount is the ID of the mount that wrote the note, and Files are that mount's own.
	Mount string             `json:"mount"`
	Files []relay.HiddenFile `json:"files,omitempty"`
	// Leftovers are those of earlier mounts.
	Leftovers []relay.HiddenFile `json:"leftovers,omitempty"`
}

// HiddenNotes keeps that note for one relay.
type HiddenNotes struct {
	path      string
	mountID   string
	log       *slog.Logger
	leftovers []relay.HiddenFile
	// foreign says that a later release wrote the note, which is then left as it is.
	foreign bool
	writer  supervise.Latest
}

// OpenHiddenNotes reads the note in a folder. mountID is the same for each relay of a mount.
func OpenHiddenNotes(dir, mountID string, log *slog.Logger) *HiddenNotes {
	n := &HiddenNotes{path: filepath.Join(dir, HiddenNoteName), mountID: mountID, log: log}
	last, err := LoadNote[hiddenNote](n.path, hiddenVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.foreign = errors.Is(err, errVersion)
		log.Warn("hidden files of an earlier mount may stay in the store", "error", err)
		return n
	}
	if n.leftovers = last.Leftovers; last.Mount != mountID {
		n.leftovers = append(n.leftovers, last.Files...)
	}
	return n
}

// Leftovers returns relay.Config.Leftovers. It never has a file that this mount may still have open.
func (n *HiddenNotes) Leftovers() []relay.HiddenFile { return slices.Clone(n.leftovers) }

// Note is a relay.Config.Hidden.
func (n *HiddenNotes) Note(files []relay.HiddenFile) {
	files = slices.Clone(files)
	n.writer.Submit(func() { n.write(files) })
}

// ForgetOwn is for a mount that has ended with every file closed, whose relay may not have lived to say so.
func (n *HiddenNotes) ForgetOwn() { n.write(n.leftovers) }

// Flush gives the last Note a moment to be written.
func (n *HiddenNotes) Flush() { n.writer.Flush(RelayPatience) }

func (n *HiddenNotes) write(files []relay.HiddenFile) {
	note := hiddenNote{Version: hiddenVersion, Mount: n.mountID}
	for _, file := range files {
		if slices.ContainsFunc(n.leftovers, func(old relay.HiddenFile) bool { return old.Path == file.Path }) {
			note.Leftovers = append(note.Leftovers, file)
		} else {
			note.Files = append(note.Files, file)
		}
	}
	var err error
	switch {
	case n.foreign:
	case len(files) == 0:
		err = RemoveNotes(n.path)
	default:
		err = StoreNote(n.path, note)
	}
	if err != nil {
		n.log.Warn("cannot note the hidden files; if every process dies, they stay in the store", "error", err)
	}
}
