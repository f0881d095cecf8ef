package hazard

import (
	"encoding/json"
	"slices"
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
