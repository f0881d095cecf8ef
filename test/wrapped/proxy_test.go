package wrapped_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/sanity"
	"github.com/belay-storage/belay/test/lab/suite"
	"github.com/belay-storage/belay/test/plaindriver"
)

func TestCSISanityFindsNoDifference(t *testing.T) {
	wrapped := beginPlain(t, "proxied")
	bare := install(t, "bare", plainFolder)
	wrapped.wrap(t)
	sanity.Compare(t, suite.NewTenant(t, "sanity"), cluster.N1, bare.Driver, wrapped.Driver,
		map[string]string{plaindriver.KeyCommand: "rclone mount /etc $MOUNTPOINT --daemon --config=/dev/null"},
		"Controller Service [Controller Server] CreateVolume should fail when no name is provided",
		"Node Service should be idempotent",
		"Node Service NodeUnpublishVolume should remove target path",
		"Node Service NodeStageVolume should fail when no volume capability is provided",
		"Node Service NodeGetVolumeStats should fail when volume does not exist on the specified path",
	)
}

func TestAMountThatIsNotFUSEPassesThrough(t *testing.T) {
	d := beginPlain(t, "tmpfs")
	d.wrap(t)
	ctx, u := t.Context(), d.newUser(t)
	u.offer(t, "data", corev1.CSIPersistentVolumeSource{Driver: d.Driver, VolumeHandle: u.VolumeName("data")})
	v := suite.Must(u.AwaitBound(ctx, "data"))(t)
	writer := u.start(t, lab.App{Name: heldFile, Claim: v.Claim}.Writer())
	suite.Check(t, writer.AwaitProgress(ctx))

	// The next plugin must find the mount that has the file, and not put an empty one over it.
	d.deletePod(t)
	suite.Check(t, writer.AwaitProgress(ctx))
	later := suite.Ready(t, u.Tenant, lab.App{Name: "later", Claim: v.Claim}.Pod())[0]
	if kind := suite.Must(cluster.Exec(ctx, later, "stat", "-f", "-c", "%T", lab.MountPath+"/"+heldFile))(t); strings.TrimSpace(kind) != "tmpfs" {
		t.Errorf("the file is on %s, want tmpfs", kind)
	}

	suite.Check(t, cluster.Delete(ctx, writer.Pod))
	suite.Check(t, cluster.Delete(ctx, later))
	u.awaitNothingLeft(t, v)
}
