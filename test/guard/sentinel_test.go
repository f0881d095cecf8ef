package guard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/fence"
	"github.com/belay-storage/belay/internal/sentinel"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func sentinelAwaitProblem(t *testing.T, node lab.Node, problem string, pod *corev1.Pod) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), "the metric of the problem "+problem, func() error {
		list, err := cluster.Client.CoreV1().Pods(lab.Namespace).List(t.Context(), metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/component=sentinel", FieldSelector: "spec.nodeName=" + node.Name,
		})
		if err != nil || len(list.Items) != 1 {
			return errors.Join(err, errors.New("there is not one sentinel"))
		}
		metrics, err := lab.Scrape(t.Context(), &list.Items[0])
		if err == nil {
			_, err = metrics.Sum("belay_sentinel_problem", lab.Labels{"problem": problem, "uid": string(pod.UID)})
		}
		return err
	}))
}

// sentinelSignalDaemon signals the dummy daemon that is a child of a container, of which there must be one.
func sentinelSignalDaemon(t *testing.T, node lab.Node, pod *corev1.Pod, container string, signal syscall.Signal) {
	t.Helper()
	processes := suite.Must(suite.Must(cluster.Container(t.Context(), pod, container))(t).Processes())(t)
	processes = slices.DeleteFunc(processes, func(p lab.Process) bool {
		command, _ := p.Read("cmdline") // It may have ended.
		return !strings.Contains(command, "belay\x00dummyfs\x00")
	})
	if len(processes) != 1 {
		t.Fatalf("%s has %d dummy daemons", pod.Name, len(processes))
	}
	suite.Check(t, node.Signal(t.Context(), signal, processes...))
}

// With none the node has a dead mount, and with remount only the container does.
func TestSentinelHealsADaemonCrash(t *testing.T) {
	ctx := suite.Begin(t)
	node := cluster.N1
	suite.Use(t, node)
	for _, recovery := range []string{"none", "remount"} {
		if recovery == "remount" && !harness.Soak() {
			break
		}
		suite.Step(t, recovery, func(t *testing.T) {
			tenant := suite.NewTenant(t, "heal")
			suite.Must(tenant.Static(ctx, "data", lab.Dummy().With("recovery", recovery)))(t)
			budgets := cluster.Client.PolicyV1().PodDisruptionBudgets(tenant.Namespace)
			suite.Must(budgets.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: policyv1.PodDisruptionBudgetSpec{
				Selector: &metav1.LabelSelector{}, MaxUnavailable: new(intstr.FromInt32(0)),
			}}, metav1.CreateOptions{}))(t)
			broken := suite.Must(tenant.CreateOwned(ctx, lab.App{Name: "web", Node: node, Claim: "data"}.Pod()))(t)
			suite.Must(cluster.AwaitReady(ctx, broken))(t)
			suite.Must(cluster.Kubectl(ctx, "label", "namespace", tenant.Namespace, sentinel.HealKey+"=true"))(t)

			sentinelSignalDaemon(t, node, suite.Must(node.Plugin(ctx))(t), lab.PluginContainer, syscall.SIGKILL)
			sentinelAwaitProblem(t, node, "severed", broken)
			suite.Check(t, cluster.AwaitEvent(ctx, broken, "HealBlocked", "disruption budget"))
			suite.Check(t, budgets.Delete(ctx, "none", metav1.DeleteOptions{}))
			suite.Check(t, errors.Join(cluster.AwaitEvent(ctx, broken, "EvictedToHeal"), cluster.AwaitGone(ctx, broken)))

			pods := suite.Must(cluster.Client.CoreV1().Pods(tenant.Namespace).List(ctx, metav1.ListOptions{}))(t).Items
			if len(pods) != 1 {
				t.Fatalf("there are %d successors", len(pods))
			}
			if got := suite.Must(cluster.Exec(ctx, suite.Must(cluster.AwaitReady(ctx, &pods[0]))(t), "cat", "/data/dummy-file.txt"))(t); got != "Hello world!\n" {
				t.Errorf("the successor reads %q", got)
			}
		})
	}
}

// A kept mount counts as hung only after its profile's giveUp, which makes this slow.
func TestSentinelFindsAKeptMountWhoseDaemonHangs(t *testing.T) {
	ctx := suite.Begin(t)
	harness.SoakOnly(t)
	node := cluster.N1
	suite.Use(t, node)
	tenant := suite.NewTenant(t, "hang")
	volume := suite.Must(tenant.Static(ctx, "data", lab.Dummy()))(t)
	pod := suite.Ready(t, tenant, lab.App{Name: "web", Node: node, Claim: "data"}.Pod())[0]
	mountPod := suite.Must(node.MountPod(ctx, volume))(t)
	// A stopped daemon would be continued. A frozen one is left alone.
	daemon := suite.Must(cluster.Container(ctx, mountPod, lab.DaemonContainer))(t)
	suite.Must(node.Run(ctx, "ctr", "-n", "k8s.io", "tasks", "pause", daemon.ID))(t)
	suite.Check(t, cluster.AwaitEvent(ctx, pod, "MountHung", "has not answered for 1m"))
	suite.Must(node.Run(ctx, "ctr", "-n", "k8s.io", "tasks", "resume", daemon.ID))(t)
	suite.Check(t, cluster.AwaitEvent(ctx, pod, "MountRecovered"))
}

func TestSentinelFindsAndStopsARevivedPod(t *testing.T) {
	ctx := suite.Begin(t)
	node := cluster.N2
	suite.Use(t, cluster.N1)
	suite.Seize(t, node)
	tenant := suite.NewTenant(t, "stale-read")
	volume := suite.Must(tenant.Provision(ctx, "data", lab.SharedClass, lab.Source{Mode: corev1.ReadWriteOnce}))(t)
	old := suite.Must(tenant.Create(ctx, lab.App{Name: "db", Node: node, Claim: "data"}.Pod()))(t)
	stale := suite.Must(cluster.StartStaleAPI(ctx))(t)
	t.Cleanup(func() {
		suite.Check(t, errors.Join(node.RestartKubelet(context.Background()), stale.Stop(context.Background())))
	})
	suite.Must(cluster.AwaitReady(ctx, old))(t)

	suite.Check(t, errors.Join(stale.Freeze(ctx), cluster.Delete(ctx, old), cluster.AwaitGone(ctx, old)))
	suite.Must(tenant.Create(ctx, lab.App{Name: "db", Node: cluster.N1, Claim: "data"}.Pod()))(t)
	suite.Check(t, errors.Join(node.StopKubelet(ctx), stale.StartKubelet(ctx, node)))

	suite.Check(t, cluster.AwaitEvent(ctx, old, "PodRevived", "runs on n2"))
	sentinelAwaitProblem(t, node, "revived", old)
	suite.Check(t, cluster.AwaitEvent(ctx, volume.PV, "TwoWriters", "n1", "n2"))

	running := func() []string {
		ids := strings.Fields(suite.Must(node.Run(ctx, "ctr", "-n", "k8s.io", "containers", "list", "-q", fmt.Sprintf(`labels."io.kubernetes.pod.uid"==%s`, old.UID)))(t))
		tasks := suite.Must(node.Run(ctx, "ctr", "-n", "k8s.io", "tasks", "list", "-q"))(t)
		return slices.DeleteFunc(ids, func(id string) bool { return !strings.Contains(tasks, id) })
	}
	before := running()
	if len(before) == 0 {
		t.Fatal("the revived pod was stopped, though it had not opted in")
	}
	suite.Must(cluster.Kubectl(ctx, "annotate", "namespace", tenant.Namespace, sentinel.HealKey+"=true"))(t)
	suite.Check(t, cluster.AwaitEvent(ctx, old, "RevivedPodStopped"))
	if after := running(); slices.ContainsFunc(before, func(id string) bool { return slices.Contains(after, id) }) {
		t.Errorf("%q ran before the stop, and %q after", before, after)
	}
}

func TestSentinelMayWriteNoLeaseButItsOwn(t *testing.T) {
	ctx := suite.Begin(t)
	config := cluster.Config()
	config.Impersonate.UserName = lab.User("belay-sentinel")
	config.Impersonate.Extra = map[string][]string{"authentication.kubernetes.io/node-name": {"n1"}}
	leases, dry := suite.Must(kubernetes.NewForConfig(config))(t).CoordinationV1().Leases(lab.Namespace), []string{metav1.DryRunAll}
	create := func(name, label, holder string) error {
		_, err := leases.Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: "true"}}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder},
		}, metav1.CreateOptions{DryRun: dry})
		return err
	}
	suite.Check(t, create("belay-mounted-a", "belay.dev/mounted-on", "n1"))
	for what, err := range map[string]error{
		"post for another node": create("belay-mounted-a", "belay.dev/mounted-on", "n2"),
		"make a fence":          create(fence.LeaseName("n9"), "belay.dev/mounted-on", "n1"),
		"label a fence":         create("belay-mounted-a", "belay.dev/fence", "n1"),
		"end the leader's term": leases.Delete(ctx, lab.ControllerName, metav1.DeleteOptions{DryRun: dry}),
	} {
		if err == nil || !strings.Contains(err.Error(), "A sentinel may write only") {
			t.Errorf("%s: got %v", what, err)
		}
	}
}
