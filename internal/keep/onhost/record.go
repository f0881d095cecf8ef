package onhost

import (
	"github.com/belay-storage/belay/internal/keep"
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

func (f folder) record() (record, error) {
	return keep.LoadNote[record](f.path(recordName), recordVersion)
}
