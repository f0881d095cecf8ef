package nodeplugin

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/rig"
)

func TestTestbedVolumeThatIsNotKeptDiesWithThePlugin(t *testing.T) {
	for _, recovery := range []volume.Recovery{volume.None, volume.Remount} {
		t.Run(string(recovery), func(t *testing.T) {
			t.Parallel()
			s := &scene{Volume: rig.NewNode(t).NewVolume(volume.ID(t.Name()), 3*time.Minute), t: t}
			s.Attributes = map[string]string{volume.AttributeProfile: volume.DummyProfile, volume.AttributeRecovery: string(recovery)}
			s.dir = s.Use()
			s.must(unix.Statfs(s.dir, new(unix.Statfs_t)))

			s.KillPlugin()
			s.StartPlugin()
			s.AwaitReady()
			if recovery == volume.Remount {
				s.AwaitLog("reason=Remounted")
				s.must(unix.Statfs(s.dir, new(unix.Statfs_t)))
			} else {
				s.AwaitLog("MountSevered", "stays dead")
				s.refused(s.Publish(s.Target("late"), false), codes.FailedPrecondition, "stays dead")
			}
			s.must(s.Leave())
			s.mountedAt()
		})
	}
}
