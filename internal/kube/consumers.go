package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Consumers returns the pods that use a claim or wait for it.
func Consumers(ctx context.Context, client kubernetes.Interface, namespace, claim string) ([]*corev1.Pod, error) {
	list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return nil, fmt.Errorf("list the pods of the claim %s/%s: %w", namespace, claim, err)
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		pod := &list.Items[i]
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return (v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim) ||
				(v.Ephemeral != nil && pod.Name+"-"+v.Name == claim)
		}) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}
