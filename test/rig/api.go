package rig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/kubernetes/scheme"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

// Cluster is the identity of every node's cluster.
const Cluster volume.Cluster = "rig"

// api answers a plugin's live reads, and keeps the Events that it sends.
type api struct {
	// mu protects objects, which has JSON by path, reads, which counts the requests by path, and events.
	mu      sync.Mutex
	objects map[string]string
	reads   map[string]int
	events  []string
}

func newAPI() *api {
	return &api{reads: map[string]int{}, objects: map[string]string{
		"/api/v1/namespaces/kube-system": fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"uid": %q}}`, Cluster),
	}}
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	object := a.objects[r.URL.Path]
	a.reads[r.URL.Path]++
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/events") {
		body, _ := io.ReadAll(r.Body) // The plugin may have been killed.
		if event, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil); err == nil {
			text, _ := json.Marshal(event) // It has just been decoded.
			object, a.events = string(text), append(a.events, string(text))
		}
	}
	if object == "" {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write([]byte(object)) // The plugin may have been killed.
}

// set removes the object unless it exists.
func (a *api) set(path string, exists bool, object string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.objects[path] = object; !exists {
		delete(a.objects, path)
	}
}

// SetFenced attests that the node is off, or lifts that.
func (n *Node) SetFenced(fenced bool) {
	name := "belay-fence-" + n.Name
	n.api.set("/apis/coordination.k8s.io/v1/namespaces/belay-system/leases/"+name, fenced, fmt.Sprintf(
		`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": %q, "annotations": {"belay.dev/attestation": %q}}}`,
		name, fmt.Sprintf(`{"version": 1, "node": %q}`, n.Name)))
}

// SetAttachment makes or deletes the volume's VolumeAttachment.
func (v *Volume) SetAttachment(exists bool) {
	v.api.set(fmt.Sprintf("/apis/storage.k8s.io/v1/volumeattachments/csi-%x", sha256.Sum256([]byte(string(v.ID)+volume.Driver+v.Name))), exists,
		`{"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment"}`)
}

func (v *Volume) recordPath() string {
	node := sha256.Sum256([]byte(v.Name))
	return fmt.Sprintf("/api/v1/namespaces/belay-system/configmaps/belay-mount-%s-%x", v.ID.Key(), node[:6])
}

// SetRecord makes or deletes the controller's record of the volume on its node.
func (v *Volume) SetRecord(exists bool) {
	v.api.set(v.recordPath(), exists, `{"apiVersion": "v1", "kind": "ConfigMap"}`)
}

// RecordReads counts the times that the plugin has asked for that record.
func (v *Volume) RecordReads() int {
	v.api.mu.Lock()
	defer v.api.mu.Unlock()
	return v.api.reads[v.recordPath()]
}

// Bind gives the volume a PersistentVolume that is bound to a claim in the namespace "tenant".
func (v *Volume) Bind(claim string) {
	v.api.set("/api/v1/persistentvolumes/"+string(v.ID), true, fmt.Sprintf(
		`{"apiVersion": "v1", "kind": "PersistentVolume", "spec": {"claimRef": {"namespace": "tenant", "name": %q, "uid": %q}}}`, claim, "uid-of-"+claim))
}

// AwaitEvent waits until the API server has got an Event whose JSON has all the words.
func (n *Node) AwaitEvent(words ...string) {
	n.tb.Helper()
	harness.Eventually(n.tb, func() error {
		n.api.mu.Lock()
		defer n.api.mu.Unlock()
		for _, event := range n.api.events {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(event, word) }) {
				return nil
			}
		}
		return fmt.Errorf("no Event has %q: %s", words, n.api.events)
	})
}

// App is a pod that uses a volume.
type App struct {
	Name string
	// Users are those of its containers. Without any, it has one container whose image decides.
	Users []uint32
	// Group is its fsGroup, unless it is zero.
	Group    uint32
	ReadOnly bool
	// Deleted is a pod that only kubelet believes in.
	Deleted bool
}

// register returns what kubelet adds to the volume's context for the pod.
func (n *Node) register(app App) map[string]string {
	const mounts = `"volumeMounts": [{"name": "data"}]`
	var containers []json.RawMessage
	for _, user := range app.Users {
		containers = append(containers, fmt.Appendf(nil, `{%s, "securityContext": {"runAsUser": %d}}`, mounts, user))
	}
	if containers == nil {
		containers = append(containers, fmt.Appendf(nil, `{%s, "image": "app"}`, mounts))
	}
	list, _ := json.Marshal(containers) // Each is valid.
	n.api.set("/api/v1/namespaces/tenant/pods/"+app.Name, !app.Deleted, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": %q}, `+
		`"spec": {"nodeName": %q, "volumes": [{"name": "data", "persistentVolumeClaim": {}}], "containers": %s}}`, app.Name, n.Name, list))
	return map[string]string{
		"csi.storage.k8s.io/pod.namespace": "tenant", "csi.storage.k8s.io/pod.name": app.Name, "csi.storage.k8s.io/pod.uid": app.Name,
	}
}
