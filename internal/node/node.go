// Package node stages and publishes volumes on one machine.
//
// The mount table says what is mounted, and a volume's file system says which of those mounts
// is alive. The journal says only what was meant: where the volume belongs, for which pods, and
// how far a change had come. A volume goes through these phases:
//
//	staging ─▶ staged ─▶ unstaging
//	            ▲  │ the mount is severed
//	            │  ▼
//	          remounting
//
// The invariants:
//
//   - An intent is in the journal before its mount is made.
//   - Only a mount whose source names the volume is unmounted, and only because kubelet asks or
//     because it is dead and a record says what belongs there. A missing record permits nothing.
//   - A target is bound only to a staging path that has the volume's live mount on top.
//   - A volume's daemon is not ended while a live mount of it is left.
//   - Each volume has its own lock, and this process never uses a mount.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/internal/keep/split"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/volume"
)

// Config describes a node.
type Config struct {
	// KubeletDir holds every path that may be staged or published.
	KubeletDir string
	StateDir   volume.StateDir
	Commands   Commands
	Log        *slog.Logger
	// Notify must not block.
	Notify func(Event)
	// Confirm fails unless a live read shows that the pod belongs on this node.
	Confirm func(context.Context, Pod) error
}

// Commands are the command lines with which this program does its side jobs.
type Commands struct {
	// StandBy runs split.RunStandBy, Dummyfs the dummy daemon, Measure mount.WriteUsage
	// and List mount.WriteBroken.
	StandBy, Dummyfs, Measure, List []string
}

// Node holds the volumes of this machine.
type Node struct {
	Config
	boot    string
	journal *journal
	// ctx ends when the node shuts down.
	ctx  context.Context
	stop context.CancelFunc
	// recovering counts the volumes whose mounts may yet come back from their pods.
	recovering atomic.Int64

	// mu protects the map, and the fields of its entries that say so.
	mu      sync.Mutex
	entries map[volume.Key]*entry
}

// filesystem is what a volume's mounts are mounts of.
type filesystem interface {
	// Recover returns once Status knows whether the last plugin's mount is alive.
	Recover(ctx context.Context) error
	AwaitDaemon(ctx context.Context, delivery bool) error
	Claim(ctx context.Context, attachment string) (fuse.Leftovers, error)
	Mount(site fuse.Site, secret fuse.Secret) error
	Status() fuse.Status
	AtRisk() string
	TakeLoss() string
	End(ctx context.Context) (fuse.Leftovers, error)
	AwaitCovered(ctx context.Context) bool
	Close()
}

// entry is a volume that has a record, a file system, or a call at work on it.
type entry struct {
	key volume.Key
	// turn holds a token while the volume is locked.
	turn chan struct{}
	// measuring holds a token while a helper is asking the file system for its usage.
	measuring chan struct{}

	// The node's mu protects the fields below. To change the last two takes the turn as well,
	// so whoever has the turn may read them.
	users int
	// record is nil if the journal has none. What it points to never changes.
	record  *record
	backing *backing
}

// backing is a volume's file system, and the goroutine that tends it.
type backing struct {
	filesystem
	kept bool
	// recovered is closed once Recover has returned.
	recovered chan struct{}
	// changed has a token if the Status may have changed.
	changed chan struct{}
	stop    context.CancelFunc
}

// lockPatience is how long a call waits for another. Most overlaps are shorter than kubelet's back-off.
const lockPatience = 5 * time.Second

// lock returns a volume's entry, and the function that unlocks it.
func (n *Node) lock(ctx context.Context, key volume.Key) (*entry, func(), error) {
	n.mu.Lock()
	e := n.entries[key]
	if e == nil {
		e = &entry{key: key, turn: make(chan struct{}, 1), measuring: make(chan struct{}, 1)}
		n.entries[key] = e
	}
	e.users++
	n.mu.Unlock()
	leave := func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if e.users--; e.users == 0 && e.record == nil && e.backing == nil {
			delete(n.entries, key)
		}
	}
	select {
	case e.turn <- struct{}{}:
		return e, func() { <-e.turn; leave() }, nil
	case <-ctx.Done():
	case <-time.After(lockPatience):
	}
	leave()
	return nil, nil, volume.Errorf(volume.Busy, "another operation on the volume is under way")
}

// lockAt is lock for a call of kubelet's. It first resolves the call's paths, in place.
func (n *Node) lockAt(ctx context.Context, id volume.ID, paths ...*string) (*entry, func(), error) {
	for _, path := range paths {
		resolved, err := n.resolve(*path)
		if err != nil {
			return nil, nil, err
		}
		*path = resolved
	}
	return n.lock(ctx, id.Key())
}

// open gives a locked entry a file system, and starts to tend it.
func (n *Node) open(e *entry, recovery volume.Recovery) error {
	b := &backing{kept: recovery == volume.Survive, recovered: make(chan struct{}), changed: make(chan struct{}, 1)}
	if b.kept {
		kept, err := fuse.Keep(split.HolderConfig{
			Folder: n.StateDir.Folder(e.key), Log: n.Log.With("key", e.key), StandBy: n.Commands.StandBy, Changed: b.wake,
		})
		if err != nil {
			return err
		}
		b.filesystem = kept
	} else {
		b.filesystem = &fuse.Child{Command: n.Commands.Dummyfs, Changed: b.wake}
	}
	var ctx context.Context
	ctx, b.stop = context.WithCancel(n.ctx)
	n.mu.Lock()
	e.backing = b
	n.mu.Unlock()
	go n.tend(ctx, e, b)
	return nil
}

func (b *backing) wake() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// closeBacking lets go of a locked entry's file system.
func (n *Node) closeBacking(e *entry) {
	if b := e.backing; b != nil {
		n.mu.Lock()
		e.backing = nil
		n.mu.Unlock()
		b.stop()
		b.Close()
	}
}

// save puts an intent in the journal. After an error the entry is as it was.
func (n *Node) save(e *entry, next record) error {
	if err := n.journal.put(e.key, next); err != nil {
		return err
	}
	n.remember(e, &next)
	return nil
}

// note is save for what has been undone. A full disk must not keep a pod from ending, and a
// record that says too much leads to no harm.
func (n *Node) note(e *entry, next record) {
	if err := n.save(e, next); err != nil {
		n.Log.Warn("the journal is behind", "volume", next.Name, "error", err)
		n.remember(e, &next)
	}
}

// forget drops all that the node knows of a locked volume.
func (n *Node) forget(e *entry) {
	n.closeBacking(e)
	if e.record == nil {
		return
	}
	if err := n.journal.remove(e.key); err != nil {
		n.Log.Warn("the journal is behind", "volume", e.record.Name, "error", err)
	}
	n.remember(e, nil)
}

func (n *Node) remember(e *entry, now *record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e.record = now
}

// peek returns an entry's parts to a caller that does not have its lock.
func (n *Node) peek(e *entry) (*record, *backing) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return e.record, e.backing
}

// resolve returns a path as the mount table would show it, if it is one of kubelet's.
func (n *Node) resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", volume.Errorf(volume.Invalid, "the path %q is not absolute", path)
	}
	resolved, err := fusemount.Canonical(path)
	if err != nil {
		return "", fmt.Errorf("resolve %s: %w", path, err)
	}
	if !strings.HasPrefix(resolved, n.KubeletDir+"/") {
		return "", volume.Errorf(volume.Invalid, "%s lies outside kubelet's folder, %s: if kubelet uses another, set the chart's kubeletDir", resolved, n.KubeletDir)
	}
	return resolved, nil
}
