package trash

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
)

// lastNote returns what is known of a volume's claim, given the claim if its last state is known, and
// whether this cluster saw the two bound. An import has neither the phase nor a note with its UID.
func lastNote(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (n note, bound bool) {
	n, readable := noteOf(pv)
	bound = readable && n.describes(pv)
	if !bound {
		// A note of another claim means that claimRef was rewritten under a bound volume.
		rewritten := readable && n.VolumeUID == pv.UID && claim == nil
		unreadable := !readable && pv.Annotations[hazard.ClaimAnnotation] != ""
		n, bound = note{}, pv.Status.Phase == corev1.VolumeBound && !rewritten
		if unreadable {
			n.Retention.Claim = hazard.RetentionForever.String()
		}
	}
	if claim != nil {
		n = noteFor(claim, n.Retention)
	}
	return n, bound
}

// provisionedFor reports whether a volume was made for a claim of this cluster that has never used it.
func provisionedFor(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.Spec.VolumeName != pv.Name && pv.Status.Phase == corev1.VolumePending &&
		strings.HasSuffix(pv.Name, "-"+string(claim.UID)) && pv.Annotations[hazard.ProvisionedBy] != ""
}

// enter is the edit that moves a volume into the trash. The claim may be nil.
func enter(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, since time.Time, retention hazard.Retention) {
	m := newMark(pv, since)
	if n, bound := lastNote(pv, claim); bound || provisionedFor(pv, claim) {
		n.writeTo(pv)
	} else {
		m.NeverBound, m.Policy = true, retain
	}
	if m.Policy == retain {
		retention = hazard.RetentionForever
	}
	m.writeTo(pv)
	setExpiry(pv, since, retention)
}
