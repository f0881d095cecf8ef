package hazard

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAToolsTemporaryClaimsSkipTheTrash(t *testing.T) {
	const cdi, volsync, argo = "app=containerized-data-importer", "volsync.backube/cleanup=uid", "workflows.argoproj.io/workflow=run"
	for _, c := range []struct {
		what, owner, name, label string
		isCopy, skips            bool
	}{
		{"Velero's copy", "velero.io/v2alpha1 DataUpload", "run", "", true, true},
		{"no copy", "velero.io/v2alpha1 DataUpload", "run", "", false, false},
		{"another name", "velero.io/v2alpha1 DataUpload", "db", "", true, false},
		{"another group", "example.com/v1 DataUpload", "run", "", true, false},
		{"a restore's cache", "velero.io/v1 PodVolumeRestore", "run-cache", "", false, true},
		{"restored data", "velero.io/v2alpha1 DataDownload", "run", "", false, false},
		{"VolSync's copy", "volsync.backube/v1alpha1 ReplicationSource", "volsync-run-src", volsync, true, true},
		{"one that it keeps", "volsync.backube/v1alpha1 ReplicationSource", "volsync-run-src", "", true, false},
		{"a replica", "volsync.backube/v1alpha1 ReplicationDestination", "volsync-run-dst", volsync, true, false},
		{"CDI's scratch space", "v1 Pod", "disk-scratch", cdi, false, true},
		{"a scaled-down StatefulSet's claim", "v1 Pod", "disk-scratch", "", false, false},
		{"a machine's disk", "cdi.kubevirt.io/v1beta1 DataVolume", "disk-scratch", cdi, false, false},
		{"a workspace", "tekton.dev/v1 TaskRun", "pvc-0a1b2c3d4e", "", false, true},
		{"a claim that was given to a run", "tekton.dev/v1 PipelineRun", "results", "", false, false},
		{"a workflow's claim", "argoproj.io/v1alpha1 Workflow", "run-work", argo, false, true},
		{"one that a step made", "argoproj.io/v1alpha1 Workflow", "run-work", "", false, false},
	} {
		apiVersion, kind, _ := strings.Cut(c.owner, " ")
		key, value, _ := strings.Cut(c.label, "=")
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Name: c.name, Labels: map[string]string{key: value},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "run", UID: "uid", Controller: new(true)}},
		}}
		if c.isCopy {
			claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "VolumeSnapshot", Name: "s"}
		}
		if got := ClaimRetentionSetting(claim); (got == "off") != c.skips {
			t.Errorf("%s: the setting is %q", c.what, got)
		}
		adopted := claim.DeepCopy()
		adopted.OwnerReferences = append(adopted.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "keeper"})
		if got := ClaimRetentionSetting(adopted); got != "" {
			t.Errorf("%s with a second owner: the setting is %q", c.what, got)
		}
		claim.Annotations = map[string]string{RetentionKey: "1d"}
		if got := ClaimRetentionSetting(claim); got != "1d" {
			t.Errorf("%s with a time of its own: the setting is %q", c.what, got)
		}
	}
}

func TestAVolumeThatWasThereBeforeItsTemporaryClaimGoesToTheTrash(t *testing.T) {
	for _, c := range []struct {
		what, owner, volume    string
		named, selected, skips bool
	}{
		{"one made for a workspace", "tekton.dev/v1 TaskRun", "pvc-uid", false, false, true},
		{"one that a workspace names", "tekton.dev/v1 TaskRun", "pvc-earlier", true, false, false},
		{"one that a workspace was given", "tekton.dev/v1 TaskRun", "archive", false, false, false},
		{"one made for a pod", "v1 Pod", "pvc-uid", false, false, true},
		{"one that a pod names", "v1 Pod", "pvc-earlier", true, false, false},
		{"one that a pod selects", "v1 Pod", "archive", false, true, false},
		{"any free disk for a pod", "v1 Pod", "local-pv-1", false, false, true},
	} {
		apiVersion, kind, _ := strings.Cut(c.owner, " ")
		claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: c.volume}, ObjectMeta: metav1.ObjectMeta{
			Name: "run-0a1b2c3d4e", UID: "uid",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "run", Controller: new(true)}},
		}}
		if !c.named {
			claim.Annotations = map[string]string{BoundByController: "yes"}
		}
		if c.selected {
			claim.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"data": "archive"}}
		}
		if got := ClaimRetentionSetting(claim); (got == "off") != c.skips {
			t.Errorf("%s: the setting is %q", c.what, got)
		}
	}
}
