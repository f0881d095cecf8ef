package predict_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// crowd is a set of pods on n2, by the names of their claims.
type crowd struct {
	scene
	pods map[string]*corev1.Pod
	// files is what each pod lists in its volume.
	files map[string]string
}

// reviveN2 has the node boot and register again when the test ends.
func (s scene) reviveN2() {
	s.t.Cleanup(func() {
		ctx := context.Background()
		must(s.c.Kubectl(ctx, "-n", s.Namespace, "delete", "deployments,statefulsets", "--all"))(s.t)
		if !s.c.N2.IsOff() {
			suite.Check(s.t, errors.Join(s.c.N2.Heal(ctx), s.c.N2.PowerOff(ctx)))
		}
		suite.Check(s.t, s.c.N2.Revive(ctx))
		s.awaitOpen(ctx)
	})
}

// awaitOpen waits until n2 takes pods, since workloads only prefer it.
func (s scene) awaitOpen(ctx context.Context) {
	suite.Check(s.t, lab.Await(ctx, "n2 to lose its taints", func() error {
		node, err := s.c.N2.Object(ctx)
		if err == nil && len(node.Spec.Taints) > 0 {
			return fmt.Errorf("it has %v", node.Spec.Taints)
		}
		return err
	}))
	suite.Check(s.t, s.c.AwaitRollout(ctx))
}

func (s scene) startedOn(node lab.Node, name string) (p *corev1.Pod) {
	s.t.Helper()
	s.await(name+" to start on "+node.Name, func(ctx context.Context) (err error) {
		p, err = s.readyOn(ctx, name, node)
		return err
	})
	return p
}

// newCrowd has a pod for each way in which a volume depends on its node.
func newCrowd(s scene) crowd {
	t, ctx, n2 := s.t, s.t.Context(), s.c.N2
	s.reviveN2()
	s.apply(claim("stateful", lab.SharedClass, "") + claim("free", lab.SharedClass, "") + claim("tied", lab.SharedClass, "") + claim("bare", lab.SharedClass, "") +
		claim("attached", lab.DirClass, "") + onN2("pinned", "Retain") + static("unpinned", "/var/tmp", "Retain"))
	s.fillAll("stateful", "free", "tied", "bare", "attached", "pinned")
	must(n2.Run(ctx, "mkdir", "-p", "/var/tmp/"+s.Namespace+"-unpinned/witness"))(t)
	sole := lab.Dummy()
	sole.Mode = corev1.ReadWriteOncePod
	must(s.Static(ctx, "sole", sole))(t)

	bare := pod("bare", "bare", n2)
	bare.Labels, bare.Spec.Tolerations = map[string]string{"app": "bare"}, evictedAtOnce()
	must(s.Create(ctx, bare))(t)
	manifests := s.workload("StatefulSet", "stateful") +
		s.workload("Deployment", "tied", func(p *corev1.PodSpec) { p.NodeSelector = n2.Selector() }) +
		// It outlasts the plugin, when a running node's pods are all deleted.
		s.workload("Deployment", "attached", func(p *corev1.PodSpec) {
			p.Containers[0].Command, p.TerminationGracePeriodSeconds = []string{"sleep", "86400"}, new(int64(20))
		}) +
		s.workload("Deployment", "ephemeral", func(p *corev1.PodSpec) {
			p.Volumes = lab.App{Ephemeral: new(lab.Source{Mode: corev1.ReadWriteOnce, Size: "32Mi"}.ClaimSpec(lab.DirClass))}.Pod().Spec.Volumes
		})
	for _, name := range []string{"free", "pinned", "unpinned", "sole"} {
		manifests += s.workload("Deployment", name)
	}
	s.apply(manifests)
	c := crowd{s, map[string]*corev1.Pod{}, map[string]string{}}
	for _, name := range []string{"stateful", "free", "tied", "bare", "attached", "pinned", "unpinned", "sole", "ephemeral"} {
		c.pods[name] = s.startedOn(n2, name)
		if c.files[name] = must(s.c.Exec(ctx, c.pods[name], "sh", "-c", "touch /data/mark; ls /data"))(t); c.files[name] == "" {
			t.Fatalf("%s has no file to tell it by", name)
		}
	}
	return c
}

func (c crowd) predict(event string) verdicts {
	c.t.Helper()
	predicted, made := c.scene.predict(event, ""), c.pods["ephemeral"].Name+"-data"
	predicted["ephemeral"] = predicted[made]
	delete(predicted, made)
	return predicted
}

// moved returns nil if a pod on n1 has the volume's files.
func (c crowd) moved(ctx context.Context, name string) error {
	p, err := c.readyOn(ctx, name, c.c.N1)
	if err != nil {
		return err
	}
	files, err := c.c.Exec(ctx, p, "ls", "/data")
	if err == nil && files != c.files[name] {
		return fmt.Errorf("%s %w", name, errOtherFiles)
	}
	return err
}

var errOtherFiles = errors.New("has other files on n1")

// judge waits for the volumes that were to move. The others have then had as long.
func (c crowd) judge(predicted verdicts) {
	c.t.Helper()
	if predicted["bare"].Outcome == whatif.Safe {
		suite.Check(c.t, c.c.AwaitGone(c.t.Context(), c.pods["bare"]))
		next := pod("bare-next", "bare", c.c.N1)
		next.Labels = c.pods["bare"].Labels
		must(c.Create(c.t.Context(), next))(c.t)
	}
	for name, verdict := range predicted {
		if verdict.Outcome == whatif.Safe {
			c.await(name+" to move", func(ctx context.Context) error { return c.moved(ctx, name) })
		}
	}
	for _, name := range []string{"ephemeral", "unpinned"} {
		c.startedOn(c.c.N1, name)
		if err := c.moved(c.t.Context(), name); !errors.Is(err, errOtherFiles) {
			c.t.Errorf("%s was to start empty, and gives %v", name, err)
		}
	}
	for name, verdict := range predicted {
		if verdict == stranded && c.moved(c.t.Context(), name) == nil {
			c.t.Errorf("%s was to be stranded, and has moved", name)
		}
	}
}

// fence does what the predictions advise, which must free the volumes.
func (c crowd) fence(names ...string) {
	c.t.Helper()
	c.belay("", "fence", "--yes", "n2").want(c.t, 0)
	for _, name := range names {
		c.await(name+" to move after the fence", func(ctx context.Context) error { return c.moved(ctx, name) })
	}
}

func TestNodeDownUnderEachKindOfPod(t *testing.T) {
	harness.SoakOnly(t)
	aloneInBoth(t, "down", func(s scene) {
		c, held := newCrowd(s), s.either(fenced, stranded)
		predicted := c.predict("node-down=n2")
		wantVerdicts(s.t, verdicts{"stateful": held, "bare": held, "attached": held, "sole": held,
			"free": safe, "tied": stranded, "pinned": stranded, "unpinned": stranded, "ephemeral": destroyed}, predicted)
		suite.Check(s.t, s.c.N2.PowerOff(s.t.Context()))
		c.judge(predicted)
		if s.c != guarded {
			must(s.c.Refresh(s.t.Context(), c.pods["bare"]))(s.t)
			c.fence("stateful", "attached", "sole")
		}
	})
}

// The guarded cluster's node runs on, and the other's is off.
func TestDeleteNode(t *testing.T) {
	harness.SoakOnly(t)
	aloneInBoth(t, "retired", func(s scene) {
		c := newCrowd(s)
		predicted := c.predict("delete=node/n2")
		wantVerdicts(s.t, verdicts{"stateful": safe, "bare": safe, "free": safe, "attached": stranded, "sole": stranded,
			"tied": stranded, "pinned": stranded, "unpinned": stranded, "ephemeral": destroyed}, predicted)
		if s.c != guarded {
			suite.Check(s.t, s.c.N2.PowerOff(s.t.Context()))
		}
		s.kubectl("delete", "node/n2")
		c.judge(predicted)
		if s.c == guarded {
			suite.Check(s.t, s.c.N2.PowerOff(s.t.Context()))
		}
		c.fence("attached", "sole")
	})
}

// turns reads the log beside a witness, and returns the pods that wrote it: each once for every turn that it had.
func (d data) turns() ([]string, error) {
	log, err := os.ReadFile(filepath.Join(filepath.Dir(d.witness), "log"))
	return slices.Compact(strings.Fields(string(log))), err
}

func (s scene) awaitTurns(d data, count int) (turns []string) {
	s.t.Helper()
	s.await(fmt.Sprintf("%d turns of writers", count), func(context.Context) (err error) {
		if turns, err = d.turns(); err == nil && len(turns) < count {
			return fmt.Errorf("there are only %q", turns)
		}
		return err
	})
	return turns
}

// A shared folder stands for the disk. It comes to no harm, and shows whether two nodes wrote at one time.
func TestTwoWritersOnADiskWithNoAttachStep(t *testing.T) {
	harness.SoakOnly(t)
	aloneInBoth(t, "writers", func(s scene) {
		t, ctx, n2 := s.t, s.t.Context(), s.c.N2
		s.reviveN2()
		knowledge := filepath.Join(t.TempDir(), "knowledge.yaml")
		suite.Check(t, os.WriteFile(knowledge, []byte("{version: 1, drivers: [{names: [hostPath], medium: block}]}"), 0o600))
		write := func(p *corev1.PodSpec) {
			p.Containers[0].Command = []string{"sh", "-c", "while sleep 0.2; do echo $NODE >>/data/log; done"}
			p.Containers[0].Env = []corev1.EnvVar{{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}}
			if s.c == guarded {
				// Kubernetes' own give the fence five minutes.
				p.Tolerations = nil
			}
		}
		s.apply(claim("replaced", lab.SharedClass, "") + claim("stateful", lab.SharedClass, ""))
		volumes := s.fillAll("replaced", "stateful")
		s.apply(s.workload("Deployment", "replaced", write) + s.workload("StatefulSet", "stateful", write))
		for name, d := range volumes {
			s.startedOn(n2, name)
			s.awaitTurns(d, 1)
		}

		wantVerdicts(t, verdicts{"replaced": s.either(fenced, destroyed), "stateful": s.either(fenced, stranded)},
			s.predictInCluster("node-down=n2", "--knowledge", knowledge))
		if s.c == guarded {
			// The containers write on, and the fence agent still reaches the machine.
			suite.Check(t, n2.StopKubelet(ctx))
			for d := range maps.Values(volumes) {
				if turns := s.awaitTurns(d, 2); !n2.IsOff() || !slices.Equal(turns, []string{"n2", "n1"}) {
					t.Errorf("the writers were %q, and n2 is off: %t", turns, n2.IsOff())
				}
			}
			return
		}
		suite.Check(t, n2.Partition(ctx))
		s.awaitTurns(volumes["replaced"], 4)
		if turns := must(volumes["stateful"].turns())(t); len(turns) != 1 {
			t.Errorf("the StatefulSet's writers were %q", turns)
		}

		if got := s.predictInCluster("delete=node/n2", "--knowledge", knowledge)["stateful"]; got != destroyed {
			t.Errorf("deleting the Node is to leave the StatefulSet's volume %v", got)
		}
		suite.Check(t, s.c.Client.CoreV1().Nodes().Delete(ctx, n2.Name, metav1.DeleteOptions{}))
		s.awaitTurns(volumes["stateful"], 4)
	})
}
