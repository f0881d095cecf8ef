package keep

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

const recordVersion = 1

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
	// SavesAtExit and Server are those of the hand-over.
	SavesAtExit bool    `json:"savesAtExit,omitempty"`
	Server      proc.ID `json:"server,omitzero"`
}

// store replaces a file in one step. It does not sync: the files serve to clear up after
// processes, and a sync would compete with the daemon's own.
func store[T record | ledger | hiddenNote](path string, value T) error {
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

func load[T record | ledger | hiddenNote](path string, version int) (T, error) {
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
