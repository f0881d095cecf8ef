package wrapper_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/rig"
)

func (s *scene) endHolder(signal syscall.Signal) {
	s.t.Helper()
	s.Holder.Signal(signal)
	_, err := s.Holder.Wait(harness.Patience)
	s.must(err)
}

func TestAHoldersRestartCostsNoDaemonAndTheNextOneKeepsTheMount(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		daemon := s.serving()
		s.endHolder(signal)
		s.must(s.work())
		s.StartHolder()
		if now := s.serving(); now.ID != daemon.ID {
			t.Errorf("the daemon was restarted after %v", signal)
		}
		s.through(fault{"container killed", killContainer})
	}
	s.leave()
}

func TestNeitherSideExitsWithTheOnlyCopy(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.work())

	s.End(syscall.SIGKILL)
	s.Holder.Signal(syscall.SIGTERM)
	s.AwaitLog("asked to exit")
	s.StartContainer()
	s.must(s.work())
	_, err := s.Holder.Wait(harness.Patience)
	s.must(err)

	s.Signal(syscall.SIGTERM)
	s.must(s.work())
	s.StartHolder()
	_, err = s.Container.Wait(harness.Patience)
	s.must(err)
	s.StartContainer()
	s.must(s.work())
	s.leave()
}

func TestWithoutAHolderTheDriverWorksAloneAndKubeletHearsOfIt(t *testing.T) {
	t.Parallel()
	node := rig.NewWrapped(t)
	node.StartContainer()
	node.AwaitPlugin()
	s := describe(t, node, "volume", harness.Dummyfs())
	if err := s.Stage(); err == nil || !strings.Contains(err.Error(), "not kept") {
		t.Fatalf("the first call gives %v", err)
	}
	s.must(errors.Join(s.Stage(), s.Publish(pod), s.work()))

	node.StartHolder()
	node.AwaitEvent("NotKept", "PersistentVolumeClaim")
	if count, err := node.Metric(`belay_wrapped_unkept_mounts{driver="plain.example.com"}`); count != 1 {
		t.Errorf("the metric counts %v: %v", count, err)
	}
	s.leave()
	requireNoTrace(t, node)
}

func TestTheDeathOfBothSidesIsLoud(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.work())
	harness.Eventually(t, func() error {
		notes, _ := filepath.Glob(string(s.State) + "/drivers/*/mounts/*/at-risk.json")
		if text, _ := os.ReadFile(strings.Join(notes, "")); !bytes.Contains(text, []byte(`"log"`)) {
			return errors.New("the open file is not noted")
		}
		return nil
	})
	s.endHolder(syscall.SIGKILL)
	s.End(syscall.SIGKILL)
	s.StartHolder()
	s.StartContainer()
	s.AwaitEvent("MountSevered", "Volume volume")
	s.AwaitEvent("WritesLost", "log", "PersistentVolumeClaim")
}

func TestAnUnwrappedPluginEndsTheMountsAtOnceAndWhatWasNotStoredIsRescued(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.work())
	s.End(syscall.SIGKILL)
	s.StartUnwrapped()
	s.awaitDead()
	s.AwaitEvent("MountSevered", "without Belay")
	s.AwaitEvent("WritesLost", "log", "rescued")
	rescued, _ := filepath.Glob(string(s.State) + "/drivers/*/mounts/*/rescue/*/log")
	text, err := os.ReadFile(strings.Join(rescued, ""))
	s.must(errors.Join(err, harness.SameBytes(text, s.want["log"])))
}

func TestCallersAreFreedIfNoPluginComesBackAndServedOnceOneDoes(t *testing.T) {
	node := givingUpAfter(t, "2s")
	s := use(t, node, "volume", harness.Dummyfs())
	s.must(s.work())
	s.End(syscall.SIGKILL)
	if _, err := harness.ReadFile(s.path("absent")); !errors.Is(err, unix.EIO) {
		t.Fatalf("a call gives %v", err)
	}
	s.AwaitEvent("MountUnavailable")
	s.StartContainer()
	s.serving()
	s.must(s.work())
	s.leave()
}

func TestAPluginThatIsKilledInsideItsOwnMountStillEnds(t *testing.T) {
	s := use(t, started(t), "volume", harness.Dummyfs())
	s.must(s.serving().Signal(syscall.SIGSTOP))
	go func() {
		_, _ = rig.Call(s.Node, csi.NodeClient.NodeGetVolumeStats, &csi.NodeGetVolumeStatsRequest{VolumeId: s.ID, VolumePath: s.Path(pod)})
	}()
	s.AwaitLog("call NodeGetVolumeStats")
	time.Sleep(200 * time.Millisecond) // For its statfs to reach the relay.
	killContainer(s)
	s.must(s.work())
	s.leave()
}

func TestAStoppedContainerLeavesASlowDaemonItsTime(t *testing.T) {
	s := use(t, started(t), "volume", lazyfs.SlowArchive(6*time.Second))
	s.must(s.work())
	s.End(syscall.SIGTERM)
	s.must(s.store.Holds(s.want))
}
