package keep

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

// AtRiskNoteName is the file of an AtRiskWriter.
const AtRiskNoteName = "at-risk.json"

const (
	atRiskVersion = 1
	// atRiskInterval is the least time between two writes of the note.
	atRiskInterval = 100 * time.Millisecond
)

// atRiskNote names the files whose writes were not durable, or lost, a moment ago. It holds no content.
// Its fields are those of relay.Status.
type atRiskNote struct {
	Version          int                `json:"version"`
	Files            []relay.FileStatus `json:"files"`
	UndurableChanges int                `json:"undurableChanges,omitempty"`
	Rescue           string             `json:"rescue,omitempty"`
	Damage           string             `json:"damage,omitempty"`
}

// ReadAtRisk returns as much of a status as a AtRiskWriter last noted in a folder.
func ReadAtRisk(dir string) (relay.Status, error) {
	last, err := LoadNote[atRiskNote](filepath.Join(dir, AtRiskNoteName), atRiskVersion)
	status := relay.Status{
		Files: last.Files, Lost: LostAmong(last.Files), UndurableChanges: last.UndurableChanges, Rescue: last.Rescue, Damage: last.Damage,
	}
	for _, file := range last.Files {
		status.UndurableBytes += file.Bytes
	}
	return status, err
}

// AtRiskWriter keeps a folder's note of the files at risk up to date. Its methods do not block.
type AtRiskWriter struct {
	path   string
	log    *slog.Logger
	source atomic.Pointer[relay.Relay]
	writer supervise.Latest
	// failing belongs to the writer's jobs.
	failing bool
}

// NewAtRiskWriter returns one that writes nothing until Follow.
func NewAtRiskWriter(dir string, log *slog.Logger) *AtRiskWriter {
	return &AtRiskWriter{path: filepath.Join(dir, AtRiskNoteName), log: log}
}

// Follow names the relay to ask.
func (w *AtRiskWriter) Follow(r *relay.Relay) { w.source.Store(r) }

// Note is a relay.Config.AtRisk. The note needs more than the files, so it asks for all.
func (w *AtRiskWriter) Note([]relay.FileStatus) { w.Refresh() }

// Flush gives the last Refresh a moment to be written.
func (w *AtRiskWriter) Flush() { w.writer.Flush(RelayPatience) }

// Refresh has the note written again soon.
func (w *AtRiskWriter) Refresh() {
	w.writer.Submit(func() {
		r := w.source.Load()
		if r == nil {
			return
		}
		status, err := r.Status(context.Background())
		if err != nil {
			return // The relay has stopped, and the next one writes the note.
		}
		err = StoreNote(w.path, atRiskNote{
			Version: atRiskVersion, Files: append([]relay.FileStatus{}, status.Files...),
			UndurableChanges: status.UndurableChanges, Rescue: status.Rescue, Damage: status.Damage,
		})
		if err != nil && !w.failing {
			w.log.Warn("cannot note which files are at risk", "error", err)
		}
		w.failing = err != nil
		time.Sleep(atRiskInterval)
	})
}
