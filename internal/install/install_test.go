package install

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/render/helm"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func renderWith(t *testing.T, build Build, set string, apis ...string) (rendering, error) {
	t.Helper()
	loaded, err := loadChart(build)
	values := helm.Values{}
	check(t, err)
	check(t, values.Set(set))
	nothing := func(_, _, _, _ string) (map[string]any, error) { return map[string]any{}, nil }
	return render(loaded, helm.Release{Name: "belay", Namespace: "storage", Values: values}, helm.Live{Revision: 1, APIVersions: apis, Lookup: nothing})
}

func TestAReleaseNamesItsOwnImage(t *testing.T) {
	r, err := renderWith(t, Build{"1.2.0", Image{"registry.example/belay", "1.2.0"}}, "")
	check(t, err)
	if strings.Contains(r.manifest, "belay:lab") || !strings.Contains(r.manifest, "image: registry.example/belay:1.2.0") {
		t.Errorf("the manifest is:\n%s", r.manifest)
	}
}

// Install and Uninstall run no hook, so a new one needs its work done there too.
func TestEachHookIsKnownAndNoneToUninstallNeedsAPod(t *testing.T) {
	for _, set := range []string{"", "trash.enabled=false", "guard.enabled=false"} {
		r, err := renderWith(t, Build{}, set)
		check(t, err)
		for _, hook := range r.hooks {
			if !slices.Contains([]string{"belay-preflight", "belay-uninstall", "belay-keep-held"}, hook.Name) ||
				slices.Contains(hook.Events, release.HookPreDelete) && hook.Kind != "ConfigMap" {
				t.Errorf("with %q there is the %s %s, for %s", set, hook.Kind, hook.Name, hook.Events)
			}
		}
		again, err := parseObjects(r.manifest)
		if check(t, err); !reflect.DeepEqual(again, r.objects) {
			t.Errorf("with %q the manifest does not have the objects", set)
		}
	}
}

// A failed `belay install` leaves the trash's policy without its binding.
func TestHelmTriesAPodBeforeItBindsTheTrash(t *testing.T) {
	loaded, err := loadChart(Build{})
	check(t, err)
	for _, bound := range []bool{false, true} {
		r, err := render(loaded, helm.Release{Name: "belay", Namespace: "storage"}, helm.Live{Revision: 2, Lookup: func(_, kind, _, name string) (map[string]any, error) {
			if name == "belay-trash" && (bound || kind != kindBinding) {
				return map[string]any{"kind": kind}, nil
			}
			return map[string]any{}, nil
		}})
		check(t, err)
		if events := r.hookObjects.find("Pod", "belay-preflight").GetAnnotations()[release.HookAnnotation]; strings.Contains(events, "pre-upgrade") == bound {
			t.Errorf("with a binding: %t, the pod runs at %s", bound, events)
		}
	}
}

func TestOnlyOpenShiftGetsConstraintsAndThereEachPodHasOne(t *testing.T) {
	const kind = "SecurityContextConstraints"
	plain, err := renderWith(t, Build{}, "")
	if check(t, err); strings.Contains(plain.manifest, kind) {
		t.Error("a plain cluster gets constraints")
	}
	r, err := renderWith(t, Build{}, "trash.enabled=false", "security.openshift.io/v1")
	check(t, err)
	pods := 0
	for _, o := range slices.Concat(r.objects, r.hookObjects) {
		account := textAt(o.Object, "spec", "template", "spec", "serviceAccountName")
		if account == "" {
			continue
		}
		name := "belay-unprivileged"
		// The controller makes the mount pods.
		if pods++; o.GetKind() == kindDaemonSet || account == "belay-controller" {
			name = "belay-privileged"
		}
		if users, _, _ := unstructured.NestedStringSlice(r.objects.find(kind, name).Object, "users"); !slices.Contains(users, "system:serviceaccount:storage:"+account) {
			t.Errorf("%s is not among the users of %s: %q", account, name, users)
		}
	}
	if pods < 6 {
		t.Errorf("only %d pods were found", pods)
	}
}

func TestValuesAreHeldToTheChartsSchema(t *testing.T) {
	for set, want := range map[string]string{
		"trash.retension=7d":           `additional properties ["retension"]`,
		"trash.retention=soon":         `"soon" does not match`,
		"kubeletDir=/var/../etc":       `"/var/../etc" does not match`,
		"controller.replicas=-1":       "replicas: minimum",
		"controller.replicas=two":      `want "integer"`,
		"deadNodes.maxDownPercent=101": "maxDownPercent: maximum",
		"admission.lost=maybe":         "any of: [deny warn off false]",
		"pools[0].name=a":              `missing properties: ["path"]`,
		"podAnnotations.a=1":           `want "string"`,
		"image=null":                   `missing properties: ["image"]`,
	} {
		_, err := renderWith(t, Build{}, set)
		wantError(t, err, want)
	}
	_, err := renderWith(t, Build{}, "trash.retention=false,admission.lost=false,node.maxUnavailable=25%,sentinel.runtimeSocket=,pools[0].name=a,pools[0].path=/a")
	check(t, err)
}

func TestAnImagesNameIsSplitAtItsTag(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Image{
			Repository: rapid.StringMatching(`([a-z]{1,5}(:[0-9]{1,4})?/)?[a-z]{1,5}`).Draw(t, "repository"),
			Tag:        rapid.StringMatching(`[a-z0-9.]{1,5}(@sha256:[0-9a-f]{4})?`).Draw(t, "tag"),
		}
		if got, err := ParseImage(want.Repository + ":" + want.Tag); got != want || err != nil {
			t.Fatalf("got %v, %v", got, err)
		}
		for _, untagged := range []string{want.Repository, want.Repository + ":", want.Repository + "@sha256:00"} {
			if got, err := ParseImage(untagged); err == nil {
				t.Fatalf("%s gives %v", untagged, got)
			}
		}
	})
}

func revisionOf(version int, status release.Status) *revision {
	return &revision{Release: release.Release{
		Name: "belay", Namespace: "belay-system", Version: version, Info: &release.Info{Status: status},
		Chart:    &chart.Chart{Metadata: &chart.Metadata{Name: chartName, Version: "1.0.0"}, Values: Image{"packaged/belay", "1.0.0"}.Values()},
		Manifest: fmt.Sprintf("---\n# Source: empty\n---\nkind: Secret\napiVersion: v1\nmetadata: {name: of-%d}\n", version),
	}}
}

func TestAnUpgradeKeepsTheValuesAndFollowsTheProgramsRelease(t *testing.T) {
	earlier := revisionOf(1, release.StatusDeployed)
	earlier.Config = Image{"mirror/belay", "custom"}.Values().With(helm.Values{"stateDir": "/s"})
	for version, tag := range map[string]string{"": "custom", "1.0.0": "custom", "2.0.0": ""} {
		got := carriedValues(earlier, Build{Version: version})
		if textAt(got, "image", "tag") != tag || textAt(got, "image", "repository") != "mirror/belay" || got["stateDir"] != "/s" {
			t.Errorf("the program %q carries %v", version, got)
		}
	}
	if got := carriedValues(revisionOf(1, release.StatusDeployed), Build{}); textAt(got, "image", "repository") != "packaged/belay" {
		t.Errorf("a clone's program goes from a packaged chart to %v", got)
	}
}

func TestAHistoryKnowsWhatMayBeInTheCluster(t *testing.T) {
	for statuses, want := range map[string]struct{ current, applied int }{
		"superseded deployed":                 {2, 1},
		"deployed failed pending-upgrade":     {1, 3},
		"failed failed":                       {2, 2},
		"superseded uninstalling":             {2, 1},
		"superseded uninstalled":              {0, 0},
		"superseded uninstalled failed":       {3, 1},
		"superseded uninstalling failed":      {2, 2},
		"superseded deployed pending-upgrade": {2, 2},
	} {
		c := &Cluster{Client: fake.NewClientset()}
		for i, status := range strings.Fields(statuses) {
			r := revisionOf(i+1, release.StatusPendingUpgrade)
			check(t, c.record(t.Context(), r))
			check(t, c.setStatus(t.Context(), r, release.Status(status), ""))
		}
		h, err := c.findRelease(t.Context(), "")
		check(t, err)
		applied, err := h.applied()
		check(t, err)
		current := 0
		if r := h.current(); r != nil {
			current = r.Version
		}
		if current != want.current || len(applied) != want.applied {
			t.Errorf("after %s, revision %d counts, with %d objects", statuses, current, len(applied))
		}
		wantError(t, c.record(t.Context(), h.last()), "another install")
	}
}

func TestAFolderThatAFailedUpgradeMovedIsNotMovedBackUnderItsMounts(t *testing.T) {
	complete, failed := revisionOf(1, release.StatusDeployed), revisionOf(2, release.StatusFailed)
	complete.Config, failed.Config = helm.Values{"stateDir": "/old"}, helm.Values{"stateDir": "/new"}
	i := &installation{
		Cluster: &Cluster{Client: fake.NewClientset(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "belay-system", Name: "mount", Labels: map[string]string{"app.kubernetes.io/component": "mount"}},
			Spec:       corev1.PodSpec{NodeName: "n1"},
		})},
		history: &history{namespace: "belay-system", revisions: []*revision{complete}}, chart: complete.Chart, values: complete.Config,
	}
	check(t, i.refuseHarm(t.Context(), nil))
	i.history.revisions = append(i.history.revisions, failed)
	wantError(t, i.refuseHarm(t.Context(), nil), "move its folder")
}

func TestABelayThatIsAnothersIsLeftAlone(t *testing.T) {
	withRole := func(annotations map[string]string) *Cluster {
		return &Cluster{Client: fake.NewClientset(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "belay-node", Annotations: annotations}})}
	}
	wantError(t, withRole(nil).Uninstall(t.Context(), Options{Force: true}), "Argo CD")

	c := withRole(map[string]string{releaseAnnotation: "belay", namespaceAnnotation: "belay-system"})
	_, err := c.Install(t.Context(), Options{Namespace: "second"})
	wantError(t, err, "in the namespace belay-system")
	_, err = c.Install(t.Context(), Options{})
	wantError(t, err, "lost Helm's record")

	umbrella := revisionOf(1, release.StatusDeployed)
	umbrella.Chart.Metadata.Name = "platform"
	check(t, c.record(t.Context(), umbrella))
	wantError(t, c.Uninstall(t.Context(), Options{Force: true}), "the chart platform")
}

func TestNodesMustAgreeOnKubeletsFolder(t *testing.T) {
	on := func(dirs ...string) NodeReport { return NodeReport{KubeletDirs: dirs} }
	if dir, err := commonKubeletDir(map[string]NodeReport{"a": on("/k0s"), "restarting": on()}, "/usual"); dir != "/k0s" || err != nil {
		t.Errorf("got %q, %v", dir, err)
	}
	if dir, err := commonKubeletDir(map[string]NodeReport{"a": on("/other", "/usual"), "b": on("/usual")}, "/usual"); dir != "/usual" || err != nil {
		t.Errorf("with two kubelets, got %q, %v", dir, err)
	}
	_, err := commonKubeletDir(map[string]NodeReport{"a": on("/k0s"), "b": on("/usual"), "c": on("/k0s")}, "/usual")
	wantError(t, err, "/k0s on a, c, but /usual on b")
}

func TestALargeClusterIsProbedOnEachMakeOfNode(t *testing.T) {
	nodes := make([]corev1.Node, 500)
	nodes[499].Name, nodes[499].Status.NodeInfo.OSImage = "odd", "Talos"
	if got := sample(nodes); len(got) != mostProbes || !slices.Contains(got, "odd") {
		t.Errorf("the sample is %q", got)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"info": {"status": "deployed"}, "chart": {"metadata": {}}, "config": {"image": 1}, "manifest": "---\nnull\n---\nkind: A\n"}`)
	f.Add(`{"info": {}, "chart": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		data, err := packRecord(json.RawMessage(text))
		if err != nil {
			data = []byte(text)
		}
		if r, err := parseRevision(&corev1.Secret{Type: recordType, Data: map[string][]byte{recordKey: data}}); err == nil {
			h := history{revisions: []*revision{r}}
			if all, _ := h.applied(); slices.Contains(all, nil) || carriedValues(h.current(), Build{Version: "1"}) == nil {
				t.Errorf("%q gives a nil", text)
			}
		}
	})
}
