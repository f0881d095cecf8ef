package node

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Nothing here takes a volume's lock.

// Status describes a staged volume.
type Status struct {
	// Name is the PersistentVolume's, or the key of a volume that has no record.
	Name string
	fuse.Status
}

// Statuses describes every volume that is staged or ending.
func (n *Node) Statuses() []Status {
	var all []Status
	for _, e := range n.snapshot() {
		r, b := n.peek(e)
		if b == nil || r != nil && r.Phase == staging {
			continue
		}
		status := Status{Name: string(e.key), Status: b.Status()}
		if r != nil {
			status.Name = r.Name
		}
		all = append(all, status)
	}
	return all
}

// Health returns the status of a volume's file system. Its Device is zero if the mount at path,
// or for an empty path every mount, is dead.
func (n *Node) Health(ctx context.Context, id volume.ID, path string) (fuse.Status, error) {
	s, path, err := n.locate(ctx, id, path)
	if path != "" && s.at(path) != alive {
		return fuse.Status{}, err
	}
	return s.status, err
}

// locate fails with Missing unless the volume is mounted, at path if there is one.
func (n *Node) locate(ctx context.Context, id volume.ID, path string) (scene, string, error) {
	var b *backing
	if e := n.find(id.Key()); e != nil {
		_, b = n.peek(e)
	}
	s, err := n.survey(ctx, id.Key(), b)
	if err != nil || path == "" && s.mounted() {
		return s, "", err
	}
	resolved, err := n.resolve(path)
	if found := s.at(resolved); err != nil || found == nothing || found == stranger {
		return scene{}, "", volume.Errorf(volume.Missing, "the volume is not mounted at %q on this node", path)
	}
	return s, resolved, nil
}

const measurePatience = 10 * time.Second

// Usage asks the file system at path.
func (n *Node) Usage(ctx context.Context, id volume.ID, path string) (mount.Usage, error) {
	s, path, err := n.locate(ctx, id, path)
	if err != nil {
		return mount.Usage{}, err
	}
	e := n.find(id.Key())
	if e == nil || s.at(path) != alive {
		return mount.Usage{}, fmt.Errorf("the volume's mount at %s is dead", path)
	}
	// A helper that hangs keeps its mount busy, and kubelet asks until the target is gone.
	if r, _ := n.peek(e); r != nil && s.at(r.Staging) == alive {
		path = r.Staging
	}
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	// One at a time, so that a daemon that hangs does not collect helpers.
	var usage mount.Usage
	done := make(chan error, 1)
	select {
	case e.measuring <- struct{}{}:
		go func() {
			var err error
			usage, err = mount.Measure(ctx, n.Commands.Measure, path)
			<-e.measuring
			done <- err
		}()
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return usage, err
	case <-ctx.Done():
		return mount.Usage{}, fmt.Errorf("the volume's daemon does not answer: %w", ctx.Err())
	}
}
