package wrapped_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab/suite"
)

// provision stands in for the driver's controller: it gives each claim of the class a volume, and deletes released ones.
// A call that fails is made again in the next round.
func (u *user) provision(t *testing.T, class string) {
	t.Helper()
	ctx, core := t.Context(), cluster.Client.CoreV1()
	if claims, err := core.PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{}); err == nil {
		for _, claim := range claims.Items {
			if name := claim.Spec.StorageClassName; name == nil || *name != class || claim.Spec.VolumeName != "" {
				continue
			}
			csi := u.inStore(t, string(claim.UID))
			_, _ = core.PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{Name: csi.VolumeHandle, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": csi.Driver}},
				Spec: corev1.PersistentVolumeSpec{
					Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: class,
					ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
					PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &csi},
				},
			}, metav1.CreateOptions{})
		}
	}
	if volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{}); err == nil {
		for _, pv := range volumes.Items {
			if pv.Spec.StorageClassName == class && pv.Status.Phase == corev1.VolumeReleased {
				_ = core.PersistentVolumes().Delete(ctx, pv.Name, metav1.DeleteOptions{})
			}
		}
	}
}

func TestDrillsPassOnAWrappedDriver(t *testing.T) {
	harness.SoakOnly(t)
	ctx := suite.Begin(t)
	d := install(t, "drill", plainFolder)
	d.wrap(t)
	u := d.newUser(t)
	classes := cluster.Client.StorageV1().StorageClasses()
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: u.Namespace}, Provisioner: d.Driver}
	suite.Must(classes.Create(ctx, class, metav1.CreateOptions{}))(t)
	t.Cleanup(func() { suite.Check(t, classes.Delete(context.Background(), class.Name, metav1.DeleteOptions{})) })

	var output, progress strings.Builder
	drill := cluster.Command(ctx, "belay", "drill", "run", "plugin-restart", "daemon-crash", "--storage-class", class.Name, "--yes", "-o", "json")
	drill.Stdout, drill.Stderr = &output, &progress
	ended := make(chan error, 1)
	go func() { ended <- drill.Run() }()
	for ; len(ended) == 0; time.Sleep(time.Second) {
		u.provision(t, class.Name)
	}
	if err := <-ended; err != nil {
		t.Fatalf("belay drill: %v\n%s\n%s", err, &progress, &output)
	}
	var report struct {
		Drills []struct {
			Verdict oracle.Verdict `json:"verdict"`
		} `json:"drills"`
	}
	suite.Check(t, json.Unmarshal([]byte(output.String()), &report))
	if len(report.Drills) != 2 || report.Drills[0].Verdict != oracle.Held || report.Drills[1].Verdict != oracle.Held {
		t.Fatalf("want both promises held:\n%s", &output)
	}
}
