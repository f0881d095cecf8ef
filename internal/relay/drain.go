package relay

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

func (r *Relay) beginDrain() {
	r.drain, r.pause, r.drainLookedAt = underWay, notAsked, -1
	for _, q := range r.backlog() {
		if q.Op == wire.OpSetlkw {
			r.forwardInterrupt(q)
		}
		if q.Op != wire.OpInit && (r.device.ended || !q.active || q.Op == wire.OpSetlkw) {
			r.refuse(q, unix.EIO)
		}
	}
	r.serveBacklog()
}

func (r *Relay) continueDrain() {
	// Each look goes through all open files, so it is not repeated for each answer of the daemon's.
	if r.serving() && r.scheduler.busy > 0 && r.drainLookedAt == r.nextTick {
		return
	}
	r.drainLookedAt = r.nextTick
	if r.serving() {
		r.endLingering(true)
		for h := range r.st.Handles.All() {
			r.beginClose(h, wire.ReleaseIn{Flags: r.st.Handles.At(h).OpenFlags})
		}
		r.scheduler.run()
	}
	if r.serving() && r.scheduler.busy == 0 && r.unproven() {
		r.beginCheckpoint(true)
		r.scheduler.run()
	}
	unfinished := r.unproven()
	for f := range r.st.Files.All() {
		flags := r.st.Files.At(f).Flags
		if r.leftToCache(r.st.Files.At(f)) {
			flags &^= state.Dirty
		}
		unfinished = unfinished || flags&(state.Dirty|state.Hidden|state.Unlocked) != 0
	}
	if r.session != nil && len(r.session.Inheritance.Uploads) > 0 {
		return // Until they are adopted, the cache does not show what is left to upload.
	}
	if r.serving() && (r.scheduler.busy > 0 || r.config.FleetingCache && r.session.lingering) || !r.serving() && unfinished && !r.gaveUp {
		return
	}
	r.drain = reached
	r.abandon()
	var reason string
	if lost := len(r.losses.paths) + int(r.st.Mount.Abandoned); lost > 0 {
		reason = fmt.Sprintf("the last changes to %d file(s) could not be stored", lost)
	}
	r.emit(Event{Kind: EventDrained, Reason: reason})
}

// usesNoMoreFiles reports whether the mount is ending, and has no file left to open or change in a daemon.
func (r *Relay) usesNoMoreFiles() bool {
	for range r.st.Files.All() {
		return false
	}
	return r.drain != notAsked && len(r.requests) == 0 && len(r.config.Leftovers) == 0
}

func (r *Relay) dismiss() {
	s := r.session
	if s == nil {
		r.emit(Event{Kind: EventDismissed})
		return
	}
	s.dismissed = true
	if !s.ready {
		r.sever("")
		return
	}
	r.spawn(func(t *task) {
		for t.checkpoint.preparing { // which gives way, or dismisses the daemon itself
			if t.pauseBriefly() != nil {
				return
			}
		}
		if t.takeLeave() == nil {
			t.destroy()
		}
	})
}
