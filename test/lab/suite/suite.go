// Package suite is what the test packages that run in a lab have in common.
//
// A package has one lab. Its tests run side by side, each in a namespace of its own. One that
// harms a whole node (its plugin, its kubelet, its power) seizes the node, and the others only
// use it. Belay's controller and guard are on n1, so long faults belong on n2.
package suite

import (
	"context"
	"flag"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
)

// Main sets these before the first test.
var (
	// cluster is nil if this machine cannot run a lab.
	cluster *lab.Cluster
	turns   = map[lab.Node]*sync.RWMutex{}
	// soakSuite says that the lab is there only in the soak.
	soakSuite bool
)

// Main is the body of a TestMain. It stores the cluster in *into before the tests run.
func Main(m *testing.M, into **lab.Cluster, options ...lab.Option) {
	// The tests mostly wait, so the number of processors is no measure of how many may run.
	// Ginkgo, which runs csi-sanity, would refuse the flag if it were set in the usual way.
	if err := flag.Lookup("test.parallel").Value.Set("64"); err != nil {
		panic(err)
	}
	flag.Parse()
	if lab.Missing() != "" || flag.Lookup("test.list").Value.String() != "" {
		os.Exit(m.Run())
	}
	os.Exit(lab.Enter(func(c *lab.Cluster) int {
		cluster, *into = c, c
		for ; c != nil; c = c.Peer {
			for _, node := range c.Nodes() {
				turns[node] = new(sync.RWMutex)
			}
		}
		return m.Run()
	}, options...))
}

// SoakMain is Main for a suite that has a lab only in the soak. Otherwise the tests that need one are skipped.
func SoakMain(m *testing.M, into **lab.Cluster, options ...lab.Option) {
	if soakSuite = true; !harness.Soak() {
		os.Exit(m.Run())
	}
	Main(m, into, options...)
}

// Begin opens a test that runs beside the others.
func Begin(t *testing.T) context.Context {
	t.Helper()
	BeginAlone(t)
	t.Parallel()
	return t.Context()
}

// BeginAlone opens a test that has the lab to itself. Such tests run in turn, before the others.
func BeginAlone(t *testing.T) context.Context {
	t.Helper()
	if soakSuite {
		harness.SoakOnly(t)
	}
	if cluster == nil {
		harness.Skip(t, "needs "+lab.Missing())
	}
	return t.Context()
}

// inOrder keeps two tests from each waiting for a node that the other has.
func inOrder(nodes []lab.Node) []lab.Node {
	return slices.SortedFunc(slices.Values(nodes), func(a, b lab.Node) int { return strings.Compare(a.Disk(""), b.Disk("")) })
}

// Use keeps other tests' faults away from nodes until the test ends.
func Use(t *testing.T, nodes ...lab.Node) {
	for _, node := range inOrder(nodes) {
		turns[node].RLock()
		t.Cleanup(turns[node].RUnlock)
	}
}

// Seize keeps other tests away from nodes until the test ends. A test that uses n1 and seizes n2
// must ask in that order.
func Seize(t *testing.T, nodes ...lab.Node) {
	for _, node := range inOrder(nodes) {
		turns[node].Lock()
		t.Cleanup(turns[node].Unlock)
	}
	t.Log("it is this test's turn")
}

// NewTenant gives a test a namespace that opts out of the trash.
func NewTenant(t *testing.T, prefix string) *lab.Tenant {
	t.Helper()
	return Own(t, Must(cluster.NewTenant(t.Context(), prefix))(t))
}

// Own closes a tenant when the test ends, and explains a failure with its Events and logs.
func Own(t *testing.T, tenant *lab.Tenant) *lab.Tenant {
	t.Cleanup(func() {
		ctx, failed := context.Background(), t.Failed()
		if failed {
			t.Log(tenant.Diagnose(ctx))
		}
		if err := tenant.Close(ctx); err != nil {
			t.Error("clean up:", err)
			if !failed {
				t.Log(tenant.Diagnose(ctx))
			}
		}
	})
	return tenant
}

// Step runs a part of a scenario, and ends the scenario if it fails.
func Step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	harness.Check(t, err)
}

// Must is used as Must(f())(t). It returns f's result, or ends the test with its error.
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Ready creates pods, and returns them once all are Ready.
func Ready(t *testing.T, tenant *lab.Tenant, pods ...*corev1.Pod) []*corev1.Pod {
	t.Helper()
	pods = slices.Clone(pods)
	for i := range pods {
		pods[i] = Must(tenant.Create(t.Context(), pods[i]))(t)
	}
	for i := range pods {
		pods[i] = Must(tenant.Cluster().AwaitReady(t.Context(), pods[i]))(t)
	}
	return pods
}
