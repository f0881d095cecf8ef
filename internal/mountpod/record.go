package mountpod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/volume"
)

const (
	labelVolume = volume.PodLabel
	// mountLabels are on every record and every mount pod.
	mountLabels = "app.kubernetes.io/name=belay,app.kubernetes.io/component=mount"

	recordVersion = 1
	recordKey     = "record.json"
	// recordFinalizer keeps a record that is deleted by mistake, and with it the pods that it owns.
	recordFinalizer = "belay.dev/attached"
)

// Attachment is a volume on a node.
type Attachment struct {
	Volume volume.ID `json:"volume"`
	Node   string    `json:"node"`
	// Exclusive forbids any other node to have the volume.
	Exclusive bool   `json:"exclusive,omitempty"`
	Source    Source `json:"source"`
}

// recordName is that of a ConfigMap.
type recordName string

func (a Attachment) name() recordName { return recordNameOf(a.Volume.Key(), a.Node) }

func recordNameOf(key volume.Key, node string) recordName {
	sum := sha256.Sum256([]byte(node))
	return recordName(fmt.Sprintf("belay-mount-%s-%x", key, sum[:6]))
}

// Recorded says whether a node has a record of a volume. Its mount pods are made only while it does.
func Recorded(ctx context.Context, client kubernetes.Interface, namespace string, key volume.Key, node string) (bool, error) {
	name := recordNameOf(key, node)
	_, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, string(name), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("read the ConfigMap %s: %w", name, err)
	}
	return true, nil
}

// record is an attachment, and what was last made for it.
type record struct {
	Version int `json:"version"`
	Attachment
	// Daemon is from the last profile that was valid. It is nil unless the source has pods.
	Daemon *daemon `json:"daemon,omitempty"`
	// Proven is the last daemon that was Ready, if any was.
	Proven *daemon `json:"proven,omitempty"`
	// FellBack says that the last pod that was asked for has Proven, and not Daemon.
	FellBack bool `json:"fellBack,omitempty"`
	// Generation and Made are those of that pod.
	Generation int64     `json:"generation,omitempty"`
	Made       time.Time `json:"made,omitzero"`
	// Tries counts the pods that were asked for without one becoming Ready.
	Tries int `json:"tries,omitempty"`
	// Secret is zero until the volume's Secret has been read.
	Secret secretNote `json:"secretNote,omitzero"`
	// Roll is nil unless the volume is on its way to a pod that has a change.
	Roll *roll `json:"roll,omitempty"`

	// stored is what the record was read from. An update fails if that has changed.
	stored *corev1.ConfigMap
}

func labelsOf(id volume.ID) labels.Set {
	return labels.Set{"app.kubernetes.io/name": "belay", "app.kubernetes.io/component": "mount", labelVolume: string(id.Key())}
}

func ofVolume(id volume.ID) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: labelsOf(id).String()}
}

func parseRecord(stored *corev1.ConfigMap) (*record, error) {
	r := &record{stored: stored}
	err := json.Unmarshal([]byte(stored.Data[recordKey]), r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("the ConfigMap %s is from a later release of Belay: upgrade the controller", stored.Name)
	case err != nil, r.Version != recordVersion, string(r.name()) != stored.Name, r.Source.hasPods() != (r.Daemon != nil),
		(r.FellBack || r.Roll != nil) && r.Proven == nil:
		return nil, fmt.Errorf("the ConfigMap %s is damaged, so its mount pod cannot be made again: move the volume's pods off that node", stored.Name)
	}
	return r, nil
}

func (r *record) configMap() *corev1.ConfigMap {
	stored := r.stored.DeepCopy()
	if stored == nil {
		stored = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: string(r.name()), Labels: labelsOf(r.Volume), Finalizers: []string{recordFinalizer},
			Annotations: map[string]string{annotationVolume: r.Source.Name},
		}}
	}
	if delete(stored.Labels, labelRolling); r.Roll != nil {
		metav1.SetMetaDataLabel(&stored.ObjectMeta, labelRolling, "true")
	} else {
		delete(stored.Annotations, annotationRoll)
	}
	stored.Data = map[string]string{recordKey: string(encode(r))}
	return stored
}

// last returns the daemon of the last pod that was asked for.
func (r *record) last() *daemon {
	if r.FellBack {
		return r.Proven
	}
	return r.Daemon
}

// untried says that the last pod that was asked for is to replace a daemon that has worked with another.
func (r *record) untried() bool {
	return r.Proven != nil && r.last().revision() != r.Proven.revision()
}

// next returns the record for one more pod. The clock keeps generations rising when a
// volume comes back to a node that still remembers the pods of an earlier record.
func (r record) next(d *daemon, pods []podState, now time.Time) *record {
	r.Generation = max(r.Generation+1, now.UnixMilli())
	for _, pod := range pods {
		r.Generation = max(r.Generation, pod.generation+1)
	}
	r.Daemon, r.FellBack, r.Made = d, false, now
	r.Tries++
	return &r
}
