package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/api/v1alpha1"
	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/live"
	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// mostVolumes is how many of `belay check`'s findings are repeated.
const mostVolumes = 10

// classes looks for what Belay's StorageClasses name.
func (e *exam) classes(ctx context.Context) (found doctor.Findings) {
	all := list[storagev1.StorageClass](ctx, e, e.Client.StorageV1().StorageClasses().List, "")
	if all.err != nil {
		return unseen("the StorageClasses", all.err)
	}
	ours := slices.DeleteFunc(all.items, func(class *storagev1.StorageClass) bool { return class.Provisioner != volume.Driver })
	profiles := list[metav1.PartialObjectMetadata](ctx, e, e.Metadata.Resource(v1alpha1.FuseProfiles()).List, "")
	if apierrors.IsNotFound(profiles.err) {
		if profiles.err = nil; e.hasDriver() {
			found.Add(doctor.Problem, "The CRD of FuseProfiles is missing, and Helm does not put one back.", "Run `kubectl apply --server-side -f charts/belay/crds`, and make the profiles again.")
		}
	}
	for _, class := range ours {
		for _, f := range e.class(ctx, class, profiles) {
			// What cannot be seen is the same for each class.
			if !slices.Contains(found, f) {
				found = append(found, f)
			}
		}
	}
	return found.Or(fmt.Sprintf("Belay's StorageClasses name nothing that is missing: %d checked.", len(ours)))
}

func (e *exam) class(ctx context.Context, class *storagev1.StorageClass, profiles seen[metav1.PartialObjectMetadata]) (found doctor.Findings) {
	broken := func(what, mend string) {
		found.Add(doctor.Problem, fmt.Sprintf("The class %s %s, so its claims cannot be used.", class.Name, what), mend)
	}
	const remake = "make the class again: its parameters cannot be changed."
	if cmp.Or(e.drivers.err, e.partsHidden()) == nil && !e.hasDriver() {
		broken("names the driver "+volume.Driver+", which is not installed", "Set the chart's driver.enabled=true, or delete the class.")
		return found
	}
	kind, err := volume.ParseKind(class.Parameters[volume.AttributeKind])
	r, hasController := e.rolloutOf(controller)
	pool, profile, pools := class.Parameters[volume.AttributePool], class.Parameters[volume.AttributeProfile], r.poolNames()
	switch {
	case err != nil:
		broken("has no valid kind ("+err.Error()+")", "Delete it, and "+remake)
	case kind.Pooled() && !hasController:
		found.Add(doctor.Unknown, "Cannot see which pools there are, without the controller's Deployment.", "See what the check parts says.")
	case kind.Pooled() && pool == "" && len(pools) != 1:
		broken("names no pool, and Belay has "+report.Counted(len(pools), "pool"), "Give the chart's value pools exactly one, or name one and "+remake)
	case kind.Pooled() && pool != "" && !slices.Contains(pools, pool):
		broken(fmt.Sprintf("names the pool %q, which Belay does not have", pool), "Add it to the chart's value pools, or "+remake)
	case kind != volume.KindFUSE:
	case profile == "":
		broken("names no FuseProfile", "Add the parameter "+volume.AttributeProfile+", and "+remake)
	case profiles.err != nil:
		found = unseen("the FuseProfiles", profiles.err)
	case named(profiles, profile) == nil:
		broken(fmt.Sprintf("names the FuseProfile %q, which does not exist", profile), "Apply that profile, or "+remake)
	}
	const secret = "csi.storage.k8s.io/node-stage-secret-" //nolint:gosec // The name of a field.
	// A Secret whose name depends on the claim is its tenant's to make.
	if namespace, name := class.Parameters[secret+"namespace"], class.Parameters[secret+"name"]; namespace != "" && name != "" && !strings.Contains(namespace+name, "${") {
		if exists, err := e.secretExists(ctx, namespace, name); err != nil {
			found = append(found, unseen("the Secret of the class "+class.Name, err)...)
		} else if !exists {
			broken(fmt.Sprintf("names the Secret %s/%s, which does not exist", namespace, name), "Make that Secret, or "+remake)
		}
	}
	return found
}

// volumes repeats the errors of `belay check --cluster`'s live rules: what is wrong now, with any driver.
func (e *exam) volumes(ctx context.Context) (found doctor.Findings) {
	snapshot, err := live.Reader{Client: e.Client, Metadata: e.Metadata, Fallback: e.Fallback}.Read(ctx)
	if e.heard(err) != nil {
		// The advice at its end is about that command's flags.
		why, _, _ := strings.Cut(err.Error(), ": give --")
		return doctor.One(doctor.Unknown, "Cannot see the volumes: "+why+".", "Run `belay check --cluster` with an account that may list them.")
	}
	kept, _ := check.Settle(live.Findings(snapshot))
	kept = slices.DeleteFunc(kept, func(f check.Finding) bool { return f.Severity < check.Error })
	for _, f := range kept[:min(len(kept), mostVolumes)] {
		found.Add(doctor.Problem, fmt.Sprintf("%s: %s (%s)", f.Object, f.Message, f.Rule.Name), f.Fix)
	}
	if more := len(kept) - mostVolumes; more > 0 {
		found.Add(doctor.Problem, fmt.Sprintf("And %d more.", more), "Run `belay check --cluster`.")
	}
	if len(snapshot.Unseen) > 0 {
		found.Add(doctor.Unknown, snapshot.Unseen[0]+fmt.Sprintf(" In all, %s could not be read.", report.Counted(len(snapshot.Unseen), "list")), "`belay check --cluster` names each.")
	}
	return found.Or(fmt.Sprintf("Of %s, none is lost, stuck or on a dead node. `belay check --cluster` also finds what could go wrong.", report.Counted(len(snapshot.Set.Volumes()), "volume")))
}
