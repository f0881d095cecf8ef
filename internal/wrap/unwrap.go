package wrap

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/volume"
)

// Unwrap returns the template without its wrap, and with every change that was made since.
func Unwrap(template *corev1.PodTemplateSpec) (*corev1.PodTemplateSpec, error) {
	earlier, err := earlierWrap(template, nil)
	if err != nil {
		return nil, err
	}
	original := earlier.undo(template)
	for i := range original.Spec.Containers {
		coverRequest(&original.Spec.Containers[i].Resources, &template.Spec.Containers[i].Resources)
	}
	coverRequest(original.Spec.Resources, template.Spec.Resources)
	return original, nil
}

// undo returns a copy of the template without what the wrap has added.
func (r *record) undo(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	original := template.DeepCopy()
	if !Touched(template) {
		return original
	}
	pod := &original.Spec
	delete(original.Annotations, RecordAnnotation)
	pod.InitContainers = slices.DeleteFunc(pod.InitContainers, func(c corev1.Container) bool { return c.Name == InstallContainer })
	removeVolume(pod, binVolume)
	removeVolume(pod, stateVolume)
	removeRuntime(pod)
	for i := range pod.Containers {
		container := &pod.Containers[i]
		if volume.IsWrapped(container.Command) {
			if _, container.Command = splitCommand(container.Command); slices.Equal(container.Command, r.Entrypoint) {
				container.Command = nil
			}
		}
		for _, hook := range execHooks(container) {
			hook.Command = withoutHookPrefix(hook.Command)
		}
		if container.Name == r.Container {
			r.Memory.restore(&container.Resources)
		}
	}
	r.PodMemory.restore(pod.Resources)
	if grace := pod.TerminationGracePeriodSeconds; r.Grace != nil && grace != nil && *grace == r.Grace.Is {
		pod.TerminationGracePeriodSeconds = r.Grace.Was
	}
	pod.ImagePullSecrets = slices.DeleteFunc(pod.ImagePullSecrets, func(s corev1.LocalObjectReference) bool { return slices.Contains(r.PullSecrets, s.Name) })
	return original
}

func removeRuntime(pod *corev1.PodSpec) {
	removeVolume(pod, runVolume)
	for i := range pod.Containers {
		pod.Containers[i].Env = slices.DeleteFunc(pod.Containers[i].Env, isPodVariable)
	}
}

func removeVolume(pod *corev1.PodSpec, name string) {
	pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	for i := range pod.Containers {
		pod.Containers[i].VolumeMounts = slices.DeleteFunc(pod.Containers[i].VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name })
	}
}
