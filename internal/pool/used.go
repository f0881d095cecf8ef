package pool

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/quota"
	"github.com/belay-storage/belay/internal/volume"
)

// project is that of a dir volume. It follows from the UUID, so nothing records it, and a pod that gives
// its folder another's number cannot have that one's limit changed. People and other programs use low numbers.
func (s Spec) project() quota.Project {
	return quota.Project(1<<30 | binary.BigEndian.Uint32(s.UUID[:])>>2)
}

// quotaFor leaves the smallest volume room for its own folder.
func quotaFor(size int64) int64 { return max(size, 1<<20) }

// StartQuota puts a dir volume under a project quota, or says why it cannot. It needs CAP_SYS_ADMIN.
func (v *Volume) StartQuota(size int64) error {
	data, err := v.OpenData(false)
	if err != nil {
		return err
	}
	defer data.Close()
	return v.project().Join(data, quotaFor(size))
}

// HoldToQuota brings the quota of a dir volume up to date, and says whether it has one that is enforced.
func (v *Volume) HoldToQuota(size int64) bool {
	data, err := v.OpenData(false)
	if err != nil {
		return false
	}
	defer data.Close()
	return v.project().Limit(data, quotaFor(size))
}

// Used returns how much of the pool a volume of this size takes. Without a quota, that means walking a
// folder. If ctx ends first, it returns what it has found, and the context's error.
func (v *Volume) Used(ctx context.Context, size int64) (int64, error) {
	data, err := v.OpenData(false)
	if err != nil {
		return 0, err
	}
	defer data.Close()
	if v.Kind == volume.KindDir {
		if used, known := v.project().Used(data, quotaFor(size)); known {
			return used, nil
		}
		return usage(ctx, data, 1<<63-1, 0), ctx.Err()
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(data.Fd()), &stat); err != nil {
		return 0, fmt.Errorf("measure the image: %w", err)
	}
	return stat.Blocks * 512, nil
}

// Space is that of the volume's pool.
func (v *Volume) Space() (total, free int64, err error) { return v.pool.Space() }

// usage adds up the blocks below a folder that a pod may be changing. It errs on the low side, and stops at enough.
func usage(ctx context.Context, dir *os.File, enough int64, depth int) (total int64) {
	const deepest = 64
	for more := true; more && total < enough && ctx.Err() == nil; {
		entries, err := dir.Readdirnames(256)
		more = err == nil
		for _, name := range entries {
			var stat unix.Stat_t
			if unix.Fstatat(int(dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				// XFS sets blocks aside beyond the end of a file that grows, and gives them back by itself.
				allocated := stat.Blocks * 512
				total += min(allocated, (min(stat.Size, allocated)+4095)&^4095) / max(1, int64(stat.Nlink))
				continue
			}
			fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: resolveInside})
			if err != nil {
				continue
			}
			below := os.NewFile(uintptr(fd), name)
			if depth < deepest {
				total += usage(ctx, below, enough-total, depth+1)
			}
			below.Close()
		}
	}
	return total
}
