package proc

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ShedSoon gives back, once this process has started, the memory that it needed only for that.
// Each linked library runs its initializers, which bring in tens of megabytes of the program that
// are never used again. A page that is needed after all comes back as it did the first time.
func ShedSoon() {
	time.AfterFunc(time.Second, func() {
		maps, _ := os.ReadFile("/proc/self/smaps") // Without it, the program stays as it is.
		areas := unchangedAreas(string(maps))
		debug.FreeOSMemory()
		for _, a := range areas {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, a.start, a.end-a.start, unix.MADV_DONTNEED)
		}
	})
}

type area struct{ start, end uintptr }

// unchangedAreas returns the mappings in a smaps file that are, and will stay, as their file has
// them. One that the loader has relocated is read-only too, but has anonymous pages.
func unchangedAreas(smaps string) []area {
	var areas []area
	var current area
	var constant bool
	for line := range strings.Lines(smaps) {
		var a area
		switch fields := strings.Fields(line); {
		case len(fields) == 3 && fields[0] == "Anonymous:":
			if constant && fields[1] == "0" {
				areas = append(areas, current)
			}
			constant = false
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &a.start, &a.end)
			current, constant = a, err == nil && a.start < a.end && fields[4] != "0" && (fields[1] == "r--p" || fields[1] == "r-xp")
		}
	}
	return areas
}
