package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// overhead is kept free for a volume's own folders and first records.
	overhead = 64 << 10
	// A survey is not repeated until so many times its duration has passed, which keeps its cost for each claim flat.
	surveyShare = 20
	surveyEvery = 2 * time.Second
	// measureFor limits the walks of one survey. What they do not reach counts as still to be written.
	measureFor = 10 * time.Second
	// roomPatience limits the wait for another call to end, since a copy may never do so.
	roomPatience = 3 * time.Second
)

// promise is the room of one volume.
type promise struct {
	size int64
	// taken is how much of it is known to be out of the filesystem's free space.
	taken int64
	// open is set while a call is at work on it.
	open bool
}

func (p promise) owed() int64 { return max(0, p.size-p.taken) }

// ledger knows how much of a pool's free space has been promised. The pool is its only source, so a crash loses nothing.
type ledger struct {
	// mu protects all of it.
	mu       sync.Mutex
	promises map[string]promise
	owed     int64
	open     int
	// closed is closed, and replaced, when a promise ceases to be open.
	closed                  chan struct{}
	nextSurvey, nextMeasure time.Time
}

func (l *ledger) set(name string, p promise) {
	before := l.promises[name]
	l.owed += p.owed() - before.owed()
	if before.open {
		l.open--
		close(l.closed)
		l.closed = make(chan struct{})
	}
	if p.open {
		l.open++
	}
	if p.size == 0 {
		delete(l.promises, name)
	} else {
		l.promises[name] = p
	}
}

func (l *ledger) put(name string, p promise) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.promises != nil {
		l.set(name, p)
	}
}

// reserve promises a volume a larger size, or returns a Full error. The caller must then call settle.
func (p *Pool) reserve(ctx context.Context, root *os.Root, name string, from, to int64) error {
	for {
		again, err := p.tryReserve(root, name, from, to)
		if again == nil {
			return err
		}
		select {
		case <-again:
		case <-time.After(roomPatience):
			return err
		case <-ctx.Done():
			return err
		}
	}
}

// tryReserve returns a channel if it may do better once that is closed: an image that is half allocated counts twice.
func (p *Pool) tryReserve(root *os.Root, name string, from, to int64) (<-chan struct{}, error) {
	l := &p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.promises[name].open {
		return nil, volume.Errorf(volume.Busy, "another call is at work on the volume %s", name)
	}
	if err := p.survey(root, false); err != nil {
		return nil, err
	}
	_, free, err := space(root)
	more := to - from
	if err == nil && more <= free-overhead && more > free-overhead-l.owed {
		if err = p.survey(root, true); err == nil {
			_, free, err = space(root)
		}
	}
	if err != nil {
		return nil, err
	}
	if more <= free-overhead-l.owed {
		l.set(name, promise{size: to, taken: min(from, l.promises[name].taken), open: true})
		return nil, nil
	}
	full := volume.Errorf(volume.Full, "the pool %s cannot hold %s more: it has %s free, and its volumes may yet write %s. Ask for less, delete a volume or a snapshot, or enlarge the pool",
		p.Name, report.Size(more), report.Size(free), report.Size(l.owed))
	if l.open > 0 {
		return l.closed, full
	}
	return nil, full
}

// settle notes what a volume has after a call, whatever the outcome.
func (p *Pool) settle(root *os.Root, name string) {
	p.ledger.put(name, p.promiseOf(root, name, time.Time{}))
}

// survey reads the promises again when that is due, so that another cluster's count too. The caller holds the lock.
func (p *Pool) survey(root *os.Root, measure bool) error {
	l, start := &p.ledger, time.Now()
	due, until := &l.nextSurvey, time.Time{}
	if measure {
		due, until = &l.nextMeasure, start.Add(measureFor)
	}
	if start.Before(*due) {
		return nil
	}
	found, err := listDir(root, volumesDir)
	snapshots, snapshotsErr := listDir(root, snapshotsDir)
	if err := errors.Join(err, ignoreMissing(snapshotsErr)); err != nil {
		return fmt.Errorf("list the volumes of the pool %s: %w", p.Name, err)
	}
	for _, name := range snapshots {
		found = append(found, snapshotPrefix+name)
	}
	if l.promises == nil {
		l.promises, l.closed = map[string]promise{}, make(chan struct{})
	}
	for name, known := range l.promises {
		if !known.open {
			l.set(name, promise{})
		}
	}
	for _, name := range found {
		if !l.promises[name].open {
			l.set(name, p.promiseOf(root, name, until))
		}
	}
	*due = time.Now().Add(max(surveyEvery, surveyShare*time.Since(start)))
	// A plain survey forgets what was measured, so it waits until that can be measured again.
	if measure {
		l.nextSurvey = l.nextMeasure
	}
	return nil
}

// promiseOf walks a folder only until the given time. A volume that cannot be read is promised nothing.
func (p *Pool) promiseOf(root *os.Root, name string, until time.Time) promise {
	// Shared blocks take their room later, when either side writes over them. So they count as still to be written.
	if name, is := strings.CutPrefix(name, snapshotPrefix); is {
		s, err := p.openSnapshot(root, volume.SnapshotHandle{Pool: p.Name, Name: name})
		if err != nil {
			return promise{}
		}
		return promise{size: s.Origin.Shared}
	}
	v, err := p.open(root, volume.Handle{Pool: p.Name, Name: name})
	if err != nil {
		return promise{}
	}
	head, err := v.head(root, 1)
	if err != nil || head.Action == ActionDeleted {
		return promise{}
	}
	known := promise{size: head.Size}
	data, err := root.Open(v.path(v.dataName()))
	if err != nil {
		return known
	}
	defer data.Close()
	var stat unix.Stat_t
	if v.Kind == volume.KindDir {
		ctx, cancel := context.WithDeadline(context.Background(), until)
		defer cancel()
		known.taken = usage(ctx, data, head.Size, 0)
	} else if unix.Fstat(int(data.Fd()), &stat) == nil {
		known.taken = stat.Blocks * 512
	}
	known.taken = max(0, known.taken-v.Origin.Shared)
	return known
}

func space(root *os.Root) (total, free int64, err error) {
	top, err := root.Open(".")
	var stat unix.Statfs_t
	if err == nil {
		defer top.Close()
		err = unix.Fstatfs(int(top.Fd()), &stat)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("measure %s: %w", root.Name(), err)
	}
	return int64(stat.Blocks) * stat.Bsize, int64(stat.Bavail) * stat.Bsize, nil
}

// Space returns the size of the pool's filesystem, and how much of that is free.
func (p *Pool) Space() (total, free int64, err error) {
	root, _, err := p.enter("")
	if err != nil {
		return 0, 0, err
	}
	defer root.Close()
	return space(root)
}
