package trash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// Restore asks for a deleted claim's volume to be bound again.
type Restore struct {
	Ref Ref
	// As is the new claim's name, if it is not the old one's.
	As Name
	// Patience is how long the restore may wait for any one thing.
	Patience time.Duration
	// Consent is asked before anything is deleted. Its error ends the restore.
	Consent func(question string) error
	// Say is told of each thing that is made or deleted on the way.
	Say func(line string)
}

// Restored is the outcome of a restore.
type Restored struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	Volume    string `json:"volume"`
	// Displaced are the volumes of the claims that were in the way. They are in the trash, or Retain.
	Displaced []string `json:"displaced,omitempty"`
}

// restoration takes one step at a time from what it reads, so that running it again finishes one that was interrupted.
type restoration struct {
	Restore
	bin   Bin
	entry Entry
	// approved has the claims that may be removed, with their pods.
	approved  map[types.UID]bool
	displaced []string
	// begun says that the volume has been reserved for this restore.
	begun bool
}

// Restore binds the data to a claim again. Until its last write the volume is Retain, and has no expiry.
func (b Bin) Restore(ctx context.Context, request Restore) (Restored, error) {
	e, err := b.choose(ctx, request)
	if err != nil {
		return Restored{}, err
	}
	request.As = cmp.Or(request.As, e.restoreAs, e.Name())
	r := &restoration{Restore: request, bin: b, entry: e, approved: map[types.UID]bool{}}
	if err = persist(ctx, request.Patience, func() error { return r.step(ctx) }); err != nil && r.begun {
		err = fmt.Errorf("%w\nThe restore is unfinished. To go on: belay trash restore %s", err, e.Volume)
	}
	return Restored{Namespace: r.As.Namespace, Claim: r.As.Name, Volume: e.Volume, Displaced: r.displaced}, err
}

// choose prefers an unfinished restore, then a claim that is being deleted, then the newest in the trash,
// and then a volume that its owner's Retain has left Released.
func (b Bin) choose(ctx context.Context, request Restore) (Entry, error) {
	all, _, err := b.List(ctx)
	if err != nil {
		return Entry{}, err
	}
	ref, entries := request.Ref, request.Ref.Select(all)
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.State == Restoring }); i >= 0 {
		return entries[i], nil
	}
	if len(entries) > 0 && entries[0].Volume == ref.Volume {
		return entries[0], nil
	}
	claim, err := b.readClaim(ctx, ref.Claim)
	if err != nil {
		return Entry{}, err
	}
	switch {
	case claim == nil:
	case claim.DeletionTimestamp != nil:
		if claim.Spec.VolumeName == "" {
			break
		}
		pv, err := b.readVolume(ctx, claim.Spec.VolumeName)
		if err != nil {
			return Entry{}, err
		}
		if pv != nil && claimUID(pv) == claim.UID {
			entries = slices.Insert(slices.DeleteFunc(entries, func(e Entry) bool { return e.Volume == pv.Name }), 0, entryOf(pv))
		}
	case len(entries) > 0 && cmp.Or(request.As, ref.Claim) == ref.Claim && claim.Spec.VolumeName != "" && claim.Annotations[restoredAnnotation] == claim.Spec.VolumeName:
		// Otherwise repeating a restore would swap the empty volume back in.
		return Entry{}, fmt.Errorf("%s has been restored already, with the volume %s. To replace that with another, name it: belay trash restore %s",
			ref.Claim, claim.Spec.VolumeName, entries[0].Volume)
	}
	if len(entries) == 0 {
		if entries, err = b.retained(ctx, ref); err != nil {
			return Entry{}, err
		}
	}
	if len(entries) == 0 && claim != nil {
		return Entry{}, fmt.Errorf("%w. The claim %s exists, and is %s", NotInTrashError{ref}, ref.Claim, claim.Status.Phase)
	} else if len(entries) == 0 {
		return Entry{}, NotInTrashError{ref}
	}
	if len(entries) > 1 {
		request.Say(fmt.Sprintf("%d volumes have belonged to %s. The last was %s; to restore another, give its name from `belay trash list`.",
			len(entries), ref.Claim, entries[0].Volume))
	}
	return entries[0], nil
}

// retained returns the Released volumes that never needed the trash, newest first.
func (b Bin) retained(ctx context.Context, ref Ref) ([]Entry, error) {
	var entries []Entry
	err := kube.EachVolume(ctx, b.Client, func(pv *corev1.PersistentVolume) {
		if released(pv) && !hazard.Reclaims(pv) && claimUID(pv) != "" {
			e := entryOf(pv)
			e.DeletedAt = new(cmp.Or(pv.Status.LastPhaseTransitionTime, &pv.CreationTimestamp).Time)
			entries = append(entries, e)
		}
	})
	slices.SortFunc(entries, func(a, b Entry) int { return b.DeletedAt.Compare(*a.DeletedAt) })
	return ref.Select(entries), err
}

// scene is what one step has read.
type scene struct {
	place
	// volume is the PersistentVolume, or else its record's copy.
	volume    *corev1.PersistentVolume
	namespace *corev1.Namespace
	// old is the entry's own claim, if it is still being deleted.
	old *corev1.PersistentVolumeClaim
	// claim has the name that is wanted, and will do. inTheWay has it, and will not.
	claim, inTheWay *corev1.PersistentVolumeClaim
}

func (r *restoration) step(ctx context.Context) error {
	s, err := r.look(ctx)
	if err != nil {
		return err
	}
	if !r.begun {
		if err := r.rehearse(ctx, s); err != nil {
			return err
		}
	}
	if err := r.ask(ctx, s); err != nil {
		return err
	}
	if err := r.begin(ctx, s); err != nil {
		return err
	}
	if s.old != nil {
		return r.finishDeletion(ctx, s)
	}
	if err := r.bin.surface(ctx, s.place); err != nil {
		return err
	}
	// Once the volume is reserved by name, a claim that a StatefulSet makes first binds to it as ours would.
	var uid types.UID
	if s.claim != nil && s.claim.Spec.VolumeName == s.pv.Name {
		uid = s.claim.UID
	}
	binding := s.claim != nil && claimUID(s.pv) == s.claim.UID
	if claimName(s.pv) != r.As || (claimUID(s.pv) != uid && !binding) {
		return thenAgain(r.bin.changeVolume(ctx, s.pv, func(pv *corev1.PersistentVolume) {
			reserve(pv, r.As, uid)
			// Kubernetes would take a reservation with this for its own, and might give it up.
			delete(pv.Annotations, hazard.BoundByController)
		}))
	}
	if s.inTheWay != nil {
		return r.displace(ctx, s.inTheWay)
	}
	if s.claim == nil {
		return r.create(ctx, s)
	}
	return r.bind(ctx, s)
}

func (r *restoration) look(ctx context.Context) (s scene, err error) {
	if s.place, err = r.bin.locate(ctx, r.entry); err != nil {
		return s, err
	}
	if s.volume = s.pv; s.pv == nil {
		s.volume = s.record.volume
	}
	if s.namespace, err = kube.Existing(r.bin.Client.CoreV1().Namespaces().Get(ctx, r.As.Namespace, metav1.GetOptions{})); err != nil {
		return s, fmt.Errorf("read the namespace %s: %w", r.As.Namespace, err)
	}
	if s.old, err = r.bin.readClaim(ctx, r.entry.Name()); err != nil {
		return s, err
	}
	occupant := s.old
	if r.As != r.entry.Name() {
		if occupant, err = r.bin.readClaim(ctx, r.As); err != nil {
			return s, err
		}
	}
	if s.old != nil && s.old.UID != r.entry.claimUID {
		s.old = nil
	}
	switch {
	case occupant == nil || occupant == s.old:
	case occupant.DeletionTimestamp == nil && (occupant.Spec.VolumeName == s.volume.Name || (occupant.Spec.VolumeName == "" && fits(occupant, s.volume))):
		s.claim = occupant
	default:
		s.inTheWay = occupant
	}
	return s, nil
}

func fits(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return claim.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) <= 0 &&
		volumehelpers.CheckAccessModes(claim, pv) && !volumehelpers.CheckVolumeModeMismatches(&claim.Spec, &pv.Spec)
}

// begin marks the volume as this restore's.
func (r *restoration) begin(ctx context.Context, s scene) error {
	m, _ := markOf(s.volume)
	if r.begun && s.pv != nil && m.VolumeUID == s.pv.UID && m.RestoreAs != r.As && m.RestoreAs != (Name{}) {
		r.begun = false
		return fmt.Errorf("another restore has taken the volume %s, as %s", s.volume.Name, m.RestoreAs)
	}
	if err := r.bin.hold(ctx, s.place); err != nil {
		return err
	}
	if s.pv != nil && m.RestoreAs != r.As {
		m.RestoreAs = r.As
		_, err := r.bin.changeVolume(ctx, s.pv, m.writeTo)
		r.begun = r.begun || err == nil
		return thenAgain(0, err)
	}
	r.begun = r.begun || s.pv != nil
	return nil
}

// rehearse rules out what would fail later, before anything has been changed.
func (r *restoration) rehearse(ctx context.Context, s scene) error {
	m, _ := markOf(s.volume)
	switch {
	case s.old != nil && s.old.DeletionTimestamp == nil:
		return fmt.Errorf("the claim %s exists, and still has the volume %s", r.entry.Name(), s.volume.Name)
	case s.namespace == nil && r.As.Namespace != r.entry.Namespace:
		return fmt.Errorf("the namespace %s does not exist: create it first", r.As.Namespace)
	case s.namesake:
		return r.bin.surface(ctx, s.place)
	}
	if m.RestoreAs != r.As && m.RestoreAs != (Name{}) {
		other, err := r.bin.readClaim(ctx, m.RestoreAs)
		if err != nil {
			return err
		}
		if other != nil && (other.Spec.VolumeName == s.volume.Name || other.UID == claimUID(s.volume)) {
			return fmt.Errorf("an unfinished restore has given the volume %s to %s: finish it with `belay trash restore %[1]s`", s.volume.Name, m.RestoreAs)
		}
	}
	if s.old == nil && r.As != r.entry.Name() {
		user, err := r.bin.user(ctx, s.volume.Name, r.entry.Name(), cmp.Or(m.Since, time.Now()))
		if err != nil {
			return err
		} else if user != "" {
			return fmt.Errorf("the volume %s cannot go to another claim, because %s: delete that first, or restore without --as", s.volume.Name, user)
		}
	}
	// A claim that is still there counts against the quota, so only without one does a trial mean anything.
	if s.namespace == nil || s.namespace.DeletionTimestamp != nil || s.old != nil || s.claim != nil || s.inTheWay != nil {
		return nil
	}
	_, err := r.bin.Client.CoreV1().PersistentVolumeClaims(r.As.Namespace).Create(ctx, r.newClaim(s.volume), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return fmt.Errorf("the claim %s would be refused: %w", r.As, err)
	}
	return nil
}

func (r *restoration) newClaim(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	n, _ := noteOf(pv)
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.As.Namespace, Name: r.As.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: pv.Name, StorageClassName: new(volumehelpers.GetPersistentVolumeClass(pv)),
			AccessModes: pv.Spec.AccessModes, VolumeMode: pv.Spec.VolumeMode, VolumeAttributesClassName: pv.Spec.VolumeAttributesClassName,
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *pv.Spec.Capacity.Storage()}},
		},
	}
	// A claim's spec cannot be changed, so the owner's manifest applies again only if this is as it was.
	asked := claim.DeepCopy()
	if len(n.AccessModes) > 0 && n.Request != nil && n.Request.Sign() > 0 {
		asked.Spec.AccessModes, asked.Spec.Resources.Requests[corev1.ResourceStorage] = n.AccessModes, *n.Request
	}
	if fits(asked, pv) {
		claim = asked
	}
	dress(claim, pv)
	return claim
}

// dress gives a claim the labels and annotations that it lacks of the deleted one's.
func dress(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	n, _ := noteOf(pv)
	for key, value := range n.Labels {
		if !metav1.HasLabel(claim.ObjectMeta, key) {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
		}
	}
	for key, value := range n.Annotations {
		if !metav1.HasAnnotation(claim.ObjectMeta, key) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
		}
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, restoredAnnotation, pv.Name)
}

func (r *restoration) create(ctx context.Context, s scene) error {
	switch {
	case s.namespace == nil:
		_, err := r.bin.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.As.Namespace}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("create the namespace %s: %w", r.As.Namespace, err)
		}
		r.Say("Created the namespace " + r.As.Namespace + ", without the labels, quotas and roles that it had.")
		return errAgain
	case s.namespace.DeletionTimestamp != nil:
		return waitError("the namespace " + r.As.Namespace + " to finish its deletion")
	}
	_, err := r.bin.Client.CoreV1().PersistentVolumeClaims(r.As.Namespace).Create(ctx, r.newClaim(s.pv), metav1.CreateOptions{FieldManager: FieldManager})
	switch {
	case noNamespace(err):
		return waitError("the namespace " + r.As.Namespace)
	case apierrors.IsForbidden(err) && len(r.approved) > 0:
		// A quota takes a moment to notice that the claim before has gone.
		return errors.Join(waitError("the claim to be admitted"), err)
	case err != nil:
		return fmt.Errorf("create the claim %s: %w", r.As, err)
	}
	return errAgain
}

// bind ends the restore. The policy goes back last: a driver reclaims a volume that it sees as Released and Delete.
func (r *restoration) bind(ctx context.Context, s scene) error {
	if s.claim.Spec.VolumeName == "" || s.claim.Annotations[restoredAnnotation] != s.pv.Name {
		return thenAgain(change(ctx, r.bin.Client.CoreV1().PersistentVolumeClaims(r.As.Namespace).Patch, s.claim, func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.VolumeName = s.pv.Name
			dress(claim, s.pv)
		}))
	}
	if s.claim.Status.Phase != corev1.ClaimBound || s.pv.Status.Phase != corev1.VolumeBound {
		return waitError("Kubernetes to bind the claim " + r.As.String())
	}
	m, _ := markOf(s.pv)
	if _, err := r.bin.changeVolume(ctx, s.pv, func(pv *corev1.PersistentVolume) {
		unmark(pv)
		noteFor(s.claim, settings{Namespace: hazard.RetentionSetting(cmp.Or(s.namespace, new(corev1.Namespace)))}).writeTo(pv)
		pv.Spec.PersistentVolumeReclaimPolicy = m.Policy
	}); err != nil {
		return err
	}
	r.begun = false
	return r.bin.forgetAfter(ctx, s.record)
}
