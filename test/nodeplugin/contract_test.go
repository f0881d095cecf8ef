package nodeplugin

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

// TestContract holds what is true of every kind. The clauses share a node, and each leaves nothing on it.
func TestContract(t *testing.T) {
	clauses := []func(*subject){
		dataOutlivesItsPod, repeatsChangeNothing, readOnlyTargetTakesNoWrite, onePodMeansOne, deletedPodGetsNothing,
		bareFolderIsNeverPublished, volumeInUseStaysStaged, strangersAreLeftAlone, sizeAndHealthAreReported, lostJournalLosesNothing,
	}
	forEach(t, allKinds, func(s *subject) {
		for _, clause := range clauses {
			s.filled()
			clause(s)
			s.must(s.Leave())
			s.leftNothing()
			s.nextStay()
		}
	})
}

func dataOutlivesItsPod(s *subject) {
	s.must(errors.Join(s.put(s.dir, 2), s.Leave()))
	s.nextStay()
	s.Use()
	if err := s.holds(s.dir, 2); s.variety != scratchKind {
		s.must(err)
	} else if !errors.Is(err, unix.ENOENT) {
		s.t.Fatalf("a new scratch volume has the last one's file: %v", err)
	}
}

func repeatsChangeNothing(s *subject) {
	s.Use()
	s.RestartPlugin()
	s.Use()
	s.mountedAt(s.Staging, s.dir)
	s.refused(s.Publish(s.dir, true), codes.AlreadyExists, "other options")
	mode := s.Mode
	s.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	s.refused(s.Stage(), codes.AlreadyExists, "other options")
	s.Mode = mode
	s.must(errors.Join(s.holds(s.dir, 1), s.Leave()))
}

func readOnlyTargetTakesNoWrite(s *subject) {
	reader := s.Target("reader")
	s.must(s.Publish(reader, true))
	if s.put(reader, 2) == nil {
		s.t.Fatal("a read-only target took a write")
	}
	s.must(errors.Join(s.holds(reader, 1), s.put(s.dir, 3), s.Unpublish(reader)))
}

func onePodMeansOne(s *subject) {
	mode, other := s.Mode, s.Target("other")
	s.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	s.refused(s.Publish(other, false), codes.FailedPrecondition, "allows one pod")
	s.must(errors.Join(s.Unpublish(s.dir), s.Publish(other, false)))
	s.Mode = mode
	s.refused(s.Publish(s.dir, false), codes.FailedPrecondition, "allows one pod")
	s.must(s.Unpublish(other))
}

func deletedPodGetsNothing(s *subject) {
	s.refused(s.PublishFor(rig.App{Name: "ghost", Deleted: true}), codes.FailedPrecondition, "does not exist")
	s.mountedAt(s.Staging, s.dir)
}

func bareFolderIsNeverPublished(s *subject) {
	s.must(unix.Unmount(s.Staging, 0))
	s.refused(s.Publish(s.Target("other"), false), codes.FailedPrecondition, "nothing is mounted")
	s.refused(s.Stage(), codes.FailedPrecondition, "is in use at")
	s.mountedAt(s.dir)
	s.must(s.holds(s.dir, 1))
}

func volumeInUseStaysStaged(s *subject) {
	s.refused(s.Unstage(), codes.FailedPrecondition, "still mounted")
	s.refused(s.Unpublish(s.Staging), codes.InvalidArgument, "is the staging path")
	s.mountedAt(s.Staging, s.dir)
	s.must(s.put(s.dir, 2))
}

func strangersAreLeftAlone(s *subject) {
	other := s.Target("stranger")
	s.must(errors.Join(os.Mkdir(other, 0o750), unix.Mount("tmpfs", other, "tmpfs", 0, "")))
	s.refused(s.Publish(other, false), codes.FailedPrecondition, "something other than this volume")
	s.refused(s.Unpublish(other), codes.FailedPrecondition, "something other than this volume")
	s.must(errors.Join(unix.Unmount(other, 0), harness.WriteFile(other+"/seed", []byte("seed"))))
	s.refused(s.Unpublish(other), codes.FailedPrecondition, "on the node's own disk")
	s.must(readSeed(other))
}

func sizeAndHealthAreReported(s *subject) {
	size, err := s.Size(s.dir)
	ailments, healthErr := s.Ailments(s.dir)
	s.must(errors.Join(err, healthErr, s.Expand(s.dir, 1)))
	if limit := s.filesystem.ImageSize(1); len(ailments) > 0 || size <= 0 || len(s.loops()) > 0 && (size > limit || size < limit/2) {
		s.t.Fatalf("the volume has %d bytes, and the ailments %q", size, ailments)
	}
	_, err = s.Size(s.Target("nobody"))
	s.refused(err, codes.NotFound, "not mounted")
}

func lostJournalLosesNothing(s *subject) {
	s.KillPlugin()
	s.must(os.Remove(s.State.Journal()))
	s.StartPlugin()
	s.AwaitReady()
	other := s.Target("other")
	s.must(errors.Join(s.put(s.dir, 2), s.Publish(other, false), s.holds(other, 2), s.Unpublish(other)))
	s.KillPlugin()
	s.must(os.Remove(s.State.Journal()))
	s.StartPlugin()
	s.AwaitReady()
}

// pointsOf lists the points that a variety passes when a pod comes and goes. Growth and fsGroup have the rest.
func pointsOf(v variety) []crash.Point {
	points := node.CommonCrashPoints()
	switch v {
	case fuseKind:
		return points
	case dirKind:
		return append(points, kind.PointDetached)
	case scratchKind:
		points = append(points, kind.PointScratchMade, kind.PointScratchRemoving)
	}
	return append(points, kind.PointAttached, kind.PointDetached)
}

func TestEveryCrashPointHasATest(t *testing.T) {
	tested := append(pointsOf(scratchKind), kind.PointWalking, kind.PointDeviceGrown, kind.PointResized)
	if all := slices.Sorted(slices.Values(node.CrashPoints())); !slices.Equal(all, slices.Sorted(slices.Values(tested))) {
		t.Fatalf("the points are %q, and those tested %q", all, tested)
	}
}

func TestContractHoldsThroughACrashAtEachStep(t *testing.T) {
	forEach(t, allKinds, func(s *subject) {
		for i, point := range pointsOf(s.variety) {
			s.t.Log("crashing at", point)
			s.CrashAt(point)
			s.throughCrash(s.Stage)
			s.throughCrash(func() error { return s.Publish(s.dir, false) })
			s.mountedAt(s.Staging, s.dir)
			if i > 0 && s.variety != scratchKind {
				s.must(s.holds(s.dir, uint64(i)))
			}
			s.must(s.put(s.dir, uint64(i+1)))
			s.await("the volume has one device at most", func() bool { return len(s.loops()) <= 1 })
			s.throughCrash(func() error { return s.Unpublish(s.dir) })
			s.throughCrash(s.Unstage)
			s.requireCrashed(point)
			s.leftNothing()
			s.nextStay()
		}
	})
}

// Kubelet undoes a call that ended unclearly, if its pod has gone meanwhile.
func TestCallThatCrashedCanBeUndone(t *testing.T) {
	forEach(t, allKinds, func(s *subject) {
		for _, point := range pointsOf(s.variety) {
			if name := string(point); !strings.HasPrefix(name, "stage/") && !strings.HasPrefix(name, "publish/") && point != kind.PointScratchMade {
				continue
			}
			s.t.Log("crashing at", point)
			s.CrashAt(point)
			if s.Stage() == nil && s.Publish(s.dir, false) == nil {
				s.t.Fatal("both calls succeeded")
			}
			s.requireCrashed(point)
			s.RestartPlugin()
			harness.Eventually(s.t, s.Leave)
			s.leftNothing()
			s.nextStay()
		}
	})
}

// On NFS, every mount of an export has the same device and root.
func TestContractLetsKubeletUnstageAndTidy(t *testing.T) {
	forEach(t, pooledKinds, func(s *subject) {
		s.must(s.filled().Unpublish(s.dir))
		if references, _, err := s.AsKubeletSees(); err != nil || len(references) > 0 {
			s.t.Errorf("kubelet would wait for ever for the mounts %v (%v)", references, err)
		}
		s.must(s.Unstage())
		if _, names, err := s.AsKubeletSees(); err != nil || len(names) > 0 {
			s.t.Errorf("the staging path still holds %v (%v)", names, err)
		}
		s.leftNothing()
	})
}
