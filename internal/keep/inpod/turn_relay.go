package inpod

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

func (t *turn) startCore() error {
	var own handover
	var err error
	t.note(func() {
		if t.handover.mounted() && t.wanted() {
			own, err = t.handover.duplicate()
		}
	})
	if own.ID == "" {
		return err
	}
	core, err := keep.StartCore(keep.CoreConfig{
		Relay: relay.Config{
			GiveUp: t.settings.GiveUp, HangTimeout: t.settings.HangTimeout, ForeignCallers: true, Log: t.log, Rescue: rescueFolder(t.holderDir, t.id),
			Events: func(event relay.Event) { t.Update(func() { t.hear(event) }) },
			AtRisk: func(files []relay.FileStatus) { t.Update(func() { t.atRisk, t.riskStale = len(files) > 0, true }) },
		},
		Device: own.fds[handoverDevice], State: own.fds[handoverState], Spill: own.fds[handoverSpill], Folder: t.holderDir, MountID: t.id,
		Notifiers: t.notifiers, Stopped: func(err error) { t.Update(func() { t.fatal = err }) },
	})
	if err != nil {
		link.CloseAll(own.fds[handoverLock])
		return fmt.Errorf("this pod's relay cannot take the mount: %w", err)
	}
	stopListening := t.takeAcknowledgements(core.Relay, core.AtRisk)
	t.Update(func() {
		t.core, t.stopCore = core.Relay, func() {
			stopListening()
			core.Stop(supervise.View(&t.Monitor, func() bool { return t.tidy }))
			link.CloseAll(own.fds[handoverLock])
		}
	})
	return nil
}

func (t *turn) hear(event relay.Event) {
	if t.riskStale = true; event.Kind == relay.EventUnmounted && t.ours() && t.handover.EndBy == 0 {
		t.handover.EndBy = supervise.After(t.pod.unmountTimeout())
	}
	t.supervisor.Hear(event)
}

// watchRisk keeps the report up to date. It sleeps while the mount serves and holds nothing.
func (t *turn) watchRisk(ctx context.Context) {
	for t.Await(ctx, func() bool { return t.core != nil && (t.atRisk || t.riskStale || !t.Serving || t.risk != risk{}) }) {
		t.Update(func() { t.riskStale = false })
		asking, cancel := context.WithTimeout(ctx, keep.RelayPatience)
		status, err := t.core.Status(asking)
		if cancel(); err == nil {
			t.note(func() { t.risk = riskOf(status) })
		}
		if !supervise.Sleep(ctx, riskEvery) {
			return
		}
	}
}

// coreOf is a turn's keep.Relay.
type coreOf struct {
	*relay.Relay
	turn *turn
}

func (c coreOf) Account(ctx context.Context, abandon bool) (keep.Losses, error) {
	last, _, err := keep.Account(ctx, c.Relay, rescueFolder(c.turn.holderDir, c.turn.id), abandon)
	if err == nil {
		c.turn.note(func() { c.turn.risk = riskOf(last) })
	}
	return keep.LossesOf(last), err
}
