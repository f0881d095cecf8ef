package trash

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/kube"
)

// user says who still wants a volume whose claim was deleted at a time, or returns "".
func (b Bin) user(ctx context.Context, volume string, name Name, deleted time.Time) (string, error) {
	successor, err := b.readClaim(ctx, name)
	if err != nil {
		return "", err
	}
	if successor != nil && successor.Spec.VolumeName == volume {
		return "the claim " + name.String() + " asks for it", nil
	}
	pod, err := b.survivor(ctx, name, successor, deleted)
	if pod == nil {
		return "", err
	}
	return "the pod " + pod.Namespace + "/" + pod.Name + " still uses it", nil
}

// survivor returns a pod that has outlived its claim, as one does when the claim's finalizer is removed.
// One that started after a successor of that name was made has the successor's volume.
func (b Bin) survivor(ctx context.Context, name Name, successor *corev1.PersistentVolumeClaim, deleted time.Time) (*corev1.Pod, error) {
	pods, err := b.scheduledPods(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		grace := pod.DeletionGracePeriodSeconds
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || (grace != nil && *grace == 0)
		if !ended && !pod.CreationTimestamp.After(deleted) && (successor == nil || pod.Status.StartTime.Before(&successor.CreationTimestamp)) {
			return pod, nil
		}
	}
	return nil, nil
}

// scheduledPods returns the pods for whose sake Kubernetes keeps a claim, which include those that have ended.
func (b Bin) scheduledPods(ctx context.Context, name Name) ([]*corev1.Pod, error) {
	if name.Namespace == "" {
		return nil, nil
	}
	var pods []*corev1.Pod
	scheduled := metav1.ListOptions{Limit: pageSize, FieldSelector: "spec.nodeName!="}
	err := kube.EachPage(ctx, b.Client.CoreV1().Pods(name.Namespace).List, scheduled, func(page *corev1.PodList) {
		for _, pod := range page.Items {
			if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
				return (v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == name.Name) ||
					(v.Ephemeral != nil && pod.Name+"-"+v.Name == name.Name)
			}) {
				pods = append(pods, &pod)
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the pods of the claim %s: %w", name, err)
	}
	return pods, nil
}
