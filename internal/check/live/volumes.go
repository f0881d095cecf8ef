package live

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/migrate"
)

func retainCommand(volume string) string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`, volume)
}

func (j *judge) volumes() {
	for _, v := range j.Set.Volumes() {
		if phase := v.Value.Status.Phase; phase == corev1.VolumeReleased || phase == corev1.VolumeFailed {
			j.released(v)
		}
	}
}

func (j *judge) released(v manifest.Volume) {
	pv, claim := v.Value, "its claim"
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	rebind := fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}'`, pv.Name)
	switch changed := cmp.Or(pv.Status.LastPhaseTransitionTime, &pv.CreationTimestamp); {
	case hazard.Reclaims(pv) && (pv.Status.Phase == corev1.VolumeFailed || j.since(changed.Time) >= overdue):
		j.add(volumeReleased.On(v.Object,
			strings.TrimSpace(fmt.Sprintf("The volume of %s is %s with the policy %s, and has not been reclaimed. Its data is destroyed as soon as that works. %s",
				claim, pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Message)),
			fmt.Sprintf("To keep the data, run: %s. Otherwise see `kubectl describe pv %s` for why it is not reclaimed.", retainCommand(pv.Name), pv.Name)))
	case hazard.Reclaims(pv):
	case hazard.InTrash(pv):
		until := "for good"
		if _, expires := hazard.Expiry(pv); expires {
			until = "until " + pv.Annotations[hazard.ExpiryAnnotation] + ", when its data is destroyed"
		}
		j.add(volumeReleased.On(v.Object, fmt.Sprintf("The volume of %s is Released, and in the trash %s.", claim, until),
			fmt.Sprintf("To use the data, run `belay trash restore %s`.", claim)).As(check.Info))
	case migrate.WasExported(pv):
		j.add(volumeReleased.On(v.Object, fmt.Sprintf("The volume of %s is Released, and was exported. Another cluster may be using its data.", claim),
			fmt.Sprintf("Once it is imported, run `kubectl delete pv %s`. Leave its policy as Retain.", pv.Name)).As(check.Info))
	default:
		j.add(volumeReleased.On(v.Object,
			fmt.Sprintf("The volume is Released: %s is gone. Retain keeps its data, but no claim can bind to it, so a new claim of that name starts empty.", claim),
			"To give the data to the next claim of that name, run: "+rebind))
	}
}
