package pool

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/linux/safepath"
	"github.com/belay-storage/belay/internal/volume"
)

// transitName is that of a volume in incoming or outgoing. No volume's own name has an underscore.
func transitName(name string, cluster volume.Cluster) string {
	return name + "_" + string(volume.ID(cluster).Key()) + "_" + rand.Text()
}

func volumeOf(entry string) string {
	name, _, _ := strings.Cut(entry, "_")
	return name
}

// Delete removes a volume that the cluster owns and no node holds, and returns once its data is gone.
// One that its own pool lacks is no error.
func (p *Pool) Delete(ctx context.Context, handle volume.Handle, cluster volume.Cluster) error {
	return p.delete(ctx, handle, cluster, func(*Volume, *Record) error { return nil })
}

// errUsed keeps a volume from Discard.
var errUsed = errors.New("the volume may hold data")

// Discard is Delete for a volume that cannot hold data: it was never attached, and its folder is empty or a copy.
// Any other is kept, and ceases to be among the Unclaimed.
func (p *Pool) Discard(ctx context.Context, handle volume.Handle, cluster volume.Cluster) (deleted bool, err error) {
	err = p.delete(ctx, handle, cluster, func(v *Volume, next *Record) error {
		if next.Number != 2 {
			return errUsed
		}
		if v.Kind != volume.KindDir || v.Origin.Source != "" {
			return nil
		}
		data, err := v.OpenData(false)
		if err != nil {
			return err
		}
		defer data.Close()
		if found, err := data.Readdirnames(-1); err != nil || len(found) > 0 {
			return errUsed
		}
		return nil
	})
	if errors.Is(err, errUsed) {
		return false, p.Claimed(handle)
	}
	return err == nil, err
}

func (p *Pool) delete(ctx context.Context, handle volume.Handle, cluster volume.Cluster, allow func(*Volume, *Record) error) error {
	root, _, err := p.enter(handle.PoolID)
	if err != nil {
		return err
	}
	defer root.Close()
	v, err := p.open(root, handle)
	if err == nil {
		var last Record
		last, err = v.change(ctx, func(r *Record) error {
			r.Action = ActionDeleted
			if err := r.ownedBy(cluster); err != nil {
				return err
			}
			if err := allow(v, r); err != nil {
				return err
			}
			if len(r.Holders) > 0 {
				return volume.Errorf(volume.Refused, "the volume is still attached to %s, and can be deleted once it is detached", strings.Join(r.Nodes(), ", "))
			}
			return v.unlocked()
		})
		if last.Action == ActionDeleted {
			crash.At(pointDeleteRecorded)
			err = v.retire(root)
		}
	}
	if err != nil && volume.ClassOf(err) != volume.Missing {
		return err
	}
	crash.At(pointDeleteMoved)
	p.settle(root, handle.Name)
	if err := p.clear(root, outgoingDir, func(entry string) bool { return volumeOf(entry) == handle.Name }); err != nil {
		return err
	}
	crash.At(pointDeleteEmptied)
	fillBallast(root)
	return ignoreMissing(root.Remove(path.Join(unclaimedDir, handle.Name)))
}

// unlocked finds a loop device that the records do not know of, such as one on a node that was wrongly fenced.
func (v *Volume) unlocked() error {
	if v.Kind != volume.KindBlock {
		return nil
	}
	image, err := v.OpenData(false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer image.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(image.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return fmt.Errorf("see whether %s is in use: %w", v.DataPath(), err)
	}
	if lock.Type != unix.F_UNLCK {
		return volume.Errorf(volume.Refused, "a node still has the volume's image locked, and so it is not deleted: look for %s in `losetup --list` on each node. "+
			"On NFS 3, a dead node's lock lasts until that node starts again", v.Handle.Name)
	}
	return nil
}

// retire moves a volume whose last record says deleted out of reach of any further record.
func (v *Volume) retire(root *os.Root) error {
	err := v.pool.moveOut(root, v.path(), v.Handle.Name+"_"+v.UUID.String())
	if err == nil {
		// Were the rename lost in a power cut and the removals not, half a volume would be back.
		err = syncDir(root, volumesDir)
	}
	return err
}

func (p *Pool) moveOut(root *os.Root, from, entry string) error {
	err := root.Rename(from, path.Join(outgoingDir, entry))
	// A new name may need a new block.
	for outOfRoom(err) && dropBallast(root, true) {
		err = root.Rename(from, path.Join(outgoingDir, entry))
	}
	if err != nil {
		if _, gone := root.Lstat(from); !errors.Is(gone, fs.ErrNotExist) {
			return fmt.Errorf("move %s of the pool %s away: %w", from, p.Name, err)
		}
	}
	return nil
}

// clear removes the chosen entries of incoming or outgoing, but for drafts that this process is at work on.
func (p *Pool) clear(root *os.Root, dir string, chosen func(entry string) bool) error {
	entries, err := listDir(root, dir)
	if err != nil {
		return fmt.Errorf("the pool %s is damaged: %w", p.Name, err)
	}
	for _, entry := range entries {
		if _, active := p.drafts.Load(entry); active || !chosen(entry) {
			continue
		}
		// A draft is moved first, or a former leader could put what is left of it into place.
		if dir == incomingDir {
			if failure := p.moveOut(root, path.Join(dir, entry), entry); failure != nil {
				err = errors.Join(err, failure)
				continue
			}
		}
		err = errors.Join(err, p.removeOutgoing(root, path.Join(outgoingDir, entry)))
	}
	return err
}

// removeTree tries again if files appear meanwhile. A node that has read an order adds a few before it finds the folder gone.
func (p *Pool) removeTree(name string) (err error) {
	const tries = 10
	for range tries {
		if err = safepath.RemoveTree(p.Dir, name); !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

func (p *Pool) removeOutgoing(root *os.Root, name string) error {
	err := p.removeTree(name)
	switch {
	case errors.Is(err, unix.EXDEV):
		return fmt.Errorf("something is mounted in %s on the pool %s, and is left untouched: unmount it, and the deletion will finish: %w", name, p.Name, err)
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.ENOTEMPTY):
		// NFS renames a deleted file that is open to .nfsNUMBER, and refuses to delete that.
		return fmt.Errorf("something is mounted in %s on the pool %s, or has a file open there: once that ends, the deletion will finish: %w", name, p.Name, err)
	case err != nil:
		return err
	}
	// That went by path, and finds nothing to remove if the pool has just been unmounted.
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is still on the pool %s", name, p.Name)
	}
	return nil
}

// Sweep removes what crashes have left: the cluster's drafts, and what remains of deleted volumes.
func (p *Pool) Sweep(cluster volume.Cluster) error {
	root, _, err := p.enter("")
	if err != nil {
		return err
	}
	defer root.Close()
	defer fillBallast(root)
	ours := "_" + string(volume.ID(cluster).Key()) + "_"
	return errors.Join(
		p.clear(root, incomingDir, func(entry string) bool { return strings.Contains(entry, ours) }),
		p.clear(root, outgoingDir, func(entry string) bool { return strings.Contains(entry, "_") }))
}

// Unclaimed lists the volumes that were made for a claim, and that no PersistentVolume is known to name.
func (p *Pool) Unclaimed() ([]volume.Handle, error) { return p.handlesIn(unclaimedDir) }

// Claimed takes a volume off that list.
func (p *Pool) Claimed(handle volume.Handle) error {
	root, _, err := p.enter(handle.PoolID)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.Remove(path.Join(unclaimedDir, handle.Name)); err != nil {
		return ignoreMissing(err)
	}
	return syncDir(root, unclaimedDir)
}
