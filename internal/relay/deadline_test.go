package relay

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAFatalSignalCountsAsAKill(t *testing.T) {
	for _, c := range []struct {
		pending unix.Signal
		field   string
		fatal   bool
	}{
		{unix.SIGKILL, "Name", true}, {unix.SIGTERM, "Name", true}, {unix.SIGURG, "Name", false},
		{unix.SIGTERM, "SigCgt", false}, {unix.SIGTERM, "SigBlk", false}, {unix.SIGTSTP, "Name", false},
	} {
		status := fmt.Sprintf("State:\tD (disk sleep)\nShdPnd:\t%016[1]x\n%[2]s:\t%016[1]x\n", 1<<(c.pending-1), c.field)
		if fatalSignalPending([]byte(status)) != c.fatal {
			t.Errorf("%v with %s: fatal is %v", c.pending, c.field, !c.fatal)
		}
	}
}
