package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Some daemons mount whatever their parameters and credentials, as rclone does, and then fail each
// call or try it again without end. So a new FUSE volume is staged only once it has been listed.

// leastListPatience is what a listing gets after a daemon has used up its start timeout.
const leastListPatience = 10 * time.Second

var (
	errListFails = errors.New("the volume's daemon started, and cannot list the volume: check its parameters and its Secret")
	errListHangs = errors.New("the volume's daemon started, and has not listed the volume in time: check its parameters and that it can reach " +
		"its store, or for a very large top folder raise the profile's startTimeout")
)

// completeStage lists a mount that no pod has had, and undoes it if that fails. The work outlives
// its request, since a listing that kubelet has given up on has not passed.
func (n *Node) completeStage(e *entry, next record, began time.Time) error {
	b := e.backing
	timeout := cmp.Or(b.Status().StartTimeout, leastListPatience)
	err := n.list(next.Staging, max(timeout-time.Since(began), min(timeout, leastListPatience)))
	switch {
	case n.ctx.Err() != nil:
		return n.ctx.Err()
	case err == nil:
		return n.save(e, next.in(staged))
	case errors.Is(err, errListHangs):
		// The helper cannot leave until the daemon has ended, and that may be waiting for its store.
		if undo := mount.Detach(next.Staging); undo != nil {
			return fmt.Errorf("%s; and then: %w", err.Error(), undo)
		}
		b.Hurry()
	}
	undo := n.dismantle(n.ctx, e, next.Staging)
	if words := b.Status().LastWords; words != "" {
		err = fmt.Errorf("%w. It said: %s", err, words)
	}
	return refusal(err, undo)
}

// refusal tells of a stage that has failed, and of how undoing it went.
func refusal(cause, undo error) error {
	if undo != nil {
		return fmt.Errorf("%s; and then: %w", cause.Error(), undo)
	}
	return volume.Errorf(volume.Refused, "%w", cause)
}

// list does not hold a helper's own failure against the volume.
func (n *Node) list(path string, patience time.Duration) error {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	verdict := make(chan bool, 1)
	go func() {
		broken, err := mount.Broken(ctx, n.Commands.List, path)
		verdict <- broken && err == nil
	}()
	select {
	case broken := <-verdict:
		if broken {
			return errListFails
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return errListHangs
	}
}
