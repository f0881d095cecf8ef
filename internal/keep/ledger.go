package keep

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

const (
	ledgerVersion = 1
	// ledgerInterval is the least time between two writes of the ledger.
	ledgerInterval = 100 * time.Millisecond
)

// ledger names the files whose writes were not durable, or lost, a moment ago. It holds no content.
// Its fields are those of relay.Status.
type ledger struct {
	Version          int                `json:"version"`
	Files            []relay.FileStatus `json:"files"`
	UndurableChanges int                `json:"undurableChanges,omitempty"`
	Rescue           string             `json:"rescue,omitempty"`
	Damage           string             `json:"damage,omitempty"`
}

// ReadLedger returns as much of a status as a LedgerWriter last noted in a folder.
func ReadLedger(dir string) (relay.Status, error) {
	last, err := load[ledger](folder(dir).path(ledgerName), ledgerVersion)
	status := relay.Status{
		Files: last.Files, Lost: lostAmong(last.Files), UndurableChanges: last.UndurableChanges, Rescue: last.Rescue, Damage: last.Damage,
	}
	for _, file := range last.Files {
		status.UndurableBytes += file.Bytes
	}
	return status, err
}

// LedgerWriter keeps a folder's ledger up to date. Its methods do not block.
type LedgerWriter struct {
	path   string
	log    *slog.Logger
	source atomic.Pointer[relay.Relay]
	writer supervise.Latest
	// failing belongs to the writer's jobs.
	failing bool
}

// NewLedgerWriter returns one that writes nothing until Follow.
func NewLedgerWriter(dir string, log *slog.Logger) *LedgerWriter {
	return &LedgerWriter{path: folder(dir).path(ledgerName), log: log}
}

// Follow names the relay to ask.
func (w *LedgerWriter) Follow(r *relay.Relay) { w.source.Store(r) }

// Note is a relay.Config.AtRisk. The ledger needs more than the files, so it asks for all.
func (w *LedgerWriter) Note([]relay.FileStatus) { w.Refresh() }

// Refresh has the ledger written again soon.
func (w *LedgerWriter) Refresh() {
	w.writer.Submit(func() {
		r := w.source.Load()
		if r == nil {
			return
		}
		status, err := r.Status(context.Background())
		if err != nil {
			return // The relay has stopped, and the next one writes the ledger.
		}
		err = store(w.path, ledger{
			Version: ledgerVersion, Files: append([]relay.FileStatus{}, status.Files...),
			UndurableChanges: status.UndurableChanges, Rescue: status.Rescue, Damage: status.Damage,
		})
		if err != nil && !w.failing {
			w.log.Warn("cannot note which files are at risk", "error", err)
		}
		w.failing = err != nil
		time.Sleep(ledgerInterval)
	})
}
