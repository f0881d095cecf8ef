package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// Publish binds a staged volume to a pod's path.
func (n *Node) Publish(ctx context.Context, spec Spec, path string, target Target) error {
	e, unlock, err := n.lockAt(ctx, spec.ID, &spec.Staging, &path)
	if err != nil {
		return err
	}
	defer unlock()
	if path == spec.Staging {
		return volume.Errorf(volume.Invalid, "the target is the staging path")
	}
	s, err := n.requireStaged(ctx, e, spec)
	if err != nil {
		return err
	}
	before := record{Spec: spec, Phase: staged, Boot: n.boot}
	if e.record != nil {
		before = *e.record
	}
	if err := s.admit(before, path, target); err != nil {
		return err
	}
	found := s.at(path)
	if found == nothing && target.Pod != (Pod{}) {
		if err := n.Confirm(ctx, target.Pod); err != nil {
			return err
		}
	}
	if err := n.save(e, before.with(path, target)); err != nil {
		return err
	}
	switch found {
	case alive:
		return nil
	case dead:
		return mount.Replace(spec.Staging, path, target.Restrictions)
	default:
	}
	if err = unix.Mkdir(path, 0o750); err != nil && !errors.Is(err, unix.EEXIST) {
		err = fmt.Errorf("make the target %s: %w", path, err)
	} else if err = mount.Bind(spec.Staging, path, target.Restrictions); err != nil {
		_ = unix.Rmdir(path) // Unpublishing tries again.
	}
	if err != nil {
		n.note(e, before.without(path))
	}
	return err
}

// requireStaged fails unless the volume's live mount is at its staging path. Binding the bare
// folder would give the pod the node's own disk, and lose whatever it wrote.
func (n *Node) requireStaged(ctx context.Context, e *entry, spec Spec) (scene, error) {
	s, err := n.survey(ctx, e.key, e.backing)
	if err != nil {
		return scene{}, err
	}
	switch found := s.at(spec.Staging); {
	case found == alive:
		return s, nil
	case found == stranger:
		return scene{}, errStranger(spec.Staging)
	case e.record != nil && needsRemount(*e.record, s, n.boot):
		return scene{}, volume.Errorf(volume.Busy, "the volume's mount was severed, and is being made again")
	case found == nothing:
		return scene{}, volume.Errorf(volume.Refused, "nothing is mounted at the volume's staging path, %s: "+
			"delete the pods that use it on this node, and kubelet stages it again", spec.Staging)
	case spec.Recovery != volume.None:
		return scene{}, volume.Errorf(volume.Refused, "the volume's mount is dead, and the node has no record to make it again from: "+
			"delete the pods that use it on this node")
	case len(s.paths(spec.Staging, dead)) > 0:
		return scene{}, errDeadForGood
	}
	// The last pod has left, and this one came before kubelet could unstage.
	if _, err := n.adopt(ctx, e, spec); err != nil {
		return scene{}, err
	}
	if err := n.stageAnew(ctx, e, record{Spec: spec, Phase: staging, Boot: n.boot}, fuse.Secret{}); err != nil {
		return scene{}, err
	}
	return n.observe(e.key, e.backing)
}

// admit says why a target may not be made, or is not the one that is there.
func (s scene) admit(r record, path string, target Target) error {
	top, mounted := s.table.Top(path)
	old, recorded := r.Targets[path]
	switch {
	case s.at(path) == stranger:
		return errStranger(path)
	case mounted && (recorded && old.Restrictions != target.Restrictions || target.Restrictions.ReadOnly && !top.ReadOnly):
		return volume.Errorf(volume.Conflict, "the volume is published at %s with other options", path)
	case mounted:
		return nil
	}
	others := slices.DeleteFunc(s.paths(r.Staging, dead, alive), isSubPath)
	if len(others) > 0 && (target.Exclusive || slices.ContainsFunc(others, func(other string) bool { return r.Targets[other].Exclusive })) {
		return volume.Errorf(volume.Refused, "the volume allows one pod, and is published at %s", report.Enumerate(others))
	}
	return nil
}

// Unpublish removes a pod's mount of a volume, and the empty folder under it.
func (n *Node) Unpublish(ctx context.Context, id volume.ID, path string) error {
	e, unlock, err := n.lockAt(ctx, id, &path)
	if err != nil {
		return err
	}
	defer unlock()
	if e.record != nil && e.record.Staging == path {
		return volume.Errorf(volume.Invalid, "the target is the staging path")
	}
	if err := n.clear(e, path); err != nil {
		return err
	}
	if e.record != nil {
		n.note(e, e.record.without(path))
	}
	switch err := unix.Rmdir(path); {
	case errors.Is(err, unix.ENOTEMPTY):
		return volume.Errorf(volume.Refused, "%s is unmounted, but holds files that are on the node's own disk: move them away", path)
	case err != nil && !errors.Is(err, unix.ENOENT):
		return fmt.Errorf("remove the target %s: %w", path, err)
	}
	return nil
}
