// Package scratch keeps volumes that live on one node, for as long as their pod.
//
//	KEY/image        allocated in full, so that the node cannot take the room away
//	KEY/volume.json  what the image holds
//
// A volume's folder comes and goes by one rename. So a folder that exists has been formatted, and
// its image is never formatted again, whatever is in it.
package scratch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/block"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/safepath"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	imageFile, recordFile = "image", "volume.json"
	// unfinished ends the name of a folder that is being made or removed.
	unfinished    = ".unfinished"
	recordVersion = 1
)

// Record is a volume's own, and outlives the node's journal.
type Record struct {
	Version int       `json:"version"`
	ID      volume.ID `json:"id"`
	// Name and UID are the PersistentVolume's.
	Name       string            `json:"name,omitempty"`
	UID        string            `json:"uid,omitempty"`
	Filesystem volume.Filesystem `json:"filesystem"`
	UUID       pool.UUID         `json:"uuid"`
	Size       int64             `json:"size"`
	// Opened says that its top has been made writable for every user, as an emptyDir is.
	Opened bool        `json:"opened,omitempty"`
	Group  *pool.Group `json:"group,omitempty"`
}

// Store is a node's folder for scratch volumes.
type Store struct {
	Dir     string
	Devices *block.Devices

	// promised is the size of the volumes that are being made.
	promised atomic.Int64
}

// promise keeps room for a new volume until done. An allocation that cannot succeed would first
// take all that is free from the node's other writers. A tenth stays: below that, kubelet evicts pods.
func (s *Store) promise(size int64) (done func(), err error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(s.Dir, &disk); err != nil {
		return nil, err
	}
	room := (int64(disk.Bavail) - int64(disk.Blocks/10)) * disk.Frsize
	if size <= room {
		done = func() { s.promised.Add(-size) }
		if s.promised.Add(size) <= room {
			return done, nil
		}
		done()
	}
	return nil, volume.Errorf(volume.Full, "there is no room for %s: the disk has %s to give, and keeps a tenth of itself free. Ask for less, or use another node",
		report.Size(size), report.Size(max(0, room-s.promised.Load())))
}

// Tidy removes what a crash has left half made or half removed. No volume may be at work.
func (s *Store) Tidy() error {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == unfinished {
			err = errors.Join(err, safepath.RemoveTree(s.Dir, entry.Name()))
		}
	}
	return err
}

// List returns the volumes whose record can be read.
func (s *Store) List() []Record {
	entries, _ := os.ReadDir(s.Dir) // There is none before the first volume.
	var records []Record
	for _, entry := range entries {
		if r, err := readRecord(filepath.Join(s.Dir, entry.Name())); err == nil && string(r.ID.Key()) == entry.Name() {
			records = append(records, r)
		}
	}
	return records
}

func readRecord(folder string) (Record, error) {
	path := filepath.Join(folder, recordFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	var r Record
	switch err := json.Unmarshal(text, &r); {
	case r.Version > recordVersion:
		return Record{}, fmt.Errorf("%s is from a later release: upgrade Belay", path)
	case err != nil, r.Version != recordVersion, !r.ID.IsScratch(), r.Filesystem == volume.Raw:
		return Record{}, fmt.Errorf("%s is damaged: delete the pod, whose scratch data is lost with it", path)
	}
	return r, nil
}

func writeRecord(folder string, r Record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := filepath.Join(folder, recordFile)
	if err := os.WriteFile(path+unfinished, text, 0o600); err != nil {
		return err
	}
	return commit(path+unfinished, path)
}

// commit renames, and returns once both the thing and its new name are durable.
func commit(from, to string) error {
	if err := syncPath(from); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Volume is one scratch volume, which may not exist yet.
type Volume struct {
	store  *Store
	id     volume.ID
	folder string
	image  block.Image
}

// Volume touches nothing.
func (s *Store) Volume(id volume.ID) *Volume {
	key := id.Key()
	return &Volume{store: s, id: id, folder: filepath.Join(s.Dir, string(key)), image: s.Devices.Image(key, "/"+string(key)+"/"+imageFile)}
}

// Owns says whether a mount is of this volume.
func (v *Volume) Owns(m mount.Mount) bool { return v.image.Owns(m) }

var errNoDevice = volume.Errorf(volume.Invalid, "a scratch volume is no block device: use volumeMode Filesystem")

// Check says why the volume cannot be had on these terms.
func (*Volume) Check(terms kind.Terms) error {
	if terms.Raw {
		return errNoDevice
	}
	return nil
}

// Node fails.
func (*Volume) Node(kind.Site, bool) (string, error) { return "", errNoDevice }

// Hold has nobody to ask: no other node can reach the volume.
func (v *Volume) Hold(context.Context, kind.Terms) (fsgroup.Ledger, error) { return v, nil }

// Group reads the record for fsGroup.
func (v *Volume) Group() (*pool.Group, error) {
	r, err := readRecord(v.folder)
	return r.Group, err
}

// Replace writes it. The volume's lock keeps other writers away.
func (v *Volume) Replace(_ context.Context, _ *pool.Group, next pool.Group) error {
	r, err := readRecord(v.folder)
	if err != nil {
		return err
	}
	r.Group = &next
	return writeRecord(v.folder, r)
}

// Stage mounts the volume, and first makes it if it is new. After an error, call Release.
func (v *Volume) Stage(ctx context.Context, site kind.Site) error {
	_, err := os.Lstat(v.folder)
	if errors.Is(err, fs.ErrNotExist) {
		err = v.create(ctx, site)
	}
	if err != nil {
		return err
	}
	r, err := readRecord(v.folder)
	if err != nil {
		return err
	}
	return v.image.Stage(ctx, block.Content{
		Filesystem: r.Filesystem, UUID: r.UUID.String(), Size: r.Size,
		Open: func(writable bool) (*os.File, error) {
			flags := os.O_RDONLY
			if writable {
				flags = os.O_RDWR
			}
			return os.OpenFile(filepath.Join(v.folder, imageFile), flags|unix.O_NOFOLLOW, 0)
		},
		Prepare: func(root *os.File) error {
			if r.Opened || site.Restrictions.ReadOnly {
				return nil
			}
			if err := errors.Join(root.Chmod(0o777), root.Sync()); err != nil {
				return err
			}
			r.Opened = true
			return writeRecord(v.folder, r)
		},
	}, site)
}

func (v *Volume) create(ctx context.Context, site kind.Site) error {
	r := Record{
		Version: recordVersion, ID: v.id, Name: site.VolumeName, UID: site.VolumeUID,
		Filesystem: site.Filesystem, UUID: pool.NewUUID(), Size: site.Size,
	}
	draft := v.folder + unfinished
	err := errors.Join(v.dropUnfinished(), os.MkdirAll(draft, 0o700))
	if err == nil {
		var done func()
		if done, err = v.store.promise(r.Size); err == nil {
			err = pool.MakeImage(ctx, filepath.Join(draft, imageFile), r.Size, r.Filesystem, r.UUID)
			done()
		}
	}
	if err == nil {
		crash.At(kind.PointScratchMade)
		err = writeRecord(draft, r)
	}
	if err == nil {
		err = commit(draft, v.folder)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("make the scratch volume in %s on this node: %w", filepath.Dir(v.folder), err), v.dropUnfinished())
	}
	return nil
}

func (v *Volume) dropUnfinished() error {
	return safepath.RemoveTree(filepath.Dir(v.folder), filepath.Base(v.folder)+unfinished)
}

// Grow fails unless the volume is large enough as it is.
func (v *Volume) Grow(_ mount.Mount, size int64) (int64, error) {
	r, err := readRecord(v.folder)
	if err == nil && size > r.Size {
		err = volume.Errorf(volume.Invalid, "a scratch volume keeps its size: ask for more in the pod's template")
	}
	return r.Size, err
}

// Retire comes before the last unmount.
func (v *Volume) Retire() error { return v.image.Retire() }

// Release returns nil once the volume has no device. The data stays.
func (v *Volume) Release(ctx context.Context, _ kind.Terms) error {
	if err := v.image.Release(ctx); err != nil {
		return err
	}
	crash.At(kind.PointDetached)
	return nil
}

// Discard removes a volume that is released.
func (v *Volume) Discard() error {
	if err := v.dropUnfinished(); err != nil {
		return err
	}
	if err := os.Rename(v.folder, v.folder+unfinished); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("remove the scratch volume: %w", err)
	}
	crash.At(kind.PointScratchRemoving)
	return v.dropUnfinished()
}
