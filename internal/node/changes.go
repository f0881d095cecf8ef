package node

import (
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/kind/fuse"
)

// Change is news of a kept mount. Its Message goes on from the volume's name.
type Change struct {
	Reason  Reason
	Message string
}

// Outages tells what has become of a mount's daemon between two statuses. logs says where its output is.
func Outages(before, now fuse.Status, logs string) (changes []Change) {
	if now.Restarts > before.Restarts {
		changes = append(changes, Change{DaemonRestarted, fmt.Sprintf("its daemon was restarted, with a pause of %v. Open files stay open, and changes that it had not stored "+
			"are written again: if any could not be, another Event names them as lost. The cause: %s",
			now.LastPause.Round(time.Millisecond), now.LastExit)})
	}
	if now.CrashLoop != "" && before.CrashLoop == "" {
		changes = append(changes, Change{DaemonCrashLoop, fmt.Sprintf("%s. Its pods see only pauses while each restart works. See %s. The last cause: %s",
			now.CrashLoop, logs, now.LastExit)})
	}
	if now.GaveUp && !before.GaveUp {
		changes = append(changes, Change{MountUnavailable, fmt.Sprintf("its daemon is not back in time, so calls fail until it is. Writes in the journal are kept. See %s. The cause: %s",
			logs, now.LastExit)})
	}
	return changes
}

// Unstored tells the same of what its store lacks. how says how to acknowledge a loss, and ends a sentence.
func Unstored(before, now fuse.Status, nodeName, how string) (changes []Change) {
	if now.Unfinished != "" && before.Unfinished == "" {
		changes = append(changes, Change{WaitingForUploads, "it stays on this node until its daemon has stored what it holds: " + now.Unfinished})
	}
	if now.Ending { // An ending has an Event of its own.
		return changes
	}
	was, is := before.Losses, now.Losses
	if is.Count > was.Count || is.Count == was.Count && is.Files != was.Files {
		message := "the last changes to " + is.Files + " are lost."
		if is.Rescue != "" {
			message += " What could be rescued is in " + is.Rescue + " on the node " + nodeName + "."
		}
		changes = append(changes, Change{WritesLost, message + " Those files give EIO until you replace or remove them, or " + how})
	}
	if is.Damage != "" && is.Damage != was.Damage {
		changes = append(changes, Change{StoreDamaged, "its store seems damaged (" + is.Damage + "), so changes fail with EROFS. Stop its pods and check the store, or to go on regardless " + how})
	}
	return changes
}
