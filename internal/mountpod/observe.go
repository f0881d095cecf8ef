package mountpod

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// life is how far a pod's containers have come.
type life int

const (
	// unstarted pods have never had a process.
	unstarted life = iota
	running
	// restarting pods have a container that ended for the first time, which kubelet restarts at once.
	restarting
	// crashing pods have a container for which kubelet waits 10 s or more.
	crashing
	// ended pods will never have a process again.
	ended
)

// podState is all that decisions need to know of a pod.
type podState struct {
	name       string
	uid        types.UID
	generation int64
	revision   revision
	relayImage string
	life       life
	ready      bool
	relayRuns  bool
	// terminating pods go on serving until another has taken over, or the volume is unstaged.
	terminating bool
	evicted     bool
	// lastCall is shortly before kubelet kills a terminating pod.
	lastCall time.Time
	// obstacle is why kubelet cannot run the pod, if it cannot.
	obstacle string
}

// serves says whether the pod has the mount and is going to keep it.
func (p podState) serves() bool { return p.ready && !p.terminating }

// lasts says whether the pod has processes, or is going to, and has not been told to end.
func (p podState) lasts() bool { return !p.terminating && p.life != ended }

// observe returns the record's own pods, the oldest first.
func observe(r *record, pods []*corev1.Pod) []podState {
	var states []podState
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, r.stored) && pod.Spec.NodeName == r.Node {
			states = append(states, stateOf(pod))
		}
	}
	slices.SortFunc(states, func(a, b podState) int { return cmp.Compare(a.generation, b.generation) })
	return states
}

func stateOf(pod *corev1.Pod) podState {
	state := podState{
		name: pod.Name, uid: pod.UID, terminating: pod.DeletionTimestamp != nil,
		revision: revision(pod.Annotations[annotationRevision]), relayImage: pod.Annotations[annotationRelayImage],
	}
	// A pod that has lost its annotations counts as the oldest, and as out of date.
	state.generation, _ = strconv.ParseInt(pod.Annotations[annotationGeneration], 10, 64)
	if period := pod.DeletionGracePeriodSeconds; state.terminating && period != nil {
		state.lastCall = pod.DeletionTimestamp.Add(-min(handOver, time.Duration(*period)*time.Second/4))
	}
	if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		state.life = ended
		if pod.Status.Reason != "" {
			state.obstacle = pod.Status.Reason + ": " + pod.Status.Message
		}
		return state
	}
	for _, condition := range pod.Status.Conditions {
		holds := condition.Status == corev1.ConditionTrue
		state.ready = state.ready || (holds && condition.Type == corev1.PodReady)
		state.evicted = state.evicted || (holds && condition.Type == corev1.DisruptionTarget && condition.Reason == "EvictionByEvictionAPI")
	}
	for _, container := range pod.Status.ContainerStatuses {
		// A sidecar that admission has added has no part in the mount.
		if container.Name == relayContainer || container.Name == daemonContainer {
			state.life = max(state.life, lifeOf(container))
			state.obstacle = cmp.Or(state.obstacle, obstacleOf(container))
			state.relayRuns = state.relayRuns || (container.Name == relayContainer && container.State.Running != nil)
		}
	}
	return state
}

func lifeOf(container corev1.ContainerStatus) life {
	switch state := container.State; {
	case state.Running != nil:
		return running
	// Kubelet may say CrashLoopBackOff only when most of the wait is over.
	case state.Waiting != nil && state.Waiting.Reason == "CrashLoopBackOff", state.Terminated != nil && container.RestartCount > 0:
		return crashing
	case state.Terminated != nil, container.LastTerminationState.Terminated != nil:
		return restarting
	}
	return unstarted
}

func obstacleOf(container corev1.ContainerStatus) string {
	waiting := container.State.Waiting
	if waiting == nil || slices.Contains([]string{"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"}, waiting.Reason) {
		return ""
	}
	return fmt.Sprintf("the container %s, of the image %s, has %s: %s", container.Name, container.Image, waiting.Reason, waiting.Message)
}
