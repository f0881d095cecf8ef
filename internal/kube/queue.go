package kube

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

const (
	workers = 8
	// workTimeout keeps a request that is never answered from holding a worker, or a lock, for good.
	workTimeout = 30 * time.Second

	firstRetry   = 200 * time.Millisecond
	slowestRetry = 15 * time.Second
)

// Queue works on each key that is added, never twice at once, and again after a failure until it succeeds.
type Queue[K ~string] struct {
	log   *slog.Logger
	task  string
	work  func(context.Context, K) (again time.Duration, err error)
	queue workqueue.TypedRateLimitingInterface[K]
}

// NewQueue returns a queue for a task, which is named in the log. Work may ask to be called again after a time.
func NewQueue[K ~string](log *slog.Logger, task string, work func(context.Context, K) (again time.Duration, err error)) *Queue[K] {
	return &Queue[K]{log: log, task: task, work: work, queue: workqueue.NewTypedRateLimitingQueue(Retries[K]())}
}

// Retries is Belay's back-off. Its ceiling is low, because a pod is usually waiting for someone to mend a profile.
func Retries[K comparable]() workqueue.TypedRateLimiter[K] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, slowestRetry)
}

// Add never blocks.
func (q *Queue[K]) Add(key K) { q.queue.Add(key) }

// Run returns once ctx has ended and no work is in progress.
func (q *Queue[K]) Run(ctx context.Context) {
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for key := range q.keys(ctx) {
				q.turn(ctx, key)
			}
		})
	}
	<-ctx.Done()
	q.queue.ShutDown()
	group.Wait()
}

// RunUnbounded is Run with a goroutine for each key, for work so slow that any fixed number of workers could all be waiting.
func (q *Queue[K]) RunUnbounded(ctx context.Context) {
	var group sync.WaitGroup
	context.AfterFunc(ctx, q.queue.ShutDown)
	for key := range q.keys(ctx) {
		group.Go(func() { q.turn(ctx, key) })
	}
	group.Wait()
}

// keys yields the keys that are due. Each must be given its turn.
func (q *Queue[K]) keys(ctx context.Context) iter.Seq[K] {
	return func(yield func(K) bool) {
		for {
			key, closed := q.queue.Get()
			if closed || ctx.Err() != nil || !yield(key) {
				return
			}
		}
	}
}

func (q *Queue[K]) turn(ctx context.Context, key K) {
	defer q.queue.Done(key)
	limited, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	again, err := q.work(limited, key)
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		q.log.WarnContext(ctx, "failed, and will try again", "task", q.task, "name", key, "error", err)
		q.queue.AddRateLimited(key)
	default:
		q.queue.Forget(key)
	}
	if again > 0 {
		q.queue.AddAfter(key, again)
	}
}
