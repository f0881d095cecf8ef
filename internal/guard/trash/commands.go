package trash

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/hazard"
)

const pollInterval = 100 * time.Millisecond

// waitError says what a step of a command is waiting for.
type waitError string

func (e waitError) Error() string { return "still waiting for " + string(e) }

// errAgain says that a step has written something, and that the next must read afresh.
var errAgain = errors.New("the volume keeps changing")

// mostWrites is far more than any command needs, unless something undoes them.
const mostWrites = 100

// persist repeats a step, each time from live reads, until it has nothing left to do or has got no further for too long.
func persist(ctx context.Context, patience time.Duration, step func() error) error {
	for writes, progress := 0, time.Now(); ; {
		err := step()
		if errors.Is(err, errAgain) && writes < mostWrites {
			writes, progress = writes+1, time.Now()
			continue
		}
		if _, waiting := errors.AsType[waitError](err); (!waiting && !lostRace(err)) || time.Since(progress) > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}

func thenAgain[T any](_ T, err error) error {
	if err != nil {
		return err
	}
	return errAgain
}

// place is where an entry is now. One of pv and record may be nil.
type place struct {
	pv     *corev1.PersistentVolume
	record *record
	// namesake says that another volume has taken the name of the entry's deleted one.
	namesake bool
}

func (b Bin) locate(ctx context.Context, e Entry) (place, error) {
	if e.State == Unreadable {
		return place{}, fmt.Errorf("the annotation %s of the volume %s is damaged, or from a newer Belay. The volume stays as it is", hazard.TrashAnnotation, e.Volume)
	}
	r, err := b.readRecord(ctx, recordName(e.Volume, e.claimUID))
	if err != nil {
		return place{}, err
	}
	pv, err := b.readVolume(ctx, e.Volume)
	if err != nil {
		return place{}, err
	}
	if pv == nil || (r != nil && pv.UID != r.volume.UID && claimUID(pv) != e.claimUID && !sameStorage(pv, r.volume)) {
		if r == nil {
			return place{}, fmt.Errorf("the volume %s is no longer in the trash", e.Volume)
		}
		return place{record: r, namesake: pv != nil}, nil
	}
	switch m, marked := markOf(pv); {
	case hazard.Reclaims(pv) && (released(pv) || hazard.ReleaseGranted(pv)):
		return place{}, fmt.Errorf("it is too late: the volume %s has been handed to its driver to be reclaimed", e.Volume)
	case marked && !strayed(pv, m) && m.ClaimUID == e.claimUID, claimUID(pv) == e.claimUID:
		return place{pv: pv, record: r}, nil
	}
	return place{}, fmt.Errorf("the volume %s has left the trash: see `kubectl get pv %[1]s`", e.Volume)
}

// hold makes sure that an entry is marked as this cluster's and has no expiry, and returns errAgain if that took a write.
func (b Bin) hold(ctx context.Context, p place) error {
	if p.pv == nil {
		// Reading again afterwards finds a volume that the guard has made meanwhile from the old record.
		if hazard.CancelExpiry(p.record.volume) {
			return thenAgain(0, b.save(ctx, p.record, p.record.volume))
		}
		return nil
	}
	m, marked := markOf(p.pv)
	_, expires := p.pv.Annotations[hazard.ExpiryAnnotation]
	switch {
	case !marked || strayed(p.pv, m):
		claim, err := b.readClaim(ctx, claimName(p.pv))
		if err != nil {
			return err
		}
		if claim != nil && claim.UID != claimUID(p.pv) {
			claim = nil
		}
		return thenAgain(b.put(ctx, p.pv, func(pv *corev1.PersistentVolume) { enter(pv, claim, time.Now(), hazard.RetentionForever) }))
	case m.VolumeUID != p.pv.UID:
		return thenAgain(b.changeVolume(ctx, p.pv, func(pv *corev1.PersistentVolume) {
			adopt(pv, p.record)
			hazard.CancelExpiry(pv)
		}))
	case expires:
		return thenAgain(b.changeVolume(ctx, p.pv, func(pv *corev1.PersistentVolume) { hazard.CancelExpiry(pv) }))
	}
	return b.save(ctx, p.record, p.pv)
}

// surface returns nil once an entry has a PersistentVolume that will stay, and makes one if need be.
func (b Bin) surface(ctx context.Context, p place) error {
	switch {
	case p.namesake:
		return fmt.Errorf("the PersistentVolume %s was deleted, and another volume now has its name. The data stays: remove that one first", p.record.volume.Name)
	case p.pv == nil:
		return thenAgain(0, b.revive(ctx, p.record))
	case p.pv.DeletionTimestamp != nil:
		return waitError(fmt.Sprintf("the deleted PersistentVolume %s to go, so that it can be made again; it has the finalizers %q", p.pv.Name, p.pv.Finalizers))
	}
	return nil
}

// Keep cancels an entry's expiry.
func (b Bin) Keep(ctx context.Context, e Entry, patience time.Duration) error {
	return persist(ctx, patience, func() error {
		p, err := b.locate(ctx, e)
		if err != nil {
			return err
		}
		return b.hold(ctx, p)
	})
}

// Purge hands an entry to its driver now, unless something else still needs its data.
func (b Bin) Purge(ctx context.Context, e Entry, patience time.Duration) error {
	return persist(ctx, patience, func() error {
		p, err := b.locate(ctx, e)
		if err != nil {
			return err
		}
		if err := b.checkUnused(ctx, p, e); err != nil {
			return err
		}
		if err := b.hold(ctx, p); err != nil {
			return err
		}
		if err := b.surface(ctx, p); err != nil {
			return err
		}
		if !released(p.pv) {
			return waitError("Kubernetes to release the volume " + e.Volume)
		}
		return b.reclaim(ctx, p.pv, p.record)
	})
}

func (b Bin) checkUnused(ctx context.Context, p place, e Entry) error {
	pv := p.pv
	if pv == nil {
		pv = p.record.volume
	}
	deleted := time.Now()
	if m, marked := markOf(pv); marked {
		if deleted = m.Since; m.RestoreAs != (Name{}) {
			return fmt.Errorf("the volume %s is being restored as %s, and was not purged: finish that with `belay trash restore %[1]s`", e.Volume, m.RestoreAs)
		}
	}
	user, err := b.user(ctx, e.Volume, e.Name(), deleted)
	if err != nil {
		return err
	} else if user != "" {
		return fmt.Errorf("the volume %s was not purged, because %s", e.Volume, user)
	}
	twin, err := new(census).twin(ctx, b, pv)
	if twin != "" {
		return fmt.Errorf("the volume %s was not purged, because the volume %s has the same storage", e.Volume, twin)
	}
	return err
}
