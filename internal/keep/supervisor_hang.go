package keep

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/relay"
)

// silence is the latest relay.EventSilent.
type silence struct {
	run *run
	// steps is the event's Silence. number counts the silences, and is the same for all events of one.
	steps, number int
}

func (s *Supervisor) hearSilence(r *run, steps int) {
	if s.silence.run, s.silence.steps = r, steps; steps == 1 {
		s.silence.number++
	}
}

// watchForHangs restarts a daemon that answers nothing and does nothing. It sleeps until the relay tells of a silence.
func (s *Supervisor) watchForHangs(ctx context.Context) {
	giveUp, log := s.config.Settings.GiveUp, s.config.Log
	watch := supervise.HangWatch{Patience: giveUp, Step: relay.SilenceStep(giveUp)}
	var last, now silence
	var spared int
	for ; s.Await(ctx, func() bool { now = s.silence; return now != last }); last = now {
		vitals := s.config.Launcher.Examine()
		if vitals.Continued {
			log.Warn("the daemon was stopped, and is made to go on", "daemon", s.config.Name)
		}
		if now.number != last.number {
			watch.Begin(vitals)
			continue
		}
		idle, hung := watch.Look(vitals)
		if !hung {
			continue
		}
		of := s.situation().Relay
		latest, err := status(ctx, of)
		if err != nil || latest.Silence < now.steps || !supervise.View(s.Monitor, func() bool { return s.run == now.run && ctx.Err() == nil }) {
			continue
		}
		switch files := DescribeUnprotected(latest); {
		case files == "":
			watch.Restarted()
			of.Detach(fmt.Sprintf("it hung: it answered nothing, and did nothing for %v", idle))
		case spared != now.number:
			spared = now.number
			log.Error("the daemon seems to hang, and is not restarted, because that would lose writes which do not fit in the journal: "+
				"see whether it can reach its store, or kill it", "daemon", s.config.Name, "files", files)
		}
	}
}
