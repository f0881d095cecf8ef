package mountpod

import (
	"context"
	"sync"

	"github.com/belay-storage/belay/internal/volume"
)

// locks has one lock for each volume that is being worked on.
type locks struct {
	// mu protects held. A channel is closed when its lock is freed.
	mu   sync.Mutex
	held map[volume.ID]chan struct{}
}

// lock waits for the volume until ctx ends, and then returns a Busy error.
func (l *locks) lock(ctx context.Context, id volume.ID) (unlock func(), err error) {
	for {
		freed, taken := l.try(id)
		if taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, id)
				close(freed)
			}, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, volume.Errorf(volume.Busy, "another call is at work on the volume: %w", ctx.Err())
		}
	}
}

func (l *locks) try(id volume.ID) (freed chan struct{}, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if freed, held := l.held[id]; held {
		return freed, false
	}
	if l.held == nil {
		l.held = map[volume.ID]chan struct{}{}
	}
	l.held[id] = make(chan struct{})
	return l.held[id], true
}
