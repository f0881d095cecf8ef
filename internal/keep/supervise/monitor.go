package supervise

import (
	"context"
	"sync"
	"time"
)

// Monitor guards a process's condition, and lets goroutines wait for it to change.
// Nothing that can block runs under its lock.
type Monitor struct {
	// Updated, if set, runs under the lock after each change.
	Updated func()

	mu sync.Mutex
	// changed is closed at the next update.
	changed chan struct{}
}

// Update applies a change under the lock.
func (m *Monitor) Update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change(); m.Updated != nil {
		m.Updated()
	}
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Await says whether the condition, which runs under the lock, came to hold before ctx ended.
func (m *Monitor) Await(ctx context.Context, condition func() bool) bool {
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

// AwaitFor is await with a limit.
func (m *Monitor) AwaitFor(ctx context.Context, patience time.Duration, condition func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return m.Await(ctx, condition)
}

// View returns what read, which runs under the lock, makes of the condition.
func View[T any](m *Monitor, read func() T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return read()
}

// Sleep says whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
