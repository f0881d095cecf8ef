package drills_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/drill/scene"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func TestWithoutAYesNothingIsDone(t *testing.T) {
	suite.Begin(t)
	c := plain().drill(t, "run", "node-shutdown", "import", "--storage-class", lab.SharedClass, "--nodes", "n1")
	c.Stdin = strings.NewReader("no\n")
	if code := status(t, c.Run()); code != 2 || c.stdout.Len() > 0 {
		t.Errorf("the status is %d, and the output %q", code, c.stdout.String())
	}
	for _, words := range []string{"Context:  ", "https://10.77.0.1:6443", "n1 is labelled", "(skipped: it needs a second node)", "Run 1 of 2 drills? [y/N]", "nothing was changed"} {
		if !strings.Contains(c.said(), words) {
			t.Errorf("it does not say %q", words)
		}
	}
}

func TestUnlabelledNodesAreLeftAlone(t *testing.T) {
	ctx, g := suite.Begin(t), plain()
	node := g.victim(t)
	suite.Must(g.Kubectl(ctx, "label", "node", node.Name, scene.Label+"-"))(t)
	defer func() { suite.Must(g.Kubectl(ctx, "label", "node", node.Name, scene.Label+"=true"))(t) }()
	if got := g.run(t, "kubelet-restart", node.Name, lab.SharedClass); got.Verdict != oracle.Skipped || !strings.Contains(got.Reason, scene.Label) {
		t.Errorf("got %+v", got)
	}
}

// A claim of the class would bind to it, and the clean-up would then destroy its data.
func TestAVolumeThatAnyClaimMayTakeIsLeftAlone(t *testing.T) {
	ctx, g := suite.Begin(t), plain()
	const class = "has-spare"
	suite.Must(g.Apply(ctx, "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: "+class+"}, provisioner: kubernetes.io/host-path}"))(t)
	volumes := g.Client.CoreV1().PersistentVolumes()
	suite.Must(volumes.Create(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "spare"}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/shared/spare"}},
	}}, metav1.CreateOptions{}))(t)
	defer func() { suite.Check(t, volumes.Delete(ctx, "spare", metav1.DeleteOptions{})) }()
	c := g.drill(t, "run", "delete-namespace", "--storage-class", class, "--nodes", "n1", "--yes")
	if code := status(t, c.Run()); code != 2 || !strings.Contains(c.said(), "(spare)") {
		t.Errorf("the status is %d", code)
	}
	if pv := suite.Must(volumes.Get(ctx, "spare", metav1.GetOptions{}))(t); pv.Spec.ClaimRef != nil {
		t.Errorf("it was taken by %v", pv.Spec.ClaimRef)
	}
}

// All claims of the class get one folder, as with an NFS class that names it.
func TestAVolumeWithSomebodysFilesIsKept(t *testing.T) {
	ctx, g := suite.Begin(t), guarded()
	tenant := suite.NewTenant(t, "theirs")
	server := suite.Must(tenant.NewSSH(ctx, g.N1))(t)
	suite.Check(t, os.WriteFile(g.N1.Disk("/srv/"+tenant.Namespace+"/files/accounts"), nil, 0o644))
	class := suite.Must(tenant.Class(ctx, "sshfs", server.Source()))(t)
	c := g.drill(t, "run", "delete-namespace", "--storage-class", class, "--nodes", "n1", "--yes")
	status(t, c.Run())
	if got := parse(t, c.stdout.String())[0]; got.Verdict != oracle.Error || !strings.Contains(got.Reason, "accounts") || len(got.Faults) > 0 {
		t.Errorf("got %+v", got)
	}
	kept, volumes := 0, g.Client.CoreV1().PersistentVolumes()
	for _, pv := range suite.Must(volumes.List(ctx, metav1.ListOptions{}))(t).Items {
		if pv.Spec.StorageClassName == class && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
			kept++
			suite.Check(t, volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{}))
		}
	}
	if kept != 2 {
		t.Errorf("%d of its two volumes were kept", kept)
	}
}

func TestAFaultThatDoesNothingHasNotHeld(t *testing.T) {
	suite.Begin(t)
	harness.SoakOnly(t)
	g := plain()
	if got := g.run(t, "missing-mount", g.victim(t).Name+",n1", lab.SharedClass, "--power", "true", "--patience", "45s"); got.Verdict != oracle.Error {
		t.Errorf("got %+v", got)
	}
}

// pids finds the drill by the folder that only its arguments have, and its watchdog as its child.
func (c *command) pids(t *testing.T) (drill, watchdog int) {
	t.Helper()
	parents := map[int]int{}
	for _, entry := range suite.Must(os.ReadDir("/proc"))(t) {
		pid, err := strconv.Atoi(entry.Name())
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline") // It may have ended.
		state, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		parent := regexp.MustCompile(`PPid:\t(\d+)`).FindSubmatch(state)
		switch {
		case err != nil || parent == nil:
		case strings.HasPrefix(string(line), "belay\x00drill\x00") && strings.Contains(string(line), c.histories):
			drill = pid
		case strings.Contains(string(line), "\x00--watch-run="):
			parents[suite.Must(strconv.Atoi(string(parent[1])))(t)] = pid
		}
	}
	if drill == 0 || parents[drill] == 0 {
		t.Fatalf("the drill is process %d, and its watchdog %d", drill, parents[drill])
	}
	return drill, parents[drill]
}

func TestEveryFaultIsUndone(t *testing.T) {
	suite.Begin(t)
	for _, end := range []string{"Crash", "CtrlC", "CrashWithItsWatchdog"} {
		t.Run(end, func(t *testing.T) {
			if end != "Crash" {
				harness.SoakOnly(t)
			}
			ctx, g := suite.Begin(t), plain()
			node := g.victim(t)
			c := g.drill(t, "run", "node-shutdown", "--storage-class", lab.SharedClass, "--nodes", node.Name+",n1", "--yes")
			suite.Check(t, c.Start())
			var home corev1.Namespace
			suite.Check(t, lab.Await(ctx, "the drill to switch the node off", func() error {
				list, err := g.Client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: scene.Label})
				for i := 0; err == nil && i < len(list.Items); i++ {
					if home = list.Items[i]; strings.Contains(home.Annotations["belay.dev/drill-undo"], `"`+node.Name+`"`) {
						if _, err := node.Run(ctx, "true"); err != nil {
							return nil
						}
					}
				}
				return errors.Join(errors.New("it is on"), err)
			}))
			drill, watchdog := c.pids(t)
			switch end {
			case "CtrlC":
				if said := suite.Must(g.Belay(ctx, "drill", "clean", "--yes"))(t); !strings.Contains(said, home.Name+" (node-shutdown) is still running") {
					t.Errorf("beside a running drill, clean says:\n%s", said)
				}
				suite.Check(t, syscall.Kill(drill, syscall.SIGINT))
				if code := status(t, c.Wait()); code != 2 || parse(t, c.stdout.String())[0].Verdict != oracle.Error {
					t.Errorf("the status is %d, and the output:\n%s", code, c.stdout.String())
				}
			case "Crash":
				suite.Check(t, syscall.Kill(drill, syscall.SIGKILL))
				status(t, c.Wait())
				suite.Check(t, lab.Await(ctx, "the watchdog to finish", func() error {
					if !strings.Contains(c.said(), "All is clean.") {
						return fmt.Errorf("it has said:\n%s", c.said())
					}
					return nil
				}))
			default:
				suite.Check(t, errors.Join(syscall.Kill(watchdog, syscall.SIGKILL), syscall.Kill(drill, syscall.SIGKILL)))
				status(t, c.Wait())
				if said := suite.Must(g.Belay(ctx, "drill", "clean", "--yes"))(t); !strings.Contains(said, "undo: power of "+node.Name) {
					t.Errorf("clean says:\n%s", said)
				}
			}
			suite.Must(node.Run(ctx, "true"))(t)
			suite.Check(t, g.nothingLeft(t, home.Labels[scene.Label]))
		})
	}
}

func TestKubeletComesBackIfThePrivilegedPodDies(t *testing.T) {
	ctx, g := suite.Begin(t), plain()
	harness.SoakOnly(t)
	node := g.victim(t)
	c := g.drill(t, "run", "kubelet-restart", "--storage-class", lab.SharedClass, "--nodes", node.Name+",n1", "--yes")
	suite.Check(t, c.Start())
	const killTracer = `status=/proc/$(cat /run/kubelet.pid)/status; grep -q '^State:.t' $status
		kill -9 $(sed -n 's/^TracerPid:.//p' $status); cat /run/kubelet.pid`
	var old string
	suite.Check(t, lab.Await(ctx, "kubelet to be held", func() (err error) {
		old, err = node.Run(ctx, "sh", "-ec", killTracer)
		return err
	}))
	if code := status(t, c.Wait()); code != 2 {
		t.Errorf("the status is %d, and the output:\n%s", code, c.stdout.String())
	}
	if now := suite.Must(node.Run(ctx, "cat", "/run/kubelet.pid"))(t); now == old {
		t.Errorf("kubelet is still process %s", now)
	}
}
