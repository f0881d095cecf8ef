package wrapped_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// everyVolume holds a file open on each volume below $1, and logs each round of writes to them all.
const everyVolume = `
trap exit TERM
last=99
for folder in "$1"/*; do
	last=$((last + 1))
	eval "exec $last>>$folder/held"
done
while :; do
	for descriptor in $(seq 100 $last); do echo line >&$descriptor || exit; done
	echo "level=INFO msg=read"
	sleep 0.1
done
`

func TestManyVolumesServeAgainAfterARestart(t *testing.T) {
	ctx, count := t.Context(), 2
	var d *driver
	switch {
	case !harness.Soak():
		d = beginPlain(t, "many")
	case os.Getenv("BELAY_WRAP_DRIVER") != "":
		count, d = 50, beginAny(t, "many")
	default:
		suite.BeginAlone(t)
		count, d = 50, install(t, "many", plainFolder)
	}
	d.wrap(t)
	u := d.newUser(t)
	pod := lab.App{Name: "all", Command: []string{"sh", "-c", everyVolume, "-", lab.MountPath}}.Pod()
	for i := range count {
		claim := fmt.Sprint("data-", i)
		u.offer(t, claim, u.inStore(t, claim))
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: path.Join(lab.MountPath, claim)})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	for _, v := range pod.Spec.Volumes {
		suite.Must(u.AwaitBound(ctx, v.Name))(t)
	}
	writer := u.start(t, pod)
	suite.Check(t, writer.AwaitProgress(ctx))

	d.deletePod(t)
	suite.Check(t, writer.AwaitProgress(ctx))

	// Kubernetes rounds this down to a second, so the time that is logged is up to a second too long.
	statuses := d.plugin(t).Status.ContainerStatuses
	started := statuses[slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == d.Container })].State.Running.StartedAt.Time
	suite.Check(t, lab.Await(ctx, "a whole round after the plugin's start", func() error {
		logs, err := cluster.Logs(u.Namespace, pod.Name)
		if err != nil {
			return err
		}
		// The first round to end may have written to most volumes before the restart.
		rounds := slices.DeleteFunc(logs[0].Lines, func(line lab.Line) bool { return line.Time.Before(started) })
		if len(rounds) < 2 {
			return errors.New("none has ended")
		}
		t.Logf("all %d volumes served again within %s of the new plugin's start", count, rounds[1].Time.Sub(started).Round(100*time.Millisecond))
		return nil
	}))
}
