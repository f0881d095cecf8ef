package trash

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// State says what will become of an entry if nobody acts.
type State string

// Only an Expiring entry has an expiry.
const (
	// Held has lost its claim, and the guard has not seen to it yet.
	Held     State = "held"
	Expiring State = "expiring"
	Kept     State = "kept"
	// NeverBound may be another cluster's.
	NeverBound State = "never-bound"
	// Restoring is being restored, or was until the command was interrupted.
	Restoring State = "restoring"
	// Unreadable has a mark that is damaged, or from a newer Belay.
	Unreadable State = "unreadable"
)

// Entry is a volume in the trash, as `belay trash list -o json` prints it.
type Entry struct {
	Namespace string            `json:"namespace"`
	Claim     string            `json:"claim"`
	Volume    string            `json:"volume"`
	Class     string            `json:"class"`
	Size      resource.Quantity `json:"size"`
	// Used is the bytes that it takes, which are known only of a volume on one of Belay's pools.
	Used      *int64     `json:"used,omitempty"`
	State     State      `json:"state"`
	DeletedAt *time.Time `json:"deletedAt"`
	ExpiresAt *time.Time `json:"expiresAt"`
	// VolumeDeleted says that only the record of the PersistentVolume is left.
	VolumeDeleted bool              `json:"volumeDeleted"`
	Labels        map[string]string `json:"labels,omitempty"`

	claimUID  types.UID
	restoreAs Name
}

// Name returns the deleted claim's.
func (e Entry) Name() Name { return Name{e.Namespace, e.Claim} }

func entryOf(pv *corev1.PersistentVolume) Entry {
	name := claimName(pv)
	n, _ := noteOf(pv)
	e := Entry{
		Volume: pv.Name, Class: volumehelpers.GetPersistentVolumeClass(pv), Size: *pv.Spec.Capacity.Storage(),
		State: Held, Labels: n.Labels, claimUID: claimUID(pv),
	}
	if used, err := strconv.ParseInt(pv.Annotations[volume.AnnotationUsed], 10, 64); err == nil && used >= 0 {
		e.Used = &used
	}
	m, readable := markOf(pv)
	if readable {
		name, e.claimUID, e.restoreAs, e.DeletedAt = m.Claim, m.ClaimUID, m.RestoreAs, &m.Since
	}
	e.Namespace, e.Claim = name.Namespace, name.Name
	switch at, expires := hazard.Expiry(pv); {
	case !hazard.InTrash(pv):
	case !readable:
		e.State = Unreadable
	case m.VolumeUID != pv.UID || (m.NeverBound && m.RestoreAs == Name{}):
		e.State = NeverBound
	case m.RestoreAs != Name{}:
		e.State = Restoring
	case expires && m.Policy != retain:
		e.State, e.ExpiresAt = Expiring, &at
	default:
		e.State = Kept
	}
	return e
}

// strayed reports whether a marked volume has been taken out of the trash by hand, or is a copy that has been put to use.
func strayed(pv *corev1.PersistentVolume, m mark) bool {
	restoring := m.VolumeUID == pv.UID && m.RestoreAs != Name{}
	return hazard.Reclaims(pv) || (!restoring && claimUID(pv) != m.ClaimUID)
}

// List returns the trash by namespace and claim, newest first, and the records that it could not read.
func (b Bin) List(ctx context.Context) (entries []Entry, problems []error, err error) {
	// A record outlives its volume and a claim precedes it, so in this order nothing is missed or made up.
	var unmarked []Entry
	listed, objects := map[string]bool{}, map[types.UID]bool{}
	if err := kube.EachVolume(ctx, b.Client, func(pv *corev1.PersistentVolume) {
		objects[pv.UID] = true
		if m, readable := markOf(pv); hazard.InTrash(pv) && (!readable || !strayed(pv, m)) {
			entries = append(entries, entryOf(pv))
			listed[recordName(pv.Name, m.ClaimUID)] = true
		} else if heldIfClaimGone(pv) {
			unmark(pv)
			unmarked = append(unmarked, entryOf(pv))
		}
	}); err != nil {
		return nil, nil, err
	}
	records := metav1.ListOptions{Limit: pageSize, LabelSelector: recordSelector}
	if err := kube.EachPage(ctx, b.Client.CoreV1().ConfigMaps(b.Namespace).List, records, func(page *corev1.ConfigMapList) {
		for i := range page.Items {
			if r, err := decodeRecord(&page.Items[i]); err != nil {
				problems = append(problems, err)
			} else if !listed[r.object.Name] && !objects[r.volume.UID] {
				e := entryOf(r.volume)
				e.VolumeDeleted = true
				entries = append(entries, e)
			}
		}
	}); err != nil {
		return nil, nil, fmt.Errorf("list the trash's records in the namespace %s: %w", b.Namespace, err)
	}
	claims, err := b.claimUIDs(ctx)
	if err != nil {
		return nil, nil, err
	}
	entries = append(entries, slices.DeleteFunc(unmarked, func(e Entry) bool { return claims[e.claimUID] })...)
	// A held volume has no time yet, and is the newest.
	deleted, latest := func(e Entry, otherwise time.Time) time.Time { return *cmp.Or(e.DeletedAt, &otherwise) }, time.Now().AddDate(100, 0, 0)
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim),
			deleted(b, latest).Compare(deleted(a, latest)), cmp.Compare(a.Volume, b.Volume))
	})
	return entries, problems, nil
}

func (b Bin) claimUIDs(ctx context.Context) (map[types.UID]bool, error) {
	uids := map[types.UID]bool{}
	err := kube.EachPage(ctx, b.Client.CoreV1().PersistentVolumeClaims("").List, metav1.ListOptions{Limit: pageSize}, func(page *corev1.PersistentVolumeClaimList) {
		for i := range page.Items {
			uids[page.Items[i].UID] = true
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the claims: %w", err)
	}
	return uids, nil
}

// Ref is how a person names entries: by their volume or, failing that, by their claim.
type Ref struct {
	Volume string
	Claim  Name
}

func (r Ref) String() string { return cmp.Or(r.Volume, r.Claim.String()) }

// Select returns the entries that the reference names, in their order.
func (r Ref) Select(entries []Entry) []Entry {
	if named := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Volume != r.Volume }); len(named) > 0 {
		return named
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Name() != r.Claim })
}

// NotInTrashError says that a reference names nothing.
type NotInTrashError struct{ Ref Ref }

func (e NotInTrashError) Error() string {
	return e.Ref.String() + " is not in the trash: `belay trash list` shows what is"
}
