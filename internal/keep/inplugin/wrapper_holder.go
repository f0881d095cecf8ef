package inplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
)

const (
	// redialEvery is how often a wrapper looks for a holder that is away.
	redialEvery = 100 * time.Millisecond
	// holderPatience is how long a holder that has been on the node may be away before it counts as absent.
	holderPatience = time.Minute
	// tellEvery is the least time between two conditions that nobody waits for.
	tellEvery = 200 * time.Millisecond
)

// holderLink is how a wrapper stands with the holder.
type holderLink struct {
	connected bool
	// awaySince is when it was last connected, or the wrapper's start.
	awaySince supervise.Instant
	// asked counts the times that somebody has needed the holder to know the present condition. noted is the last that it does.
	asked, noted int
	// leaving is the condition's.
	leaving bool
}

// takeOver says whether this wrapper came to have the driver's lock, and any mounts of the last, before ctx ended.
func (w *Wrapper) takeOver(ctx context.Context) bool {
	w.holder.awaySince = supervise.Now()
	for told := false; ; told = true {
		c, given, err := w.greet(ctx)
		if err == nil || nobodyListens(err) {
			if _, err = keep.TryLock(w.folder.lock()); err == nil {
				w.adopt(c, given)
				return true
			}
		}
		if given.drop(); c.Conn != nil {
			c.Close()
		}
		if !told {
			w.Log.Info("waiting for the last wrapper to exit, and for the holder to hand its mounts over", "reason", err)
		}
		if !supervise.Sleep(ctx, redialEvery) {
			return false
		}
	}
}

// welcome is what a holder has of this driver.
type welcome struct {
	mounts []handover
	calls  []Call
	proc   []int
}

func (w *welcome) drop() {
	for _, h := range w.mounts {
		h.drop()
	}
	link.CloseAll(w.proc...)
	*w = welcome{}
}

// greet begins a session. The holder answers once the last wrapper's is over.
func (w *Wrapper) greet(ctx context.Context) (conn, welcome, error) {
	var given welcome
	c, err := dial(w.StateDir.holderSocket())
	if err != nil {
		return conn{}, given, err
	}
	defer context.AfterFunc(ctx, c.Close)()
	for err = c.send(message{Subject: subjectHello, Driver: w.Driver}); err == nil; {
		var next message
		var fds []int
		if next, fds, err = c.receive(); err == nil && next.Subject == subjectWelcome {
			given.calls, given.proc = next.Calls, fds
			return c, given, nil
		} else if err == nil {
			var received handover
			received, err = receiveHandover(next, fds)
			given.mounts = append(given.mounts, received)
		}
	}
	c.Close()
	given.drop()
	return conn{}, given, fmt.Errorf("greet the holder: %v", err) //nolint:errorlint // This must not pass for a holder's absence.
}

// adopt takes the mounts of the last wrapper. Without a holder c is the zero value, and there are none.
func (w *Wrapper) adopt(c conn, given welcome) {
	w.calls = given.calls
	w.endings = w.folder.deaths(func(path string) bool {
		return slices.ContainsFunc(given.mounts, func(h handover) bool { return h.Path == path })
	})
	for _, ending := range w.endings {
		w.Log.Error("a mount has died whole", "path", ending.Path, "loss", ending.Loss)
	}
	w.Update(func() { w.connect(c, &given) })
	for _, h := range given.mounts {
		// One mount must not keep the driver from all its others.
		if _, err := w.keep(h, true); err != nil {
			ending := abandon(nil, w.folder, h.handoverFacts)
			ending.Severed = "its state cannot be used (" + err.Error() + ")"
			w.Log.Error("a mount has ended", "path", h.Path, "reason", ending.Severed, "loss", ending.Loss)
			w.folder.forgetMount(h.Path)
			w.Update(func() { w.endings = append(w.endings, ending) })
		}
	}
	w.Log.Info("started", "driver", w.Driver, "holder", c.Conn != nil, "mounts", len(given.mounts))
	go w.followHolder(c)
}

// connect runs under the monitor.
func (w *Wrapper) connect(c conn, given *welcome) {
	if w.holder.connected = c.Conn != nil; w.nodeProc == "" && len(given.proc) == 1 {
		w.nodeProc, given.proc = link.Path(given.proc[0]), nil
	}
}

// followHolder keeps each holder that comes up to date.
func (w *Wrapper) followHolder(c conn) {
	for {
		if c.Conn != nil {
			err := w.converse(c)
			w.Log.Warn("lost the holder; the mounts go on, but would not outlive this container", "error", err)
			w.Update(func() { w.holder.connected, w.holder.awaySince = false, supervise.Now() })
		}
		time.Sleep(redialEvery)
		var given welcome
		c, given, _ = w.greet(context.Background()) // It is tried again.
		if c.Conn != nil {
			w.Log.Info("the holder is here")
			w.Update(func() { w.connect(c, &given) })
		}
		given.drop() // This wrapper's are newer.
	}
}

// converse sends the condition whenever it changes, and each descriptor once.
func (w *Wrapper) converse(c conn) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	context.AfterFunc(ctx, c.Close)
	noted := make(chan struct{}, 1)
	go func() {
		for {
			if _, _, err := c.receive(); err != nil {
				cancel(err)
				return
			}
			noted <- struct{}{}
		}
	}()
	var told telling
	for first := true; ; first = false {
		var next telling
		var err error
		due := w.Await(ctx, func() bool {
			next = telling{condition: w.condition(), asked: w.holder.asked, plugin: told.plugin}
			if w.plugin != nil && w.plugin.listener != nil {
				next.plugin = w.plugin
			}
			if !first && next.asked == told.asked && next.plugin == told.plugin && reflect.DeepEqual(next.condition, told.condition) {
				return false
			}
			err = next.gather(w, told)
			return true
		})
		if !due {
			return context.Cause(ctx)
		}
		if err = errors.Join(err, next.send(c)); err != nil {
			return err
		}
		select {
		case <-noted:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		w.Update(func() { w.holder.noted, w.endings = next.asked, slices.Clone(w.endings[len(next.Endings):]) })
		told = next
		w.AwaitFor(ctx, tellEvery, func() bool { return w.holder.asked != told.asked })
	}
}

// condition runs under the monitor.
func (w *Wrapper) condition() condition {
	now := condition{Calls: slices.Clone(w.calls), Endings: slices.Clone(w.endings), Leaving: w.holder.leaving}
	for _, k := range w.mounts {
		now.Mounts = append(now.Mounts, mountNews{k.handoverFacts, k.status})
	}
	return now
}

// telling is one round of messages to the holder.
type telling struct {
	condition
	asked int
	// plugin is the last whose socket the holder has heard of.
	plugin *plugin
	// parcels go ahead of the condition.
	parcels []parcel
}

// parcel is a message with descriptors of its own.
type parcel struct {
	message
	fds []int
}

// gather copies the descriptors that the last round has not brought. It runs under the monitor.
func (t *telling) gather(w *Wrapper, last telling) (failures error) {
	add := func(m message, fds ...int) {
		copies, err := link.DupAll(fds)
		t.parcels, failures = append(t.parcels, parcel{m, copies}), errors.Join(failures, err)
	}
	for _, k := range w.mounts {
		if !slices.ContainsFunc(last.Mounts, func(news mountNews) bool { return news.Facts.ID == k.ID }) {
			add(message{Subject: subjectHandover, Handover: k.handoverFacts}, k.fds...)
		}
	}
	if t.plugin != last.plugin {
		add(message{Subject: subjectSocket, Socket: w.Socket}, t.plugin.socketDir)
	}
	return failures
}

func (t *telling) send(c conn) (err error) {
	for _, p := range t.parcels {
		if err == nil {
			err = c.send(p.message, p.fds...)
		}
		link.CloseAll(p.fds...)
	}
	if err != nil {
		return err
	}
	return c.send(message{Subject: subjectCondition, condition: t.condition})
}

// awaitHolder says whether one is connected. It waits for one that has been on this node, and may be restarting.
func (w *Wrapper) awaitHolder(ctx context.Context) bool {
	patience := holderPatience - supervise.View(&w.Monitor, func() supervise.Instant { return w.holder.awaySince }).Elapsed()
	if _, err := os.Lstat(w.StateDir.holderSocket()); err != nil {
		patience = 0
	}
	return w.AwaitFor(ctx, patience, func() bool { return w.holder.connected })
}

// awaitNoted says whether the holder came to know the present condition. It does not wait for one that is away.
func (w *Wrapper) awaitNoted(ctx context.Context) (noted bool) {
	var asked int
	w.Update(func() {
		w.holder.asked++
		asked = w.holder.asked
	})
	w.AwaitFor(ctx, 2*sendPatience, func() bool {
		noted = w.holder.connected && w.holder.noted >= asked
		return noted || !w.holder.connected
	})
	return noted
}
