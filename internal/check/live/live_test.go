package live

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/belay-storage/belay/internal/manifest"
)

// read serves objects two to a page, answers with a status for some resources, and reads them back.
func read(t *testing.T, documents string, statuses map[string]int) (*Snapshot, error) {
	t.Helper()
	return readNamespace(t, "", documents, statuses)
}

func readNamespace(t *testing.T, namespace, documents string, statuses map[string]int) (*Snapshot, error) {
	t.Helper()
	ago := func(d time.Duration) string { return strconv.Quote(time.Now().Add(-d).UTC().Format(time.RFC3339)) }
	documents = strings.NewReplacer("LONG_AGO", ago(time.Hour), "NOT_YET", ago(-time.Hour), "\n{", "\n---\n{").Replace(documents)
	set := manifest.Reader{KeepJSON: true}.Parse("test", []byte(documents))
	if len(set.Problems) > 0 {
		t.Fatal(set.Problems)
	}
	items := map[string][]json.RawMessage{}
	for _, o := range set.All() {
		items[plural(o.Kind)] = append(items[plural(o.Kind)], o.JSON)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		resource, query := path.Base(r.URL.Path), r.URL.Query()
		// The namespace that is read alone is empty.
		if namespace != "" && strings.Contains(r.URL.Path, "/namespaces/"+namespace) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"metadata": {"name": %q}}`, namespace)
			return
		}
		if r.Method != http.MethodGet || !query.Has("limit") || query.Has("resourceVersion") {
			t.Errorf("%s %s is not a live read of a page", r.Method, r.URL)
		}
		if status := statuses[resource]; status != 0 {
			w.WriteHeader(status)
			return
		}
		start, _ := strconv.Atoi(query.Get("continue"))
		end, next := min(start+2, len(items[resource])), ""
		if end < len(items[resource]) {
			next = strconv.Itoa(end)
		}
		page, _ := json.Marshal(items[resource][start:end])
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"metadata": {"continue": %q}, "items": %s}`, next, page)
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL, QPS: -1}
	return Reader{Client: kubernetes.NewForConfigOrDie(config), Metadata: metadata.NewForConfigOrDie(config), Namespace: namespace}.Read(t.Context())
}

// bound returns a claim and its volume, both of one name. The metadata is the claim's.
func bound(name, policy, metadata string) string {
	return fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: ns, name: %[1]s, uid: %[1]s, %[3]s}, spec: {accessModes: [ReadWriteOnce], volumeName: %[1]s}, status: {phase: Bound}}
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, status: {phase: Bound},
  spec: {persistentVolumeReclaimPolicy: %[2]s, claimRef: {namespace: ns, name: %[1]s, uid: %[1]s}, csi: {driver: a.example.com, volumeHandle: %[1]s}}}`, name, policy, metadata)
}

func pod(claim, node string) string {
	return fmt.Sprintf(`
{apiVersion: v1, kind: Pod, metadata: {namespace: ns, name: %[1]s, uid: pod-%[1]s}, spec: {nodeName: %[2]s, volumes: [{name: v, persistentVolumeClaim: {claimName: %[1]s}}]}}`, claim, node)
}

func attachment(volume, node, metadata, status string) string {
	return fmt.Sprintf(`
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %[1]s, %[3]s}, status: {%[4]s},
  spec: {attacher: a.example.com, nodeName: %[2]s, source: {persistentVolumeName: %[1]s}}}`, volume, node, metadata, status)
}

func released(name, policy, since, metadata string) string {
	return fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, %s}, status: {phase: Released, lastPhaseTransitionTime: %s},
  spec: {persistentVolumeReclaimPolicy: %s, claimRef: {namespace: ns, name: gone, uid: gone}, nfs: {server: s, path: /}}}`, name, metadata, since, policy)
}

// Beside each hazard is its look-alike, whose name starts with ok.
func troubled() string {
	const old, young = "creationTimestamp: LONG_AGO", "creationTimestamp: NOT_YET"
	text := `
{apiVersion: v1, kind: Node, metadata: {name: up}, status: {volumesInUse: ["kubernetes.io/csi/a.example.com^ok-unmounting"], conditions: [{type: Ready, status: "True"}]}}
{apiVersion: v1, kind: Node, metadata: {name: down}, status: {conditions: [{type: Ready, status: Unknown, lastTransitionTime: LONG_AGO}]}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: ns, name: lost}, spec: {volumeName: absent}, status: {phase: Lost}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: ns, name: ok-pending}, status: {phase: Pending}}` +
		bound("exposed", "Delete", "") +
		bound("held", "Delete", "deletionTimestamp: NOT_YET") + pod("held", "up") +
		bound("hung", "Retain", "deletionTimestamp: LONG_AGO, finalizers: [example.com/x]") + bound("ok-going", "Retain", "deletionTimestamp: NOT_YET") +
		released("left", "Retain", "LONG_AGO", "") + released("unreclaimed", "Delete", "LONG_AGO", "") + released("ok-reclaiming", "Delete", "NOT_YET", "") +
		released("binned", "Retain", "LONG_AGO", "annotations: {belay.dev/trashed: '{}'}") +
		attachment("nameless", "up", old, "attached: true") + attachment("nodeless", "retired", old, "attached: true") +
		attachment("podless", "up", old, "attached: true") + attachment("ok-unmounting", "up", old, "attached: true") +
		attachment("ok-used", "up", old, "attached: true") + pod("ok-used", "up") +
		attachment("unanswered", "up", old, "") + attachment("ok-new", "up", young, "") +
		attachment("failing", "up", old+", finalizers: [f]", "attachError: {message: no slot}") +
		attachment("detaching", "up", "deletionTimestamp: LONG_AGO, finalizers: [f]", "attached: true") +
		pod("marooned", "down")
	for _, name := range []string{"nodeless", "podless", "ok-unmounting", "ok-used", "unanswered", "ok-new", "failing", "detaching", "marooned"} {
		text += bound(name, "Retain", "")
	}
	return text
}

func judged(s *Snapshot) (found []string) {
	for _, f := range Findings(s) {
		found = append(found, fmt.Sprint(f.Rule.Name, " ", f.Object.Name, " ", f.Severity))
	}
	slices.Sort(found)
	return found
}

func TestEachRuleFindsItsHazardAndNotItsLookAlike(t *testing.T) {
	s, err := read(t, troubled(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{
		"attacher-silent unanswered error",
		"attachment-orphaned nameless warning", "attachment-orphaned nodeless warning", "attachment-orphaned podless warning",
		"attachment-stuck detaching error", "attachment-stuck failing error",
		"claim-lost lost error",
		"claim-stuck-terminating held error", "claim-stuck-terminating hung warning",
		"one-delete-from-loss exposed warning",
		"volume-on-dead-node marooned error",
		"volume-released binned info", "volume-released left warning", "volume-released unreclaimed warning",
	}, judged(s)); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsHiddenIsNamedAndRaisesNoAlarm(t *testing.T) {
	all, err := read(t, troubled(), nil)
	if err != nil {
		t.Fatal(err)
	}
	subjects := func(s *Snapshot) (list []string) {
		for _, f := range Findings(s) {
			list = append(list, f.Object.Name)
		}
		return list
	}
	troubles := subjects(all)
	for _, resource := range (Reader{Client: kubernetes.NewForConfigOrDie(&rest.Config{})}).resources("") {
		name := plural(resource.kind)
		s, err := read(t, troubled(), map[string]int{name: http.StatusForbidden})
		if err != nil || s.Saw(resource.kind) || len(s.Unseen) != 1 || !strings.Contains(s.Unseen[0], name) {
			t.Fatalf("without %s: %+v, %v", name, s, err)
		}
		for _, subject := range subjects(s) {
			if !slices.Contains(troubles, subject) {
				t.Errorf("without %s there is a finding on %s", name, subject)
			}
		}
	}
}

func TestAFailedListIsNeverAnEmptyOne(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, http.StatusGone, http.StatusNotFound, http.StatusBadGateway} {
		if _, err := read(t, troubled(), map[string]int{"persistentvolumes": status}); err == nil {
			t.Errorf("the status %d gave no error", status)
		}
	}
}

func TestPluginsAreReadFromOtherNamespacesWhereThatIsAllowed(t *testing.T) {
	const plugin = `
{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: kube-system, name: plugin}, spec: {selector: {}, template: {spec: {containers: [{name: a, image: a}]}}}}`
	s, err := readNamespace(t, "shop", plugin, nil)
	if err != nil || len(s.Elsewhere) != 1 || len(s.Set.Workloads()) != 0 {
		t.Errorf("got %+v, %v", s, err)
	}
	s, err = readNamespace(t, "shop", plugin, map[string]int{"daemonsets": http.StatusForbidden})
	if err != nil || len(s.Elsewhere) != 0 {
		t.Errorf("a tenant gets %+v, %v", s, err)
	}
}
