package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/wrap"
)

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// cannotStart says why a new pod will not become ready, or gives "" while it still may. Sidecars do not
// count: they often crash a few times while they wait for the plugin.
func (p *Plan) cannotStart(ctx context.Context, pod *corev1.Pod) string {
	hopeless := []string{
		"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff",
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name != wrap.InstallContainer && status.Name != p.Plugin.Container {
			continue
		}
		waiting, last := status.State.Waiting, status.LastTerminationState.Terminated
		switch givenUp := waiting != nil && slices.Contains(hopeless, waiting.Reason); {
		case last != nil && (givenUp || (!status.Ready && status.RestartCount >= 2)):
			return fmt.Sprintf("the container %s of %s exits with status %d: %s", status.Name, pod.Name, last.ExitCode, p.lastWords(ctx, pod, status))
		case givenUp:
			return fmt.Sprintf("the container %s of %s is in %s: %s", status.Name, pod.Name, waiting.Reason, waiting.Message)
		}
	}
	return ""
}

// lastWords gives the end of a container's log, which goes with its pod.
func (p *Plan) lastWords(ctx context.Context, pod *corev1.Pod, status corev1.ContainerStatus) string {
	words := status.LastTerminationState.Terminated.Message
	if words == "" {
		options := &corev1.PodLogOptions{Container: status.Name, TailLines: new(int64(5)), LimitBytes: new(int64(2000))}
		log, err := p.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if err != nil {
			return "its log cannot be read"
		}
		words = string(log)
	}
	return strings.TrimSpace(words)
}

// warnings returns an object's warnings for one reason, each with how often it has occurred.
// They only explain, so a failure to read them is none.
func (p *Plan) warnings(ctx context.Context, object types.UID, reason string) map[string]int32 {
	found := map[string]int32{}
	events, err := p.Client.CoreV1().Events(p.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(object)})
	if err != nil {
		return found
	}
	for _, event := range events.Items {
		if event.InvolvedObject.UID == object && (reason == "" || event.Reason == reason) {
			found[event.Message] += max(event.Count, 1)
		}
	}
	return found
}

// creationFailures are the refusals of the DaemonSet's pods, as by a quota or a policy.
func (p *Plan) creationFailures(ctx context.Context, set *appsv1.DaemonSet) map[string]int32 {
	return p.warnings(ctx, set.UID, "FailedCreate")
}
