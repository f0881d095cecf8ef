package fuse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/volume"
)

// keptSubtype follows "fuse." in the mount table, whatever the daemon: a roll may change that.
const keptSubtype = "belay"

// Kept is a file system whose daemon is in a mount pod.
type Kept struct {
	*inpod.Holder
	folder volume.Folder
}

// Keep begins to hold a volume's mount, be it one that exists or one to come.
func Keep(config inpod.HolderConfig) (*Kept, error) {
	holder, err := inpod.Hold(config)
	if err != nil {
		return nil, err
	}
	return &Kept{Holder: holder, folder: config.Folder}, nil
}

// AwaitDaemon returns once Mount can start a daemon. With delivery, that takes the controller's copy of the Secret.
func (k *Kept) AwaitDaemon(ctx context.Context, delivery bool) error {
	if k.AwaitPod(ctx, delivery) {
		return nil
	}
	return errors.New("the volume's mount pod is not running: look for its Events with " +
		"`kubectl describe pods --all-namespaces -l app.kubernetes.io/component=mount`")
}

// Mount returns once a daemon serves the site. After an error, whatever it has mounted is dead.
func (k *Kept) Mount(site Site, secret Secret) error {
	return k.Start(secret, func(options fusemount.Options) (int, uint64, error) { return site.Mount(keptSubtype, options) })
}

// AtRisk names the files whose writes were not durable when the last relay died.
func (k *Kept) AtRisk() string {
	last, _ := keep.ReadAtRisk(k.folder.Holder()) // There is none before the first relay.
	return keep.DescribeFiles(last.Files)
}

// Claim makes the volume's cache that of an attachment, and returns what an earlier one had not uploaded.
func (k *Kept) Claim(ctx context.Context, attachment string) (left Leftovers, err error) {
	left.Folder, left.Files, err = inpod.ClaimCache(ctx, k.folder, attachment)
	return left, err
}

// End has the daemon store what it holds, once nothing is mounted. It returns what stays in the cache.
func (k *Kept) End(ctx context.Context) (Leftovers, error) {
	if err := k.Holder.End(ctx); err != nil {
		return Leftovers{}, volume.Errorf(volume.Busy, "the volume is unmounted, and %w: %s", err, cmp.Or(k.Status().Unfinished, "its mount pod has not answered"))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	k.AwaitReleased(ctx)
	files, err := inpod.DropCache(ctx, k.folder)
	if err != nil {
		files = append(files, fmt.Sprintf("whatever could not be listed (%v)", err))
	}
	return Leftovers{Folder: k.folder.Cache(), Files: files}, nil
}
