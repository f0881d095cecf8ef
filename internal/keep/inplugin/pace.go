package inplugin

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// pacer spreads the starts of daemons. Dozens that start at once on a few cores all miss their start timeout, and so do their successors.
type pacer chan struct{}

func newPacer() pacer { return make(pacer, 2*runtime.GOMAXPROCS(0)) }

// turn waits for one, or for the end of ctx, and tells queued, which may be nil, if that takes time. A turn lasts until done is called.
// But a start that waits for the network must not hold up the rest, so it also ends once a core is idle, and after five seconds.
func (p pacer) turn(ctx context.Context, queued func(bool)) (done func()) {
	const look, longest = 100 * time.Millisecond, 5 * time.Second
	select {
	case p <- struct{}{}:
	default:
		if queued != nil {
			queued(true)
			defer queued(false)
		}
		select {
		case p <- struct{}{}:
		case <-ctx.Done():
			return func() {}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, longest)
	free := sync.OnceFunc(func() {
		cancel()
		<-p
	})
	go func() {
		defer free()
		for supervise.Sleep(ctx, look) && proc.Runnable() > runtime.NumCPU() {
			continue
		}
	}()
	return free
}
