package wrapper_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/plaindriver"
)

func TestAPluginThatDeletesItsCacheIsToldOnlyAfterTheUploads(t *testing.T) {
	s := use(t, started(t), "volume", harness.RcloneCached("--vfs-write-back", "2s", "--daemon"), plaindriver.KeyCache, "$HOME/cache")
	s.must(s.work())
	s.leave()
}

func TestAnEndingOutlivesItsContainer(t *testing.T) {
	t.Parallel()
	for name, daemon := range map[string]harness.Daemon{
		"an upload is due":   harness.RcloneCached("--vfs-write-back", "3s", "--daemon"),
		"the daemon has all": lazyfs.Daemon(lazyfs.AtExit),
	} {
		t.Run(name, func(t *testing.T) {
			node := started(t)
			s := use(t, node, "volume", daemon)
			s.must(errors.Join(s.work(), s.log.Close(), s.Unpublish(pod)))
			first := make(chan error)
			go func() { first <- s.Unstage() }()
			harness.Eventually(t, func() error {
				if left := s.Mounts(); len(left) > 0 {
					return fmt.Errorf("%q are still mounted", left)
				}
				return nil
			})
			killContainer(s)
			<-first
			harness.Eventually(t, s.Unstage)
			s.must(s.store.Holds(s.want))
			requireNoTrace(t, node)
		})
	}
}

func TestAVolumeThatIsStillPublishedIsNotUnstaged(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	if err := s.Unstage(); err == nil || !strings.Contains(err.Error(), "still mounted at") {
		t.Errorf("the call gives %v", err)
	}
	s.through(fault{"container killed", killContainer})
	s.leave()
}

func TestWhileTheDaemonCannotStartAPodGetsNoBareFolderAndAnotherCanLeave(t *testing.T) {
	node := started(t)
	s := describe(t, node, "volume", harness.Dummyfs())
	obstacle := filepath.Join(s.store.Home, "obstacle")
	s.Context[plaindriver.KeyCommand] = "[ ! -e " + obstacle + " ] && " + s.Context[plaindriver.KeyCommand]
	s.must(errors.Join(s.Stage(), s.Publish(pod), s.Publish("leaving"), s.work(), harness.WriteFile(obstacle, nil)))
	killDaemon(s)
	s.AwaitLog("the plugin has not mounted it again")
	published := make(chan error, 1)
	go func() { published <- s.Publish("coming") }()
	s.must(s.Unpublish("leaving"))
	select {
	case err := <-published:
		t.Fatalf("a pod did not wait for the daemon: %v", err)
	default:
	}
	s.must(errors.Join(os.Remove(obstacle), <-published, s.work()))
	_, err := harness.ReadFile(s.Path("coming") + "/log")
	s.must(errors.Join(err, s.Unpublish("coming")))
	s.leave()
	requireNoTrace(t, node)
}

func TestALossIsShownAndAcknowledgedByTheVolumesName(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.work())
	s.End(syscall.SIGKILL)
	s.must(os.WriteFile(s.store.Path("log"), []byte("another client's work"), 0o644))
	s.StartContainer()
	s.AwaitEvent("WritesLost", "belay acknowledge volume", "PersistentVolumeClaim")
	result, _ := s.Belay("status")
	status, _ := s.status()
	if _, err := os.Stat(filepath.Join(status.Rescue, "log")); err != nil || result.Code != 1 || !slices.Equal(status.Lost, []string{"log"}) {
		t.Fatalf("the command exits with %d, and %q are lost: %v", result.Code, status.Lost, err)
	}
	_, err := s.Belay("acknowledge", s.ID, "log")
	s.must(err)
	_, err = s.Belay("status")
	s.must(err)
}
