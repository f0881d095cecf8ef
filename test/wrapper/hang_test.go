package wrapper_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
)

func TestStoppedDaemonGoesOnAndAHungOneIsRestarted(t *testing.T) {
	node := givingUpAfter(t, "2s")
	s := use(t, node, "data", busyfs.Daemon())
	first := s.serving()
	s.must(first.Signal(syscall.SIGSTOP))
	if s.must(s.work()); s.serving().ID != first.ID {
		t.Fatal("a stopped daemon was restarted")
	}
	// On a busy machine the restart may outlast the give-up time.
	harness.Eventually(t, func() error {
		if err := os.Mkdir(s.path(busyfs.Deadlock), 0o755); !errors.Is(err, os.ErrExist) {
			return err
		}
		return nil
	})
	s.must(first.Wait(t.Context()))
	s.must(errors.Join(os.Remove(s.path(busyfs.Deadlock)), s.work()))
	s.leave()
}
