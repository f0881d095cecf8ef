package inpod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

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
	device, err := keep.UnpolledDevice(own.fds[handoverDevice])
	state, spill := os.NewFile(uintptr(own.fds[handoverState]), "state"), os.NewFile(uintptr(own.fds[handoverSpill]), "spill")
	release := func() {
		_ = errors.Join(device.Close(), state.Close(), spill.Close())
		link.CloseAll(own.fds[handoverLock])
	}
	atRiskNote, hidden := keep.NewAtRiskWriter(t.holderDir, t.log), keep.OpenHiddenNotes(t.holderDir, t.id, t.log)
	var core *relay.Relay
	if err == nil {
		core, err = relay.New(relay.Config{
			Device: device, State: state, Spill: spill, GiveUp: t.settings.GiveUp, HangTimeout: t.settings.HangTimeout,
			ForeignCallers: true, Log: t.log,
			Rescue: rescueFolder(t.holderDir, t.id), Hidden: hidden.Note, Leftovers: hidden.Leftovers(),
			Events: func(event relay.Event) {
				atRiskNote.Refresh()
				t.Update(func() { t.hear(event) })
			},
			OpenNotifier: func() (io.WriteCloser, error) { return t.notifiers(device) },
			AtRisk: func(files []relay.FileStatus) {
				atRiskNote.Note(files)
				t.Update(func() { t.atRisk, t.riskStale = len(files) > 0, true })
			},
		})
	}
	if err != nil {
		release()
		return fmt.Errorf("this pod's relay cannot take the mount: %w", err)
	}
	atRiskNote.Follow(core)
	stopListening := t.takeAcknowledgements(core, atRiskNote)
	var running sync.WaitGroup
	running.Go(func() {
		err := core.Run()
		t.Update(func() { t.fatal = err })
	})
	t.Update(func() {
		t.core, t.stopCore = core, func() {
			stopListening()
			core.Close()
			running.Wait()
			if hidden.Flush(); supervise.View(&t.Monitor, func() bool { return t.tidy }) {
				hidden.ForgetOwn()
			}
			release()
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
