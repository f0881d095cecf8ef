package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/hazard"
)

// RestoreOptions say whose policy to restore.
type RestoreOptions struct {
	Selection
	// Volumes, if there are any, are names that replace the Selection.
	Volumes []string
	// Other is the cluster at the other end, which must have let go of the data. If it is nil, only a person knows.
	Other *Cluster
	// UndoExport also restores volumes that were exported from this cluster, for a move that is given up.
	UndoExport bool
}

// Restore is the plan for giving volumes their original policies back.
type Restore struct {
	Plan

	cluster Cluster
	options RestoreOptions
	// here and there are the volumes of this cluster and of the other, as last listed.
	here, there byIdentity
}

// Run carries out the plan. Both clusters are listed anew, and each volume is judged again as it is written.
func (r *Restore) Run(ctx context.Context) error {
	if _, err := r.listVolumes(ctx); err != nil {
		return err
	}
	return r.run(ctx, r.cluster)
}

// listVolumes indexes the volumes of both clusters, and returns those of this one.
func (r *Restore) listVolumes(ctx context.Context) ([]volumeObject, error) {
	volumes, err := list[corev1.PersistentVolume](ctx, r.cluster, volumesResource(), "")
	if err != nil {
		return nil, err
	}
	r.here = indexVolumes(volumes)
	if r.options.Other != nil {
		others, err := list[corev1.PersistentVolume](ctx, *r.options.Other, volumesResource(), "")
		if err != nil {
			return nil, fmt.Errorf("look in the other cluster: %w", err)
		}
		r.there = indexVolumes(others)
	}
	return volumes, nil
}

// PlanRestore finds the volumes that have a recorded policy, and changes nothing.
func (c Cluster) PlanRestore(ctx context.Context, options RestoreOptions) (*Restore, error) {
	r := &Restore{cluster: c, options: options}
	volumes, err := r.listVolumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range options.Volumes {
		if !slices.ContainsFunc(volumes, func(v volumeObject) bool { return v.typed.Name == name }) {
			return nil, fmt.Errorf("there is no PersistentVolume %s", name)
		}
	}
	for _, v := range volumes {
		named := slices.Contains(options.Volumes, v.typed.Name)
		if len(options.Volumes) > 0 && !named || !named && options.Namespace != "" && reservedFor(v.typed).namespace != options.Namespace {
			continue
		}
		if !metav1.HasAnnotation(v.typed.ObjectMeta, PolicyAnnotation) {
			if named {
				r.keep(v.raw, "has no policy to restore")
			}
			continue
		}
		claim, err := c.claimNamed(ctx, v.typed)
		if err != nil {
			return nil, err
		}
		var claimLabels map[string]string
		if claim != nil {
			claimLabels = claim.Labels
		}
		if named || options.matches(v.typed, claimLabels) {
			r.planVolume(v, claim)
		}
	}
	if options.Other == nil && r.Changes() > 0 {
		r.warnf("The other cluster was not looked at. If it still uses these volumes, it loses them with the claims here. --other-context checks that.")
	}
	return r, nil
}

// judge returns the policy to restore, or why the volume must stay as it is.
func (r *Restore) judge(v *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (corev1.PersistentVolumeReclaimPolicy, error) {
	policy, err := restorable(v, claim, r.options.UndoExport)
	if err == nil && policy != corev1.PersistentVolumeReclaimRetain {
		err = r.soleHolder(v)
	}
	return policy, err
}

func (r *Restore) planVolume(v volumeObject, claim *corev1.PersistentVolumeClaim) {
	policy, err := r.judge(v.typed, claim)
	if err != nil {
		r.conflictf("The volume %s stays as it is: %v.", v.typed.Name, err)
		return
	}
	detail := fmt.Sprintf("%s, for the claim %s", policy, reservedFor(v.typed))
	r.Steps = append(r.Steps, Step{Verb: Update, Object: describe(v.raw), Detail: detail, run: func(ctx context.Context) error {
		_, err := change(ctx, r.cluster, volumesResource(), v.raw, func(v volumeObject) error {
			claim, err := r.cluster.claimNamed(ctx, v.typed)
			if err != nil {
				return err
			}
			if now, err := r.judge(v.typed, claim); err != nil {
				return err
			} else if now != policy {
				return fmt.Errorf("its recorded policy has become %s meanwhile", now)
			}
			setPolicy(v.raw, policy)
			unmark(v.raw, "annotations", PolicyAnnotation)
			if sideOf(v.typed) == exported {
				unmark(v.raw, "annotations", SideAnnotation, VersionAnnotation)
			}
			return nil
		})
		return err
	}})
}

// restorable returns the policy to restore, unless that would destroy the data at once or from the wrong cluster.
func restorable(v *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, undoExport bool) (corev1.PersistentVolumeReclaimPolicy, error) {
	policy, err := originalPolicy(v)
	switch err := errors.Join(err, knownVersion(&v.ObjectMeta)); {
	case err != nil:
		return "", err
	case sideOf(v) == exported && !undoExport:
		return "", errors.New("it was exported from this cluster, and another may be using its data. Run this in the destination, or give --undo-export if the move is given up")
	case policy == corev1.PersistentVolumeReclaimRetain:
		return policy, nil
	case v.DeletionTimestamp != nil:
		return "", fmt.Errorf("it is being deleted, and %s would take its data along", policy)
	case claim == nil || hazard.StaleClaimRef(v, claim) || v.Status.Phase != corev1.VolumeBound || claim.Spec.VolumeName != v.Name:
		return "", fmt.Errorf("it is not bound to a claim, so %s could destroy its data at once. Finish the import first", policy)
	case claim.DeletionTimestamp != nil:
		return "", fmt.Errorf("its claim is being deleted, so %s would destroy its data", policy)
	case metav1.HasAnnotation(v.ObjectMeta, takeOverAnnotation):
		return "", errors.New("this cluster has not taken it over. Finish the import first")
	}
	return policy, nil
}

// soleHolder says who else would lose the data when this volume is reclaimed.
func (r *Restore) soleHolder(v *corev1.PersistentVolume) error {
	if _, known := hazard.VolumeIdentity(v); r.options.Other != nil && !known {
		return errors.New("its source does not say which storage it is, so it cannot be looked for in the other cluster. Look yourself, and name no other cluster")
	}
	for _, twin := range r.here.sharing(v) {
		if twin.Name != v.Name {
			return fmt.Errorf("the volume %s here is the same data. Delete that one first, as Retain", twin.Name)
		}
	}
	if twins := r.there.sharing(v); len(twins) > 0 && twins[0].UID == v.UID {
		return errors.New("the other cluster that you named is this one")
	} else if len(twins) > 0 {
		return fmt.Errorf("the other cluster still has its data, as the volume %s with the policy %s. Make sure that is Retain, and delete it there first",
			twins[0].Name, twins[0].Spec.PersistentVolumeReclaimPolicy)
	}
	return nil
}
