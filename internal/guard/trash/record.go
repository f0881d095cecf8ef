package trash

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

const (
	recordKey      = "record.json"
	recordSelector = hazard.TrashLabel + "=true"
)

// stored is a record's content.
type stored struct {
	Version int `json:"version"`
	// Seal is the ConfigMap's own UID. It is written only once the volume has been marked, so neither a
	// draft that lost a race with the owner's Retain nor a copy from another cluster has it.
	Seal   types.UID                `json:"seal,omitempty"`
	Volume *corev1.PersistentVolume `json:"volume"`
}

// record is the copy of a volume in the trash.
type record struct {
	object *corev1.ConfigMap
	// volume has a readable mark. Unless the record is sealed, it is Retain for ever.
	volume *corev1.PersistentVolume
	sealed bool
}

// recordName stays the same when a deleted volume is made again.
func recordName(volume string, claim types.UID) string {
	sum := sha256.Sum256([]byte(volume + "/" + string(claim)))
	return "trash-" + hex.EncodeToString(sum[:16])
}

func decodeRecord(object *corev1.ConfigMap) (*record, error) {
	unknown := fmt.Errorf("the record %s/%s is damaged, or from a newer Belay, and is left alone", object.Namespace, object.Name)
	var content stored
	if json.Unmarshal([]byte(object.Data[recordKey]), &content) != nil || content.Version != formatVersion || content.Volume == nil {
		return nil, unknown
	}
	m, ok := markOf(content.Volume)
	if !ok || object.Name != recordName(content.Volume.Name, m.ClaimUID) {
		return nil, unknown
	}
	r := &record{object: object, volume: content.Volume, sealed: content.Seal != "" && content.Seal == object.UID}
	if !r.sealed {
		m.Policy = retain
		m.writeTo(r.volume)
		hazard.CancelExpiry(r.volume)
	}
	return r, nil
}

// recordText leaves out what Kubernetes keeps changing, and what a volume that is made again must not have.
func recordText(pv *corev1.PersistentVolume, seal types.UID) string {
	kept := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: pv.Name, UID: pv.UID, Labels: pv.Labels, Annotations: pv.Annotations},
		Spec:       pv.Spec,
	}
	m, _ := markOf(pv)
	reserve(kept, m.Claim, m.ClaimUID)
	return encode(stored{Version: formatVersion, Seal: seal, Volume: kept})
}

// mirrors reports whether there is a record, and saving the volume would not change it.
func (r *record) mirrors(pv *corev1.PersistentVolume) bool {
	return r != nil && r.object.Data[recordKey] == recordText(pv, r.object.UID)
}

// readRecord returns nil if there is none.
func (b Bin) readRecord(ctx context.Context, name string) (*record, error) {
	object, err := kube.Existing(b.Client.CoreV1().ConfigMaps(b.Namespace).Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return nil, fmt.Errorf("read the trash's record %s/%s: %w", b.Namespace, name, err)
	} else if object == nil {
		return nil, nil
	}
	return decodeRecord(object)
}

// draft creates an unsealed record. It returns nil if the guard's namespace is gone and the volume is
// not about to go too: what an uninstall has left can still be restored.
func (b Bin) draft(ctx context.Context, pv *corev1.PersistentVolume) (*record, error) {
	m, _ := markOf(pv)
	object, err := b.Client.CoreV1().ConfigMaps(b.Namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: recordName(pv.Name, m.ClaimUID), Labels: map[string]string{hazard.TrashLabel: "true"}},
		Data:       map[string]string{recordKey: recordText(pv, "")},
	}, metav1.CreateOptions{FieldManager: FieldManager})
	if noNamespace(err) && pv.DeletionTimestamp == nil {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("record the volume %s in the namespace %s: %w", pv.Name, b.Namespace, err)
	}
	return decodeRecord(object)
}

func noNamespace(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// save makes the record mirror a marked volume. The record must have been read before the volume was.
func (b Bin) save(ctx context.Context, r *record, pv *corev1.PersistentVolume) (err error) {
	if r == nil {
		if r, err = b.draft(ctx, pv); r == nil {
			return err
		}
	}
	if r.mirrors(pv) {
		return nil
	}
	object := r.object.DeepCopy()
	object.Data[recordKey] = recordText(pv, object.UID)
	if _, err := b.Client.CoreV1().ConfigMaps(b.Namespace).Update(ctx, object, metav1.UpdateOptions{FieldManager: FieldManager}); err != nil {
		return fmt.Errorf("update the record of the volume %s: %w", pv.Name, err)
	}
	return nil
}

// forget deletes a record, if there is one.
func (b Bin) forget(ctx context.Context, r *record) error {
	if r == nil {
		return nil
	}
	err := b.Client.CoreV1().ConfigMaps(b.Namespace).Delete(ctx, r.object.Name, exactly(r.object))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the record of the volume %s: %w", r.volume.Name, err)
	}
	return nil
}

// revive makes a deleted volume's object again, as Retain. It cannot expire before adopt has run.
func (b Bin) revive(ctx context.Context, r *record) error {
	pv := r.volume.DeepCopy()
	pv.UID = ""
	delete(pv.Annotations, lastStateAnnotation)
	hazard.CancelExpiry(pv)
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, revivedAnnotation, string(r.object.UID))
	if _, err := b.Client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{FieldManager: FieldManager}); err != nil {
		return fmt.Errorf("make the PersistentVolume %s again: %w", pv.Name, err)
	}
	return nil
}

// adopt rewrites marks that name another object. A revived volume takes them from its record, which must
// have been read after the volume was made, so that a keep in between counts. Any other is a copy.
func adopt(pv *corev1.PersistentVolume, r *record) {
	revived := r != nil && r.sealed && pv.Annotations[revivedAnnotation] == string(r.object.UID)
	delete(pv.Annotations, revivedAnnotation)
	hazard.CancelExpiry(pv)
	if !revived {
		m, _ := markOf(pv)
		m.NeverBound, m.Policy, m.RestoreAs = true, retain, Name{}
		m.writeTo(pv)
		return
	}
	m, _ := markOf(r.volume)
	m.writeTo(pv)
	if at, expires := r.volume.Annotations[hazard.ExpiryAnnotation]; expires {
		pv.Annotations[hazard.ExpiryAnnotation] = at
	}
	if n, ok := noteOf(r.volume); ok && n.describes(r.volume) {
		n.writeTo(pv)
	}
}
