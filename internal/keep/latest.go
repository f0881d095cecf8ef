package keep

import (
	"sync"
	"time"
)

// latest runs jobs on a goroutine of its own, where each job makes those before it
// needless. It lets a loop that must not block publish its state to something that may.
type latest struct {
	// mu protects the fields below.
	mu   sync.Mutex
	next func()
	// idle is non-nil while the goroutine runs, and closed when it ends.
	idle chan struct{}
}

// submit replaces any job that has not started.
func (l *latest) submit(job func()) {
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

func (l *latest) take() func() {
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

// flush waits until no job is left, or for patience.
func (l *latest) flush(patience time.Duration) {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle != nil {
		awaitClosed(idle, patience)
	}
}

// awaitClosed waits until the channel is closed, or for patience.
func awaitClosed(done <-chan struct{}, patience time.Duration) {
	select {
	case <-done:
	case <-time.After(patience):
	}
}
