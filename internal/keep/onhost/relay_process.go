package onhost

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// A holder and its relay are always the same binary, so the link's version covers these messages.

type relayVerb string

const (
	// verbServe comes first, with the device, the state, the spill file and the link for queries.
	verbServe relayVerb = "serve"
	// verbAttach comes with the daemon's socket.
	verbAttach  relayVerb = "attach"
	verbDetach  relayVerb = "detach"
	verbPause   relayVerb = "pause"
	verbResume  relayVerb = "resume"
	verbDrain   relayVerb = "drain"
	verbDismiss relayVerb = "dismiss"
	verbAnswer  relayVerb = "answer"
)

// relayCommand is a message to the relay. Each verb is a method of relay.Relay.
type relayCommand struct {
	Verb           relayVerb         `json:"verb"`
	Settings       keep.Settings     `json:"settings,omitzero"`
	Folder         folder            `json:"folder,omitempty"`
	MountID        string            `json:"mountID,omitempty"`
	Foreground     int               `json:"foreground,omitempty"`
	Started        time.Time         `json:"started,omitzero"`
	AfterCleanExit bool              `json:"afterCleanExit,omitempty"`
	Run            uint64            `json:"run,omitempty"`
	Traits         relay.Traits      `json:"traits,omitzero"`
	Inheritance    relay.Inheritance `json:"inheritance,omitzero"`
	Answer         relay.CacheAnswer `json:"answer,omitzero"`
	Reason         string            `json:"reason,omitempty"`
}

// relayReport is a message from the relay.
type relayReport struct {
	Event relay.Event `json:"event"`
}

// runRelay serves the mount until the link to the holder closes.
func runRelay(mountpoint string) error {
	holder, err := link.Adopt[relayCommand, relayReport](keep.RoleLinkFD)
	if err != nil {
		return err
	}
	first, fds, err := holder.Receive()
	if err != nil {
		return err
	}
	if first.Verb != verbServe || len(fds) != 4 {
		return fmt.Errorf("the first command is %q with %d descriptors", first.Verb, len(fds))
	}
	queries, err := link.Adopt[relayQuery, relayAnswer](fds[3])
	if err != nil {
		return err
	}
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	supervise.StayAwake("relay", first.Settings.GiveUp, log)
	ended, rescue := make(chan error, 2), first.Folder.rescue(first.MountID)
	core, err := keep.StartCore(keep.CoreConfig{
		Relay: relay.Config{
			GiveUp: first.Settings.GiveUp, HangTimeout: first.Settings.HangTimeout, OfDaemon: callerOfDaemon(first.Foreground), Log: log,
			Events: forwardEvents(holder), Rescue: rescue, Crash: crashHook(),
		},
		Device: fds[0], State: fds[1], Spill: fds[2], Folder: string(first.Folder), MountID: first.MountID,
		Notifiers: keep.OnlyNotifiers(mountpoint), Stopped: func(err error) { ended <- err },
	})
	if err != nil {
		return err
	}
	go answerQueries(core.Relay, queries, core.AtRisk, rescue)
	go func() {
		obey(core.Relay, holder)
		core.Close()
		time.Sleep(keep.RelayPatience)
		ended <- errors.New("the relay did not stop when told to")
	}()
	return <-ended
}

func obey(r *relay.Relay, holder *link.Conn[relayCommand, relayReport]) {
	for {
		command, fds, err := holder.Receive()
		if err != nil {
			return
		}
		switch command.Verb {
		case verbAttach:
			if len(fds) != 1 {
				return
			}
			r.Attach(relay.Daemon{
				Run: command.Run, Socket: os.NewFile(uintptr(fds[0]), "daemon"), Traits: command.Traits, Inheritance: command.Inheritance,
				Started: command.Started, AfterCleanExit: command.AfterCleanExit,
			})
		case verbAnswer:
			r.Answer(command.Answer)
		case verbDetach:
			r.Detach(command.Reason)
		case verbPause:
			r.Pause()
		case verbResume:
			r.Resume()
		case verbDrain:
			r.Drain()
		case verbDismiss:
			r.Dismiss()
		default:
			return
		}
	}
}

// forwardEvents queues events for the holder. Each follows from a command or from the end of
// a daemon or of the mount, so a holder that stops reading cannot cause many.
func forwardEvents(holder *link.Conn[relayCommand, relayReport]) func(relay.Event) {
	events := make(chan relay.Event, 256)
	go func() {
		for event := range events {
			_ = holder.Send(relayReport{Event: event}) // obey notices a holder that is gone.
		}
	}()
	return func(event relay.Event) {
		select {
		case events <- event:
		default:
			holder.Close() // Being replaced is safe, and dropping an event is not.
		}
	}
}
