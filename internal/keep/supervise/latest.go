package supervise

import (
	"sync"
	"time"
)

// Latest runs jobs on a goroutine of its own, where each job makes those before it
// needless. It lets a loop that must not block publish its state to something that may.
type Latest struct {
	// mu protects the fields below.
	mu   sync.Mutex
	next func()
	// idle is non-nil while the goroutine runs, and closed when it ends.
	idle chan struct{}
}

// Submit replaces any job that has not started.
func (l *Latest) Submit(job func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next = job
	if l.idle == nil {
		l.idle = make(chan struct{})
		go func() {
			for job := l.take(); job != nil; job = l.take() {
				job()
			}
		}()
	}
}

func (l *Latest) take() func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	job := l.next
	l.next = nil
	if job == nil {
		close(l.idle)
		l.idle = nil
	}
	return job
}

// Flush waits until no job is left, or for patience.
func (l *Latest) Flush(patience time.Duration) {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle != nil {
		AwaitClosed(idle, patience)
	}
}

// AwaitClosed waits until the channel is closed, or for patience.
func AwaitClosed(done <-chan struct{}, patience time.Duration) {
	select {
	case <-done:
	case <-time.After(patience):
	}
}
