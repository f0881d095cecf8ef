package lab

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The containers of Belay's pods.
const (
	PluginContainer     = "node"
	ControllerContainer = "controller"
	RelayContainer      = "relay"
	DaemonContainer     = "daemon"
)

// The names of Belay's DaemonSets and Deployment, and of their service accounts.
const (
	PluginName     = Release + "-node"
	ControllerName = Release + "-controller"
	HolderName     = Release + "-holder"
)

const (
	componentLabel = "app.kubernetes.io/component"
	volumeLabel    = "belay.dev/volume"
)

// Refresh reads a pod again.
func (c *Cluster) Refresh(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	return c.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
}

// IsReady reads a pod's Ready condition.
func IsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AwaitReady waits until a pod is Ready, and returns it as it is then.
func (c *Cluster) AwaitReady(ctx context.Context, pod *corev1.Pod) (current *corev1.Pod, err error) {
	err = Await(ctx, pod.Name+" to be Ready", func() error {
		if current, err = c.Refresh(ctx, pod); err != nil {
			return err
		}
		return unready(current)
	})
	return current, err
}

func unready(pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return fmt.Errorf("%s is being deleted", pod.Name)
	}
	if IsReady(pod) {
		return nil
	}
	var containers []string
	for _, status := range pod.Status.ContainerStatuses {
		containers = append(containers, status.Name+" is "+describe(status))
	}
	return fmt.Errorf("%s is %s and not Ready: %q", pod.Name, pod.Status.Phase, containers)
}

func describe(status corev1.ContainerStatus) string {
	switch state := status.State; {
	case state.Running != nil:
		return fmt.Sprintf("running after %d restarts", status.RestartCount)
	case state.Waiting != nil:
		return "waiting: " + state.Waiting.Reason
	case state.Terminated != nil:
		return fmt.Sprintf("ended with status %d", state.Terminated.ExitCode)
	}
	return "unknown"
}

func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// Restarts counts the restarts of all of a pod's containers.
func Restarts(pod *corev1.Pod) (count int32) {
	for _, status := range pod.Status.ContainerStatuses {
		count += status.RestartCount
	}
	return count
}

// ImageOf returns the image of a pod's container.
func ImageOf(pod *corev1.Pod, container string) string {
	for _, c := range pod.Spec.Containers {
		if c.Name == container {
			return c.Image
		}
	}
	return ""
}

// Delete asks a pod to end.
func (c *Cluster) Delete(ctx context.Context, pod *corev1.Pod) error {
	return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
}

// ForceDelete removes a pod from the API without waiting for its node.
func (c *Cluster) ForceDelete(ctx context.Context, pod *corev1.Pod) error {
	return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
}

// AwaitGone waits until a pod no longer exists.
func (c *Cluster) AwaitGone(ctx context.Context, pod *corev1.Pod) error {
	return Await(ctx, pod.Name+" to go", func() error { return Gone(c.Refresh(ctx, pod)) })
}

func (c *Cluster) ownPods(ctx context.Context, filter metav1.ListOptions) ([]corev1.Pod, error) {
	list, err := c.Client.CoreV1().Pods(Namespace).List(ctx, filter)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// awaitSole waits until exactly one of Belay's pods matches, is Ready, and is not among the old.
func (c *Cluster) awaitSole(ctx context.Context, what string, filter metav1.ListOptions, old ...*corev1.Pod) (*corev1.Pod, error) {
	var sole *corev1.Pod
	err := Await(ctx, what, func() error {
		pods, err := c.ownPods(ctx, filter)
		if err != nil {
			return err
		}
		if len(pods) != 1 {
			return fmt.Errorf("there are %d: %q", len(pods), names(pods))
		}
		sole = &pods[0]
		if slices.ContainsFunc(old, func(pod *corev1.Pod) bool { return pod.UID == sole.UID }) {
			return fmt.Errorf("%s has not been replaced", sole.Name)
		}
		return unready(sole)
	})
	return sole, err
}

func names(pods []corev1.Pod) []string {
	var list []string
	for _, pod := range pods {
		list = append(list, pod.Name)
	}
	return list
}

func (n Node) filter(labels string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: labels, FieldSelector: "spec.nodeName=" + n.Name}
}

// Controller waits for a Ready controller that has replaced the old ones.
func (c *Cluster) Controller(ctx context.Context, old ...*corev1.Pod) (*corev1.Pod, error) {
	return c.awaitSole(ctx, "the controller", controllerFilter(), old...)
}

// Plugin waits for a Ready node plugin that has replaced the old ones.
func (n Node) Plugin(ctx context.Context, old ...*corev1.Pod) (*corev1.Pod, error) {
	return n.cluster.awaitSole(ctx, "the node plugin of "+n.Name, n.pluginFilter(), old...)
}

func (n Node) pluginFilter() metav1.ListOptions { return n.filter(componentLabel + "=node") }

// MountPod waits until a volume has one mount pod on the node, which has taken the mount from the old ones.
func (n Node) MountPod(ctx context.Context, v *Volume, old ...*corev1.Pod) (*corev1.Pod, error) {
	return n.cluster.awaitSole(ctx, fmt.Sprintf("the mount pod of %s on %s", v.Claim, n.Name), n.filter(v.selector()), old...)
}

// MountPods returns a volume's mount pods on the node, in whatever state.
func (n Node) MountPods(ctx context.Context, v *Volume) ([]corev1.Pod, error) {
	return n.cluster.ownPods(ctx, n.filter(v.selector()))
}
