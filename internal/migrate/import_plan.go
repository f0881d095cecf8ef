package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/belay-storage/belay/internal/hazard"
)

const helmNamespace = "meta.helm.sh/release-namespace"

// ImportOptions say where claims go.
type ImportOptions struct {
	// Namespace is for claims that name none.
	Namespace string
	// OnlyNamespace refuses claims of any other, as kubectl does when it is given --namespace.
	OnlyNamespace bool
	// Namespaces maps the source's to the destination's. The others keep their names.
	Namespaces map[string]string
}

// Import is the plan for bringing an export into a cluster.
type Import struct {
	Plan

	cluster Cluster
	volumes []volumeObject
	claims  []claimObject
}

// planner holds what PlanImport has read.
type planner struct {
	*Import
	// brought holds the classes and profiles of the export.
	brought map[kind]map[string]bool
	here    map[string]volumeObject
}

// PlanImport compares an export with the cluster, and changes neither.
func (c Cluster) PlanImport(ctx context.Context, export *Export, options ImportOptions) (*Import, error) {
	p := &planner{
		Import:  &Import{cluster: c, Plan: Plan{Warnings: slices.Clone(export.Notes)}},
		brought: map[kind]map[string]bool{kindClass: {}, kindProfile: {}}, here: map[string]volumeObject{},
	}
	objects, err := place(export.objects, options)
	if err != nil {
		return nil, err
	}
	var volumesErr, claimsErr error
	p.volumes, volumesErr = decodeAll[corev1.PersistentVolume](objects, kindVolume)
	p.claims, claimsErr = decodeAll[corev1.PersistentVolumeClaim](objects, kindClaim)
	profiles, profilesErr := decodeAll[metav1.PartialObjectMetadata](objects, kindProfile)
	classes, classesErr := decodeAll[metav1.PartialObjectMetadata](objects, kindClass)
	if err := errors.Join(volumesErr, claimsErr, profilesErr, classesErr); err != nil {
		return nil, err
	}
	if len(p.volumes) == 0 {
		return nil, errors.New("the export holds no PersistentVolume, so there is no data to import: make one with `belay migrate export`")
	}
	existing, err := list[corev1.PersistentVolume](ctx, c, volumesResource(), "")
	if err != nil {
		return nil, err
	}
	for _, v := range existing {
		p.here[v.typed.Name] = v
	}
	p.checkPairs()
	p.checkTwins(existing)

	// Volumes come before claims, which then bind at once.
	if err := p.planNamespaces(ctx, objects); err != nil {
		return nil, err
	}
	if err := planEach(ctx, slices.Concat(profiles, classes), p.planCompanion); err != nil {
		return nil, err
	}
	if err := planEach(ctx, p.volumes, p.planVolume); err != nil {
		return nil, err
	}
	if err := planEach(ctx, p.claims, p.planClaim); err != nil {
		return nil, err
	}
	return p.Import, p.checkNeeds(ctx)
}

func planEach[T any](ctx context.Context, objects []T, plan func(context.Context, T) error) error {
	for _, o := range objects {
		if err := plan(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// place returns copies of the objects, in the destination's namespaces.
func place(originals []*unstructured.Unstructured, options ImportOptions) ([]*unstructured.Unstructured, error) {
	unused := maps.Clone(options.Namespaces)
	to := func(namespace string) string {
		namespace = cmp.Or(namespace, options.Namespace, metav1.NamespaceDefault)
		delete(unused, namespace)
		return cmp.Or(options.Namespaces[namespace], namespace)
	}
	var objects []*unstructured.Unstructured
	for _, o := range originals {
		o = o.DeepCopy()
		switch kindOf(o) {
		case kindNamespace:
			o.SetName(to(o.GetName()))
		case kindClaim:
			from := o.GetNamespace()
			o.SetNamespace(to(from))
			if options.OnlyNamespace && o.GetNamespace() != options.Namespace {
				return nil, fmt.Errorf("%s is not in the namespace %s: to put it there, give --map-namespace %s=%[2]s", describe(o), options.Namespace, from)
			}
		case kindVolume:
			v, err := decode[corev1.PersistentVolume](o)
			if err != nil {
				return nil, err
			}
			o.SetNamespace("")
			if key := reservedFor(v.typed); key.name != "" {
				reserve(o, claimKey{to(key.namespace), key.name})
			}
			for _, secret := range secretsOf(v) {
				if secret.namespace != "" {
					secret.move(to(secret.namespace))
				}
			}
		default:
		}
		// Helm adopts only what names the release's namespace.
		if mapped := options.Namespaces[o.GetAnnotations()[helmNamespace]]; mapped != "" {
			annotate(o, helmNamespace, mapped)
		}
		objects = append(objects, o)
	}
	if len(unused) > 0 {
		return nil, fmt.Errorf("the export has nothing in the namespace %s: check --map-namespace", slices.Min(slices.Collect(maps.Keys(unused))))
	}
	// Claims that had no namespace can be paired only now.
	placed, err := sanitize(objects)
	if err != nil {
		return nil, err
	}
	return placed.objects, nil
}

func (p *planner) create(o *unstructured.Unstructured, detail string) {
	p.Steps = append(p.Steps, Step{Verb: Create, Object: describe(o), Detail: detail, run: func(ctx context.Context) error {
		return p.cluster.create(ctx, kindOf(o).resource(), o)
	}})
}

// checkPairs refuses a claim that would not get the data that the export has for it.
func (p *planner) checkPairs() {
	reserved := map[string]claimKey{}
	for _, v := range p.volumes {
		if reserved[v.typed.Name] = reservedFor(v.typed); v.typed.Spec.ClaimRef == nil {
			p.warnf("The volume %s is reserved for no claim, so any claim that fits may get its data.", v.typed.Name)
		}
	}
	for _, claim := range p.claims {
		key, name := keyOf(claim.typed), claim.typed.Spec.VolumeName
		switch owner, found := reserved[name]; {
		case !found:
			p.conflictf("The export has no volume for the claim %s, which would start empty or never bind. Add its volume, or remove the claim.", key)
		case owner != key:
			p.conflictf("The claim %s names the volume %s, which the export reserves for %s. Remove the claim that is out of date.", key, name, owner)
		}
	}
}

// checkTwins refuses a second volume on the same data.
func (p *planner) checkTwins(existing []volumeObject) {
	all := indexVolumes(slices.Concat(existing, p.volumes))
	for _, v := range p.volumes {
		id, _ := hazard.VolumeIdentity(v.typed)
		for _, twin := range all.sharing(v.typed) {
			if twin.Name != v.typed.Name && (!id.Shareable() || hazard.Reclaims(twin) || expires(twin)) {
				p.conflictf("The volumes %s and %s are the same data (%s), so reclaiming one destroys both. Keep only one of them.", v.typed.Name, twin.Name, id)
				break
			}
		}
	}
}

func (p *planner) planNamespaces(ctx context.Context, objects []*unstructured.Unstructured) error {
	wanted := map[string]*unstructured.Unstructured{}
	for _, claim := range p.claims {
		namespace := &unstructured.Unstructured{}
		namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(string(kindNamespace)))
		namespace.SetName(claim.typed.Namespace)
		wanted[claim.typed.Namespace] = namespace
	}
	for _, o := range objects {
		if kindOf(o) == kindNamespace && wanted[o.GetName()] != nil {
			wanted[o.GetName()] = o
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		switch have, err := get[corev1.Namespace](ctx, p.cluster, kindNamespace.resource(), "", name); {
		case apierrors.IsForbidden(err):
			p.warnf("The namespace %s was not checked: %v.", name, err)
		case err != nil:
			return err
		case have.raw == nil:
			p.create(wanted[name], "")
		case have.typed.DeletionTimestamp != nil:
			p.conflictf("The namespace %s is being deleted. Wait until it is gone, or give --map-namespace.", name)
		}
	}
	return nil
}

// planCompanion creates a class or a profile, and never changes one that others may be using.
func (p *planner) planCompanion(ctx context.Context, want object[metav1.PartialObjectMetadata]) error {
	k := kindOf(want.raw)
	p.brought[k][want.typed.Name] = true
	have, err := get[metav1.PartialObjectMetadata](ctx, p.cluster, k.resource(), "", want.typed.Name)
	same := func(field string) bool { return reflect.DeepEqual(have.raw.Object[field], want.raw.Object[field]) }
	switch {
	case err != nil:
		return err
	case have.raw == nil && k == kindProfile:
		p.create(want.raw, fmt.Sprintf("runs the image %v on nodes", fields(want.raw, "spec")["image"]))
	case have.raw == nil:
		p.create(want.raw, "")
	case k == kindProfile && !same("spec"):
		p.lackf("%s differs from the export's. A profile says where the data is, so its volumes may show other files. Compare the two.", describe(want.raw))
	case !same("provisioner"):
		p.lackf("%s is here with the provisioner %v, and the export's has %v. Rename the class in the export.",
			describe(want.raw), have.raw.Object["provisioner"], want.raw.Object["provisioner"])
	case !same("parameters"):
		p.warnf("%s has other parameters here. They apply only to new volumes.", describe(want.raw))
		fallthrough
	default:
		p.keep(want.raw, "is here already")
	}
	return nil
}

func (p *planner) planVolume(ctx context.Context, want volumeObject) error {
	detail := "Retain"
	if want.typed.Spec.ClaimRef != nil {
		detail += ", reserved for " + reservedFor(want.typed).String()
	}
	if onPool(want.typed) {
		detail += ", taken over by this cluster"
	}
	have, found := p.here[want.typed.Name]
	if !found {
		markImported(want)
		p.create(want.raw, detail)
		return nil
	}
	claim, err := p.cluster.claimNamed(ctx, have.typed)
	if err != nil {
		return err
	}
	if err := adoptable(have.typed, claim, want.typed); err != nil {
		p.conflictf("The volume %s is here already, and %v.", have.typed.Name, err)
		return nil
	}
	inPlace := !hazard.StaleClaimRef(have.typed, claim) && reservedFor(have.typed) == reservedFor(want.typed)
	if inPlace && sideOf(have.typed) == imported {
		p.keep(have.raw, "was imported before")
		return nil
	}
	if sideOf(have.typed) == exported {
		p.warnf("The volume %s was exported from this cluster. Go on only if you mean to use it here again, and no other cluster does.", have.typed.Name)
	}
	p.Steps = append(p.Steps, Step{Verb: Update, Object: describe(have.raw), Detail: detail, run: func(ctx context.Context) error {
		return p.cluster.adopt(ctx, have, want.typed)
	}})
	return nil
}

// adoptable says why a volume in the cluster cannot stand for the export's. The claim is the one that has its claimRef's name.
func adoptable(have *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, want *corev1.PersistentVolume) error {
	haveID, known := hazard.VolumeIdentity(have)
	wantID, _ := hazard.VolumeIdentity(want)
	taken := have.Spec.ClaimRef != nil && !hazard.StaleClaimRef(have, claim)
	switch {
	case haveID != wantID || !known && !reflect.DeepEqual(have.Spec.PersistentVolumeSource, want.Spec.PersistentVolumeSource):
		return fmt.Errorf("is other data (%s). Rename the volume in the export", haveID)
	case beingReclaimed(have):
		return errors.New("its data is being destroyed. Set its reclaim policy to Retain at once, and see what is left")
	case have.DeletionTimestamp != nil:
		return errors.New("is being deleted. Make sure that it is Retain, and import when it is gone")
	case taken && reservedFor(have) != reservedFor(want) && (claim != nil || sideOf(have) != exported):
		return fmt.Errorf("belongs to the claim %s. To move it to another claim, export it from here and delete that one", reservedFor(have))
	}
	return knownVersion(&have.ObjectMeta)
}

func (p *planner) planClaim(ctx context.Context, want claimObject) error {
	key, name := keyOf(want.typed), want.typed.Spec.VolumeName
	have, err := get[corev1.PersistentVolumeClaim](ctx, p.cluster, claimsResource(), key.namespace, key.name)
	switch {
	case err != nil:
		return err
	case have.raw == nil:
		p.create(want.raw, "bound to "+name)
	case have.typed.DeletionTimestamp != nil:
		p.conflictf("The claim %s is here, and is being deleted. Import when it is gone.", key)
	case have.typed.Spec.VolumeName != "" && have.typed.Spec.VolumeName != name:
		p.conflictf("The claim %s is here already, with the volume %s and not %s. Give --map-namespace, or delete it if its data is not needed.",
			key, have.typed.Spec.VolumeName, name)
	case have.typed.Spec.VolumeName == "" || have.typed.Status.Phase == corev1.ClaimLost:
		p.Steps = append(p.Steps, Step{Verb: Update, Object: describe(have.raw), Detail: "bound to " + name, run: func(ctx context.Context) error {
			return p.cluster.point(ctx, have, name)
		}})
	default:
		p.keep(have.raw, "is here already")
	}
	return nil
}
