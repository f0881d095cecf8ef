package nodeplugin

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/test/busyfs"
	"github.com/belay-storage/belay/test/harness"
)

func inBucket(root string) func(*inpod.Pod) {
	return func(pod *inpod.Pod) {
		pod.Command = []string{"rclone", "mount", ":s3:" + root, "{}", "--config=/dev/null", "--s3-no-check-bucket"}
	}
}

// onS3 starts rclone as the example's profile does, with the flags of the store's server.
func (s *scene) onS3(root string, flags ...string) {
	server := slices.DeleteFunc(slices.Clone(s.store.Argv), func(arg string) bool { return !strings.HasPrefix(arg, "--s3-") })
	s.pod = s.StartPod(s.store, inBucket(root), withFlags(server...), withFlags(flags...))
}

func TestBucketThatDoesNotExistIsRefused(t *testing.T) {
	s := attached(t, harness.OnS3(harness.Rclone()))
	s.onS3("no-such-bucket/volume")
	s.refused(s.Stage(), codes.FailedPrecondition, "the bucket no-such-bucket does not exist")
	s.mountedAt()
	s.pod.Kill()
	s.onS3("bucket/volume-that-is-new")
	s.Use()
	s.must(s.Leave())
}

func TestServerThatCannotBeReachedIsNamed(t *testing.T) {
	s := attached(t, harness.OnS3(harness.Rclone()))
	s.pod = s.StartPod(s.store, inBucket("bucket"), withFlags(
		"--s3-provider=Other", "--s3-endpoint=http://127.0.0.1:1", "--s3-access-key-id=dummy", "--s3-secret-access-key=dummy"))
	go func() { _ = s.Stage() }() // That would take the whole start timeout.
	s.await("the daemon's output has the cause", func() bool { return s.Logged("127.0.0.1:1: connect: connection refused") })
}

// The first plugin dies while it waits for the listing, which must not pass for an answer.
func TestVolumeThatIsNeverListedIsRefusedAlsoAfterACrash(t *testing.T) {
	s := attached(t, busyfs.Daemon())
	s.StartPod(s.store, withFlags(busyfs.NeverLists), func(pod *inpod.Pod) { pod.Settings.StartTimeout = 4 * time.Second })
	go func() { _ = s.Stage() }()
	s.await("the volume is being listed", func() bool { return s.Logged(busyfs.Complaint) })
	s.RestartPlugin()
	err := s.Stage()
	s.refused(err, codes.FailedPrecondition, "has not listed the volume in time")
	s.refused(err, codes.FailedPrecondition, "It said: "+busyfs.Complaint)
	if s.mountedAt(); s.Logged("WritesLost") {
		t.Error("a volume that nobody had is said to have lost writes")
	}
}

func TestMistypedFlagIsNamedWithoutTheUsageText(t *testing.T) {
	s := attached(t, harness.Rclone())
	s.StartPod(s.store, withFlags("--vfs-cach-mode=writes"))
	err := s.Stage()
	if s.refused(err, codes.FailedPrecondition, "it said: Error: unknown flag: --vfs-cach-mode"); strings.Contains(err.Error(), "--vfs-write-back") {
		t.Error(err)
	}
}
