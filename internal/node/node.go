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
// Only a FUSE volume can be severed. The other kinds have storage that the kernel serves, and that
// the node holds: a place in a pool's records, a loop device, room on its disk.
//
// The invariants:
//
//   - An intent is in the journal before its mount is made.
//   - Only a mount that the kernel shows to be the volume's is unmounted, and only because kubelet asks,
//     because it is dead and a record says what belongs there, or because no pod has it and a live
//     read shows that it is being detached. A missing record permits nothing.
//   - Storage is held before it is mounted, and released only when nothing can write to it.
//   - A target is bound only to a staging path that has the volume's live mount on top.
//   - A volume's daemon is not ended while a live mount of it is left.
//   - Each volume has its own lock, and no other volume waits for a daemon or a pool that hangs.
//     This process never uses a FUSE volume's mount.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/kind/pooled"
	"github.com/belay-storage/belay/internal/kind/scratch"
	"github.com/belay-storage/belay/internal/linux/cgroup"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// Config describes a node.
type Config struct {
	// Name is the node's in its cluster.
	Name string
	// KubeletDir holds every path that may be staged or published.
	KubeletDir string
	StateDir   volume.StateDir
	// ProcDir and CgroupDir show the processes and the cgroups of the whole node.
	ProcDir, CgroupDir string
	Pools              pool.Set
	Commands           Commands
	Log                *slog.Logger
	Cluster            Cluster
	// Unkept makes the file system of a testbed volume that asks not to be kept. That calls changed when its Status has.
	Unkept func(changed func()) Filesystem
}

// Cluster is what a node asks of its cluster, and tells it. Each answer comes from a live read.
type Cluster interface {
	// Notify must not block.
	Notify(Event)
	// Confirm fails unless the pod belongs on this node.
	Confirm(context.Context, Pod) (fsgroup.Pod, error)
	// Unfenced fails while this node is attested to be off.
	Unfenced(context.Context) error
	// Attached is false once the volume is detached from this node, or is to be.
	Attached(context.Context, volume.ID) (bool, error)
	// ExpectsMountPod is false once no mount pod of the volume is to start on this node.
	ExpectsMountPod(context.Context, volume.Key) (bool, error)
	Identity(context.Context) (volume.Cluster, error)
}

// Commands are the command lines with which this program does its side jobs.
type Commands struct {
	// StandBy runs inpod.RunStandBy, Measure mount.WriteUsage, List mount.WriteBroken and Denied mount.WriteDenied.
	StandBy, Measure, List, Denied []string
}

// Node holds the volumes of this machine.
type Node struct {
	Config
	boot    string
	journal *journal
	pools   *pooled.Pools
	scratch *scratch.Store
	limiter *cgroup.Limiter
	// ctx ends when the node shuts down.
	ctx  context.Context
	stop context.CancelFunc
	// recovering counts the volumes whose mounts may yet come back from their pods.
	recovering atomic.Int64

	// mu protects the maps, and the fields of entries that say so.
	mu      sync.Mutex
	entries map[volume.Key]*entry
	// withdrawn has the volumes that were unstaged without kubelet, which may take them to be staged.
	withdrawn map[volume.Key]bool
}

// Filesystem is what a FUSE volume's mounts are mounts of.
type Filesystem interface {
	// Recover returns once Status knows whether the last plugin's mount is alive.
	Recover(ctx context.Context) error
	AwaitDaemon(ctx context.Context, delivery bool) error
	Claim(ctx context.Context, attachment string) (fuse.Leftovers, error)
	Mount(site fuse.Site, secret fuse.Secret) error
	Status() fuse.Status
	AtRisk() string
	TakeLoss() string
	// Hurry comes before End for a mount that no pod has had, and whose daemon must not be waited for.
	Hurry()
	End(ctx context.Context) (fuse.Leftovers, error)
	AwaitCovered(ctx context.Context) bool
	Close()
}

// entry is a volume that has a record, a file system, or a call at work on it.
type entry struct {
	key volume.Key
	// storage is nil for a FUSE volume, and backing for any other.
	storage storage
	// turn holds a token while the volume is locked.
	turn chan struct{}
	// measuring holds a token while a helper is asking the file system for its usage.
	measuring chan struct{}

	// The node's mu protects the fields below. To change the last two takes the turn as well,
	// so whoever has the turn may read them.
	users int
	// wakeWatch is nil unless a sizeWatch has begun.
	wakeWatch chan struct{}
	// record is nil if the journal has none. What it points to never changes.
	record  *record
	backing *backing
}

// backing is a volume's file system, and the goroutine that tends it.
type backing struct {
	Filesystem
	kept bool
	// recovered is closed once Recover has returned.
	recovered chan struct{}
	// changed has a token if the Status may have changed.
	changed chan struct{}
	stop    context.CancelFunc
}

// lockPatience is how long a call waits for another. Most overlaps are shorter than kubelet's back-off.
const lockPatience = 5 * time.Second

// lock returns a FUSE volume's entry, and the function that unlocks it.
func (n *Node) lock(ctx context.Context, key volume.Key) (*entry, func(), error) {
	return n.lockEntry(ctx, key, nil)
}

// enter returns a volume's entry, which stays the volume's until leave.
func (n *Node) enter(key volume.Key, storage storage) (e *entry, leave func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e = n.entries[key]
	if e == nil {
		e = &entry{key: key, storage: storage, turn: make(chan struct{}, 1), measuring: make(chan struct{}, 1)}
		n.entries[key] = e
	}
	e.users++
	return e, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if e.users--; e.users == 0 && e.record == nil && e.backing == nil {
			delete(n.entries, key)
		}
	}
}

func (n *Node) lockEntry(ctx context.Context, key volume.Key, storage storage) (*entry, func(), error) {
	e, leave := n.enter(key, storage)
	select {
	case e.turn <- struct{}{}:
		return e, func() { <-e.turn; leave() }, nil
	case <-ctx.Done():
	case <-time.After(lockPatience):
	}
	leave()
	return nil, nil, volume.Errorf(volume.Busy, "another operation on the volume is under way")
}

// lockAt is lock for a volume of any kind. It first resolves the call's paths, in place.
func (n *Node) lockAt(ctx context.Context, id volume.ID, paths ...*string) (*entry, func(), error) {
	for _, path := range paths {
		resolved, err := n.resolve(*path)
		if err != nil {
			return nil, nil, err
		}
		*path = resolved
	}
	return n.lockEntry(ctx, keyOf(id), n.storageOf(id))
}

// open gives a locked entry a file system, and starts to tend it.
func (n *Node) open(e *entry, recovery volume.Recovery) error {
	b := &backing{kept: isKept(recovery), recovered: make(chan struct{}), changed: make(chan struct{}, 1)}
	if b.kept {
		kept, err := fuse.Keep(inpod.HolderConfig{
			Folder: n.StateDir.Folder(e.key), Log: n.Log.With("key", e.key), Changed: b.wake,
			StandBy: n.Commands.StandBy, SpareDir: n.StateDir.Spare(),
		})
		if err != nil {
			return err
		}
		b.Filesystem = kept
	} else {
		b.Filesystem = n.Unkept(b.wake)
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

// find returns nil for a volume that has no entry.
func (n *Node) find(key volume.Key) *entry {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.entries[key]
}

func (n *Node) snapshot() []*entry {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.entries))
}
