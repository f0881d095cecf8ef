package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// Publish binds a staged volume to a pod's path.
func (n *Node) Publish(ctx context.Context, spec Spec, path string, want Publication) error {
	e, unlock, err := n.lockAt(ctx, spec.ID, &spec.Staging, &path)
	if err != nil {
		return err
	}
	defer unlock()
	if path == spec.Staging || path == kind.Below(spec.Staging) {
		return volume.Errorf(volume.Invalid, "the target is the staging path")
	}
	if spec.Staging, err = n.place(e, spec.Staging); err != nil {
		return err
	}
	s, err := n.requireStaged(ctx, e, spec)
	if err != nil {
		return err
	}
	before := record{Spec: spec, Phase: staged, Boot: n.boot}
	if e.record != nil && !e.record.recalled() {
		before = *e.record
	}
	if err := s.admit(before, path, want.Target); err != nil {
		return err
	}
	if before.Raw != spec.Raw {
		return volume.Errorf(volume.Refused, "the volume is staged with another volumeMode")
	}
	found := s.at(path)
	if found == nothing {
		return n.publishAnew(ctx, e, s, before, spec, path, want)
	}
	want.View = before.Targets[path].View
	if err := n.save(e, before.with(path, want.Target)); err != nil {
		return err
	}
	if found == dead {
		return mount.Replace(spec.Staging, path, want.Restrictions)
	}
	return n.limit(s, spec, want.Pod, false)
}

// publishAnew makes a target at which nothing is mounted.
func (n *Node) publishAnew(ctx context.Context, e *entry, s scene, before record, spec Spec, path string, want Publication) (err error) {
	var pod fsgroup.Pod
	if want.Pod != (Pod{}) {
		if pod, err = n.Cluster.Confirm(ctx, want.Pod); err != nil {
			return err
		}
	}
	tree, view, err := n.prepare(ctx, e, s, before, spec, want, pod)
	if err != nil {
		return err
	}
	defer tree.Close()
	want.View = view
	if err := n.save(e, before.with(path, want.Target)); err != nil {
		return err
	}
	crash.At(pointPublishRecorded)
	if err = makeTarget(path, spec.Raw); err == nil {
		if err = tree.Attach(path, want.Restrictions); err != nil {
			_ = removeTarget(path) // Unpublishing tries again.
		}
	}
	if err != nil {
		n.note(e, before.without(path))
		return err
	}
	crash.At(pointPublishMounted)
	n.watchSize(e, true)
	return nil
}

// makeTarget makes what a mount can be put on: a file for a device, and otherwise a folder.
func makeTarget(path string, raw bool) (err error) {
	if raw {
		err = unix.Mknod(path, unix.S_IFREG|0o640, 0)
	} else {
		err = unix.Mkdir(path, 0o750)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("make the target %s: %w", path, err)
	}
	return nil
}

// removeTarget removes only what is empty.
func removeTarget(path string) error {
	var stat unix.Stat_t
	err := unix.Rmdir(path)
	if errors.Is(err, unix.ENOTDIR) && unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		if err = unix.ENOTEMPTY; stat.Size == 0 {
			err = unix.Unlink(path)
		}
	}
	switch {
	case errors.Is(err, unix.ENOTEMPTY):
		return volume.Errorf(volume.Refused, "%s is unmounted, but holds files that are on the node's own disk: move them away", path)
	case err != nil && !errors.Is(err, unix.ENOENT):
		return fmt.Errorf("remove the target %s: %w", path, err)
	}
	return nil
}

// requireStaged fails unless the volume's live mount is at its staging path. Binding the bare
// folder would give the pod the node's own disk, and lose whatever it wrote.
func (n *Node) requireStaged(ctx context.Context, e *entry, spec Spec) (scene, error) {
	s, err := n.survey(ctx, e, e.backing)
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
	case found == nothing && n.isWithdrawn(e.key) && !s.mounted():
	case found == nothing:
		return scene{}, volume.Errorf(volume.Refused, "nothing is mounted at the volume's staging path, %s: "+
			"delete the pods that use it on this node, and kubelet stages it again", spec.Staging)
	case !spec.staysDead():
		return scene{}, volume.Errorf(volume.Refused, "the volume's mount is dead, and the node has no record to make it again from: "+
			"delete the pods that use it on this node")
	case len(s.paths(spec.Staging, dead)) > 0:
		return scene{}, errDeadForGood
	}
	// The last pod has left, and this one came before kubelet could unstage, or after the node had.
	if _, err := n.adopt(ctx, e, spec); err != nil {
		return scene{}, err
	}
	if err := n.stageAnew(ctx, e, record{Spec: spec, Phase: staging, Boot: n.boot}, fuse.Secret{}); err != nil {
		return scene{}, err
	}
	n.takeWithdrawn(e.key)
	return n.observe(e, e.backing)
}

// admit says why a target may not be made, or is not the one that is there.
func (s scene) admit(r record, path string, target Target) error {
	top, mounted := s.table.Top(path)
	old, recorded := r.Targets[path]
	switch {
	case s.at(path) == stranger:
		return errStranger(path)
	case mounted && (recorded && (old.Restrictions != target.Restrictions || old.SubDir != target.SubDir) || target.Restrictions.ReadOnly && !top.ReadOnly):
		return volume.Errorf(volume.Conflict, "the volume is published at %s with other options", path)
	case mounted:
		return nil
	}
	others := s.targets(r.Staging)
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
	crash.At(pointUnpublishUnmounted)
	if err := n.requireCopiesIdle(e, path); err != nil {
		return err
	}
	if e.record != nil {
		n.note(e, e.record.without(path))
	}
	return removeTarget(path)
}
