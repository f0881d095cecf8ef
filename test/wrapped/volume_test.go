package wrapped_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// user is a namespace for applications, with an S3 server for a driver's volumes.
type user struct {
	*lab.Tenant
	driver *driver
	store  *lab.S3
}

func (d *driver) newUser(t *testing.T) *user {
	t.Helper()
	tenant := suite.NewTenant(t, "app")
	u := &user{Tenant: tenant, driver: d, store: suite.Must(tenant.NewS3(t.Context()))(t)}
	source := u.store.Source()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: u.Namespace}, StringData: source.Secret}
	secret.StringData["endpoint"] = source.Attributes["endpoint"]
	suite.Must(cluster.Client.CoreV1().Secrets(d.Namespace).Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	t.Cleanup(func() { u.leave(t) })
	return u
}

// leave ends the applications while the store and the driver are still there: a wrapped daemon
// outlives its mount until it has uploaded everything. Belay must not have reported a loss.
func (u *user) leave(t *testing.T) {
	if t.Failed() {
		return
	}
	ctx, core := context.Background(), cluster.Client.CoreV1()
	suite.Check(t, core.Pods(u.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	suite.Check(t, u.driver.awaitNoDaemon(ctx))
	for _, event := range suite.Must(core.Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "reason=WritesLost"}))(t).Items {
		if strings.Contains(event.Message, u.Namespace) {
			t.Error("Belay has reported a loss:", event.Message)
		}
	}
}

// newVolume makes a FUSE volume in the store.
func (u *user) newVolume(t *testing.T, claim string) *lab.Volume {
	t.Helper()
	u.offer(t, claim, u.inStore(t, claim))
	return suite.Must(u.AwaitBound(t.Context(), claim))(t)
}

func (u *user) inStore(t *testing.T, claim string) corev1.CSIPersistentVolumeSource {
	t.Helper()
	source := u.store.Source()
	text := u.driver.render(t, "volume.yaml", struct{ Driver, Namespace, Volume, Secret, Endpoint, Bucket, KeyID, SecretKey string }{
		u.driver.Driver, u.driver.Namespace, u.VolumeName(claim), u.Namespace,
		source.Attributes["endpoint"], source.Attributes["bucket"], source.Secret["accessKeyID"], source.Secret["secretAccessKey"],
	})
	var csi corev1.CSIPersistentVolumeSource
	suite.Check(t, yaml.UnmarshalStrict([]byte(text), &csi))
	return csi
}

// offer makes a volume and its claim, and does not wait for Kubernetes to bind them.
func (u *user) offer(t *testing.T, claim string, csi corev1.CSIPersistentVolumeSource) {
	t.Helper()
	spec := lab.Source{}.ClaimSpec("")
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity: spec.Resources.Requests, AccessModes: spec.AccessModes, PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &csi},
	}}
	suite.Check(t, u.Offer(t.Context(), claim, pv, &corev1.PersistentVolumeClaim{Spec: spec}))
}

// start creates a pod that logs as `belay workload` does, and is not restarted.
func (u *user) start(t *testing.T, pod *corev1.Pod) *lab.Workload {
	t.Helper()
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	return cluster.Follow(suite.Must(u.Create(t.Context(), pod))(t))
}

// awaitNothingLeft waits until the driver's only volume has no mount in any process's view, and no daemon.
func (u *user) awaitNothingLeft(t *testing.T, v *lab.Volume) {
	t.Helper()
	ctx := t.Context()
	suite.Check(t, v.AwaitDetached(ctx))
	suite.Check(t, u.driver.awaitNoDaemon(ctx))
	suite.Check(t, lab.Await(ctx, "the volume to leave every mount namespace", func() error {
		processes, err := cluster.N1.Processes()
		for _, p := range processes {
			table, _ := p.Read("mountinfo") // It may have ended since.
			for mount := range strings.Lines(table) {
				if strings.Contains(mount, v.StagingPath()) || strings.Contains(mount, "/"+v.PV.Name) {
					return fmt.Errorf("process %d has the mount %s", p.PID, mount)
				}
			}
		}
		return err
	}))
}
