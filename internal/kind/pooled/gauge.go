package pooled

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
)

// Fullness is what a Gauge finds.
type Fullness int

const (
	// Fits means that the volume is within its size, or that a quota sees to that.
	Fits Fullness = iota
	// Over means that it is larger than its size, and is let be.
	Over
	// Overflowing means that its writers must be stopped.
	Overflowing
)

// Reading is one look at a dir volume.
type Reading struct {
	Fullness   Fullness
	Used, Size int64
	// Next is how soon another is due.
	Next time.Duration
}

const (
	// A writer is taken to be at most so fast, in bytes a second. Looks come sooner as the room runs out.
	fastestWriter             = 1 << 30
	shortestWait, longestWait = 250 * time.Millisecond, 3 * time.Second
	// A walk is not repeated until so many times its duration has passed. A routine one is for growth
	// that another volume's deletions hide, and comes no more than once in routineEvery.
	urgentRest, routineRest, routineEvery = 10, 200, time.Minute
)

// Gauge follows how full a dir volume is. It keeps a quota up to date. Without one it walks the folder,
// but only when the pool has lost as much free space as the volume had left.
type Gauge struct {
	volume *pool.Volume
	// used is from the last walk, and least the lowest of all, or negative before the first.
	used, least int64
	walkedAt    time.Time
	walkTook    time.Duration
	// free is the pool's at the last look. taken adds up its falls since the last walk, and moved says that it has changed at all.
	free, taken int64
	moved       bool
}

// Gauge returns nil for a volume that is no folder.
func (v *Volume) Gauge() (*Gauge, error) {
	found, err := v.open()
	if err != nil || found.Kind != volume.KindDir {
		return nil, err
	}
	return &Gauge{volume: found, least: -1}, nil
}

// ceiling is how much a volume may hold. One that was over its size when the Gauge began may keep what
// it has, so that a new pod can make room.
func ceiling(size, least int64) int64 { return max(size, least) + max(size/100, 1<<20) }

// Read may wait for the pool for ever.
func (g *Gauge) Read(ctx context.Context) (Reading, error) {
	head, err := g.volume.Head()
	if err != nil || g.volume.HoldToQuota(head.Size) {
		return Reading{Next: longestWait}, err
	}
	total, free, err := g.volume.Space()
	if err != nil {
		return Reading{Next: longestWait}, err
	}
	g.free, g.taken, g.moved = free, g.taken+max(0, g.free-free), g.moved || free != g.free
	room := func() int64 { return ceiling(head.Size, g.least) - g.used - g.taken }
	bounded, rest := g.volume.Bounded || free < total/10, max(routineRest*g.walkTook, routineEvery)
	if bounded && room() < 0 {
		rest = urgentRest * g.walkTook
	}
	if g.least < 0 || g.moved && time.Since(g.walkedAt) > rest {
		if err := g.walk(ctx, head.Size); err != nil {
			return Reading{Next: longestWait}, err
		}
	}
	wait := longestWait
	if bounded {
		wait = max(shortestWait, time.Duration(min(float64(room())/fastestWriter, wait.Seconds())*float64(time.Second)))
	} else {
		g.least = g.used // Only what it grows by once the pool is nearly full counts against it.
	}
	return Reading{Fullness: judge(g.used, g.least, head.Size), Used: g.used, Size: head.Size, Next: wait}, nil
}

func judge(used, least, size int64) Fullness {
	switch {
	case used > ceiling(size, least):
		return Overflowing
	case used > ceiling(size, 0):
		return Over
	}
	return Fits
}

func (g *Gauge) walk(ctx context.Context, size int64) error {
	began := time.Now()
	used, err := g.volume.Used(ctx, size)
	took := time.Since(began)
	// A file that is moved during a walk can count twice.
	if err == nil && g.least >= 0 && used > ceiling(size, g.least) {
		var again int64
		again, err = g.volume.Used(ctx, size)
		used = min(used, again)
	}
	if err != nil {
		return err
	}
	if g.least < 0 || used < g.least {
		g.least = used
	}
	g.used, g.taken, g.moved, g.walkedAt, g.walkTook = used, 0, false, time.Now(), took
	return nil
}

// StopWrites is that of dir.Folder.
func (v *Volume) StopWrites(device uint64, pods []string) error {
	return v.folder.StopWrites(device, pods)
}
