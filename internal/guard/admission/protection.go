package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
)

const (
	claimFinalizer  = "kubernetes.io/pvc-protection"
	volumeFinalizer = "kubernetes.io/pv-protection"
)

// checkFinalizer objects to removing the protection finalizer of a claim that a pod uses, or of a volume that a claim has.
func (w *Webhook) checkFinalizer(ctx context.Context, r *request) (objection, error) {
	before, beforeErr := decode[metav1.PartialObjectMetadata](r.OldObject)
	after, afterErr := decode[metav1.PartialObjectMetadata](r.Object)
	if err := errors.Join(beforeErr, afterErr); err != nil || waives(after, ruleFinalizer) || waives(before, ruleFinalizer) {
		return objection{}, err
	}
	removes := func(name string) bool {
		return slices.Contains(before.Finalizers, name) && !slices.Contains(after.Finalizers, name)
	}
	switch {
	case r.Resource.Resource == "persistentvolumeclaims" && removes(claimFinalizer):
		pods, err := w.runningOn(ctx, r.Namespace, before.Name)
		if err != nil || len(pods) == 0 {
			return objection{}, err
		}
		var names []string
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return objection{subject: "the claim", why: fmt.Sprintf(
			"the claim %s/%s is in use by the pods %s, and without its finalizer its volume can be reclaimed under them. "+
				"Delete the pods, or undo the claim's deletion with `belay trash restore %[1]s/%[2]s`", r.Namespace, before.Name, report.Enumerate(names))}, nil
	case r.Resource.Resource == "persistentvolumes" && removes(volumeFinalizer):
		pv, err := decode[corev1.PersistentVolume](r.OldObject)
		if err != nil {
			return objection{}, err
		}
		claim, err := w.claimOf(ctx, pv)
		if err != nil || claim == nil || claim.UID != pv.Spec.ClaimRef.UID || claim.Spec.VolumeName != pv.Name {
			return objection{}, err
		}
		return objection{subject: "the volume", why: fmt.Sprintf(
			"the volume %s is in use by the claim %s/%s, which would turn Lost if the volume were deleted without its finalizer. Delete the claim first",
			pv.Name, claim.Namespace, claim.Name)}, nil
	}
	return objection{}, nil
}

// runningOn returns the pods that have a claim on a node.
func (w *Webhook) runningOn(ctx context.Context, namespace, claim string) ([]*corev1.Pod, error) {
	pods, err := kube.Consumers(ctx, w.client, namespace, claim)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }), err
}

// checkNamespace objects to deleting a namespace that has a protected claim, while there is still someone to tell.
func (w *Webhook) checkNamespace(ctx context.Context, r *request) (objection, error) {
	namespace, err := decode[corev1.Namespace](r.OldObject)
	if err != nil || namespace.Name == "" || waives(namespace, ruleProtected) {
		return objection{}, err
	}
	claims, err := w.client.CoreV1().PersistentVolumeClaims(namespace.Name).List(ctx, metav1.ListOptions{LabelSelector: hazard.ProtectedLabel + "=true"})
	if err != nil {
		return objection{}, err
	}
	var names []string
	for i := range claims.Items {
		if claim := &claims.Items[i]; hazard.Protected(claim) && claim.DeletionTimestamp == nil {
			names = append(names, claim.Name)
		}
	}
	if len(names) == 0 {
		return objection{}, nil
	}
	return objection{subject: "the namespace", why: fmt.Sprintf("the namespace %s would take protected claims with it: %s. Remove their label %s first",
		namespace.Name, report.Enumerate(names), hazard.ProtectedLabel)}, nil
}

type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}
