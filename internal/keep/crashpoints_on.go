//go:build crashpoints

package keep

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay"
)

// crashHook kills the relay, once, at the point named in the file at $BELAY_CRASH_FILE.
func crashHook() func(relay.CrashPoint) {
	path := os.Getenv("BELAY_CRASH_FILE")
	if path == "" {
		return nil
	}
	return func(point relay.CrashPoint) {
		text, err := os.ReadFile(path)
		if err != nil || relay.CrashPoint(strings.TrimSpace(string(text))) != point || os.Remove(path) != nil {
			return
		}
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		select {}
	}
}
