package predict_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/faulty"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// The faulty driver, with no flaw, stands for one of which Belay knows nothing. It takes over six minutes.
func TestAnUnknownDriverUnusedVolumesAndTheLastNode(t *testing.T) {
	harness.SoakOnly(t)
	ctx := suite.BeginAlone(t)
	s := newScene(t, guarded.Peer, "stranger")
	n1, n2 := s.c.N1, s.c.N2
	suite.Check(t, faulty.Install(ctx, s.c))
	t.Cleanup(func() {
		ctx := context.Background()
		suite.Check(t, errors.Join(n1.Revive(ctx), n2.Revive(ctx), s.c.AwaitRollout(ctx)))
		must(s.c.Kubectl(ctx, "-n", s.Namespace, "delete", "deployments", "--all"))(t)
	})
	s.apply(claim("used", faulty.None.Class(), "") + claim("idle", faulty.None.Class(), "") + onN2("local", "Retain") + s.workload("Deployment", "used"))
	local := s.fill("local")
	var user *corev1.Pod
	runsOn := func(node lab.Node) func(context.Context) error {
		return func(ctx context.Context) (err error) {
			user, err = s.readyOn(ctx, "used", node)
			return err
		}
	}
	s.await("the pod to start", runsOn(n2))
	must(s.c.Exec(ctx, user, "sh", "-c", "echo kept >"+lab.MountPath+"/note"))(t)
	s.onEach([]string{"idle"}, "echo kept >"+lab.MountPath+"/note")
	s.kubectl("delete", "pod/idle")
	wantNote := func(got string) {
		t.Helper()
		if got != "kept\n" {
			t.Errorf("the note says %q", got)
		}
	}
	note := func() string { return must(s.c.Exec(ctx, user, "cat", lab.MountPath+"/note"))(t) }

	wantVerdicts(t, verdicts{"used": safe, "idle": safe}, s.predict("driver-restart="+faulty.Driver, ""))
	must(s.c.Kubectl(ctx, "-n", faulty.Namespace, "delete", "pod", "-l", "app=faulty-node"))(t)
	wantNote(note())
	wantNote(s.onEach([]string{"idle"}, "cat "+lab.MountPath+"/note")["idle"])
	s.kubectl("delete", "pod/idle")

	wantVerdicts(t, verdicts{"used": safe, "local": safe}, s.predict("kubelet-restart=n2", ""))
	suite.Check(t, n2.RestartKubelet(ctx))
	s.await("kubelet to serve", func(ctx context.Context) error {
		_, err := s.c.Exec(ctx, user, "true")
		return err
	})
	if wantNote(note()); !local.exists(t) {
		t.Error("the unused volume has lost its data")
	}

	wantVerdicts(t, verdicts{"used": safe, "local": stranded}, s.predictInCluster("delete=node/n2"))
	suite.Check(t, n2.PowerOff(ctx))
	s.kubectl("delete", "node/n2")
	for end := time.Now().Add(6 * time.Minute); runsOn(n1)(ctx) != nil && time.Now().Before(end); {
		time.Sleep(5 * time.Second)
	}
	s.await("Kubernetes to detach the volume by force", runsOn(n1))
	wantNote(note())

	if got := s.predict("node-down=n1", "")["used"]; got != stranded {
		t.Errorf("without the last node, the volume is to be %v", got)
	}
	suite.Check(t, n1.PowerOff(ctx))
	s.await("the volume to have no pod that runs", func(ctx context.Context) error {
		if runsOn(n1)(ctx) == nil {
			return errors.New("it has")
		}
		return nil
	})
	suite.Check(t, n1.Revive(ctx))
	s.await("the pod to run again", runsOn(n1))
	wantNote(note())
}
