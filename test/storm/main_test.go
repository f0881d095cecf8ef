// Package storm kills the processes of a kept mount while applications work on it.
// No call may fail, and the store must end up with exactly what was acknowledged.
//
// BELAY_KILLS sets the number of kills in each storm, and BELAY_SEED the random seed.
// BELAY_SOAK=1 adds the slower daemons and the full sizes, and BELAY_S3_DAEMON a daemon of your own.
// BELAY_SERVED_DAEMONS adds those that need large servers, such as glusterfs.
package storm

import (
	"flag"
	"os"
	"testing"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

func TestMain(m *testing.M) {
	// The tests that run side by side mostly wait, so more may run than there are processors.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(harness.Isolate(harness.Config{Driver: true, Helpers: []harness.Helper{lazyfs.Helper(), fussyfs.Helper()}}, m.Run))
}

func setting(t *testing.T, name string, fallback int) int {
	t.Helper()
	n, err := harness.EnvInt(name, fallback)
	harness.Check(t, err)
	return n
}

func seed(t *testing.T) uint64 {
	t.Helper()
	return uint64(setting(t, "BELAY_SEED", 1))
}

func kills(t *testing.T) int {
	t.Helper()
	return setting(t, "BELAY_KILLS", 25)
}

// fewKills is kills for the storms in which each one costs much.
func fewKills(t *testing.T) int {
	t.Helper()
	return setting(t, "BELAY_KILLS", 8)
}
