package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/report"
)

// Selection chooses volumes by their claims.
type Selection struct {
	// Namespace is empty for all.
	Namespace string
	// Labels is matched against a volume's labels with its claim's on top. Nil matches all.
	Labels labels.Selector
}

func (s Selection) matches(volume *corev1.PersistentVolume, claimLabels map[string]string) bool {
	return (s.Namespace == "" || reservedFor(volume).namespace == s.Namespace) &&
		(s.Labels == nil || s.Labels.Matches(labels.Merge(volume.Labels, claimLabels)))
}

// ExportOptions say what to export.
type ExportOptions struct {
	Selection
	// AllowInUse exports volumes that a pod uses or a node has attached.
	AllowInUse bool
	// Patience is how long to wait for a volume to detach after its pods have gone.
	Patience time.Duration
	// Keep, if it is set, is given the volumes that are due to expire. The guard has a record of each, by
	// which it would still reclaim one whose object is deleted while the guard is down.
	Keep func(ctx context.Context, volumes []string) error
}

// source is a volume to export. Its claim is zero if that is gone.
type source struct {
	volume volumeObject
	claim  claimObject
}

// Export makes the chosen volumes Retain for good, and then returns them with their claims,
// classes and profiles. A refusal comes before the first change. If nothing is chosen, the export has only notes.
func (c Cluster) Export(ctx context.Context, options ExportOptions) (*Export, error) {
	remarks := &Export{}
	sources, err := c.choose(ctx, options.Selection, remarks)
	if err != nil {
		return nil, err
	}
	if len(sources) == 0 {
		return remarks, nil
	}
	if err := c.refuseInUse(ctx, sources, options, remarks); err != nil {
		return nil, err
	}
	objects, err := c.companions(ctx, sources, remarks)
	if err != nil {
		return nil, err
	}
	var expiring []string
	for _, s := range sources {
		if expires(s.volume.typed) {
			expiring = append(expiring, s.volume.typed.Name)
		}
	}
	if len(expiring) > 0 && options.Keep != nil {
		if err := options.Keep(ctx, expiring); err != nil {
			return nil, fmt.Errorf("cancel the expiry of %s: %w\nNothing was exported. Delete nothing here until an export has finished", report.Enumerate(expiring), err)
		}
	}
	for i := range sources {
		if sources[i].volume, err = c.hold(ctx, sources[i].volume); err != nil {
			return nil, fmt.Errorf("%w\nOnly %d of %d volumes are Retain, and nothing was exported. Delete nothing here until an export has finished", err, i, len(sources))
		}
		objects = append(objects, sources[i].volume.raw)
	}
	for _, s := range sources {
		if s.claim.raw != nil {
			objects = append(objects, s.claim.raw)
		}
	}
	export, err := sanitize(objects)
	if err != nil {
		return nil, err
	}
	export.Notes = append(remarks.Notes, export.Notes...)
	return export, nil
}

func (c Cluster) choose(ctx context.Context, selection Selection, remarks *Export) ([]source, error) {
	volumes, err := list[corev1.PersistentVolume](ctx, c, volumesResource(), "")
	if err != nil {
		return nil, err
	}
	claims := map[claimKey]claimObject{}
	if err := each(ctx, c, claimsResource(), selection.Namespace, func(claim claimObject) { claims[keyOf(claim.typed)] = claim }); err != nil {
		return nil, err
	}
	var sources []source
	for _, v := range volumes {
		s, claimLabels := source{volume: v}, hazard.NotedLabels(v.typed)
		if claim := claims[reservedFor(v.typed)]; claim.typed != nil && belongsTo(v.typed, claim.typed) {
			s.claim, claimLabels = claim, claim.typed.Labels
		}
		if !selection.matches(v.typed, claimLabels) {
			continue
		}
		_, policyErr := originalPolicy(v.typed)
		switch err := errors.Join(knownVersion(&v.typed.ObjectMeta), policyErr); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", describe(v.raw), err)
		case beingReclaimed(v.typed):
			remarks.notef("%s is left out: it is %s with the policy %s, so its data is being destroyed.",
				describe(v.raw), v.typed.Status.Phase, v.typed.Spec.PersistentVolumeReclaimPolicy)
		case s.claim.typed != nil && hazard.Ephemeral(s.claim.typed):
			remarks.notef("%s is left out: it is an ephemeral volume, which goes with its pod.", describe(s.claim.raw))
		default:
			sources = append(sources, s)
		}
	}
	remarkOnClaims(claims, selection, remarks)
	remarkOnVolumes(sources, indexVolumes(volumes), remarks)
	return sources, reviveClaims(sources, remarks)
}

func belongsTo(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return !hazard.StaleClaimRef(volume, claim) && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == volume.Name)
}

func remarkOnClaims(claims map[claimKey]claimObject, selection Selection, remarks *Export) {
	var unbound []string
	for key, claim := range claims {
		if claim.typed.Status.Phase != corev1.ClaimBound && (selection.Labels == nil || selection.Labels.Matches(labels.Set(claim.typed.Labels))) {
			unbound = append(unbound, key.String())
		}
	}
	if slices.Sort(unbound); len(unbound) > 0 {
		remarks.notef("These claims are not Bound, and are left out unless a volume is reserved for them: %s.", report.Enumerate(unbound))
	}
}

// remarkOnVolumes names what could still destroy the data after the export.
func remarkOnVolumes(sources []source, all byIdentity, remarks *Export) {
	chosen := map[string]bool{}
	for _, s := range sources {
		chosen[s.volume.typed.Name] = true
	}
	for _, s := range sources {
		v := s.volume.typed
		for _, twin := range all.sharing(v) {
			if !chosen[twin.Name] && (hazard.Reclaims(twin) || expires(twin)) {
				remarks.notef("The volume %s is not exported, and reclaiming it would destroy the data of %s. Export it too.", twin.Name, v.Name)
			}
		}
		if policy, _ := originalPolicy(v); policy != corev1.PersistentVolumeReclaimRetain && fromManifest(v) {
			remarks.notef("The volume %s comes from a manifest or a chart. Applying that here again would bring %s back: make it Retain there too.", v.Name, policy)
		}
	}
}

func fromManifest(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[corev1.LastAppliedConfigAnnotation] != "" || volume.Annotations[helmNamespace] != "" ||
		slices.ContainsFunc(volume.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Operation == metav1.ManagedFieldsOperationApply
		})
}

// reviveClaims gives a claim to each volume that has lost its own, if no other volume wants the name.
func reviveClaims(sources []source, remarks *Export) error {
	wanted := map[claimKey]int{}
	for _, s := range sources {
		wanted[reservedFor(s.volume.typed)]++
	}
	for i, s := range sources {
		v, key := s.volume.typed, reservedFor(s.volume.typed)
		if s.claim.raw != nil || !hazard.StaleClaimRef(v, nil) {
			continue
		}
		if wanted[key] > 1 {
			remarks.notef("The volume %s is exported without a claim: its own is gone, and another volume has the name %s.", v.Name, key)
			continue
		}
		remarks.notef("The claim %s is gone, and the export has a new one for its volume %s.", key, v.Name)
		class := className(v)
		claim, err := encode(&corev1.PersistentVolumeClaim{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: string(kindClaim)},
			ObjectMeta: metav1.ObjectMeta{Namespace: key.namespace, Name: key.name, Labels: hazard.NotedLabels(v)},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: v.Spec.AccessModes, VolumeMode: v.Spec.VolumeMode, VolumeName: v.Name, StorageClassName: &class,
				Resources: corev1.VolumeResourceRequirements{Requests: v.Spec.Capacity},
			},
		})
		if err != nil {
			return err
		}
		sources[i].claim = claim
	}
	return nil
}

// companions reads the classes and profiles that the volumes name.
func (c Cluster) companions(ctx context.Context, sources []source, remarks *Export) ([]*unstructured.Unstructured, error) {
	classes, profiles, secrets := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, s := range sources {
		classes[className(s.volume.typed)], profiles[profileOf(s.volume.typed)] = true, true
		for _, secret := range secretsOf(s.volume) {
			secrets[cmp.Or(secret.namespace, reservedFor(s.volume.typed).namespace)+"/"+secret.name] = true
		}
	}
	if len(secrets) > 0 {
		remarks.notef("An export holds no Secret. Copy these yourself: %s.", report.Enumerate(slices.Sorted(maps.Keys(secrets))))
	}
	var objects []*unstructured.Unstructured
	for _, wanted := range []struct {
		kind  kind
		names map[string]bool
	}{{kindProfile, profiles}, {kindClass, classes}} {
		delete(wanted.names, "")
		for _, name := range slices.Sorted(maps.Keys(wanted.names)) {
			// The class of a static volume is often only a name.
			o, err := get[metav1.PartialObjectMetadata](ctx, c, wanted.kind.resource(), "", name)
			if err != nil {
				return nil, err
			} else if o.raw != nil {
				objects = append(objects, o.raw)
			}
		}
	}
	return objects, nil
}

// hold makes a volume Retain and takes it out of the trash, in one write.
func (c Cluster) hold(ctx context.Context, known volumeObject) (volumeObject, error) {
	held, err := change(ctx, c, volumesResource(), known.raw, func(v volumeObject) error {
		if beingReclaimed(v.typed) {
			return errors.New("it has just been released, and its data is being destroyed")
		}
		policy, err := originalPolicy(v.typed)
		if err != nil {
			return err
		}
		retain(v.raw, policy)
		leaveTrash(v.raw)
		annotate(v.raw, SideAnnotation, string(exported))
		// A request that is still waiting would take the volume back from the destination.
		unmark(v.raw, "annotations", takeOverAnnotation)
		return nil
	})
	if err != nil {
		return held, fmt.Errorf("make %s Retain: %w", describe(known.raw), err)
	}
	c.tellf("%s is Retain.", describe(held.raw))
	return held, nil
}
