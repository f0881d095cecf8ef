package wrapped_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func holder(t *testing.T, old ...*corev1.Pod) *corev1.Pod {
	t.Helper()
	return suite.Must(cluster.N1.PodOf(t.Context(), lab.Namespace, lab.HolderName, old...))(t)
}

// The steps have one driver in common, because each needs the whole node and so adds to the suite's time.
func TestBelaysSideComesAndGoes(t *testing.T) {
	ctx := suite.BeginAlone(t)
	d := install(t, "holder", plainFolder)
	d.wrap(t)
	app := d.newUser(t).startApplication(t)

	// Only a holder that has taken the mount over can keep it through the plugin's death.
	harmless := func(name string, harm func(*testing.T, *corev1.Pod)) {
		suite.Step(t, name, func(t *testing.T) {
			harm(t, holder(t))
			holder(t)
			app.goesOn(t)
			d.crashPod(t)
			app.goesOn(t)
		})
	}
	harmless("deleting the holder is harmless", func(t *testing.T, old *corev1.Pod) {
		suite.Check(t, cluster.Delete(ctx, old))
		holder(t, old)
	})
	harmless("killing the holder is harmless", func(t *testing.T, old *corev1.Pod) {
		suite.Check(t, cluster.Kill(ctx, old, "holder"))
	})
	harmless("upgrading Belay is harmless", func(t *testing.T, old *corev1.Pod) {
		tag := fmt.Sprint("upgrade-", time.Now().Unix())
		suite.Must(cluster.Tag(ctx, lab.Image, tag))(t)
		suite.Check(t, cluster.Upgrade(ctx, "image.tag="+tag))
		holder(t, old)
	})
	app.finish(t)

	suite.Step(t, "a drain leaves no mount or daemon", func(t *testing.T) {
		t.Cleanup(func() { suite.Check(t, cluster.N1.Cordon(context.Background(), false)) })
		// Belay's Deployments have no other node to go to. The application's pods have no owner, which takes --force.
		suite.Must(cluster.Kubectl(ctx, "drain", cluster.N1.Name, "--ignore-daemonsets", "--force", "--pod-selector=app.kubernetes.io/name!=belay"))(t)
		app.awaitNothingLeft(t, app.volume)
	})
}

// crashPod kills the plugin's container and replaces its pod, so that kubelet does not back off.
func (d *driver) crashPod(t *testing.T) {
	t.Helper()
	ctx, old := t.Context(), d.plugin(t)
	container := suite.Must(cluster.Container(ctx, old, d.Container))(t)
	// Stopped, it cannot act on the SIGTERM of the deletion.
	suite.Check(t, cluster.N1.Signal(ctx, syscall.SIGSTOP, container.Init))
	suite.Check(t, cluster.Delete(ctx, old))
	suite.Check(t, cluster.N1.Signal(ctx, syscall.SIGKILL, container.Init))
	d.plugin(t, old)
}

// This wrapper looks for the holder in a folder that has none, so the other tests keep theirs.
func TestWithNoHolderTheDriverWorksAndAnEventSaysSo(t *testing.T) {
	d := beginPlain(t, "alone")
	ctx, bare := t.Context(), d.plugin(t)
	file := filepath.Join(t.TempDir(), "driver.yaml")
	suite.Check(t, os.WriteFile(file, []byte(d.manifests), 0o600))
	d.manifests = suite.Must(cluster.Belay(ctx, "wrap", "-f", file, "--image", lab.Image, "--state-dir", "/var/lib/no-holder"))(t)
	d.apply(t)
	d.plugin(t, bare)

	u := d.newUser(t)
	writer := u.start(t, lab.App{Name: heldFile, Claim: u.newVolume(t, "data").Claim}.Writer())
	suite.Check(t, cluster.AwaitEvent(ctx, writer.Pod, "FailedMount", "not kept"))
	suite.Check(t, writer.AwaitProgress(ctx))
}
