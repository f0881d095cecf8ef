package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// claimOf returns the claim that has the name which a volume is reserved for, or nil.
func (w *Webhook) claimOf(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.Namespace == "" || ref.Name == "" {
		return nil, nil
	}
	return kube.Existing(w.client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}))
}

// checkImport objects to a volume that Kubernetes would release, and its driver reclaim, as soon as it is stored.
func (w *Webhook) checkImport(ctx context.Context, r *request) (objection, error) {
	pv, err := decode[corev1.PersistentVolume](r.Object)
	if err != nil || !hazard.Reclaims(pv) || !hazard.StaleClaimRef(pv, nil) || waives(pv, ruleImport) {
		return objection{}, err
	}
	claim, err := w.claimOf(ctx, pv)
	if err != nil || !hazard.StaleClaimRef(pv, claim) {
		return objection{}, err
	}
	ref := pv.Spec.ClaimRef
	what := fmt.Sprintf("the volume %s is reserved for a claim %s/%s whose UID is not in this cluster", pv.Name, ref.Namespace, ref.Name)
	// This may be a provisioner whose claim has just been deleted.
	if w.hold && mayBeProvisioner(r, pv) {
		return objection{why: what + ", so it goes to the trash: see `belay trash list`", mild: true}, nil
	}
	return objection{subject: "the volume", why: fmt.Sprintf(
		"%s, so the reclaim policy %s would destroy its data at once. Remove spec.claimRef.uid and set the policy to Retain, as `belay migrate` does",
		what, pv.Spec.PersistentVolumeReclaimPolicy)}, nil
}

// mayBeProvisioner reports whether a volume is created as a provisioner does it. One that is refused
// deletes the storage that it has just set up, which may be a folder that held data before.
func mayBeProvisioner(r *request, pv *corev1.PersistentVolume) bool {
	return len(r.OldObject.Raw) == 0 && strings.HasPrefix(r.UserInfo.Username, "system:serviceaccount:") &&
		metav1.HasAnnotation(pv.ObjectMeta, hazard.ProvisionedBy) && hazard.StaleClaimRef(pv, nil)
}

// checkLost objects to a claim that says that it is bound when its volume does not agree.
func (w *Webhook) checkLost(ctx context.Context, r *request) (objection, error) {
	claim, err := decode[corev1.PersistentVolumeClaim](r.Object)
	if err != nil || !hazard.BoundClaim(claim) || waives(claim, ruleLost) {
		return objection{}, err
	}
	reason := "it names no volume"
	if name := claim.Spec.VolumeName; name != "" {
		switch pv, err := kube.Existing(w.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})); {
		case err != nil:
			return objection{}, err
		case pv == nil:
			reason = "its volume " + name + " does not exist"
		case pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID == claim.UID:
			return objection{}, nil
		default:
			reason = "its volume " + name + " does not have its UID in spec.claimRef"
		}
	}
	return objection{subject: "the claim", why: fmt.Sprintf("the claim %s/%s would turn Lost: it is annotated as bound, and %s. Remove the annotations %s and %s",
		r.Namespace, claim.Name, reason, hazard.BindCompleted, hazard.BoundByController)}, nil
}

// checkDuplicate objects to a second volume on one storage.
func (w *Webhook) checkDuplicate(ctx context.Context, r *request) (objection, error) {
	pv, err := decode[corev1.PersistentVolume](r.Object)
	if err != nil {
		return objection{}, err
	}
	identity, known := hazard.VolumeIdentity(pv)
	if !known {
		return objection{}, nil
	}
	// A provisioner's request comes here too, so without a twin there is no look-up.
	names := w.arrivals.note(identity, pv.Name, dryRun(r))
	if waives(pv, ruleDuplicate) {
		return objection{}, nil
	}
	for _, twin := range w.volumes.Twins(pv) {
		names = append(names, twin.Name)
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == pv.Name })
	for _, name := range names {
		other, err := kube.Existing(w.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return objection{}, err
		}
		if other == nil {
			continue
		}
		if theirs, _ := hazard.VolumeIdentity(other); theirs != identity {
			continue
		}
		why := fmt.Sprintf("the volume %s has the same storage as the volume %s (%s)", pv.Name, name, identity)
		switch {
		case mayBeProvisioner(r, pv):
			return objection{why: why + ". The trash lets neither be reclaimed while the other exists", mild: true}, nil
		case hazard.InTrash(other):
			why += ", which is in the trash. To use its data: belay trash restore " + name
		case hazard.Reclaims(pv) || hazard.Reclaims(other):
			why += ". Reclaiming one would destroy the data of the other"
		case identity.Shareable():
			// Several volumes on one folder are a usual way to share it. The trash expires none that has a twin.
			return objection{why: why + ". Access modes do not hold between the two", mild: true}, nil
		default:
			why += ". Kubernetes would take them for two, and let two writers at one filesystem"
		}
		return objection{subject: "the volume", why: why}, nil
	}
	return objection{}, nil
}

// arrivalSpan is longer than a watch usually lags.
const arrivalSpan = 30 * time.Second

// arrivals has the volumes that were asked for a moment ago, which the cache may lack. They are kept in
// two generations, and the older is dropped whole.
type arrivals struct {
	mutex      sync.Mutex
	turned     time.Time
	young, old map[hazard.Identity][]string
}

// note returns the names that were there before.
func (a *arrivals) note(identity hazard.Identity, name string, dryRun bool) []string {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if time.Since(a.turned) > arrivalSpan {
		a.turned, a.young, a.old = time.Now(), map[hazard.Identity][]string{}, a.young
	}
	before := slices.Concat(a.young[identity], a.old[identity])
	if !dryRun && !slices.Contains(a.young[identity], name) {
		a.young[identity] = append(a.young[identity], name)
	}
	return before
}
