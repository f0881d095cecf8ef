package relay

import (
	"time"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

// A slow request says nothing about its daemon, which may be uploading a large file. So the relay asks
// such a daemon the cheapest question that there is. One that answers that, or anything else, is busy.
// Of one that answers nothing the relay only tells: its keeper can see whether its processes are at work.

// EventSilent says that the daemon has answered nothing, not even a probe, for one more SilenceStep.
const EventSilent EventKind = "silent"

// SilenceStep is how often a daemon that keeps a request is probed, or reported as silent.
func SilenceStep(giveUp time.Duration) time.Duration {
	return min(max(giveUp/4, 250*time.Millisecond), 15*time.Second)
}

// silence is what a session knows of the time since its daemon's last answer.
type silence struct {
	// since is when the present step began, and steps how many have ended. They are counted, so that
	// time in which this process stood still, as on a frozen machine, is at most one.
	since time.Duration
	steps int
	// probe is the task whose question is unanswered, if there is one.
	probe *task
}

func (s *silence) end(now time.Duration) { s.since, s.steps = now, 0 }

// reported is the number of EventSilent in a row. The first step ends with the probe.
func (s *silence) reported() int { return max(s.steps-1, 0) }

func (r *Relay) checkSilence() {
	s := r.session
	if s == nil || r.now-s.silence.since < SilenceStep(r.config.GiveUp) {
		return
	}
	if !s.owesAnswer(r.now - SilenceStep(r.config.GiveUp)) {
		s.silence.steps = 0
		return
	}
	s.silence.since = r.now
	if s.silence.steps++; s.silence.reported() > 0 {
		r.emit(Event{Kind: EventSilent, Run: s.Run, Silence: s.silence.reported()})
	} else if s.silence.probe == nil {
		s.silence.probe = r.spawn(func(t *task) {
			header := wire.InHeader{Op: wire.OpGetattr, Unique: s.nextUnique(), Node: r.st.DaemonID(state.Root), Caller: t.who}
			_, _ = t.exchangeOnce(header, wire.Encode(wire.GetattrIn{}), nil) // An error is an answer too.
			s.silence.probe = nil
		})
	}
}

// owesAnswer says whether the daemon has kept a request since some time. Its start and its end have
// deadlines of their own, and a lock may take any time.
func (s *session) owesAnswer(since time.Duration) (owes bool) {
	for _, c := range s.calls {
		switch op := c.expect.Op(); {
		case op == wire.OpInit, op == wire.OpDestroy:
			return false
		case op != wire.OpSetlkw && c.task != s.silence.probe && c.since <= since:
			owes = true
		}
	}
	return owes && !s.dismissed
}
