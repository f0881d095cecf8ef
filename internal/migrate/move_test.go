package migrate

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/belay-storage/belay/internal/hazard"
)

var shop = Selection{Namespace: "shop"}

func TestAnExportInterruptedAtAnyWriteIsFinishedByTheNext(t *testing.T) {
	for write := range 2 {
		for _, lands := range []bool{false, true} {
			source := newFake(t, sample(t, "kubectl.yaml"))
			source.interrupt(write, lands)
			_, err := source.Export(t.Context(), ExportOptions{Selection: shop})
			wantError(t, err, "Delete nothing here")

			export := must(source.Export(t.Context(), ExportOptions{Selection: shop}))(t)
			if diff := cmp.Diff(sample(t, "export-v1.yaml"), string(must(export.YAML())(t))); diff != "" {
				t.Error(diff)
			}
			wantText(t, strings.Join(export.Notes, "\n"), "Copy these yourself: shop/keys", "would bring Delete back")
			for _, name := range []string{"pv-orders", "pv-photos"} {
				if v := source.volume(name); hazard.Reclaims(v) || hazard.InTrash(v) || v.Annotations[hazard.ExpiryAnnotation] != "" || !WasExported(v) {
					t.Errorf("the source can still destroy %v", v)
				}
			}
		}
	}
}

func TestExportChangesNothingWhileAVolumeIsInUse(t *testing.T) {
	for want, user := range map[string]string{
		"the pod shop/web uses orders": `{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web},
  spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: orders}}]}}`,
		"the node n1 has pv-orders attached": `{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a},
  spec: {nodeName: n1, source: {persistentVolumeName: pv-orders}}}`,
	} {
		source := newFake(t, sample(t, "kubectl.yaml"), user)
		_, err := source.Export(t.Context(), ExportOptions{Selection: shop})
		if wantError(t, err, want, "--allow-in-use"); source.writes() > 0 {
			t.Error("the refusal came after a change")
		}
		wantText(t, strings.Join(must(source.Export(t.Context(), ExportOptions{Selection: shop, AllowInUse: true}))(t).Notes, "\n"), want)
	}
}

func TestExportSeesAPodThatCameWhileItWaitedForADetach(t *testing.T) {
	source := newFake(t, sample(t, "kubectl.yaml"))
	late := newFake(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web},
  spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: orders}}]}}`)
	source.client.PrependReactor("list", "volumeattachments", func(clienttesting.Action) (bool, runtime.Object, error) {
		pod := must(late.client.Tracker().Get(coreResource("pods"), "shop", "web"))(t)
		must(0, source.client.Tracker().Add(pod))(t)
		return false, nil, nil
	})
	_, err := source.Export(t.Context(), ExportOptions{Selection: shop})
	wantError(t, err, "the pod shop/web uses orders")
}

func TestExportTakesOnlyWhatIsChosenAndCanBeKept(t *testing.T) {
	for _, c := range []struct {
		selection Selection
		changes   []string
		want      int
	}{
		{Selection{Namespace: "other"}, nil, 0},
		{Selection{Labels: labels.Set{"app": "photos"}.AsSelector()}, nil, 1},
		{Selection{Labels: must(labels.Parse("app notin (photos, orders)"))(t)}, nil, 0},
		{shop, []string{"persistentVolumeReclaimPolicy: Retain", "persistentVolumeReclaimPolicy: Delete"}, 1},
		{shop, []string{"apiVersion: apps/v1, kind: StatefulSet", "apiVersion: v1, kind: Pod, controller: true"}, 2},
		{shop, []string{"apiVersion: apps/v1, kind: StatefulSet, name: orders", "apiVersion: v1, kind: Pod, controller: true, name: web", "name: orders", "name: web-temp"}, 1},
	} {
		source := newFake(t, sample(t, "kubectl.yaml", c.changes...))
		if got := must(source.Export(t.Context(), ExportOptions{Selection: c.selection}))(t).Volumes(); got != c.want || source.writes() != c.want {
			t.Errorf("%v %q: %d volumes and %d writes, want %d", c.selection, c.changes, got, source.writes(), c.want)
		}
	}
}

func TestExportFailsIfTheTrashExpiresFirst(t *testing.T) {
	source := newFake(t, sample(t, "kubectl.yaml"))
	expired := must(get[corev1.PersistentVolume](t.Context(), source.Cluster, volumesResource(), "", "pv-photos"))(t).raw
	setPolicy(expired, corev1.PersistentVolumeReclaimDelete)
	raced := false
	source.client.PrependReactor("update", "persistentvolumes", func(clienttesting.Action) (bool, runtime.Object, error) {
		if raced {
			return false, nil, nil
		}
		raced = true
		must(0, source.client.Tracker().Update(volumesResource(), expired, ""))(t)
		return true, nil, apierrors.NewConflict(volumesResource().GroupResource(), "pv-photos", errors.New("the guard wrote first"))
	})
	_, err := source.Export(t.Context(), ExportOptions{Selection: Selection{Labels: labels.Set{"app": "photos"}.AsSelector()}})
	wantError(t, err, "its data is being destroyed")
}

func TestAnImportInterruptedAtAnyWriteIsFinishedByTheNext(t *testing.T) {
	text, options := sample(t, "export-v1.yaml"), ImportOptions{Namespaces: map[string]string{"shop": "eu"}}
	writes := newFake(t, driver).plan(text, options).Changes()
	if writes != 7 {
		t.Fatalf("the plan has %d writes, want a namespace, a profile, a class, two volumes and two claims", writes)
	}
	for write := range writes {
		for _, lands := range []bool{false, true} {
			destination := newFake(t, driver)
			destination.interrupt(write, lands)
			if err := destination.plan(text, options).Run(t.Context(), 0); !errors.Is(err, errInterrupted) {
				t.Fatal(err)
			}
			wantError(t, destination.plan(text, options).Run(t.Context(), 0), "has not finished", "eu/orders")
			if destination.volume("pv-orders").Annotations[takeOverAnnotation] == "" || destination.volume("pv-photos").Annotations[takeOverAnnotation] != "" {
				t.Error("only the volume on a pool is to be taken over")
			}
			destination.settle()
			again := destination.plan(text, options)
			if err := again.Run(t.Context(), 0); err != nil || again.Changes() > 0 {
				t.Errorf("a finished import gives %v, after %v", err, again.Steps)
			}
			wantText(t, strings.Join(again.Warnings, "\n"), "The Secret eu/keys is not here")
		}
	}
}

func TestImportRefusesConflictsAndNamesWhatIsMissing(t *testing.T) {
	const volume = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: NAME}, status: {phase: PHASE},
  spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: else, name: c}, csi: {driver: csi.belay.dev, volumeHandle: HANDLE}}}`
	there := func(name, handle, phase string) string {
		return strings.NewReplacer("NAME", name, "HANDLE", handle, "PHASE", phase).Replace(volume)
	}
	for _, c := range []struct {
		there          string
		changes        []string
		conflict, lack string
	}{
		{there: there("pv-photos", "other", "Bound"), conflict: "is other data"},
		{there: there("twin", "photos", "Bound"), conflict: "are the same data"},
		{there: there("pv-photos", "photos", "Bound"), conflict: "belongs to the claim else/c"},
		{there: there("pv-photos", "photos", "Released"), conflict: "is being destroyed"},
		{there: "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: orders}, spec: {volumeName: empty}}", conflict: "with the volume empty"},
		{there: `{apiVersion: v1, kind: Namespace, metadata: {name: shop, deletionTimestamp: "2026-01-05T11:00:00Z"}}`, conflict: "is being deleted"},
		{changes: []string{"volumeName: pv-photos", "volumeName: absent"}, conflict: "no volume for the claim shop/photos"},
		{changes: []string{"volumeName: pv-photos", "volumeName: pv-orders"}, conflict: "reserves for shop/orders"},
		{there: "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: other}", lack: "with the provisioner other"},
		{there: "{apiVersion: belay.dev/v1alpha1, kind: FuseProfile, metadata: {name: bucket}, spec: {image: other}}", lack: "differs"},
		{changes: []string{"driver: csi.belay.dev", "driver: absent.example.com"}, lack: "driver absent.example.com is not installed"},
		{changes: []string{"storageClassName: fast", "storageClassName: slow"}, lack: "class slow is neither"},
		{changes: []string{"profile: bucket", "profile: pail"}, lack: "FuseProfile pail is neither"},
		{changes: []string{"  futureField:", "  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}\n  futureField:"}, lack: "node affinity of pv-orders"},
	} {
		destination := newFake(t, driver, c.there)
		plan := destination.plan(sample(t, "export-v1.yaml", c.changes...), ImportOptions{})
		wantText(t, strings.Join(plan.Conflicts, "\n"), c.conflict)
		wantText(t, strings.Join(plan.Lacks, "\n"), c.lack)
		if (c.conflict == "") != (len(plan.Conflicts) == 0) || (c.lack == "") != (len(plan.Lacks) == 0) {
			t.Errorf("%+v has the conflicts %q, and lacks %q", c, plan.Conflicts, plan.Lacks)
		}
		if c.conflict != "" && (plan.Run(t.Context(), 0) == nil || destination.writes() > 0) {
			t.Errorf("%+v was run", c)
		}
	}
}

func TestAMistakenNamespaceIsRefused(t *testing.T) {
	export := must(Read("test", []byte(sample(t, "export-v1.yaml"))))(t)
	_, err := newFake(t).PlanImport(t.Context(), export, ImportOptions{Namespaces: map[string]string{"shpo": "eu"}})
	wantError(t, err, "nothing in the namespace shpo")
	_, err = newFake(t).PlanImport(t.Context(), export, ImportOptions{Namespace: "eu", OnlyNamespace: true})
	wantError(t, err, "--map-namespace shop=eu")
}

func TestVolumesMoveToAnotherNamespaceOfTheirOwnCluster(t *testing.T) {
	c, options := newFake(t, sample(t, "kubectl.yaml"), driver), ImportOptions{Namespaces: map[string]string{"shop": "eu"}}
	text := string(must(must(c.Export(t.Context(), ExportOptions{Selection: shop}))(t).YAML())(t))
	wantText(t, strings.Join(c.plan(text, options).Conflicts, "\n"), "belongs to the claim shop/orders")
	must(0, c.client.Tracker().Delete(claimsResource(), "shop", "orders"))(t)
	c.finish(text, options)
	if v := c.volume("pv-orders"); reservedFor(v) != (claimKey{"eu", "orders"}) || WasExported(v) {
		t.Errorf("the volume is %v", v)
	}
}

func TestThePolicyIsRestoredOnlyWhereThatDestroysNothing(t *testing.T) {
	source, destination := newFake(t, sample(t, "kubectl.yaml")), newFake(t, driver)
	text := string(must(must(source.Export(t.Context(), ExportOptions{Selection: shop}))(t).YAML())(t))
	refused := func(c *fakeCluster, options RestoreOptions, want string) {
		t.Helper()
		plan, before := must(c.PlanRestore(t.Context(), options))(t), c.writes()
		if wantText(t, strings.Join(plan.Conflicts, "\n"), want); plan.Run(t.Context()) == nil || c.writes() > before {
			t.Errorf("the plan was run: %v", plan.Steps)
		}
	}
	refused(source, RestoreOptions{Selection: shop}, "exported from this cluster")
	refused(source, RestoreOptions{Selection: shop, UndoExport: true}, "pv-photos stays as it is: it is not bound")

	wantError(t, destination.plan(text, ImportOptions{}).Run(t.Context(), 0), "has not finished")
	refused(destination, RestoreOptions{Selection: shop}, "not bound")
	destination.settle()
	compared := RestoreOptions{Selection: shop, Other: &source.Cluster}
	refused(destination, compared, "the other cluster still has its data")
	refused(destination, RestoreOptions{Selection: shop, Other: &destination.Cluster}, "is this one")

	for _, name := range []string{"pv-orders", "pv-photos"} {
		must(0, source.client.Tracker().Delete(volumesResource(), "", name))(t)
	}
	plan := must(destination.PlanRestore(t.Context(), compared))(t)
	// While the person reads the plan, a second volume of the same data comes to either cluster.
	twin := must(get[corev1.PersistentVolume](t.Context(), destination.Cluster, volumesResource(), "", "pv-orders"))(t).raw
	twin.SetName("twin")
	twin.SetUID("twin")
	for c, want := range map[*fakeCluster]string{source: "the other cluster still has its data", destination: "twin here is the same data"} {
		must(0, c.client.Tracker().Add(twin))(t)
		if wantError(t, plan.Run(t.Context()), want); hazard.Reclaims(destination.volume("pv-orders")) {
			t.Errorf("the policy was restored, though %s", want)
		}
		must(0, c.client.Tracker().Delete(volumesResource(), "", "twin"))(t)
	}
	// Or a claim goes.
	must(0, destination.client.Tracker().Delete(claimsResource(), "shop", "photos"))(t)
	wantError(t, plan.Run(t.Context()), "pv-photos", "not bound")
	if !hazard.Reclaims(destination.volume("pv-orders")) || hazard.Reclaims(destination.volume("pv-photos")) {
		t.Error("only the volume that has its claim is to be Delete")
	}
	if steps := destination.plan(text, ImportOptions{}).Steps; !slices.ContainsFunc(steps, func(s Step) bool {
		return s.Object == "PersistentVolume/pv-orders" && s.Verb == Keep
	}) {
		t.Errorf("an old import would undo that: %v", steps)
	}
}
