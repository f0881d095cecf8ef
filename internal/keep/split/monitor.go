package split

import (
	"context"
	"sync"
	"time"
)

// monitor guards a process's condition, and lets goroutines wait for it to change.
// Nothing that can block runs under its lock.
type monitor struct {
	mu sync.Mutex
	// changed is closed at the next update.
	changed chan struct{}
}

func (m *monitor) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await says whether the condition, which runs under the lock, came to hold before ctx ended.
func (m *monitor) await(ctx context.Context, condition func() bool) bool {
	for {
		m.mu.Lock()
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		holds, changed := condition(), m.changed
		m.mu.Unlock()
		if holds {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// awaitFor is await with a limit.
func (m *monitor) awaitFor(ctx context.Context, patience time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return m.await(ctx, condition)
}

// view returns what read, which runs under the lock, makes of the condition.
func view[T any](m *monitor, read func() T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return read()
}

// sleep says whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
