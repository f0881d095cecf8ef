package wrapper_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/rig"
)

// BenchmarkFiftyVolumesComeBack compares the time from a wrapped plugin's start until every volume serves again with the
// time that the plugin takes to mount them all when it is alone, four at a time.
func BenchmarkFiftyVolumesComeBack(b *testing.B) {
	for name, daemon := range map[string]harness.Daemon{"bindfs": harness.Bindfs(), "rclone": cachedRclone()} {
		b.Run(name, func(b *testing.B) {
			plain, wrapped := rig.NewWrapped(b), rig.NewWrapped(b)
			wrapped.Flags = nil
			volumesOf := func(node *rig.Wrapped) (volumes []*rig.Foreign) {
				for i := range 50 {
					volumes = append(volumes, node.Volume(fmt.Sprint("volume-", i), harness.NewStore(b, daemon, nil)))
				}
				return volumes
			}
			timeEach := func(volumes []*rig.Foreign, atOnce int, work func(*rig.Foreign) error) time.Duration {
				var working errgroup.Group
				working.SetLimit(atOnce)
				began := time.Now()
				for _, v := range volumes {
					working.Go(func() error { return work(v) })
				}
				harness.Check(b, working.Wait())
				return time.Since(began)
			}
			write := func(v *rig.Foreign) error { return harness.WriteFile(v.Path(pod)+"/file", []byte("text")) }
			mount := func(v *rig.Foreign) error {
				if err := v.Stage(); err != nil {
					return err
				}
				if err := v.Publish(pod); err != nil {
					return err
				}
				return write(v)
			}

			plain.StartUnwrapped()
			plain.AwaitPlugin()
			alone := timeEach(volumesOf(plain), 4, mount)
			plain.End(syscall.SIGKILL)

			wrapped.StartHolder()
			wrapped.StartContainer()
			wrapped.AwaitPlugin()
			volumes := volumesOf(wrapped)
			timeEach(volumes, 4, mount)
			var back time.Duration
			for b.Loop() {
				wrapped.End(syscall.SIGKILL)
				wrapped.StartContainer()
				back += timeEach(volumes, len(volumes), write)
			}
			back /= time.Duration(b.N)
			b.ReportMetric(alone.Seconds(), "s-alone")
			b.ReportMetric(back.Seconds(), "s-back")
			b.ReportMetric(back.Seconds()/alone.Seconds(), "back/alone")
		})
	}
}
