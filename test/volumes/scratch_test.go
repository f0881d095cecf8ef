package volumes_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

const printDevice = `awk '$5 == "/data" { print $3 }' /proc/self/mountinfo`

// On cgroup v1, the container's first act is to print the limits that its cgroup has on its volume's device.
const printLimits = `device=$(` + printDevice + `)
	echo limits: $(cd /sys/fs/cgroup/blkio 2>/dev/null && cat blkio.throttle.write_bps_device blkio.throttle.write_iops_device \
		blkio.throttle.read_bps_device blkio.throttle.read_iops_device | sed -n "s/^$device //p")`

// The limits of belay-scratch.
const (
	classLimitsV1 = "limits: 20971520 500 20971520 500"
	classLimitsV2 = "rbps=20971520 wbps=20971520 riops=500 wiops=500"
)

func scratchApp(name string, node lab.Node) lab.App {
	return lab.App{
		Name: name, Node: node, FSGroup: 2000, Ephemeral: new(small().ClaimSpec(lab.ScratchClass)),
		Command: []string{"sh", "-c", printLimits + "; trap exit TERM; sleep 86400 & wait"},
	}
}

// wantLimitedFromTheStart looks at a run of the pod's container, counted from 0.
func wantLimitedFromTheStart(t *testing.T, pod *corev1.Pod, run int) {
	t.Helper()
	var line string
	suite.Check(t, lab.Await(t.Context(), "the container to print its limits", func() error {
		logs, err := cluster.Logs(pod.Namespace, pod.Name)
		if len(logs) <= run || len(logs[run].Lines) == 0 {
			return errors.Join(err, errors.New("it has not"))
		}
		line = logs[run].Lines[0].Text
		return nil
	}))
	if !lab.CgroupV2() {
		want(t, fmt.Sprintf("the first line of run %d", run), line, classLimitsV1)
		return
	}
	// The pod's cgroup outlives its containers, and they cannot see it.
	rule := suite.Must(cluster.Node(pod.Spec.NodeName).Run(t.Context(), "cat", "/sys/fs/cgroup/kubepods/besteffort/pod"+string(pod.UID)+"/io.max"))(t)
	want(t, fmt.Sprintf("the pod's io.max in run %d", run), strings.TrimSpace(rule), sh(t, pod, printDevice)+" "+classLimitsV2)
}

func TestScratchIsLimitedFromEachStart(t *testing.T) {
	ctx := suite.Begin(t)
	node := cluster.Node("n4")
	tenant := harm(t, node, "scratch")
	app := scratchApp("noisy", node)
	pod := start(t, tenant, app)
	v := suite.Must(tenant.AwaitBound(ctx, app.EphemeralClaim()))(t)
	device := sh(t, pod, printDevice+"; echo kept >note")

	suite.Step(t, "HasItsSize", func(t *testing.T) { wantFailure(t, pod, fill(40), noSpace) })
	suite.Step(t, "IsLimitedAndToldWhereNot", func(t *testing.T) {
		wantLimitedFromTheStart(t, pod, 0)
		if !lab.CgroupV2() {
			suite.Check(t, cluster.AwaitEvent(ctx, pod, "cgroup v1", "writeback"))
		}
	})
	suite.Step(t, "RestartIsNoEscape", func(t *testing.T) {
		suite.Check(t, cluster.Kill(ctx, pod, "app"))
		wantLimitedFromTheStart(t, pod, 1)
	})
	suite.Step(t, "NextPluginLimitsToo", func(t *testing.T) {
		suite.Check(t, node.CrashPlugin(ctx, func() error { return nil }))
		suite.Check(t, cluster.Kill(ctx, pod, "app"))
		wantLimitedFromTheStart(t, pod, 2)
		want(t, "the note", sh(t, pod, "cat note"), "kept")
	})
	suite.Step(t, "GoesWithThePodAndTakesItsLimitsAlong", func(t *testing.T) {
		remove(t, pod)
		awaitDestroyed(t, v)
		rules := suite.Must(node.Run(ctx, "sh", "-c", `find /sys/fs/cgroup \( -name 'blkio.throttle.*_device' -o -name io.max \) -exec cat {} + 2>/dev/null; true`))(t)
		if strings.Contains(rules, device+" ") {
			t.Errorf("the node still has limits on %s:\n%s", device, rules)
		}
	})
}

// Its data would go with the first pod, though the claim stays.
func TestOrdinaryClaimGetsNoScratchVolume(t *testing.T) {
	ctx := suite.Begin(t)
	tenant := suite.NewTenant(t, "not-ephemeral")
	suite.Check(t, tenant.Claim(ctx, "data", lab.ScratchClass, small()))
	suite.Must(tenant.Create(ctx, lab.App{Name: "app", Node: cluster.N1, Claim: "data"}.Pod()))(t)
	suite.Check(t, cluster.AwaitEvent(ctx, claimOf(t, tenant, "data"), "ProvisioningFailed", "ephemeral"))
}
