package mountpod

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/belay-storage/belay/api/v1alpha1"
	"github.com/belay-storage/belay/internal/volume"
)

// Everything here goes to the API server, and nothing to a cache.

// resolve returns nil for a source without pods.
func (c *Controller) resolve(ctx context.Context, source Source) (*daemon, error) {
	if !source.hasPods() {
		return nil, nil
	}
	object, err := c.cluster.Dynamic.Resource(v1alpha1.FuseProfiles()).Get(ctx, source.Profile, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, invalid("the FuseProfile %s does not exist: create it, or name one from `kubectl get fuseprofiles`", source.Profile)
	} else if err != nil {
		return nil, fmt.Errorf("read the FuseProfile %s: %w", source.Profile, err)
	}
	return daemonOf(object, source)
}

func daemonOf(object *unstructured.Unstructured, source Source) (*daemon, error) {
	var typed v1alpha1.FuseProfile
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
		return nil, invalid("the FuseProfile %s is not valid: %w", object.GetName(), err)
	}
	p, err := compile(typed.Name, typed.Spec)
	if err != nil {
		return nil, err
	}
	return p.expand(source)
}

func (c *Controller) recordsOf(ctx context.Context, id volume.ID) ([]*record, error) {
	list, err := c.records.List(ctx, ofVolume(id))
	if err != nil {
		return nil, fmt.Errorf("list the volume's attachments: %w", err)
	}
	records := make([]*record, len(list.Items))
	for i := range list.Items {
		if records[i], err = parseRecord(&list.Items[i]); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (c *Controller) updateRecord(ctx context.Context, r *record) error {
	stored, err := c.records.Update(ctx, r.configMap(), metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("update the ConfigMap %s: %w", r.name(), err)
	}
	r.stored = stored
	return nil
}

func (c *Controller) deleteRecord(ctx context.Context, name recordName) error {
	stored, err := c.records.Get(ctx, string(name), metav1.GetOptions{})
	if err == nil && slices.Contains(stored.Finalizers, recordFinalizer) {
		stored.Finalizers = slices.DeleteFunc(stored.Finalizers, func(f string) bool { return f == recordFinalizer })
		_, err = c.records.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err == nil {
		err = c.records.Delete(ctx, string(name), metav1.DeleteOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the ConfigMap %s: %w", name, err)
	}
	return nil
}

func (c *Controller) podsOf(ctx context.Context, id volume.ID) ([]*corev1.Pod, error) {
	list, err := c.pods.List(ctx, ofVolume(id))
	if err != nil {
		return nil, fmt.Errorf("list the volume's mount pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

func (c *Controller) createPod(ctx context.Context, r *record, why cause) error {
	pod, err := c.pods.Create(ctx, c.config.pod(r), metav1.CreateOptions{})
	if err != nil {
		return podError(r, err)
	}
	c.created.WithLabelValues(string(why)).Inc()
	c.log.InfoContext(ctx, "made a mount pod", "pod", pod.Name, "volume", r.Source.Name, "node", r.Node, "cause", why)
	return nil
}

// tryPod asks whether the API server would take a pod with this daemon.
func (c *Controller) tryPod(ctx context.Context, r record, d *daemon) error {
	// A name that is free, and the same at each try: the error repeats it, and only a new error is worth an Event.
	r.Daemon, r.FellBack, r.Generation = d, false, r.Generation+1
	if _, err := c.pods.Create(ctx, c.config.pod(&r), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return podError(&r, err)
	}
	return nil
}

func podError(r *record, err error) error {
	return fmt.Errorf("no mount pod could be made from the FuseProfile %s: %w", r.Source.Profile, err)
}

// isRefusal says whether the API server is known to have stored nothing.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

func (c *Controller) deletePod(ctx context.Context, pod podState) error {
	err := c.pods.Delete(ctx, pod.name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.uid}})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the mount pod %s: %w", pod.name, err)
	}
	c.log.InfoContext(ctx, "deleted a mount pod", "pod", pod.name)
	return nil
}
