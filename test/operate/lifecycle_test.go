package operate_test

import (
	"os"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func wantRelays(t *testing.T, image string, pods []*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		if got := lab.ImageOf(pod, lab.RelayContainer); got != image {
			t.Fatalf("the relay of %s runs %s, want %s", pod.Name, got, image)
		}
	}
}

// The same four descriptors stay open from the first step to the last.
func TestWritersOutliveUpgradeRollbackUninstallAndInstall(t *testing.T) {
	ctx := suite.BeginAlone(t)
	r := borrowRelease(t)
	r.reset(t, "rollRelays=true")
	c, first := fullCrew(t, "lifecycle"), r.revision(t)
	// A failure may leave no driver to close the tenant with.
	t.Cleanup(func() { r.reset(t) })
	next := suite.Must(cluster.Tag(ctx, lab.Image, "next"))(t)

	c.step(t, "Upgrade", func(t *testing.T) {
		r.upgrade(t, "image.tag=next", "rollRelays=false")
		r.wantRunning(t, next, "guard", "holder", "sentinel")
		wantRelays(t, lab.Image, c.mountPods(t))
	})
	c.step(t, "UpgradeOfTheRelays", func(t *testing.T) {
		old := c.mountPods(t)
		r.upgrade(t, "rollRelays=true")
		wantRelays(t, next, c.mountPods(t, old...))
	})
	c.step(t, "Rollback", func(t *testing.T) {
		old := c.mountPods(t)
		r.rollBack(t, first)
		r.wantRunning(t, lab.Image, "guard", "holder", "sentinel")
		wantRelays(t, lab.Image, c.mountPods(t, old...))
	})
	leaver := suite.Ready(t, c.tenant, lab.App{Name: "leaver", Node: cluster.N2, Claim: c.ledgers[0].Claim}.Pod())[0]
	c.step(t, "Uninstall", r.uninstall)
	c.step(t, "DaemonsKilledWithNothingInstalled", c.killDaemons)
	// One pod waits for a driver to mount its volume, and one for a driver to unmount it.
	comer := follow(t, c.tenant, appender("comer", c.fuse[0].Claim, cluster.N2, crewPace, "--exit-on-error"))
	suite.Check(t, cluster.Delete(ctx, leaver))
	suite.Check(t, cluster.AwaitEvent(ctx, comer.Pod, "FailedMount"))
	suite.Must(cluster.Refresh(ctx, leaver))(t)
	c.step(t, "Install", func(t *testing.T) {
		r.change(t, "install", lab.Release, thisChart, "--values", r.labValues)
		suite.Check(t, comer.AwaitProgress(ctx))
		suite.Check(t, cluster.AwaitGone(ctx, leaver))
		suite.Check(t, removePod(ctx, comer.Pod))
	})
	suite.Step(t, "NothingIsLost", c.finish)
}

// A cluster that has another driver, and a pod that writes to one of its volumes, gets the guard alone.
func TestTheGuardWorksWithoutTheDriver(t *testing.T) {
	ctx := suite.BeginAlone(t)
	r := borrowRelease(t)
	r.uninstall(t)
	tenant := suite.Own(t, suite.Must(cluster.NewTenantWithTrash(ctx, "guard-only"))(t))
	l := &lab.Ledger{Volume: suite.Must(tenant.Provision(ctx, "data", lab.SharedClass, smallClaim()))(t)}
	suite.Check(t, os.Chmod(cluster.Shared("/shared/volumes/"+path.Base(l.PV.Spec.HostPath.Path)), 0o777))
	suite.Check(t, writeAndAudit(ctx, l, cluster.N2))

	r.change(t, "install", lab.Release, thisChart, "--set", "driver.enabled=false,holder.enabled=false")
	wantComponents(t, "guard", "sentinel")
	suite.Check(t, lab.Gone(cluster.Client.StorageV1().CSIDrivers().Get(ctx, "csi.belay.dev", metav1.GetOptions{})))
	suite.Check(t, awaitWebhook(ctx))
	suite.Check(t, l.Writer().AwaitProgress(ctx))

	suite.Check(t, removePod(ctx, l.Writer().Pod))
	deleteClaim(t, tenant, l.Claim)
	awaitInTrash(t, l.Volume, trash.Expiring)
	suite.Must(cluster.Belay(ctx, "trash", "restore", tenant.Namespace+"/"+l.Claim))(t)
	suite.Check(t, writeAndAudit(ctx, l, cluster.N1))

	r.uninstall(t)
	suite.Check(t, l.Writer().AwaitProgress(ctx))
	suite.Check(t, l.Audit(ctx))
}
