//go:build linux && !nodriver

package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/volume"
)

// statusCluster returns a kubeconfig. The metrics are those of the real collector, and the plugin of n2 gives none.
func statusCluster(t *testing.T) string {
	t.Helper()
	api := http.NewServeMux()
	list := func(path, version, kind string, items ...string) {
		api.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"apiVersion": %q, "kind": "%sList", "items": [%s]}`, version, kind, strings.Join(items, ","))
		})
	}
	pv := func(name, namespace, by, handle string) string {
		return fmt.Sprintf(`{"metadata": {"name": "pv-%s"}, "spec": {"csi": {"driver": %q, "volumeHandle": %q}, "claimRef": {"namespace": %q, "name": %[1]q}}, "status": {"phase": "Bound"}}`,
			name, by, handle, namespace)
	}
	attached := func(name, on string) string {
		return fmt.Sprintf(`{"spec": {"attacher": %q, "nodeName": %q, "source": {"persistentVolumeName": "pv-%s"}}, "status": {"attached": true}}`, volume.Driver, on, name)
	}
	pod := func(name, component, on string, statuses ...node.Status) string {
		if registry := prometheus.NewRegistry(); statuses != nil {
			registry.MustRegister(driver.MountCollector(func() []node.Status { return statuses }))
			api.Handle("GET /api/v1/namespaces/belay/pods/"+name+":9808/proxy/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		}
		return fmt.Sprintf(`{"metadata": {"namespace": "belay", "name": %q, "labels": {"app.kubernetes.io/component": %q, %q: %q}}, "spec": {"nodeName": %q}, "status": {"phase": "Running"}}`,
			name, component, volume.PodLabel, volume.ID("s3").Key(), on)
	}
	list("/api/v1/persistentvolumes", "v1", "PersistentVolume", pv("s3", "shop", volume.Driver, "s3"), pv("late", "shop", volume.Driver, "late"),
		pv("disk", "shop", volume.Driver, "pool:main:0123456789abcdef:disk"), pv("idle", "shop", volume.Driver, "idle"),
		pv("foreign", "shop", "other", "x"), pv("wrapped", "blog", "other", "y"))
	list("/apis/storage.k8s.io/v1/volumeattachments", "storage.k8s.io/v1", "VolumeAttachment",
		attached("s3", "n1"), attached("s3", "n2"), attached("late", "n1"), attached("disk", "n2"))
	list("/api/v1/pods", "v1", "Pod", pod("mount-1", "mount", "n1"), pod("node-2", "node", "n2"),
		pod("node-1", "node", "n1", node.Status{Name: "pv-s3", Status: fuse.Status{Device: 1, Serving: true, Restarts: 3, UndurableBytes: 2 << 20}}),
		pod("holder-2", "holder", "n2", node.Status{Name: "pv-wrapped", Status: fuse.Status{Device: 1, Serving: true, Losses: keep.Losses{Count: 2}}}))
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, fmt.Appendf(nil, `{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestStatusOfAClusterHasEachClaimOnEachNode(t *testing.T) {
	kubeconfig := statusCluster(t)
	for _, c := range []struct {
		args           string
		status         int
		out, complaint string
	}{
		{"--cluster -n shop", 0, `VOLUME
			shop/disk n2 attached - - - pv-disk
			shop/idle - unused - - - pv-idle
			shop/late n1 not mounted - - - pv-late
			shop/s3 n1 serving 3 2Mi mount-1 pv-s3
			shop/s3 n2 unknown - - - pv-s3`, "no metrics came from node-2"},
		{"--cluster", exitFailure, "VOLUME blog/wrapped n2 unhealthy 0 0 - pv-wrapped shop/disk", "pv-wrapped has lost changes to 2 files"},
		{"--cluster -n shop -o json", 0, `"state": "serving", "restarts": 3, "undurableBytes": 2097152`, ""},
		{"--cluster -n none -o json", 0, "[]", ""},
		{"", exitUsage, "", "--kubeconfig goes with --cluster"},
		{"--cluster /mnt", exitUsage, "", "do not go with --cluster"},
	} {
		var out, problems strings.Builder
		words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
		got := execute(append([]string{"status", "--kubeconfig", kubeconfig}, strings.Fields(c.args)...), &out, &problems)
		if got != c.status || !strings.Contains(words(out.String()), words(c.out)) || !strings.Contains(problems.String(), c.complaint) {
			t.Errorf("%s: status %d:\n%s%s", c.args, got, &out, &problems)
		}
	}
}
