// Package cluster_test tests the CSI driver on a real Kubernetes, the lab.
//
//	go test ./test/cluster
//	LAB_DIR=/var/tmp/k8s-lab go test ./test/cluster -run Drain   # in a lab that is running
//
// All tests run side by side, each in a namespace of its own. One that harms a whole node
// (its plugin, its kubelet, its schedulability) seizes the node, and the others only use it.
// The tests that seize a node for long are on n2, so that n1 stays free for the rest.
package cluster_test

import (
	"context"
	"flag"
	"os"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
)

var (
	// cluster is nil if this machine cannot run a lab.
	cluster *lab.Cluster
	// turns has a lock for each node. Whoever wants both takes n1's first.
	turns = map[string]*sync.RWMutex{"n1": {}, "n2": {}}
)

func TestMain(m *testing.M) {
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
		cluster = c
		return m.Run()
	}))
}

// begin opens every test.
func begin(t *testing.T) context.Context {
	t.Helper()
	if cluster == nil {
		harness.Skip(t, "needs "+lab.Missing())
	}
	t.Parallel()
	return t.Context()
}

// use keeps other tests' faults away from nodes until the test ends.
func use(t *testing.T, nodes ...lab.Node) {
	for _, node := range nodes {
		turns[node.Name].RLock()
		t.Cleanup(turns[node.Name].RUnlock)
	}
}

// seize keeps other tests away from nodes until the test ends.
func seize(t *testing.T, nodes ...lab.Node) {
	for _, node := range nodes {
		turns[node.Name].Lock()
		t.Cleanup(turns[node.Name].Unlock)
	}
	t.Log("it is this test's turn")
}

// newTenant gives a test a namespace, and explains a failure with Events and logs.
func newTenant(t *testing.T, prefix string) *lab.Tenant {
	t.Helper()
	tenant := must(cluster.NewTenant(t.Context(), prefix))(t)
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

// step runs a part of a scenario, and ends the scenario if it fails.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	harness.Check(t, err)
}

// must(f())(t) returns f's result, or ends the test with its error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// ready creates pods, and returns them once all are Ready.
func ready(t *testing.T, tenant *lab.Tenant, pods ...*corev1.Pod) []*corev1.Pod {
	t.Helper()
	pods = slices.Clone(pods)
	for i := range pods {
		pods[i] = must(tenant.Create(t.Context(), pods[i]))(t)
	}
	for i := range pods {
		pods[i] = must(cluster.AwaitReady(t.Context(), pods[i]))(t)
	}
	return pods
}

const (
	dummyFile    = lab.MountPath + "/dummy-file.txt"
	dummyContent = "Hello world!\n"
)

// writeFile makes a file at the top of a pod's volume, with its name for content.
func writeFile(ctx context.Context, pod *corev1.Pod, name string) error {
	_, err := cluster.Exec(ctx, pod, "sh", "-c", `printf %s "$1" >"$2/$1"`, "-", name, lab.MountPath)
	return err
}

func wantFile(t *testing.T, pod *corev1.Pod, path, want string) {
	t.Helper()
	if got := must(cluster.Exec(t.Context(), pod, "cat", path))(t); got != want {
		t.Fatalf("%s reads %q in %s, want %q", pod.Name, got, path, want)
	}
}

func positive(value float64) bool { return value > 0 }
