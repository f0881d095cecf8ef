package hazard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What a person writes on an object for the guard.
const (
	// RetentionKey, as an annotation or label of a volume, claim, namespace or class, holds a Retention.
	RetentionKey = "belay.dev/trash"
	// ProtectedLabel, set to "true", keeps a claim from being deleted.
	ProtectedLabel = "belay.dev/protected"
	// AllowAnnotation lists, with commas, the admission rules that are waived for the object.
	AllowAnnotation = "belay.dev/allow"
)

// The guard's ValidatingAdmissionPolicies. Each has a binding of the same name.
const (
	// TrashPolicy holds a volume whose claim is gone until the guard has dealt with it.
	TrashPolicy = "belay-trash"
	// ImportPolicy refuses to let an imported volume be reclaimed by a later patch. The webhook refuses to create one.
	ImportPolicy = "belay-import"
	// ProtectedPolicy refuses to delete a protected claim.
	ProtectedPolicy = "belay-protected"
	// GuardNamespaceAnnotation, on TrashPolicy, names the namespace of the guard and its records.
	GuardNamespaceAnnotation = "belay.dev/namespace"
	// DefaultRetentionAnnotation, on TrashPolicy, holds the Retention of a volume for which nothing sets one.
	DefaultRetentionAnnotation = "belay.dev/default-retention"
)

// Retention is how long a deleted claim's volume stays in the trash.
type Retention time.Duration

const (
	// RetentionOff skips the trash.
	RetentionOff Retention = 0
	// RetentionForever never expires.
	RetentionForever Retention = -1
	// DefaultRetention applies unless the chart sets another.
	DefaultRetention = Retention(7 * oneDay)

	oneDay           = 24 * time.Hour
	longestRetention = 36500 * oneDay
)

// ParseRetention reads "off", "forever", or a time such as 30d, 1d12h or 90m.
// With an error it returns RetentionForever, because a slip of the keyboard must not cost data.
func ParseRetention(text string) (Retention, error) {
	switch text {
	case "off":
		return RetentionOff, nil
	case "forever":
		return RetentionForever, nil
	}
	bad := fmt.Errorf("%q is not a time in the trash: write off, forever, or a time such as 30d, 12h or 90s", text)
	var total time.Duration
	rest := text
	if count, after, found := strings.Cut(text, "d"); found {
		days, err := strconv.ParseUint(count, 10, 16)
		if err != nil {
			return RetentionForever, bad
		}
		total, rest = time.Duration(days)*oneDay, cmp.Or(after, "0s")
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || part > longestRetention || total+part < time.Second || total+part > longestRetention {
		return RetentionForever, bad
	}
	return Retention(total + part), nil
}

// String returns what ParseRetention reads.
func (r Retention) String() string {
	switch d := time.Duration(r); {
	case r == RetentionOff:
		return "off"
	case r < 0:
		return "forever"
	case d%oneDay == 0:
		return strconv.FormatInt(int64(d/oneDay), 10) + "d"
	default:
		return d.String()
	}
}

// RetentionSetting returns the text that an object has under RetentionKey, if any.
func RetentionSetting(object metav1.Object) string {
	return cmp.Or(object.GetAnnotations()[RetentionKey], object.GetLabels()[RetentionKey])
}

// ClaimRetentionSetting is RetentionSetting for a claim: that of a generic ephemeral volume is off unless it says otherwise.
func ClaimRetentionSetting(claim metav1.Object) string {
	setting := RetentionSetting(claim)
	if setting == "" && Ephemeral(claim) {
		return RetentionOff.String()
	}
	return setting
}

// Ephemeral reports whether a claim is that of a generic ephemeral volume, which goes with its pod.
func Ephemeral(claim metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	// A pod also owns the claim of a StatefulSet that is being scaled down, which has another name.
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod" && strings.HasPrefix(claim.GetName(), owner.Name+"-")
}

// RetentionOf returns the first of the settings that is made. Their order is volume, claim, namespace, class.
func RetentionOf(fallback Retention, settings ...string) (Retention, error) {
	if setting := cmp.Or(settings...); setting != "" {
		return ParseRetention(setting)
	}
	return fallback, nil
}

// Protected reports whether a claim is labelled as protected, and has not waived the rule.
func Protected(claim metav1.Object) bool {
	return claim.GetLabels()[ProtectedLabel] == "true" && !Waives(claim, "protected")
}

// Waives reports whether an object's AllowAnnotation names an admission rule.
func Waives(object metav1.Object, rule string) bool {
	return slices.ContainsFunc(strings.Split(object.GetAnnotations()[AllowAnnotation], ","),
		func(word string) bool { return strings.TrimSpace(word) == rule })
}

// PolicyInForce reports whether the guard's policy of that name is among a cluster's, and is bound so that it refuses.
func PolicyInForce(name string, policies []admissionv1.ValidatingAdmissionPolicy, bindings []admissionv1.ValidatingAdmissionPolicyBinding) bool {
	return slices.ContainsFunc(policies, func(p admissionv1.ValidatingAdmissionPolicy) bool { return p.Name == name }) &&
		slices.ContainsFunc(bindings, func(b admissionv1.ValidatingAdmissionPolicyBinding) bool {
			return b.Spec.PolicyName == name && slices.Contains(b.Spec.ValidationActions, admissionv1.Deny)
		})
}

// What the guard writes on a PersistentVolume. All but the expiry name the object's UID, which no
// copy of it has, so that marks which arrive in an import destroy nothing.
const (
	// TrashLabel is "true" on a volume in the trash.
	TrashLabel = "belay.dev/in-trash"
	// TrashAnnotation says since when a volume is in the trash, and what its reclaim policy was.
	TrashAnnotation = "belay.dev/trashed"
	// ExpiryAnnotation is when it is reclaimed, in RFC 3339. Without it, that is never.
	ExpiryAnnotation = "belay.dev/expires"
	// ClaimAnnotation remembers the claim of a bound volume, for when it is gone.
	ClaimAnnotation = "belay.dev/claim"
	// ReleaseAnnotation lets a volume be reclaimed, if it holds the volume's ReleaseToken.
	ReleaseAnnotation = "belay.dev/release"
)

// InTrash reports whether a volume carries the trash's marks, which may be another cluster's.
func InTrash(pv *corev1.PersistentVolume) bool {
	_, marked := pv.Annotations[TrashAnnotation]
	return marked
}

// Expiry returns when a volume in the trash is due to be reclaimed. An unreadable time means never.
func Expiry(pv *corev1.PersistentVolume) (at time.Time, expires bool) {
	at, err := time.Parse(time.RFC3339, pv.Annotations[ExpiryAnnotation])
	return at, err == nil && InTrash(pv)
}

// PolicyBeforeTrash returns the reclaim policy that the owner of a volume in the trash had set.
func PolicyBeforeTrash(pv *corev1.PersistentVolume) (policy corev1.PersistentVolumeReclaimPolicy, known bool) {
	var mark struct {
		Version int                                  `json:"version"`
		Policy  corev1.PersistentVolumeReclaimPolicy `json:"policy"`
	}
	if json.Unmarshal([]byte(pv.Annotations[TrashAnnotation]), &mark) != nil || mark.Version != 1 {
		return "", false
	}
	return mark.Policy, true
}

// CancelExpiry changes a volume so that the trash keeps it for ever, and reports whether that was a change.
// Write the volume back with its resourceVersion, and only while its policy is Retain: after that it is too late.
func CancelExpiry(pv metav1.Object) bool {
	annotations := pv.GetAnnotations()
	_, had := annotations[ExpiryAnnotation]
	delete(annotations, ExpiryAnnotation)
	pv.SetAnnotations(annotations)
	return had
}

// StripTrashMarks removes all that the guard has written on a volume, and leaves its reclaim policy.
func StripTrashMarks(pv metav1.Object) {
	labels, annotations := pv.GetLabels(), pv.GetAnnotations()
	delete(labels, TrashLabel)
	for _, key := range []string{TrashAnnotation, ExpiryAnnotation, ClaimAnnotation, ReleaseAnnotation} {
		delete(annotations, key)
	}
	pv.SetLabels(labels)
	pv.SetAnnotations(annotations)
}

// ReleaseToken names one object and one binding of it, so that it does not carry over to a copy or to the next claim.
func ReleaseToken(pv *corev1.PersistentVolume) string {
	token := string(pv.UID) + "/"
	if pv.Spec.ClaimRef != nil {
		token += string(pv.Spec.ClaimRef.UID)
	}
	return token
}

// ReleaseGranted reports whether the guard, or `belay trash purge`, has let the volume be reclaimed.
func ReleaseGranted(pv *corev1.PersistentVolume) bool {
	return pv.Annotations[ReleaseAnnotation] == ReleaseToken(pv)
}
