package lab

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodOf waits until a DaemonSet is up to date and has one pod on the node, which is Ready and none of the old.
func (n Node) PodOf(ctx context.Context, namespace, name string, old ...*corev1.Pod) (sole *corev1.Pod, err error) {
	err = Await(ctx, fmt.Sprintf("the pod of %s on %s", name, n.Name), func() error {
		set, err := n.cluster.Client.AppsV1().DaemonSets(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if s := set.Status; s.ObservedGeneration != set.Generation || s.UpdatedNumberScheduled != s.DesiredNumberScheduled {
			return fmt.Errorf("%d of %d pods are up to date", s.UpdatedNumberScheduled, s.DesiredNumberScheduled)
		}
		list, err := n.cluster.Client.CoreV1().Pods(namespace).List(ctx, n.filter(metav1.FormatLabelSelector(set.Spec.Selector)))
		if err != nil {
			return err
		}
		if len(list.Items) != 1 {
			return fmt.Errorf("there are %d: %q", len(list.Items), names(list.Items))
		}
		sole = &list.Items[0]
		if slices.ContainsFunc(old, func(pod *corev1.Pod) bool { return pod.UID == sole.UID }) {
			return fmt.Errorf("%s has not been replaced", sole.Name)
		}
		return unready(sole)
	})
	return sole, err
}
