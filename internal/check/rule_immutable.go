package check

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/manifest"
)

var claimShrunk = &Rule{
	Name: "claim-shrunk", Severity: Error, Scope: OnChange,
	Summary: "A claim that asks for less than it has",
	Harm: "A volume cannot shrink, so the change is refused and each later sync fails. The usual way out, which a forced upgrade takes by itself, " +
		"is to delete the claim and create it again, and that destroys the data.",
	Fix:   "Keep the old size. To use less, make a second claim and copy the data there.",
	Quiet: "It is silent for a claim that a cluster shows to be no larger than the new size, as after an expansion that failed.",
}

var claimTemplateChanged = &Rule{
	Name: "claim-template-changed", Severity: Warning, Scope: OnChange,
	Summary: "A change to a claim template, which cannot be applied",
	Harm: "A StatefulSet's `volumeClaimTemplates` are immutable, so the update is refused, even for a larger size. People then delete the StatefulSet, its release " +
		"or its claims to get past the error, and lose the data. The claims that exist never follow the template. The same holds for a class in an operator's resource or a release's values.",
	Fix: "Keep the template. To grow the claims, edit each one, run `kubectl delete statefulset NAME --cascade=orphan`, and then apply the new template. For another class, use `belay migrate`.",
}

func (d *change) compareSize(o *manifest.Object, at manifest.Position, subject string, was, is resource.Quantity) bool {
	if is.IsZero() || is.Cmp(was) >= 0 {
		return false
	}
	d.next.report(claimShrunk.On(o,
		fmt.Sprintf("%s falls from %s to %s. A claim cannot shrink, so the change cannot be applied. Deleting the claim to create it again, "+
			"as a forced upgrade does, destroys the data unless the volume is retained.", subject, was.String(), is.String()),
		"Keep the old size. To use less, make a second claim and copy the data there.").At(at))
	return true
}

// compareClaim judges a claim that keeps its name.
func (d *change) compareClaim(old, next manifest.Claim) {
	if field, was, is := immutableChange(old.Value, next.Value); field != "" && !next.Patched(field) {
		d.next.report(claimReplaced.On(next.Object,
			fmt.Sprintf("The claim's %s changes from %s to %s. The API server refuses that, and a forced upgrade deletes the claim and creates it again on other storage. "+
				"Unless the old volume is retained, the data is destroyed.", field, was, is),
			"Keep the old value. To move the data, make a second claim and copy it there.").At(next.At("spec", field)))
	}
	size := *old.Value.Spec.Resources.Requests.Storage()
	if actual := old.Value.Status.Capacity.Storage(); !actual.IsZero() && actual.Cmp(size) < 0 {
		size = *actual
	}
	if !next.Patched("resources", "storage") {
		d.compareSize(next.Object, next.At("spec", "resources"), "The claim's size", size, *next.Value.Spec.Resources.Requests.Storage())
	}
}

// immutableChange returns the first field of a claim that changes and must not. One that either side leaves out may have its default.
func immutableChange(old, next *corev1.PersistentVolumeClaim) (field, was, is string) {
	values := func(claim *corev1.PersistentVolumeClaim) []string {
		class, _ := manifest.ClassName(claim)
		mode := corev1.PersistentVolumeFilesystem
		if isRaw(claim.Spec.VolumeMode) {
			mode = corev1.PersistentVolumeBlock
		}
		var access []string
		for _, m := range claim.Spec.AccessModes {
			access = append(access, string(m))
		}
		slices.Sort(access)
		return []string{class, claim.Spec.VolumeName, enumerate(access), string(mode)}
	}
	before, after := values(old), values(next)
	for i, name := range []string{"storageClassName", "volumeName", "accessModes", "volumeMode"} {
		if before[i] != "" && after[i] != "" && before[i] != after[i] {
			return name, before[i], after[i]
		}
	}
	return "", "", ""
}

// compareTemplates judges a StatefulSet that keeps its name. A template that is renamed, or removed with its mount, is judged by the mounts.
func (d *change) compareTemplates(old, next *pod) {
	if old.Kind != manifest.KindStatefulSet || next.Patched("volumeClaimTemplates") {
		return
	}
	const refused = " The API server refuses any change to a StatefulSet's claim templates."
	whenDeleted, _ := retention(old.Workload)
	for i := range next.ClaimTemplates {
		is, at := &next.ClaimTemplates[i], next.At("spec", "volumeClaimTemplates", strconv.Itoa(i))
		was := old.Template(is.Name)
		if was == nil {
			if len(next.ClaimTemplates) > len(old.ClaimTemplates) && !d.replaced[old.Object] {
				d.reportTemplateChange(next.Object, at, "The claim template "+is.Name+" is new."+refused, whenDeleted)
			}
			continue
		}
		oldSize, newSize := *was.Spec.Resources.Requests.Storage(), *is.Spec.Resources.Requests.Storage()
		field, from, to := immutableChange(was, is)
		oldClass, _ := manifest.ClassName(was)
		newClass, _ := manifest.ClassName(is)
		switch {
		case d.compareSize(next.Object, at, "The size of the claim template "+is.Name, oldSize, newSize):
			continue
		case field != "":
		case oldClass != newClass:
			// Nothing fills in a template's class.
			field, from, to = "storageClassName", cmp.Or(oldClass, "the default"), cmp.Or(newClass, "the default")
		case !newSize.IsZero() && !oldSize.IsZero() && !newSize.Equal(oldSize):
			field, from, to = "size", oldSize.String(), newSize.String()
		default:
			continue
		}
		d.reportTemplateChange(next.Object, at, fmt.Sprintf("The %s of the claim template %s changes from %s to %s.%s", field, is.Name, from, to, refused), whenDeleted)
	}
}

// reportTemplateChange adds to a message what the usual way past it costs.
func (d *change) reportTemplateChange(o *manifest.Object, at manifest.Position, message string, claimsGoWithIt bool) {
	harm := " The claims that exist stay as they are, and deleting them to get past that destroys the data."
	if claimsGoWithIt {
		harm = " Deleting it to create it again takes its claims along, and destroys the data unless their volumes are retained."
	}
	fix := "Keep the old value. To move the data, copy it to new claims."
	if o.Kind == manifest.KindStatefulSet {
		fix = "Keep the template. Or change the claims themselves, delete the StatefulSet with --cascade=orphan, and then apply it."
	}
	d.next.report(claimTemplateChanged.On(o, message+harm, fix).At(at))
}
