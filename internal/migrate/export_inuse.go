package migrate

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/belay-storage/belay/internal/report"
)

func (c Cluster) refuseInUse(ctx context.Context, sources []source, options ExportOptions, remarks *Export) error {
	uses, err := c.podsOn(ctx, sources, options.Namespace)
	if err == nil && len(uses) == 0 {
		if options.AllowInUse {
			options.Patience = 0
		}
		uses, err = c.await(ctx, options.Patience, "the volumes to detach", func() ([]string, error) { return c.attachmentsOf(ctx, sources) })
	}
	if err == nil && len(uses) == 0 {
		// A pod may have come during the wait, and not every driver attaches.
		uses, err = c.podsOn(ctx, sources, options.Namespace)
	}
	switch {
	case err != nil && (!options.AllowInUse || ctx.Err() != nil):
		return fmt.Errorf("cannot tell whether the volumes are in use, so nothing was changed (--allow-in-use goes ahead): %w", err)
	case err != nil:
		remarks.notef("The volumes may be in use: %v.", err)
	case len(uses) > 0 && options.AllowInUse:
		remarks.notef("Stop these before anything uses the volumes in the destination, or there will be two writers: %s.", report.Enumerate(uses))
	case len(uses) > 0:
		return fmt.Errorf("volumes are in use, so nothing was changed: %s\nA second writer in another cluster could corrupt them. Stop the workloads, or give --allow-in-use",
			report.Enumerate(uses))
	}
	return nil
}

func (c Cluster) podsOn(ctx context.Context, sources []source, namespace string) (uses []string, err error) {
	// A pod can outlive its claim, if the finalizer was removed.
	chosen := map[claimKey]bool{}
	for _, s := range sources {
		chosen[reservedFor(s.volume.typed)] = true
	}
	err = each(ctx, c, coreResource("pods"), namespace, func(o object[corev1.Pod]) {
		pod := o.typed
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			return
		}
		for _, v := range pod.Spec.Volumes {
			if ref := v.PersistentVolumeClaim; ref != nil && chosen[claimKey{pod.Namespace, ref.ClaimName}] {
				uses = append(uses, fmt.Sprintf("the pod %s/%s uses %s", pod.Namespace, pod.Name, ref.ClaimName))
			}
		}
	})
	return uses, err
}

func (c Cluster) attachmentsOf(ctx context.Context, sources []source) (uses []string, err error) {
	chosen := map[string]bool{}
	for _, s := range sources {
		chosen[s.volume.typed.Name] = true
	}
	// One that is not attached counts too: its attach may have worked without an answer.
	err = each(ctx, c, storageResource("volumeattachments"), "", func(o object[storagev1.VolumeAttachment]) {
		if name := o.typed.Spec.Source.PersistentVolumeName; name != nil && chosen[*name] {
			uses = append(uses, fmt.Sprintf("the node %s has %s attached", o.typed.Spec.NodeName, *name))
		}
	})
	return uses, err
}
