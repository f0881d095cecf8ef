package inplugin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
)

const (
	// callPatience is how long a wrapper that is on its way out waits for the calls that are under way.
	callPatience = 15 * time.Second
	// uploadPatience is how long it waits for an upload that is due. A file that is open never has one.
	uploadPatience = 3 * time.Second
	// longestUploadDelay bounds the wait for an upload to fall due. The journal has the file either way.
	longestUploadDelay = 30 * time.Second
)

// leave has the daemons store what they can and exit, and then ends the plugin. The mounts stay with
// the holder. If there is none they die with this process, and are drained as at an unmount.
func (w *Wrapper) leave(p *plugin) {
	ctx := context.Background()
	w.Update(func() { w.stopping, w.holder.leaving = true, true })
	w.AwaitFor(ctx, callPatience, func() bool { return len(w.underWay) == 0 })
	each := func(work func(*kept)) {
		var working sync.WaitGroup
		for _, k := range w.all(func(*kept) bool { return true }) {
			working.Go(func() { work(k) })
		}
		working.Wait()
	}
	each((*kept).awaitUploads)
	if !w.awaitCovered(ctx) {
		w.Log.Error("no holder is on this node, so the mounts end with this container")
		each(func(k *kept) {
			w.Update(func() { k.sever("its plugin's container ended, and no holder of Belay's was on the node") })
			w.Await(ctx, func() bool { return k.gone || k.retired })
		})
	}
	w.Update(func() { w.retiring = true })
	each(func(k *kept) { w.Await(ctx, func() bool { return k.gone || k.retired }) })
	w.endPlugin(p)
	if !w.awaitCovered(ctx) {
		each(func(k *kept) {
			w.Log.Error("the holder has gone too, so a mount ends", "path", k.Path, "loss", abandon(k.core, w.folder, k.handoverFacts).Loss)
		})
	}
	each(func(k *kept) { k.core.Stop(false) })
}

// awaitCovered says whether a holder has every mount, and knows that it must stay.
func (w *Wrapper) awaitCovered(ctx context.Context) bool {
	for !w.awaitNoted(ctx) {
		if len(w.all(func(*kept) bool { return true })) == 0 {
			return true
		}
		if !w.awaitHolder(ctx) {
			return false
		}
	}
	return true
}

// awaitUploads gives the files that are closed by now their time to reach the store. The mount serves meanwhile.
func (k *kept) awaitUploads() {
	queue := supervise.View(k.Monitor, func() daemons.Queue { return k.Queue })
	waiting, _ := queue.Pending() // The journal has them either way.
	for deadline := supervise.After(min(queue.Delay, longestUploadDelay) + uploadPatience); len(waiting) > 0 && deadline.Elapsed() < 0; {
		if k.AwaitFor(context.Background(), keep.EndingTick, func() bool { return !k.progress.Serving }) {
			return
		}
		left, _ := queue.Pending()
		before := len(waiting)
		if waiting = slices.DeleteFunc(waiting, func(file string) bool { return !slices.Contains(left, file) }); len(waiting) < before {
			deadline = max(deadline, supervise.After(uploadPatience))
		}
	}
}
