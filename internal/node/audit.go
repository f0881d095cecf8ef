package node

import (
	"cmp"
	"time"

	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// audit finds the volumes that a pool takes this node to have staged, and the journal has lost.
func (n *Node) audit(p *pool.Pool) {
	const longestDelay = 5 * time.Minute
	for delay := patrolEvery; n.ctx.Err() == nil; delay = min(2*delay, longestDelay) {
		held, err := n.pools.Held(n.ctx, p)
		for _, handle := range held {
			err = cmp.Or(err, n.recall(handle))
		}
		if err == nil {
			return
		}
		n.Log.Warn("cannot tell which volumes of a pool this node holds", "pool", p.Name, "error", err)
		pause(n.ctx, delay)
	}
}

// recall hands the patrol a volume that has no record.
func (n *Node) recall(handle volume.Handle) error {
	e, unlock, err := n.lockAt(n.ctx, handle.ID())
	if err != nil {
		return err
	}
	defer unlock()
	if e.record == nil {
		n.note(e, record{Spec: Spec{ID: handle.ID(), Name: handle.Name}, Phase: staged, Boot: n.boot})
	}
	return nil
}
