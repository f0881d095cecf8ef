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

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

func TestPathThatLeadsOutOfKubeletsFolderIsRefused(t *testing.T) {
	s := inUse(t, harness.Dummyfs())
	link := filepath.Join(s.Kubelet, "link")
	s.must(os.Symlink(s.store.Home, link))
	s.refused(s.Publish(filepath.Join(link, "mount"), false), codes.InvalidArgument, "outside kubelet's folder")
}

func TestHungDaemonHoldsUpNeitherThePluginNorItsSuccessor(t *testing.T) {
	s := inUse(t, harness.Dummyfs(), givingUpAfter(30*time.Second))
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
	// The helper that asked keeps the staging path busy until the daemon is continued.
	harness.Eventually(t, s.Unstage)
}

// A process that waits to close one test's file would keep those of all the others open too.
func TestProvisioningTouchesNoOpenFileOfTheTests(t *testing.T) {
	s, on := inUse(t, harness.Dummyfs()), newPool(t)
	file := s.begin("begun")
	s.pod.Kill() // Calls now wait for a minute.
	began := time.Now()
	rig.Provision(t, on, volume.KindBlock, volume.Ext4)
	if time.Since(began) > harness.Patience {
		t.Fatal("making a volume waited for a paused mount")
	}
	s.StartPod(s.store)
	s.complete(file, "begun")
}
