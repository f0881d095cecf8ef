package trash

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/hazard"
)

// formatVersion is that of marks, notes and records. One of another version is left alone, and never expires.
const formatVersion = 1

// FieldManager is the name under which Belay writes to volumes.
const FieldManager = "belay"

const (
	// revivedAnnotation, on a volume that has just been made again, holds the UID of its record.
	revivedAnnotation = "belay.dev/revived"
	// lastStateAnnotation, in a record, says that the guard saw the volume's object go, and in what state.
	lastStateAnnotation = "belay.dev/last-state"
	// restoredAnnotation, on a claim, names the volume that a restore bound it to.
	restoredAnnotation = "belay.dev/restored"

	retain = corev1.PersistentVolumeReclaimRetain
)

// Name is a claim's.
type Name struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// mark is the value of hazard.TrashAnnotation.
type mark struct {
	Version   int       `json:"version"`
	VolumeUID types.UID `json:"volumeUID"`
	ClaimUID  types.UID `json:"claimUID"`
	Claim     Name      `json:"claim"`
	Since     time.Time `json:"since"`
	// Policy is the owner's, which a restore or the expiry gives back.
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	// NeverBound says that this cluster did not see the volume bound to that claim.
	NeverBound bool `json:"neverBound,omitempty"`
	// AppliedRetain says that the last `kubectl apply` asked for Retain, and had been overruled before the trash.
	AppliedRetain bool `json:"appliedRetain,omitempty"`
	// RestoreAs is set while a restore is under way.
	RestoreAs Name `json:"restoreAs,omitzero"`
}

// note is the value of hazard.ClaimAnnotation: what will be needed of a claim when it is gone.
type note struct {
	Version int `json:"version"`
	// The policy belay-import looks for these two, side by side.
	VolumeUID types.UID `json:"volumeUID"`
	ClaimUID  types.UID `json:"claimUID"`

	Labels      map[string]string                   `json:"labels,omitempty"`
	Annotations map[string]string                   `json:"annotations,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	Request     *resource.Quantity                  `json:"request,omitempty"`
	Protected   bool                                `json:"protected,omitempty"`
	Ephemeral   bool                                `json:"ephemeral,omitempty"`
	Retention   settings                            `json:"retention,omitzero"`
}

// settings are the texts under hazard.RetentionKey.
type settings struct {
	Claim     string `json:"claim,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Class     string `json:"class,omitempty"`
}

func markOf(pv *corev1.PersistentVolume) (mark, bool) {
	var m mark
	if json.Unmarshal([]byte(pv.Annotations[hazard.TrashAnnotation]), &m) != nil || m.Version != formatVersion {
		return mark{}, false
	}
	return m, true
}

func noteOf(pv *corev1.PersistentVolume) (note, bool) {
	var n note
	if json.Unmarshal([]byte(pv.Annotations[hazard.ClaimAnnotation]), &n) != nil || n.Version != formatVersion {
		return note{}, false
	}
	return n, true
}

func encode[T mark | note | stored](value T) string {
	text, _ := json.Marshal(value) // Only a year past 9999 would fail, and empty text reads as unknown.
	return string(text)
}

func (m mark) writeTo(pv *corev1.PersistentVolume) {
	m.Version, m.VolumeUID = formatVersion, pv.UID
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, hazard.TrashAnnotation, encode(m))
	metav1.SetMetaDataLabel(&pv.ObjectMeta, hazard.TrashLabel, "true")
	delete(pv.Annotations, hazard.ReleaseAnnotation)
	pv.Spec.PersistentVolumeReclaimPolicy = retain
}

// writeTo also records that the volume was seen bound here.
func (n note) writeTo(pv *corev1.PersistentVolume) {
	n.Version, n.VolumeUID, n.ClaimUID = formatVersion, pv.UID, claimUID(pv)
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, hazard.ClaimAnnotation, encode(n))
}

// describes reports whether the note was written on this very object, for its present claim.
func (n note) describes(pv *corev1.PersistentVolume) bool {
	return n.VolumeUID == pv.UID && n.ClaimUID == claimUID(pv)
}

func newMark(pv *corev1.PersistentVolume, since time.Time) mark {
	return mark{
		ClaimUID: claimUID(pv), Claim: claimName(pv), Since: since.UTC().Truncate(time.Second),
		Policy: pv.Spec.PersistentVolumeReclaimPolicy, AppliedRetain: appliedRetain(pv),
	}
}

// setExpiry rounds up, so that the time in the trash is never shorter than was asked.
func setExpiry(pv *corev1.PersistentVolume, since time.Time, retention hazard.Retention) {
	if retention == hazard.RetentionForever {
		hazard.CancelExpiry(pv)
		return
	}
	at := since.Add(time.Duration(retention) + time.Second - 1)
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, hazard.ExpiryAnnotation, at.UTC().Format(time.RFC3339))
}

// unmark takes a volume out of the trash, and leaves its note and its policy.
func unmark(pv *corev1.PersistentVolume) {
	delete(pv.Labels, hazard.TrashLabel)
	for _, key := range []string{hazard.TrashAnnotation, hazard.ExpiryAnnotation, revivedAnnotation} {
		delete(pv.Annotations, key)
	}
}

func grantRelease(pv *corev1.PersistentVolume) {
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, hazard.ReleaseAnnotation, hazard.ReleaseToken(pv))
}

// A tenant chooses a claim's labels and annotations, and all of a volume's annotations must fit in 256 KiB.
const (
	labelBudget      = 16 << 10
	annotationBudget = 4 << 10
	longestSetting   = 64
)

// noteFor notes a claim, with the settings of its namespace and class as they are known.
func noteFor(claim *corev1.PersistentVolumeClaim, known settings) note {
	annotations := maps.Clone(claim.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		domain, _, _ := strings.Cut(key, "/")
		return key == hazard.AllowAnnotation || key == restoredAnnotation || slices.Contains([]string{
			"pv.kubernetes.io", "volume.kubernetes.io", "volume.beta.kubernetes.io", "volume.alpha.kubernetes.io", "kubectl.kubernetes.io",
		}, domain)
	})
	known.Claim = hazard.ClaimRetentionSetting(claim)
	// A tool's temporary claim does not count: it can be taken from its owner while the guard is down, and put to other use.
	ephemeral := hazard.Ephemeral(claim) && hazard.RetentionSetting(claim) == ""
	for _, setting := range []*string{&known.Claim, &known.Namespace, &known.Class} {
		if len(*setting) > longestSetting {
			*setting = "(too long)"
		}
	}
	return note{
		Labels: within(claim.Labels, labelBudget), Annotations: within(annotations, annotationBudget),
		AccessModes: claim.Spec.AccessModes, Request: claim.Spec.Resources.Requests.Storage(),
		Protected: hazard.Protected(claim), Ephemeral: ephemeral, Retention: known,
	}
}

// withoutOptOuts is for a claim whose deletion nobody saw: an opt-out may have been withdrawn since it was noted.
func (n note) withoutOptOuts() settings {
	s := n.Retention
	for _, setting := range []*string{&s.Claim, &s.Namespace, &s.Class} {
		if *setting == hazard.RetentionOff.String() && (setting != &s.Claim || !n.Ephemeral) {
			*setting = ""
		}
	}
	return s
}

func within(all map[string]string, budget int) map[string]string {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if size := len(key) + len(all[key]); size <= budget {
			kept[key], budget = all[key], budget-size
		}
	}
	return kept
}

func claimUID(pv *corev1.PersistentVolume) types.UID {
	if pv.Spec.ClaimRef == nil {
		return ""
	}
	return pv.Spec.ClaimRef.UID
}

func claimName(pv *corev1.PersistentVolume) Name {
	if pv.Spec.ClaimRef == nil {
		return Name{}
	}
	return Name{pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name}
}

func reserve(pv *corev1.PersistentVolume, claim Name, uid types.UID) {
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: uid}
}

func released(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
}

// heldIfClaimGone reports whether the admission policy is all that keeps a volume, should its claim be gone.
func heldIfClaimGone(pv *corev1.PersistentVolume) bool {
	return claimUID(pv) != "" && hazard.Reclaims(pv) && !released(pv) && !hazard.ReleaseGranted(pv)
}

// OwnersRetain returns the mark that makes the Retain of a volume in the trash its owner's, and false if
// there is nothing to change. Whoever writes it cancels the expiry too.
func OwnersRetain(pv *corev1.PersistentVolume) (annotation string, changed bool) {
	m, ok := markOf(pv)
	_, expires := pv.Annotations[hazard.ExpiryAnnotation]
	if !ok || hazard.Reclaims(pv) || (m.Policy == retain && !expires) {
		return "", false
	}
	m.Policy = retain
	return encode(m), true
}

// ownerAskedRetain looks for the traces that someone leaves who applies Retain to a volume that has it already.
func ownerAskedRetain(pv *corev1.PersistentVolume, m mark) bool {
	return (appliedRetain(pv) && !m.AppliedRetain) || slices.ContainsFunc(pv.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager == FieldManager || entry.FieldsV1 == nil {
			return false
		}
		fields, err := entry.FieldsV1.MarshalJSON()
		return err == nil && strings.Contains(string(fields), `"f:persistentVolumeReclaimPolicy"`)
	})
}

func appliedRetain(pv *corev1.PersistentVolume) bool {
	var applied corev1.PersistentVolume
	return json.Unmarshal([]byte(pv.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) == nil &&
		applied.Spec.PersistentVolumeReclaimPolicy == retain
}
