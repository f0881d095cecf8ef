package live

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrap"
)

// update patches the latest version of the DaemonSet, and returns the result.
func (p *Plan) update(ctx context.Context, changes ...func(*appsv1.DaemonSet) error) (*appsv1.DaemonSet, error) {
	var before, after *appsv1.DaemonSet
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if before, err = p.get(ctx); err != nil {
			return err
		}
		after = before.DeepCopy()
		for _, change := range changes {
			if err := change(after); err != nil {
				return err
			}
		}
		edits, err := wrap.Diff(before, after)
		if err == nil && len(edits) > 0 {
			after, err = p.patch(ctx, before, edits)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("change %s: %w", p.Target, err)
	}
	// With nothing to keep the wrap, a conflict is better than an upgrade that severs mounts.
	if p.guarded || !p.wraps {
		p.disown(ctx, before, after)
	}
	return after, nil
}

// patch fails with a conflict if the DaemonSet has changed since it was read.
func (p *Plan) patch(ctx context.Context, read *appsv1.DaemonSet, edits []wrap.Edit) (*appsv1.DaemonSet, error) {
	patch, err := json.Marshal(append(edits, wrap.Edit{Op: wrap.Add, Path: []string{"metadata", "resourceVersion"}, Value: read.ResourceVersion}))
	if err != nil {
		return nil, err
	}
	return p.Client.AppsV1().DaemonSets(p.Namespace).Patch(ctx, p.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: wrap.FieldManager})
}

// disown gives the fields that a patch changed back to their owners, as if admission had changed them.
// Otherwise their next server-side apply, which is how Helm 4 upgrades, would fail with a conflict.
func (p *Plan) disown(ctx context.Context, before, after *appsv1.DaemonSet) {
	isOurs := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == wrap.FieldManager }
	owners := slices.DeleteFunc(slices.Clone(before.ManagedFields), isOurs)
	if len(owners) == 0 || !slices.ContainsFunc(after.ManagedFields, isOurs) {
		return
	}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		latest, err := p.get(ctx)
		// After another's change, the owners are no longer those that were read.
		if err == nil && latest.Generation == after.Generation {
			_, err = p.patch(ctx, latest, []wrap.Edit{{Op: wrap.Replace, Path: []string{"metadata", "managedFields"}, Value: owners}})
		}
		return err
	})
	if err != nil {
		p.say("The driver's next server-side apply may report a conflict with %s, which is safe to force: %v", wrap.FieldManager, err)
	}
}

// removeLabel takes off the label with which an unwrap got past admission.
func removeLabel(set *appsv1.DaemonSet) error {
	if set.Labels[volume.WrapLabel] == wrap.Off {
		delete(set.Labels, volume.WrapLabel)
	}
	return nil
}

// savedStrategy is the value of wrap.StrategyAnnotation.
type savedStrategy struct {
	Version  int                            `json:"version"`
	Strategy appsv1.DaemonSetUpdateStrategy `json:"strategy"`
}

const strategyVersion = 1

func parseStrategy(text []byte) (saved savedStrategy, err error) {
	if err := json.Unmarshal(text, &saved); err != nil || saved.Version != strategyVersion {
		return saved, fmt.Errorf("this Belay cannot read the annotation %s: use the release that wrote it, or set the update strategy yourself and remove it", wrap.StrategyAnnotation)
	}
	return saved, nil
}

// ownStrategy returns the strategy that its owner gave the DaemonSet.
func ownStrategy(set *appsv1.DaemonSet) (appsv1.DaemonSetUpdateStrategy, error) {
	text, held := set.Annotations[wrap.StrategyAnnotation]
	if !held || set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType {
		return set.Spec.UpdateStrategy, nil
	}
	saved, err := parseStrategy([]byte(text))
	return saved.Strategy, err
}

func isHeld(set *appsv1.DaemonSet) bool {
	return metav1.HasAnnotation(set.ObjectMeta, wrap.StrategyAnnotation)
}

// holdRollout keeps Kubernetes from replacing any pod. It goes in the same patch as the new template.
func holdRollout(set *appsv1.DaemonSet) error {
	if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		return nil
	}
	text, err := json.Marshal(savedStrategy{Version: strategyVersion, Strategy: set.Spec.UpdateStrategy})
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, wrap.StrategyAnnotation, string(text))
	set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	return err
}

func releaseRollout(set *appsv1.DaemonSet) (err error) {
	set.Spec.UpdateStrategy, err = ownStrategy(set)
	delete(set.Annotations, wrap.StrategyAnnotation)
	return err
}
