package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// patience is how long one call waits for a mount pod or for uploads. Kubelet gives it two minutes.
const patience = 100 * time.Second

// Stage mounts a volume at its staging path.
func (n *Node) Stage(ctx context.Context, spec Spec, secret fuse.Secret) error {
	e, unlock, err := n.lockAt(ctx, spec.ID, &spec.Staging)
	if err != nil {
		return err
	}
	defer unlock()
	path := spec.Staging
	if spec.Staging, err = n.makePlace(e, path); err != nil {
		return err
	}
	if err = n.stage(ctx, e, spec, secret); err != nil && e.record == nil {
		_ = removePlace(spec.Staging, path) // It stays if the volume is mounted there.
	}
	return err
}

func (n *Node) stage(ctx context.Context, e *entry, spec Spec, secret fuse.Secret) error {
	n.takeWithdrawn(e.key)
	s, err := n.adopt(ctx, e, spec)
	if err != nil {
		return err
	}
	next := record{Spec: spec, Phase: staging, Boot: n.boot}
	// Mounts do not outlive the machine, and neither does the right of their pods to be here.
	if e.record != nil && s.mounted() {
		next.Targets = e.record.Targets
	}
	elsewhere := s.paths(spec.Staging, alive)
	switch found := s.at(spec.Staging); {
	case found == stranger:
		return errStranger(spec.Staging)
	case found == alive && e.storage == nil && e.record != nil && e.record.Phase == staging && len(elsewhere) == 0:
		return n.completeStage(e, next, time.Now())
	case found == alive && (e.record == nil || e.record.Phase != remounting):
		// A grant is recorded only once it has held, since it says in whose name to release.
		if e.storage != nil && (e.record == nil || e.record.Grant != spec.Grant) {
			if _, err := e.storage.Hold(ctx, spec.Terms); err != nil {
				return err
			}
		}
		return n.save(e, next.in(staged))
	case found != alive && len(elsewhere) > 0:
		return volume.Errorf(volume.Refused, "the volume is not at its staging path, but is in use at %s: "+
			"delete the pods that use it on this node", report.Enumerate(elsewhere))
	case len(s.paths(spec.Staging, dead, alive)) == 0:
		return n.stageAnew(ctx, e, next, secret)
	case spec.staysDead():
		return errDeadForGood
	}
	if err := n.save(e, next.in(remounting)); err != nil {
		return err
	}
	return n.remount(ctx, e, secret)
}

// adopt gives a locked entry the file system that kubelet describes, and looks at the volume.
func (n *Node) adopt(ctx context.Context, e *entry, spec Spec) (scene, error) {
	s, err := n.survey(ctx, e, e.backing)
	if err != nil {
		return scene{}, err
	}
	if old := e.record; old != nil && !old.recalled() && s.mounted() &&
		(old.Staging != spec.Staging || old.Restrictions != spec.Restrictions || old.Recovery != spec.Recovery || old.Raw != spec.Raw) {
		return scene{}, volume.Errorf(volume.Conflict, "the volume is staged at %s with other options, which hold until its pods have left this node", old.Staging)
	}
	if e.backing != nil && e.backing.kept != isKept(spec.Recovery) {
		if s.status.Device != 0 {
			return scene{}, volume.Errorf(volume.Conflict, "the volume is staged with another recovery mode, which holds until its pods have left this node")
		}
		n.closeBacking(e)
	}
	if e.backing != nil || e.storage != nil {
		return s, nil
	}
	if err := n.open(e, spec.Recovery); err != nil {
		return scene{}, err
	}
	return n.adopt(ctx, e, spec)
}

// stageAnew mounts a volume that no pod has. If that fails, it leaves nothing.
func (n *Node) stageAnew(ctx context.Context, e *entry, next record, secret fuse.Secret) error {
	if e.storage != nil {
		return n.stageStorage(e, next)
	}
	if err := n.save(e, next); err != nil {
		return err
	}
	crash.At(pointStageRecorded)
	began := time.Now()
	if err := n.mount(ctx, e, secret); err != nil {
		return refusal(err, n.dismantle(ctx, e, next.Staging))
	}
	crash.At(pointStageMounted)
	return n.completeStage(e, next, began)
}

// mount puts a new file system at the staging path of a volume that has no live mount.
// A nil secret stands for the one that the controller delivers.
func (n *Node) mount(ctx context.Context, e *entry, secret fuse.Secret) error {
	spec := e.record.Spec
	if e.backing.Status().Device != 0 {
		if err := n.end(ctx, e); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := e.backing.AwaitDaemon(ctx, secret == nil && spec.Secret != ""); err != nil {
		return err
	}
	aside, err := e.backing.Claim(ctx, spec.Attachment)
	n.reportSetAside(e, aside)
	if err := errors.Join(err, n.clear(e, spec.Staging)); err != nil {
		return err
	}
	crash.At(pointStageClaimed)
	if err := e.backing.Mount(fuse.Site{Key: e.key, Path: spec.Staging, Restrictions: spec.Restrictions}, secret); err != nil {
		return errors.Join(fmt.Errorf("the volume's daemon did not start: %w", err), n.clear(e, spec.Staging))
	}
	return nil
}

// Unstage unmounts a volume, and returns once all that was written is stored and nothing more can be.
func (n *Node) Unstage(ctx context.Context, id volume.ID, path string) error {
	e, unlock, err := n.lockAt(ctx, id, &path)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := n.survey(ctx, e, e.backing)
	if err != nil {
		return err
	}
	place := placeIn(s, e.record, path)
	if err := n.unstage(ctx, e, s, place); err != nil {
		return err
	}
	return removePlace(place, path)
}

func (n *Node) unstage(ctx context.Context, e *entry, s scene, path string) error {
	switch users := s.paths(path, alive); {
	case s.at(path) == stranger:
		return errStranger(path)
	case e.record != nil && !e.record.recalled() && e.record.Staging != path && s.at(path) == nothing:
		return nil
	case len(users) > 0:
		return volume.Errorf(volume.Refused, "the volume is still mounted at %s, and stays staged", report.Enumerate(users))
	case e.record != nil:
		n.note(e, e.record.in(unstaging))
	}
	crash.At(pointUnstageRecorded)
	n.takeWithdrawn(e.key)
	return n.dismantle(ctx, e, path)
}

// dismantle undoes the stage of a locked volume that has no other live mount.
func (n *Node) dismantle(ctx context.Context, e *entry, path string) error {
	var err error
	if e.storage == nil {
		err = n.dismantleFUSE(ctx, e, path)
	} else if err = n.release(e, path); err == nil {
		err = e.storage.Discard()
	}
	if err == nil {
		n.forget(e)
	}
	return err
}

func (n *Node) dismantleFUSE(ctx context.Context, e *entry, path string) error {
	if err := n.clear(e, path); err != nil {
		return err
	}
	crash.At(pointUnstageUnmounted)
	if e.backing != nil {
		if err := n.end(ctx, e); err != nil {
			return err
		}
	}
	crash.At(pointUnstageReleased)
	return nil
}

func (n *Node) end(ctx context.Context, e *entry) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	left, err := e.backing.End(ctx)
	n.reportLoss(e, e.backing)
	n.reportUnchecked(e, e.backing.Status().Unchecked)
	n.reportKept(e, left)
	return err
}
