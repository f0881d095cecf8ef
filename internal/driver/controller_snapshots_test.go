package driver

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/volume"
)

func TestARestoreShowsTheFolderThatItsSourceShowed(t *testing.T) {
	s := newSite(t, "home", t.TempDir())
	original, err := s.create("v", "kind=dir subDir=mine", filesystemIn(oneWriter))
	s.must(err)
	take := func(id, parameter string) (*csi.CreateSnapshotResponse, error) {
		return s.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: "s", SourceVolumeId: id, Parameters: map[string]string{parameter: "mine"}})
	}
	_, err = take("a-fuse-volume", volume.AttributeSubDir)
	s.refuses(err, codes.InvalidArgument, "only dir and block")
	_, err = take(original.GetVolumeId(), "colour")
	s.refuses(err, codes.InvalidArgument, `no parameter "colour"`)
	taken, err := take(original.GetVolumeId(), volume.AttributeSubDir)
	s.must(err)
	request := &csi.CreateVolumeRequest{
		Name: "restored", Parameters: map[string]string{"profile": "p"}, VolumeCapabilities: []*csi.VolumeCapability{filesystemIn(oneWriter)},
		CapacityRange: &csi.CapacityRange{RequiredBytes: 1000},
		VolumeContentSource: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: taken.GetSnapshot().GetSnapshotId()},
		}},
	}
	_, err = s.CreateVolume(t.Context(), request)
	s.refuses(err, codes.InvalidArgument, "use a class of the kind dir or block")
	request.Parameters = map[string]string{"kind": "dir", "subDir": "theirs"}
	if restored, err := s.CreateVolume(t.Context(), request); err != nil || restored.GetVolume().GetVolumeContext()[volume.AttributeSubDir] != "mine" {
		t.Error(restored, err)
	}
}

func TestACopyOutlivesItsCallsButNotTheirEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c copies[int]
		var starts, ends atomic.Int32
		work := func(ctx context.Context, waiting func(string)) (int, error) {
			starts.Add(1)
			time.Sleep(answerWithin + time.Second)
			waiting("it is busy")
			<-ctx.Done()
			ends.Add(1)
			return 0, ctx.Err()
		}
		for _, want := range []volume.Class{volume.Busy, volume.Refused, volume.Refused} {
			if _, err := c.await(t.Context(), "name", "source", work); volume.ClassOf(err) != want {
				t.Fatalf("got %v, want the class %d", err, want)
			}
			time.Sleep(abandonAfter / 2)
		}
		if synctest.Wait(); starts.Load() != 1 || ends.Load() != 0 {
			t.Fatalf("%d starts and %d ends", starts.Load(), ends.Load())
		}
		time.Sleep(abandonAfter)
		if synctest.Wait(); ends.Load() != 1 {
			t.Fatal("it goes on for nobody")
		}
	})
}

func TestACopyThatKeepsFailingIsTriedEverMoreRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c copies[int]
		tries, broken := 0, errors.New("broken")
		for range 600 {
			if _, err := c.await(t.Context(), "name", "source", func(context.Context, func(string)) (int, error) { tries++; return 0, broken }); !errors.Is(err, broken) {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		if tries < 10 || tries > 20 {
			t.Errorf("%d tries", tries)
		}
	})
}
