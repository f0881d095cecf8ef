//go:build crashpoints

package onhost

import (
	"os"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/relay"
)

// crashHook lets a test kill the relay at a named point.
func crashHook() func(relay.CrashPoint) {
	if os.Getenv(crash.FileVariable) == "" {
		return nil
	}
	return func(point relay.CrashPoint) { crash.At(crash.Point(point)) }
}
