package driver

import (
	"errors"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

func TestUsedBytesAreNotedOnlyWhileAVolumeHasNoClaim(t *testing.T) {
	s := newSite(t, "here", t.TempDir())
	v, _, err := s.pools.Set[0].Create(t.Context(), pool.Request{Name: "v", Cluster: "here", Kind: volume.KindDir, Size: 1 << 20})
	s.must(err)
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "v"}}
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: volume.Driver, VolumeHandle: string(v.Handle.ID())}
	s.must(errors.Join(s.client.Tracker().Add(pv), os.WriteFile(v.DataPath()+"/file", make([]byte, 8192), 0o600)))
	for _, step := range []struct {
		phase corev1.PersistentVolumePhase
		want  string
	}{{corev1.VolumeBound, ""}, {corev1.VolumeReleased, "8192"}, {corev1.VolumeBound, ""}} {
		pv.Status.Phase = step.phase
		s.must(errors.Join(s.steward.volumes.GetStore().Add(pv), s.steward.noteUsed(t.Context(), s.pools.Set[0])))
		pv, err = s.client.CoreV1().PersistentVolumes().Get(t.Context(), "v", metav1.GetOptions{})
		if s.must(err); pv.Annotations[volume.AnnotationUsed] != step.want {
			t.Fatalf("a volume that is %s has %v", step.phase, pv.Annotations)
		}
	}
}
