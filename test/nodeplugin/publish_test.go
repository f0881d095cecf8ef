package nodeplugin

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

func TestRepeatedCallsChangeNothing(t *testing.T) {
	s := inUse(t, harness.Dummyfs())
	s.Use()
	s.RestartPlugin()
	s.Use()
	s.mountedAt(s.Staging, s.dir)
	s.refused(s.Publish(s.dir, true), codes.AlreadyExists, "other options")
	s.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	s.refused(s.Stage(), codes.AlreadyExists, "other options")
	s.must(errors.Join(s.Leave(), s.Leave()))
	s.mountedAt()
}

func TestBareStagingFolderIsNeverPublished(t *testing.T) {
	s := inUse(t, harness.Dummyfs())
	s.must(unix.Unmount(s.Staging, 0))
	s.refused(s.Publish(s.Target("other"), false), codes.FailedPrecondition, "nothing is mounted")
	s.refused(s.Stage(), codes.FailedPrecondition, "is in use at")
	s.mountedAt(s.dir)
	s.must(errors.Join(readSeed(s.dir), s.Leave()))
}

func TestVolumeForOnePodRefusesASecond(t *testing.T) {
	s := attached(t, harness.Dummyfs())
	s.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	s.use()
	s.refused(s.Publish(s.Target("other"), false), codes.FailedPrecondition, "allows one pod")
	s.must(errors.Join(s.Unpublish(s.dir), s.Publish(s.Target("other"), false)))
}

func TestWhatIsNotTheVolumesIsLeftAlone(t *testing.T) {
	s := inUse(t, harness.Dummyfs())
	other := s.Target("other")
	s.must(errors.Join(os.Mkdir(other, 0o750), unix.Mount("tmpfs", other, "tmpfs", 0, "")))
	s.refused(s.Publish(other, false), codes.FailedPrecondition, "something other than this volume")
	s.refused(s.Unpublish(other), codes.FailedPrecondition, "something other than this volume")
	s.must(errors.Join(unix.Unmount(other, 0), harness.WriteFile(filepath.Join(other, "seed"), []byte("seed"))))
	s.refused(s.Unpublish(other), codes.FailedPrecondition, "on the node's own disk")
	s.must(readSeed(other))

	link := filepath.Join(s.Kubelet, "link")
	s.must(os.Symlink(s.store.Home, link))
	s.refused(s.Publish(filepath.Join(link, "mount"), false), codes.InvalidArgument, "outside kubelet's folder")
}

func TestHungDaemonHoldsUpNeitherThePluginNorItsSuccessor(t *testing.T) {
	s := inUse(t, harness.Dummyfs(), givingUpAfter(15*time.Second))
	request := &csi.NodeGetVolumeStatsRequest{VolumeId: string(s.ID), VolumePath: s.dir}
	stats, err := rig.Call(s.Node, csi.NodeClient.NodeGetVolumeStats, request)
	var disk unix.Statfs_t
	s.must(errors.Join(err, unix.Statfs(s.store.Dir, &disk)))
	if got, want := stats.GetUsage()[0].GetTotal(), int64(disk.Blocks)*disk.Frsize; got != want {
		t.Fatalf("the volume has %d bytes, and its disk %d", got, want)
	}

	for _, pid := range s.pod.Daemon.Children() {
		s.must(syscall.Kill(pid, syscall.SIGSTOP))
	}
	_, err = rig.Call(s.Node, csi.NodeClient.NodeGetVolumeStats, request)
	s.refused(err, codes.DeadlineExceeded, "does not answer")
	s.must(s.Unpublish(s.dir))
	s.RestartPlugin()
	s.must(errors.Join(s.Stage(), s.Publish(s.dir, false), s.Unpublish(s.dir)))
	// The helper that asked keeps the staging path busy until the relay lets it go.
	harness.Eventually(t, s.Unstage)
}
