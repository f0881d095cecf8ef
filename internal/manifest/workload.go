package manifest

import (
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// Workload is a pod, or an object that makes pods from a template.
type Workload struct {
	*Object
	// Pod is never nil.
	Pod            *corev1.PodSpec
	PodLabels      map[string]string
	PodAnnotations map[string]string
	// Replicas is how many pods run at once. It is 1 for a DaemonSet.
	Replicas int
	// ClaimTemplates are a StatefulSet's. Each replaces the pod's volume of its name.
	ClaimTemplates []corev1.PersistentVolumeClaim

	podPath []string
}

// PodAt is At for a path that starts at the pod's spec.
func (w *Workload) PodAt(path ...string) Position {
	return w.At(slices.Concat(w.podPath, path)...)
}

// ClaimNames lists the claims that the workload names itself: not those of a
// StatefulSet's templates, and for generic ephemeral volumes only a Pod's.
func (w *Workload) ClaimNames() []string {
	var names []string
	for i := range w.Pod.Volumes {
		switch v := &w.Pod.Volumes[i]; {
		case w.Template(v.Name) != nil:
		case v.PersistentVolumeClaim != nil:
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil && w.Kind == KindPod:
			names = append(names, w.Name+"-"+v.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Template returns the claim template of that name, or nil.
func (w *Workload) Template(name string) *corev1.PersistentVolumeClaim {
	for i := range w.ClaimTemplates {
		if w.ClaimTemplates[i].Name == name {
			return &w.ClaimTemplates[i]
		}
	}
	return nil
}

// CutOrdinal splits a name such as data-db-0 into data-db and 0.
func CutOrdinal(name string) (stem string, ordinal int, ok bool) {
	i := strings.LastIndexByte(name, '-')
	ordinal, err := strconv.Atoi(name[i+1:])
	if i < 0 || err != nil || strconv.Itoa(ordinal) != name[i+1:] {
		return "", 0, false
	}
	return name[:i], ordinal, true
}

// workloadOf returns nil for an object that runs no pods.
func workloadOf(o *Object) *Workload {
	from := func(template *corev1.PodTemplateSpec, replicas *int32, path ...string) *Workload {
		w := &Workload{
			Object: o, Pod: &template.Spec, PodLabels: template.Labels, PodAnnotations: template.Annotations,
			Replicas: 1, podPath: append(path, "template", "spec"),
		}
		if o.podPath != nil {
			w.podPath = o.podPath
		}
		if replicas != nil {
			w.Replicas = int(*replicas)
		}
		return w
	}
	switch v := o.Value.(type) {
	case *corev1.Pod:
		return &Workload{Object: o, Pod: &v.Spec, PodLabels: v.Labels, PodAnnotations: v.Annotations, Replicas: 1, podPath: []string{"spec"}}
	case *appsv1.Deployment:
		return from(&v.Spec.Template, v.Spec.Replicas, "spec")
	case *appsv1.ReplicaSet:
		return from(&v.Spec.Template, v.Spec.Replicas, "spec")
	case *appsv1.DaemonSet:
		return from(&v.Spec.Template, nil, "spec")
	case *appsv1.StatefulSet:
		w := from(&v.Spec.Template, v.Spec.Replicas, "spec")
		w.ClaimTemplates = v.Spec.VolumeClaimTemplates
		return w
	case *corev1.ReplicationController:
		if v.Spec.Template == nil {
			return from(&corev1.PodTemplateSpec{}, v.Spec.Replicas, "spec")
		}
		return from(v.Spec.Template, v.Spec.Replicas, "spec")
	case *batchv1.Job:
		return from(&v.Spec.Template, parallelism(&v.Spec), "spec")
	case *batchv1.CronJob:
		return from(&v.Spec.JobTemplate.Spec.Template, parallelism(&v.Spec.JobTemplate.Spec), "spec", "jobTemplate", "spec")
	}
	return nil
}

func parallelism(job *batchv1.JobSpec) *int32 {
	if job.Parallelism != nil && job.Completions != nil && *job.Completions < *job.Parallelism {
		return job.Completions
	}
	return job.Parallelism
}
