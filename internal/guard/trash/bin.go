package trash

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// DefaultNamespace is the guard's, unless the cluster says otherwise.
const DefaultNamespace = "belay-system"

// pageSize bounds the memory that a list takes.
const pageSize = 500

// Bin is a cluster's trash. All its reads are live, and it needs no running guard.
type Bin struct {
	Client kubernetes.Interface
	// Namespace holds the records. Whoever can write there can make any volume, so no other is searched.
	Namespace string
	// Retention applies to a volume for which nothing sets one.
	Retention hazard.Retention
}

// Open finds the trash by the guard's admission policy. A namespace that is given takes precedence.
func Open(ctx context.Context, client kubernetes.Interface, namespace string) (b Bin, inForce bool, err error) {
	b = Bin{Client: client, Namespace: DefaultNamespace, Retention: hazard.DefaultRetention}
	policy, err := kube.Existing(client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, hazard.TrashPolicy, metav1.GetOptions{}))
	if err != nil && (namespace == "" || !apierrors.IsForbidden(err)) {
		return b, false, fmt.Errorf("find the guard's namespace (--belay-namespace names it): %w", err)
	}
	if policy != nil {
		if name := policy.Annotations[hazard.GuardNamespaceAnnotation]; name != "" {
			b.Namespace = name
		}
		b.Retention, _ = hazard.RetentionOf(b.Retention, policy.Annotations[hazard.DefaultRetentionAnnotation]) // Unreadable is for ever.
	}
	if namespace != "" {
		b.Namespace = namespace
	}
	return b, policy != nil || err != nil, nil
}

// lostRace reports whether a write failed because what it rested on has changed, so that it is worth reading again.
func lostRace(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) {
		details := status.Status().Details
		return details != nil && details.Kind != "namespaces"
	}
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

func exactly(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
}

type editable[T any] interface {
	metav1.Object
	DeepCopy() T
}

type patcher[T any] func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)

// change writes an edit, provided that the object is still as it was read. It sends a patch, because an
// update would drop the fields that a newer Kubernetes has.
func change[T editable[T]](ctx context.Context, send patcher[T], object T, edit func(T)) (T, error) {
	before, after := object.DeepCopy(), object.DeepCopy()
	edit(after)
	// What differs is in the patch, where these two are preconditions.
	before.SetUID("")
	before.SetResourceVersion("")
	old, oldErr := json.Marshal(before)
	current, currentErr := json.Marshal(after)
	patch, err := strategicpatch.CreateTwoWayMergePatch(old, current, object)
	if err = errors.Join(oldErr, currentErr, err); err == nil {
		after, err = send(ctx, object.GetName(), types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	}
	if err != nil {
		return object, fmt.Errorf("update %s: %w", object.GetName(), err)
	}
	return after, nil
}

func (b Bin) changeVolume(ctx context.Context, pv *corev1.PersistentVolume, edit func(*corev1.PersistentVolume)) (*corev1.PersistentVolume, error) {
	return change(ctx, b.Client.CoreV1().PersistentVolumes().Patch, pv, edit)
}

// readVolume returns nil if there is none.
func (b Bin) readVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	pv, err := kube.Existing(b.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return nil, fmt.Errorf("read the volume %s: %w", name, err)
	}
	return pv, nil
}

// readClaim returns nil if there is none.
func (b Bin) readClaim(ctx context.Context, name Name) (*corev1.PersistentVolumeClaim, error) {
	if name.Namespace == "" || name.Name == "" {
		return nil, nil
	}
	claim, err := kube.Existing(b.Client.CoreV1().PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{}))
	if err != nil {
		return nil, fmt.Errorf("read the claim %s: %w", name, err)
	}
	return claim, nil
}

// put moves a volume into the trash by an edit that marks it. The draft comes first, because a volume
// whose deletion has been asked for vanishes as soon as it is Retain.
func (b Bin) put(ctx context.Context, pv *corev1.PersistentVolume, edit func(*corev1.PersistentVolume)) (*corev1.PersistentVolume, error) {
	r, err := b.readRecord(ctx, recordName(pv.Name, claimUID(pv)))
	if err != nil {
		return nil, err
	}
	marked := pv.DeepCopy()
	edit(marked)
	if r == nil {
		if r, err = b.draft(ctx, marked); err != nil {
			return nil, err
		}
	}
	if marked, err = b.changeVolume(ctx, pv, edit); err != nil {
		return nil, err
	}
	return marked, b.save(ctx, r, marked)
}

// reclaim hands a Released volume to its driver. There is no way back from its first write.
func (b Bin) reclaim(ctx context.Context, pv *corev1.PersistentVolume, r *record) error {
	m, _ := markOf(pv)
	_, err := b.changeVolume(ctx, pv, func(pv *corev1.PersistentVolume) {
		unmark(pv)
		grantRelease(pv)
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		if m.Policy == corev1.PersistentVolumeReclaimRecycle {
			pv.Spec.PersistentVolumeReclaimPolicy = m.Policy
		}
	})
	if err != nil {
		return err
	}
	return b.forgetAfter(ctx, r)
}

// forgetAfter deletes the record of a volume that has just left the trash, in whatever version.
func (b Bin) forgetAfter(ctx context.Context, r *record) error {
	if r == nil {
		return nil
	}
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(r.object.UID))}
	if err := b.Client.CoreV1().ConfigMaps(b.Namespace).Delete(ctx, r.object.Name, options); err != nil && !lostRace(err) {
		return fmt.Errorf("delete the record of the volume %s, which has left the trash: %w", r.volume.Name, err)
	}
	return nil
}

// retention prefers what the namespace and the class say now to what was noted, where they still exist.
// A setting that cannot be read is returned as a complaint, with a retention of for ever.
func (b Bin) retention(ctx context.Context, pv *corev1.PersistentVolume, noted settings) (r hazard.Retention, complaint string, err error) {
	if name := claimName(pv).Namespace; name != "" {
		namespace, err := kube.Existing(b.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return 0, "", fmt.Errorf("read the namespace %s: %w", name, err)
		}
		if namespace != nil && !namespaceIsLater(namespace, pv) {
			noted.Namespace = hazard.RetentionSetting(namespace)
		}
	}
	if name := volumehelpers.GetPersistentVolumeClass(pv); name != "" {
		class, err := kube.Existing(b.Client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return 0, "", fmt.Errorf("read the class %s: %w", name, err)
		}
		if class != nil {
			noted.Class = hazard.RetentionSetting(class)
		}
	}
	r, bad := hazard.RetentionOf(b.Retention, hazard.RetentionSetting(pv), noted.Claim, noted.Namespace, noted.Class)
	if bad != nil {
		complaint = bad.Error()
	}
	return r, complaint, nil
}

// namespaceIsLater reports whether a namespace was made after the volume was bound. Then it only has the name of the claim's.
func namespaceIsLater(namespace *corev1.Namespace, pv *corev1.PersistentVolume) bool {
	bound := pv.Status.LastPhaseTransitionTime
	return bound != nil && namespace.CreationTimestamp.After(bound.Time)
}

// serverTime asks the API server for a second opinion of the time, by a creation that it does not store.
func (b Bin) serverTime(ctx context.Context) (time.Time, error) {
	probe, err := b.Client.CoreV1().ConfigMaps(b.Namespace).Create(ctx,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "clock-"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return time.Time{}, fmt.Errorf("ask the API server for the time: %w", err)
	}
	return probe.CreationTimestamp.Time, nil
}
