package node

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/kind/block"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/loop"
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

// Health is that of a volume's mount.
type Health struct {
	// Daemon is nil but for a FUSE volume. Its Device is zero if the mount is dead.
	Daemon *fuse.Status
	// Failure says why a volume of another kind does not work, or is empty.
	Failure string
}

// Health describes the mount at path, or for an empty path any mount of the volume.
func (n *Node) Health(ctx context.Context, id volume.ID, path string) (Health, error) {
	s, path, err := n.locate(ctx, id, path)
	switch {
	case err != nil:
		return Health{}, err
	case s.storage != nil:
		return Health{Failure: n.failure(ctx, id, s, path)}, nil
	case path != "" && s.at(path) != alive:
		return Health{Daemon: &fuse.Status{}}, nil
	}
	return Health{Daemon: &s.status}, nil
}

func (n *Node) failure(ctx context.Context, id volume.ID, s scene, path string) string {
	if path == "" {
		path = s.paths("", alive)[0]
	}
	if r := n.recordOf(id); r != nil && stopped(*r, s) {
		return stoppedText
	}
	if _, raw := rawDevice(s, path); raw {
		return ""
	}
	switch broken, err := ask(ctx, n, id, s, path, func(ctx context.Context, path string) (bool, error) { return mount.Broken(ctx, n.Commands.List, path) }); {
	case err != nil:
		return err.Error()
	case broken:
		return "its file system gives I/O errors"
	}
	return ""
}

const stoppedText = "its file system has met an error, and takes no more writes"

// stopped says that the kernel has made read-only what was staged for writing.
func stopped(r record, s scene) bool {
	top, _ := s.table.Top(r.Staging)
	return s.at(r.Staging) == alive && top.Stopped && !r.Restrictions.ReadOnly
}

func (n *Node) recordOf(id volume.ID) *record {
	if e := n.find(keyOf(id)); e != nil {
		r, _ := n.peek(e)
		return r
	}
	return nil
}

// rawDevice goes by the mount table first, so that it touches no file system that may hang.
func rawDevice(s scene, path string) (loop.Device, bool) {
	if top, _ := s.table.Top(path); !block.IsRaw(top) {
		return 0, false
	}
	return block.RawDevice(path)
}

// locate fails with Missing unless the volume is mounted, at path if there is one.
func (n *Node) locate(ctx context.Context, id volume.ID, path string) (scene, string, error) {
	var b *backing
	if e := n.find(keyOf(id)); e != nil {
		_, b = n.peek(e)
	}
	s, err := n.survey(ctx, &entry{key: keyOf(id), storage: n.storageOf(id)}, b)
	if err != nil || path == "" && s.mounted() {
		return s, "", err
	}
	resolved, err := n.resolve(path)
	if err == nil {
		resolved = placeIn(s, nil, resolved)
	}
	if found := s.at(resolved); err != nil || found == nothing || found == stranger {
		return scene{}, "", volume.Errorf(volume.Missing, "the volume is not mounted at %q on this node", path)
	}
	return s, resolved, nil
}

const measurePatience = 10 * time.Second

// Usage asks the file system at path. Of a raw volume, only the size is known.
func (n *Node) Usage(ctx context.Context, id volume.ID, path string) (mount.Usage, error) {
	s, path, err := n.locate(ctx, id, path)
	if err != nil {
		return mount.Usage{}, err
	}
	if s.at(path) != alive {
		return mount.Usage{}, fmt.Errorf("the volume's mount at %s is dead", path)
	}
	if device, raw := rawDevice(s, path); raw {
		size, err := device.Size()
		return mount.Usage{Bytes: mount.Amount{Total: size}}, err
	}
	return ask(ctx, n, id, s, path, func(ctx context.Context, path string) (mount.Usage, error) {
		return mount.Measure(ctx, n.Commands.Measure, path)
	})
}

// ask has a helper put a question to a volume's file system, and does not wait for it long.
func ask[Answer mount.Usage | bool](
	ctx context.Context, n *Node, id volume.ID, s scene, path string, question func(context.Context, string) (Answer, error),
) (zero Answer, err error) {
	// A helper that hangs keeps its mount busy, and kubelet asks until the target is gone.
	if r := n.recordOf(id); r != nil && s.at(r.Staging) == alive {
		path = r.Staging
	}
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	// One at a time, so that a file system that hangs does not collect helpers.
	e, leave := n.enter(keyOf(id), s.storage)
	var answer Answer
	done := make(chan error, 1)
	select {
	case e.measuring <- struct{}{}:
		go func() {
			defer leave()
			var err error
			answer, err = question(ctx, path)
			<-e.measuring
			done <- err
		}()
	case <-ctx.Done():
		leave()
	}
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return answer, err
		}
	case <-ctx.Done():
	}
	return zero, fmt.Errorf("the volume's file system does not answer: %w", ctx.Err())
}
