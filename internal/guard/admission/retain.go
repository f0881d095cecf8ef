package admission

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/hazard"
)

// honourRetain takes a write that changes nothing on a volume in the trash for an owner's Retain: that
// is how `kubectl patch` arrives when the policy is Retain already. A wrong guess only keeps data.
func (w *Webhook) honourRetain(ctx context.Context, r *request) admissionv1.AdmissionResponse {
	response := admissionv1.AdmissionResponse{Allowed: true}
	before, beforeErr := decode[corev1.PersistentVolume](r.OldObject)
	after, afterErr := decode[corev1.PersistentVolume](r.Object)
	if beforeErr != nil || afterErr != nil || !couldMeanRetain(r) {
		return response
	}
	before.ManagedFields, after.ManagedFields = nil, nil
	mark, changed := trash.OwnersRetain(after)
	if !changed || !equality.Semantic.DeepEqual(before.ObjectMeta, after.ObjectMeta) || !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		return response
	}
	path := func(key string) string { return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1") }
	operations := []patchOperation{{Op: "replace", Path: path(hazard.TrashAnnotation), Value: mark}}
	if metav1.HasAnnotation(after.ObjectMeta, hazard.ExpiryAnnotation) {
		operations = append(operations, patchOperation{Op: "remove", Path: path(hazard.ExpiryAnnotation)})
	}
	response.Patch, _ = json.Marshal(operations) // Strings always encode.
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	response.Warnings = []string{"the volume " + after.Name + " was Retain only for its time in the trash. It is now Retain for ever"}
	w.log.InfoContext(ctx, "an owner's Retain cancels an expiry", "volume", after.Name, "user", r.UserInfo.Username, "dryRun", dryRun(r))
	return response
}

// couldMeanRetain leaves out controllers, which repeat their writes, and commands that cannot set a policy.
func couldMeanRetain(r *request) bool {
	options, err := decode[metav1.UpdateOptions](r.Options)
	if err != nil || slices.Contains([]string{trash.FieldManager, "kubectl-label", "kubectl-annotate"}, options.FieldManager) {
		return false
	}
	return strings.HasPrefix(options.FieldManager, "kubectl") || r.UserInfo.Username == "system:admin" || !strings.HasPrefix(r.UserInfo.Username, "system:")
}
