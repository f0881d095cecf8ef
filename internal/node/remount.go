package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// severed says that a staged volume has mounts, and that all are dead.
func severed(r record, s scene) bool {
	return r.Phase == staged && len(s.paths("", dead)) > 0 && len(s.paths("", alive)) == 0
}

// needsRemount says whether the node should mount a volume again of its own accord. After a
// restart of the machine it never does: the volume may be another node's by now.
func needsRemount(r record, s scene, boot string) bool {
	return !r.staysDead() && r.Boot == boot && (severed(r, s) || r.Phase == remounting)
}

// tend reports on a volume's file system and replaces it when it is lost, until ctx ends.
func (n *Node) tend(ctx context.Context, e *entry, b *backing) {
	for err := b.Recover(ctx); err != nil && ctx.Err() == nil; err = b.Recover(ctx) {
		n.Log.Error("cannot tell whether a volume's mount is alive", "key", e.key, "error", err)
		pause(ctx, firstRemountDelay)
	}
	if ctx.Err() != nil {
		return
	}
	close(b.recovered)
	var seen fuse.Status
	var mourned bool
	for delay := time.Duration(0); ; {
		r, _ := n.peek(e)
		status := b.Status()
		n.reportChanges(e, seen, status)
		n.reportLoss(e, b)
		seen = status
		var err error
		if status.Device == 0 || r != nil && r.Phase == remounting {
			err = n.repair(ctx, e, b, &mourned)
		} else {
			mourned = false
		}
		if err != nil && ctx.Err() == nil {
			delay = min(max(2*delay, firstRemountDelay), lastRemountDelay)
			pause(ctx, delay)
			continue
		}
		delay = 0
		select {
		case <-b.changed:
		case <-ctx.Done():
			return
		}
	}
}

const firstRemountDelay, lastRemountDelay = time.Second, 30 * time.Second

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// repair makes one attempt at a remount, if one is due. It says once that the mount is severed.
func (n *Node) repair(ctx context.Context, e *entry, b *backing, mourned *bool) error {
	var due *record
	err := n.whileBacked(ctx, e, b, func(s scene) error {
		switch r := e.record; {
		case r == nil && !s.mounted() && s.status.Device == 0:
			n.closeBacking(e)
		case r == nil:
		default:
			if severed(*r, s) && !*mourned {
				*mourned = true
				n.reportSevered(e, b.AtRisk())
			}
			if needsRemount(*r, s, n.boot) {
				due = r
			}
		}
		return nil
	})
	if due == nil {
		return err
	}
	// The wait for a new mount pod may be long, and pods must be free to leave meanwhile.
	if b.Status().Device == 0 {
		if err := b.AwaitDaemon(ctx, due.Secret != ""); err != nil {
			return err
		}
	}
	return n.whileBacked(ctx, e, b, func(s scene) error {
		if e.record == nil || !needsRemount(*e.record, s, n.boot) {
			return nil
		}
		n.note(e, e.record.in(remounting))
		err := n.remount(ctx, e, nil)
		if err != nil && ctx.Err() == nil {
			n.reportRemountFailure(e, err)
		}
		return err
	})
}

// whileBacked locks a volume and acts on it, unless it has lost the given file system by then.
func (n *Node) whileBacked(ctx context.Context, e *entry, b *backing, act func(scene) error) error {
	locked, unlock, err := n.lock(ctx, e.key)
	if err != nil {
		return err
	}
	defer unlock()
	if locked.backing != b || ctx.Err() != nil {
		return nil
	}
	s, err := n.observe(e, b)
	if err != nil {
		return err
	}
	return act(s)
}

// remount gives a severed volume a new file system, at its staging path and at its targets.
// A running container keeps the mount that it started with.
func (n *Node) remount(ctx context.Context, e *entry, secret fuse.Secret) error {
	next := *e.record
	s, err := n.observe(e, e.backing)
	if err == nil && s.at(next.Staging) != alive {
		if len(s.paths(next.Staging, alive)) > 0 {
			return errors.New("the staging path was unmounted while the volume is in use")
		}
		if err = n.mount(ctx, e, secret); err == nil {
			s, err = n.observe(e, e.backing)
		}
	}
	if err != nil {
		return err
	}
	if s.at(next.Staging) != alive {
		return errors.New("the new mount died at once")
	}
	for path, target := range next.Targets {
		failure := s.rebind(next.Staging, path, target)
		if errors.Is(failure, unix.ENOENT) {
			next, failure = next.without(path), nil
		}
		err = errors.Join(err, failure)
	}
	// Kubelet would never start a container over one of these, and makes it anew if it is gone.
	for _, path := range slices.DeleteFunc(s.paths("", dead), func(path string) bool { return !kind.IsSubPath(path) }) {
		if s.at(path) == dead {
			err = errors.Join(err, mount.Detach(path))
		}
	}
	if err != nil {
		return err
	}
	n.note(e, next.in(staged))
	n.reportRemounted(e)
	return nil
}

func (s scene) rebind(source, path string, target Target) error {
	switch s.at(path) {
	case nothing:
		return mount.Bind(source, path, target.Restrictions)
	case dead:
		return mount.Replace(source, path, target.Restrictions)
	default:
		return nil
	}
}
