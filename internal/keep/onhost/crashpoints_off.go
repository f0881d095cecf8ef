//go:build !crashpoints

package onhost

import "github.com/belay-storage/belay/internal/relay"

// crashHook returns no hook: only a binary built for tests can be told to crash.
func crashHook() func(relay.CrashPoint) { return nil }
