package keep

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/report"
)

const (
	recordVersion = 1
	ledgerVersion = 1
	// ledgerInterval is the least time between two writes of the ledger.
	ledgerInterval = 100 * time.Millisecond
)

// record says that a mount was made and has not ended cleanly. It holds no argument of the
// daemon, because those can be secret.
type record struct {
	Version    int    `json:"version"`
	Mountpoint string `json:"mountpoint"`
	// Boot is the boot in which Mount and Processes have their meaning.
	Boot string `json:"boot"`
	// Mount is nil while the mount is being made.
	Mount     *fusemount.Identity `json:"mount,omitempty"`
	Processes []proc.ID           `json:"processes,omitempty"`
}

// ledger names the files whose writes were not durable a moment ago. It holds no content.
type ledger struct {
	Version int                `json:"version"`
	Files   []relay.FileStatus `json:"files"`
}

// store replaces a file in one step. It does not sync: the files serve to clear up after
// processes, and a sync would compete with the daemon's own.
func store[T record | ledger](path string, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = os.WriteFile(path+draftSuffix, text, 0o600)
	}
	if err == nil {
		err = os.Rename(path+draftSuffix, path)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func load[T record | ledger](path string, version int) (T, error) {
	var value T
	text, err := os.ReadFile(path)
	if err == nil {
		err = decodeVersioned(text, version, &value)
	}
	if err != nil {
		return value, fmt.Errorf("read %s: %w", path, err)
	}
	return value, nil
}

func (f folder) record() (record, error) { return load[record](f.path(recordName), recordVersion) }

// ReadLedger returns the files that WriteLedger last noted in a folder.
func ReadLedger(dir string) ([]relay.FileStatus, error) {
	last, err := load[ledger](folder(dir).path(ledgerName), ledgerVersion)
	return last.Files, err
}

// WriteLedger returns a relay.Config.AtRisk that notes the files in a folder.
func WriteLedger(dir string, log *slog.Logger) func([]relay.FileStatus) {
	var writer supervise.Latest
	var failing bool
	return func(files []relay.FileStatus) {
		entry := ledger{Version: ledgerVersion, Files: append([]relay.FileStatus{}, files...)}
		writer.Submit(func() {
			err := store(folder(dir).path(ledgerName), entry)
			if err != nil && !failing {
				log.Warn("cannot note which files are at risk", "error", err)
			}
			failing = err != nil
			time.Sleep(ledgerInterval)
		})
	}
}

// DescribeFiles names the first few files, for a message.
func DescribeFiles(files []relay.FileStatus) string {
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = fmt.Sprintf("%s (%d bytes)", file.Path, file.Bytes)
	}
	return report.Enumerate(names)
}
