package trash

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/hazard"
)

var (
	deletion = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	due      = deletion.AddDate(0, 0, 30)
)

func sampleObject(t testing.TB) *corev1.ConfigMap {
	t.Helper()
	text, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "trash-ae323d655ab9559a0ff3c9324225fa2c", UID: "record-uid"},
		Data:       map[string]string{recordKey: strings.TrimSpace(string(text))},
	}
}

func sample(t *testing.T) (*record, *corev1.PersistentVolume) {
	t.Helper()
	r, err := decodeRecord(sampleObject(t))
	if err != nil {
		t.Fatal(err)
	}
	pv := r.volume.DeepCopy()
	pv.Status.Phase = corev1.VolumeReleased
	return r, pv
}

func TestTheFirstFormatIsRead(t *testing.T) {
	r, pv := sample(t)
	e := entryOf(pv)
	if e.Name() != (Name{"shop", "data"}) || e.State != Expiring || !e.DeletedAt.Equal(deletion) || !e.ExpiresAt.Equal(due) || e.Labels["app"] != "shop" {
		t.Errorf("the entry is %+v", e)
	}
	if !r.mirrors(pv) {
		t.Errorf("it would be written as %s", recordText(pv, r.object.UID))
	}
	if policy, _ := hazard.PolicyBeforeTrash(pv); policy != corev1.PersistentVolumeReclaimDelete || hazard.NotedLabels(pv)["app"] != "shop" {
		t.Errorf("hazard reads the policy %q and the labels %v", policy, hazard.NotedLabels(pv))
	}
	claim := (&restoration{Restore: Restore{As: e.Name()}}).newClaim(pv)
	if claim.Spec.Resources.Requests.Storage().String() != "1Gi" || *claim.Spec.StorageClassName != "disks" || claim.Spec.VolumeName != pv.Name {
		t.Errorf("the claim would be %+v", claim.Spec)
	}
}

func TestACopiedOrUnknownRecordNeverExpires(t *testing.T) {
	copied := sampleObject(t)
	copied.UID = "another"
	if r, err := decodeRecord(copied); err != nil || entryOf(r.volume).State != Kept {
		t.Errorf("a copy reads as %+v, %v", r, err)
	}
	newer := sampleObject(t)
	newer.Data[recordKey] = strings.Replace(newer.Data[recordKey], `"version":1`, `"version":2`, 1)
	if _, err := decodeRecord(newer); err == nil {
		t.Error("a newer record is read")
	}
}

func TestOnlyItsOwnDueReleasedVolumeExpires(t *testing.T) {
	remark := func(edit func(*mark)) func(*corev1.PersistentVolume) {
		return func(pv *corev1.PersistentVolume) {
			m, _ := markOf(pv)
			edit(&m)
			pv.Annotations[hazard.TrashAnnotation] = encode(m)
		}
	}
	annotate := func(key, value string) func(*corev1.PersistentVolume) {
		return func(pv *corev1.PersistentVolume) { pv.Annotations[key] = value }
	}
	for name, c := range map[string]struct {
		edit func(*corev1.PersistentVolume)
		want task
	}{
		"due":             {func(*corev1.PersistentVolume) {}, taskExpire},
		"not yet due":     {annotate(hazard.ExpiryAnnotation, due.Add(time.Second).Format(time.RFC3339)), taskWait},
		"kept":            {func(pv *corev1.PersistentVolume) { hazard.CancelExpiry(pv) }, taskWait},
		"a damaged time":  {annotate(hazard.ExpiryAnnotation, "yesterday"), taskWait},
		"a newer mark":    {remark(func(m *mark) { m.Version++ }), taskWait},
		"never bound":     {remark(func(m *mark) { m.NeverBound = true }), taskWait},
		"being restored":  {remark(func(m *mark) { m.RestoreAs = m.Claim }), taskWait},
		"its owner's":     {remark(func(m *mark) { m.Policy = retain }), taskWait},
		"applied Retain":  {annotate(corev1.LastAppliedConfigAnnotation, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`), taskYield},
		"imported":        {func(pv *corev1.PersistentVolume) { pv.UID = "another" }, taskAdopt},
		"freed by hand":   {func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil }, taskUnmark},
		"bound by hand":   {func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "another" }, taskUnmark},
		"still bound":     {func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }, taskCheckClaim},
		"object is going": {func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Now()) }, taskWait},
	} {
		r, pv := sample(t)
		c.edit(pv)
		r.object.Data[recordKey] = recordText(pv, r.object.UID)
		if got, _ := nextTask(pv, r, due); got != c.want {
			t.Errorf("%s: the next task is %d, want %d", name, got, c.want)
		}
	}
}

func TestARevivedVolumeTakesItsExpiryFromTheLatestRecord(t *testing.T) {
	for _, keptMeanwhile := range []bool{false, true} {
		r, pv := sample(t)
		pv.UID, pv.Annotations[revivedAnnotation] = "new", string(r.object.UID)
		if keptMeanwhile {
			hazard.CancelExpiry(r.volume)
		}
		adopt(pv, r)
		if n, _ := noteOf(pv); (entryOf(pv).State == Kept) != keptMeanwhile || !n.describes(pv) {
			t.Errorf("kept meanwhile: %v, but it has %v", keptMeanwhile, pv.Annotations)
		}
	}
}

func TestAVolumeProvisionedTooLateIsThisClusters(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: "1"}}
	for want, seen := range map[State]*corev1.PersistentVolumeClaim{Expiring: claim, NeverBound: nil} {
		pv := &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: "pvc-1", UID: "volume", Annotations: map[string]string{hazard.ProvisionedBy: "driver"}},
			Spec:       corev1.PersistentVolumeSpec{PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete, ClaimRef: &corev1.ObjectReference{UID: "1"}},
			Status:     corev1.PersistentVolumeStatus{Phase: corev1.VolumePending},
		}
		if enter(pv, seen, deletion, hazard.DefaultRetention); entryOf(pv).State != want || hazard.Reclaims(pv) {
			t.Errorf("it is %s and %s, want %s", entryOf(pv).State, pv.Spec.PersistentVolumeReclaimPolicy, want)
		}
	}
}

func TestAHugeClaimMakesASmallNote(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{"app": "shop"},
		Annotations: map[string]string{"big": strings.Repeat("x", 200<<10), hazard.RetentionKey: strings.Repeat("1", 50<<10), "small": "kept", hazard.BindCompleted: "yes"},
	}}
	if n := noteFor(claim, settings{}); len(encode(n)) > 1<<10 || len(n.Annotations) != 1 || n.Labels["app"] != "shop" {
		t.Errorf("the note has %d bytes and %d annotations", len(encode(n)), len(n.Annotations))
	}
}

func TestOnlyAnEphemeralVolumesOptOutOutlivesAnOutage(t *testing.T) {
	n := note{Retention: settings{Claim: "off", Namespace: "30d", Class: "off"}}
	if got := n.withoutOptOuts(); got != (settings{Namespace: "30d"}) {
		t.Errorf("got %+v", got)
	}
	if n.Ephemeral = true; n.withoutOptOuts().Claim != "off" {
		t.Error("an ephemeral volume goes to the trash")
	}
}

func TestAToolsTemporaryVolumeSkipsTheTrashOnlyIfItsDeletionIsSeen(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Name: "pvc-0123456789", OwnerReferences: []metav1.OwnerReference{{APIVersion: "tekton.dev/v1", Kind: "PipelineRun", Name: "run", Controller: new(true)}},
	}}
	if n := noteFor(claim, settings{}); n.Retention.Claim != "off" || n.withoutOptOuts().Claim != "" {
		t.Errorf("seen, it is %q; after an outage, %q", n.Retention.Claim, n.withoutOptOuts().Claim)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(sampleObject(f).Data[recordKey])
	f.Fuzz(func(t *testing.T, text string) {
		object := sampleObject(t)
		object.UID, object.Data[recordKey] = "", text
		if r, err := decodeRecord(object); err == nil && entryOf(r.volume).State == Expiring {
			t.Errorf("a record without a seal expires: %s", text)
		}
	})
}

func FuzzRetention(f *testing.F) {
	for _, seed := range []string{"off", "forever", "7d", "1d12h", "90s", "", "0", "-1h", "1d-1h", "d", "7", "65535d", "1.5h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := hazard.ParseRetention(text)
		if (err != nil && r != hazard.RetentionForever) || (r == hazard.RetentionOff && text != "off") {
			t.Errorf("%q reads as %v, %v", text, r, err)
		}
		if again, err := hazard.ParseRetention(r.String()); again != r || err != nil {
			t.Errorf("%q reads as %v, and that as %v, %v", text, r, again, err)
		}
	})
}
