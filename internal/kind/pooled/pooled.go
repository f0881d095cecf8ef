// Package pooled stages the volumes of pools, folders and images alike, and keeps the node's side
// of their ownership: the pool says "staged" before anything is mounted, and "released" only once
// nothing on the node can write.
package pooled

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/block"
	"github.com/belay-storage/belay/internal/kind/dir"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// Pools are those of one node.
type Pools struct {
	Set                                  pool.Set
	Devices                              *block.Devices
	Node, KubeletDir, ProcDir, CgroupDir string
	Log                                  *slog.Logger
	// Unfenced fails unless a live read shows that nobody attests this node to be off.
	Unfenced func(context.Context) error
	// Cluster returns the identity of this node's cluster.
	Cluster func(context.Context) (volume.Cluster, error)

	// waiting has the volumes whose pool owes this process an answer.
	waiting sync.Map
	copies  copies
}

// Volume is a volume of a pool, as one node sees it. Only the pool knows its kind.
type Volume struct {
	pools  *Pools
	handle volume.Handle
	image  block.Image
	folder dir.Folder
}

// Key leaves the pool's name out: two handles that differ in it are of one volume.
func Key(handle volume.Handle) volume.Key {
	handle.Pool = ""
	return handle.ID().Key()
}

// Volume touches nothing.
func (p *Pools) Volume(handle volume.Handle) *Volume {
	return &Volume{
		pools: p, handle: handle, image: p.Devices.Image(Key(handle), "/volumes/"+handle.Name+"/image"),
		folder: dir.Folder{Name: handle.Name, KubeletDir: p.KubeletDir, ProcDir: p.ProcDir, CgroupDir: p.CgroupDir},
	}
}

// Owns says whether a mount is of this volume, without asking the pool.
func (v *Volume) Owns(m mount.Mount) bool { return v.folder.Owns(m) || v.image.Owns(m) }

// open gives up on a pool that hangs, and leaves it at most one thread for each volume.
func (v *Volume) open() (*pool.Volume, error) {
	const patience = 10 * time.Second
	hung := fmt.Errorf("the pool %s does not answer: check its storage on this node", v.handle.Pool)
	type answer struct {
		volume *pool.Volume
		err    error
	}
	timeout, turn := time.After(patience), make(chan struct{})
	for {
		earlier, busy := v.pools.waiting.LoadOrStore(v.handle, turn)
		if !busy {
			break
		}
		done, _ := earlier.(chan struct{})
		select {
		case <-done:
		case <-timeout:
			return nil, hung
		}
	}
	answered := make(chan answer, 1)
	go func() {
		found, err := v.pools.Set.Open(v.handle.ID())
		v.pools.waiting.Delete(v.handle)
		close(turn)
		answered <- answer{found, err}
	}()
	select {
	case a := <-answered:
		return a.volume, a.err
	case <-timeout:
		return nil, hung
	}
}

// Check says why the volume cannot be had on these terms. It changes nothing.
func (v *Volume) Check(terms kind.Terms) error {
	found, err := v.open()
	if err != nil {
		return err
	}
	switch raw := found.IsRaw(); {
	case raw && !terms.Raw:
		return volume.Errorf(volume.Refused, "the volume was made as a raw device, and staging never formats: use volumeMode Block")
	case !raw && terms.Raw:
		return volume.Errorf(volume.Refused, "the volume was made as a file system: use volumeMode Filesystem")
	}
	return nil
}

// IsFolderOnNFS says whether this is a dir volume that the node reaches by NFS.
func (v *Volume) IsFolderOnNFS() (bool, error) {
	found, err := v.open()
	if err != nil || found.Kind != volume.KindDir {
		return false, err
	}
	data, err := found.OpenData(false)
	if err != nil {
		return false, err
	}
	defer data.Close()
	return dir.OnNFS(data), nil
}

// Hold records on the pool that this node uses the volume, if it still may.
func (v *Volume) Hold(ctx context.Context, terms kind.Terms) (fsgroup.Ledger, error) {
	found, err := v.open()
	if err == nil {
		err = v.pools.Unfenced(ctx)
	}
	if err == nil {
		_, err = found.Stage(ctx, terms.Grant)
	}
	return ledger{volume: found, grant: terms.Grant}, err
}

type ledger struct {
	volume *pool.Volume
	grant  volume.Grant
}

func (l ledger) Group() (*pool.Group, error) {
	head, err := l.volume.Head()
	return head.Group, err
}

func (l ledger) Replace(ctx context.Context, old *pool.Group, next pool.Group) error {
	return l.volume.ReplaceGroup(ctx, l.grant, old, next)
}

func (v *Volume) content(access volume.Access) (*pool.Volume, block.Content, error) {
	found, err := v.open()
	if err != nil {
		return nil, block.Content{}, err
	}
	head, err := found.Head()
	return found, block.Content{
		Open: found.OpenData, Filesystem: found.Filesystem, UUID: found.UUID.String(), Size: head.Size, Shared: access == volume.SharedRead,
	}, err
}

// Stage mounts a volume that is held. After an error, call Release.
func (v *Volume) Stage(ctx context.Context, site kind.Site) error {
	found, content, err := v.content(site.Grant.Access)
	if err != nil {
		return err
	}
	if found.Kind == volume.KindBlock {
		return v.image.Stage(ctx, content, site)
	}
	if found.Bounded && site.Grant.Access != volume.SharedRead {
		if err := found.StartQuota(content.Size); err != nil {
			v.pools.Log.InfoContext(ctx, "a dir volume has no quota, so the node watches its size", "volume", v.handle.Name, "reason", err)
		}
		found.HoldToQuota(content.Size) // It may have grown while no node had it.
	}
	data, err := found.OpenData(false)
	if err != nil {
		return err
	}
	defer data.Close()
	if err := dir.ForgetNames(data); err != nil {
		v.pools.Log.WarnContext(ctx, "for a minute, this node may not see what others have changed in a dir volume", "volume", v.handle.Name, "error", err)
	}
	return v.folder.Stage(data, site)
}

// Node returns the path of the device node that a pod may have of a raw volume.
func (v *Volume) Node(site kind.Site, readOnly bool) (string, error) {
	_, content, err := v.content(site.Grant.Access)
	if err != nil {
		return "", err
	}
	return v.image.Node(content, site.Path, readOnly)
}

// Grow makes a staged volume at least so large, and returns its size. A folder's Gauge sees to its quota.
func (v *Volume) Grow(staged mount.Mount, size int64) (int64, error) {
	found, content, err := v.content("")
	if err != nil || found.Kind == volume.KindDir {
		return size, err
	}
	content.Size = max(content.Size, size)
	return v.image.Grow(content, staged)
}

// Retire comes before the last unmount.
func (v *Volume) Retire() error { return v.image.Retire() }

// Release tells the pool that this node has let go, once it has. The terms may be unknown.
func (v *Volume) Release(ctx context.Context, terms kind.Terms) error {
	v.pools.copies.stop(func(order pool.Order) bool { return order.Volume.Same(v.handle) })
	if err := v.image.Release(ctx); err != nil {
		return err
	}
	found, err := v.open()
	if volume.ClassOf(err) == volume.Missing {
		return nil
	}
	if err == nil && found.Kind == volume.KindDir {
		err = v.releaseFolder(found)
	}
	grant := volume.Grant{Cluster: terms.Grant.Cluster, Node: v.pools.Node}
	if err == nil && grant.Cluster == "" {
		grant.Cluster, err = v.pools.Cluster(ctx)
	}
	if err != nil {
		return err
	}
	crash.At(kind.PointDetached)
	if err := found.Release(ctx, grant); err != nil || terms.Grant.Cluster != "" {
		return err
	}
	// Without a grant, this node has only the pool's word that it ever had the volume.
	if head, err := found.Head(); err == nil && v.pools.holds(head, grant.Cluster) {
		return volume.Errorf(volume.Refused, "another machine with the name %s has the volume staged, and may still write to it: "+
			"see `belay pool hand-over --help`", grant.Node)
	}
	return nil
}

func (p *Pools) holds(head pool.Record, cluster volume.Cluster) bool {
	return head.Cluster == cluster && slices.ContainsFunc(head.Holders, func(h pool.Holder) bool { return h.Node == p.Node && h.State == pool.Staged })
}

func (v *Volume) releaseFolder(found *pool.Volume) error {
	data, err := found.OpenData(false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EXDEV) {
		return v.folder.Release(nil) // That could not have been staged, or has been moved since.
	}
	if err != nil {
		return err
	}
	defer data.Close()
	return v.folder.Release(data)
}

// Discard leaves the data: only the controller deletes from a pool.
func (*Volume) Discard() error { return nil }

// Held lists the volumes of a pool that it takes this node to have staged.
func (p *Pools) Held(ctx context.Context, on *pool.Pool) ([]volume.Handle, error) {
	handles, err := on.Handles()
	if len(handles) == 0 {
		return nil, err
	}
	cluster, err := p.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	var held []volume.Handle
	for _, handle := range handles {
		var head pool.Record
		found, failure := on.Open(handle)
		if failure == nil {
			head, failure = found.Head()
		}
		if volume.ClassOf(failure) != volume.Missing {
			err = errors.Join(err, failure)
		}
		if p.holds(head, cluster) {
			held = append(held, handle)
		}
	}
	return held, err
}
