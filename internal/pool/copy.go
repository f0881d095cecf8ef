package pool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/linux/filecopy"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// workDir is in a draft while its data is being copied.
	workDir = "work"
	// A folder that keeps changing is tried for so long, and then left in peace for as long as that took.
	folderPatience = 5 * time.Second
)

// copied describes a copy that is proven.
type copied struct {
	origin Origin
	// instant is when the source was as the copy is.
	instant time.Time
}

// copyFrom gives the draft its data. A folder goes into the spec's project if limited is set.
func (d *draft) copyFrom(ctx context.Context, from *source, spec Spec, limited bool) (copied, error) {
	if err := errors.Join(d.root.Mkdir(d.path(workDir), 0o700), from.begin(ctx)); err != nil {
		return copied{}, err
	}
	data, err := from.openData()
	if err != nil {
		return copied{}, err
	}
	defer data.Close()
	var result filecopy.Result
	idleImage := spec.Kind == volume.KindBlock && from.began.writer() == ""
	switch {
	case spec.Kind == volume.KindDir:
		result, err = d.copyFolder(ctx, from, data, spec, limited)
	case idleImage:
		result, err = d.copyImage(ctx, from, data)
	default:
		result, err = d.orderImage(ctx, from)
	}
	if err == nil {
		crash.At(pointCopyMade)
		err = from.end(ctx, idleImage)
	}
	if err != nil {
		if _, gone := from.head(); errors.Is(gone, errDeletedMeanwhile) {
			err = gone
		}
		return copied{}, err
	}
	crash.At(pointCopyProven)
	origin := Origin{Source: from.From, SubDir: from.SubDir, Shared: result.Shared}
	return copied{origin, result.Instant.UTC().Truncate(time.Millisecond)}, d.pool.removeTree(d.path(workDir))
}

// restore is copyFrom for a volume of a size.
func (d *draft) restore(ctx context.Context, from *source, spec Spec, size int64) (Origin, *Group, error) {
	made, err := d.copyFrom(ctx, from, spec, spec.Bounded)
	if err != nil || spec.Kind == volume.KindDir {
		return made.origin, from.group, err
	}
	image, err := d.root.OpenFile(d.path(imageFile), os.O_RDWR, 0)
	if err != nil {
		return Origin{}, nil, err
	}
	defer image.Close()
	info, err := image.Stat()
	if err == nil && info.Size() > size {
		err = tooSmall(info.Size())
	} else if err == nil {
		// The node grows the filesystem, as after any growth.
		err = imageError(size, allocate(image, size))
	}
	return made.origin, from.group, err
}

// roomOfCopy is about what a copy will take. For an image that is in use, it allows for what is written meanwhile.
func (s *source) roomOfCopy(ctx context.Context) (int64, error) {
	data, err := s.openData()
	if err != nil {
		return 0, err
	}
	defer data.Close()
	if s.Kind == volume.KindDir {
		return overhead + usage(ctx, data, math.MaxInt64, 0), ctx.Err()
	}
	const meanwhile = 64 << 20
	room, err := filecopy.Room(data)
	if head, _ := s.head(); head.writer() != "" {
		room = max(room, min(s.size, room+room/10+meanwhile))
	}
	return overhead + room, err
}

// copyImage is for one that no node may write to.
func (d *draft) copyImage(ctx context.Context, from *source, image *os.File) (result filecopy.Result, err error) {
	if err := from.settled(); err != nil {
		return result, err
	}
	to, err := d.root.OpenFile(d.path(imageFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return result, err
	}
	defer to.Close()
	result.Instant = time.Now()
	shared, err := filecopy.File(ctx, to, image)
	if shared {
		result.Shared, err = filecopy.Allocated(to)
	}
	return result, errors.Join(err, to.Sync())
}

func (d *draft) copyFolder(ctx context.Context, from *source, data *os.File, spec Spec, limited bool) (filecopy.Result, error) {
	if err := d.root.Mkdir(d.path(dataDir), 0o700); err != nil {
		return filecopy.Result{}, err
	}
	tree := filecopy.Tree{From: data, Room: func(total int64) error { return d.need(ctx, total) }}
	for name, into := range map[string]**os.File{dataDir: &tree.To, workDir: &tree.Spare} {
		folder, err := d.root.Open(d.path(name))
		if err != nil {
			return filecopy.Result{}, err
		}
		defer folder.Close()
		// Only an empty folder can join a project. The node that first mounts it sets the limit.
		if *into = folder; limited {
			if err := spec.project().Mark(folder); err != nil {
				return filecopy.Result{}, err
			}
		}
	}
	var trying time.Time
	tree.Changing = func(unsafePath string) error {
		// Files also seem to change if another leader has cleared the draft away.
		if _, err := d.root.Lstat(d.path(workDir)); err != nil {
			return err
		}
		if trying.IsZero() {
			trying = time.Now()
		}
		if time.Since(trying) < folderPatience {
			return nil
		}
		from.Waiting(fmt.Sprintf("files such as %.200q keep changing, and a folder can be copied only in a moment when none does: "+
			"pause or stop the pods that write, or keep such data on a block volume", unsafePath))
		if _, err := from.head(); err != nil {
			return err
		}
		rest := min(time.Since(trying), time.Minute)
		trying = time.Time{}
		return pause(ctx, rest)
	}
	return tree.Copy(ctx)
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
