package onhost

import (
	"os"
	"strconv"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// holdsUpRestart returns a relay.Config.HoldsUpRestart. A daemon that sees the application's mount
// can be a caller of it. It waits for itself if it has no relay any more, or if it closes such a file as it dies.
func holdsUpRestart(foreground int) func(pid uint32, attached bool) bool {
	holder := os.Getppid()
	ours, _ := os.Readlink("/proc/self/ns/mnt") // Then no caller's is the same.
	return func(caller uint32, attached bool) bool {
		pid := int(caller)
		if _, hasMemory := proc.StatusField(pid, "VmSize"); attached && hasMemory {
			return false
		}
		if theirs, err := os.Readlink(proc.Path(pid, "ns/mnt")); err != nil || theirs == ours {
			return false
		}
		// The first process of a PID namespace also adopts strangers.
		for pid > 1 && pid != holder && pid != foreground {
			parent, _ := proc.StatusField(pid, "PPid")
			pid, _ = strconv.Atoi(parent)
		}
		return pid == holder || pid == foreground && pid != 1
	}
}
