// Package rig runs the real node plugin and the real processes of mount pods with no cluster.
// The test plays kubelet and the controller, so it can restart a container without a back-off
// and bring about moments that a cluster passes through too quickly.
//
// It needs harness.Isolate, with Config.Driver.
package rig

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

// ports are given out in turn. The network namespace is this run's own.
var ports atomic.Int32

func newAddress() string { return "127.0.0.1:" + strconv.Itoa(20000+int(ports.Add(1))) }

// Node is a machine with a node plugin.
type Node struct {
	Kubelet string
	State   volume.StateDir
	// Plugin is the process that was started last.
	Plugin *harness.Process

	tb         testing.TB
	home, http string
	binary     string
}

// NewNode starts a plugin for the length of a test, and shows the node's log if that fails.
func NewNode(tb testing.TB) *Node {
	tb.Helper()
	harness.Require(tb, "unshare")
	home, err := harness.Scratch()
	harness.Check(tb, err)
	n := &Node{Kubelet: filepath.Join(home, "kubelet"), State: volume.StateDir(filepath.Join(home, "state")), tb: tb, home: home, http: newAddress()}
	n.binary, err = harness.DriverBinary()
	harness.Check(tb, errors.Join(err, os.MkdirAll(filepath.Join(n.Kubelet, "plugins_registry"), 0o755)))

	// The plugin logs each Event that it sends, and no test here names a pod.
	api := httptest.NewServer(http.NotFoundHandler())
	tb.Cleanup(api.Close)
	harness.Check(tb, harness.WriteFile(filepath.Join(home, "kubeconfig"), fmt.Appendf(nil,
		`{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`, api.URL)))
	tb.Cleanup(func() {
		n.Plugin.Signal(syscall.SIGKILL)
		log := n.Log()
		if strings.Contains(log, "[running]:") {
			tb.Error("a process panicked")
		}
		if tb.Failed() {
			tb.Logf("the end of the node's log:\n%s", log[max(0, len(log)-12000):])
		}
	})
	n.StartPlugin()
	n.AwaitReady()
	return n
}

func (n *Node) launch(env []string, argv ...string) *harness.Process {
	n.tb.Helper()
	log := filepath.Join(n.home, "log")
	process, err := harness.Launch(harness.Command{Argv: argv, Env: env, Stdout: log, Stderr: log})
	harness.Check(n.tb, err)
	return process
}

// StartPlugin starts a plugin, and does not wait for it.
func (n *Node) StartPlugin() {
	n.tb.Helper()
	n.Plugin = n.launch(nil, n.binary, "serve", "node", "--node-name", "n1", "--kubelet-dir", n.Kubelet,
		"--state-dir", string(n.State), "--http", n.http, "--kubeconfig", filepath.Join(n.home, "kubeconfig"))
}

// KillPlugin returns once the plugin is gone.
func (n *Node) KillPlugin() {
	n.tb.Helper()
	n.Plugin.Signal(syscall.SIGKILL)
	_, err := n.Plugin.Wait(harness.Patience)
	harness.Check(n.tb, err)
}

// RestartPlugin kills the plugin, and waits until the next is ready.
func (n *Node) RestartPlugin() {
	n.tb.Helper()
	n.KillPlugin()
	n.StartPlugin()
	n.AwaitReady()
}

// AwaitReady waits for the plugin's readiness probe.
func (n *Node) AwaitReady() {
	n.tb.Helper()
	harness.Eventually(n.tb, func() error { _, err := n.Get("/readyz"); return err })
}

// Get fetches a page of the plugin's, and fails unless the status is OK.
func (n *Node) Get(path string) (string, error) {
	request, err := http.NewRequestWithContext(n.tb.Context(), http.MethodGet, "http://"+n.http+path, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, response.Status)
	}
	return string(body), err
}

// Metric returns the value of one series.
func (n *Node) Metric(series string) (float64, error) {
	page, err := n.Get("/metrics")
	for lines := bufio.NewScanner(strings.NewReader(page)); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), series+" "); found {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, errors.Join(fmt.Errorf("there is no %s", series), err)
}

// Log returns what the plugins and the mount pods have printed.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.home, "log")) // It is empty until a process starts.
	return string(text)
}

// Logged says whether one line of the log has all the words.
func (n *Node) Logged(words ...string) bool {
	for line := range strings.Lines(n.Log()) {
		all := true
		for _, word := range words {
			all = all && strings.Contains(line, word)
		}
		if all {
			return true
		}
	}
	return false
}

// AwaitLog waits for such a line.
func (n *Node) AwaitLog(words ...string) {
	n.tb.Helper()
	harness.Eventually(n.tb, func() error {
		if !n.Logged(words...) {
			return fmt.Errorf("no line of the log has %q", words)
		}
		return nil
	})
}

// Call makes one call of the Node service. As kubelet does, it connects anew each time.
func Call[Request, Response any](
	n *Node, method func(csi.NodeClient, context.Context, *Request, ...grpc.CallOption) (*Response, error), request *Request,
) (*Response, error) {
	socket := filepath.Join(n.Kubelet, "plugins", volume.Driver, "csi.sock")
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(n.tb.Context(), 2*time.Minute)
	defer cancel()
	return method(csi.NewNodeClient(conn), ctx, request)
}
