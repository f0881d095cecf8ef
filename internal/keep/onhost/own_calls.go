package onhost

import (
	"os"
	"strconv"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// callerOfDaemon returns a relay.Config.OfDaemon. Only a daemon with a namespace of its own sees its mount.
func callerOfDaemon(foreground int) func(pid uint32) (own, dying bool) {
	holder := os.Getppid()
	ours, _ := os.Readlink("/proc/self/ns/mnt") // Then no caller's is the same.
	return func(caller uint32) (own, dying bool) {
		if theirs, err := os.Readlink(proc.Path(int(caller), "ns/mnt")); err != nil || theirs == ours {
			return false, false
		}
		ancestor := int(caller)
		for ancestor > 1 && ancestor != holder && ancestor != foreground {
			parent, _ := proc.StatusField(ancestor, "PPid")
			ancestor, _ = strconv.Atoi(parent)
		}
		// A process gives up its memory before it closes its files. The first of a PID namespace also adopts strangers.
		_, hasMemory := proc.StatusField(int(caller), "VmSize")
		return ancestor == holder || ancestor == foreground && ancestor != 1, !hasMemory
	}
}
