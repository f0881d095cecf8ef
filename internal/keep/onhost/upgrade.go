package onhost

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// retireGrace is how long an old daemon that has nothing to save has to exit by itself.
const retireGrace = 100 * time.Millisecond

// upgrade moves the mount to a holder of another executable. To the relay's state this is a
// crash at a quiet moment, so going back to the old one is too.
func (h *holder) upgrade(daemon *command, fds []int) error {
	if len(fds) == 0 || (daemon != nil) != (len(fds) == 2) {
		return errors.New("the request lacks its descriptors")
	}
	select {
	case h.turn <- struct{}{}:
	default:
		return errors.New("another upgrade or an unmount is under way")
	}
	// propose returns the hand-over as it stands, with the changes asked for.
	propose := func() (handover, []int) {
		hand, files := h.snapshot()
		if files.executable = fds[0]; daemon != nil {
			hand.Daemon, files.workdir = *daemon, fds[1]
		}
		return hand, files.list()
	}
	err := h.checkOutside(fds)
	if err == nil {
		err = h.vet(propose())
	}
	if err == nil {
		err = h.quiesce()
	}
	if err == nil {
		err = h.retire()
	}
	if err == nil {
		if err = h.replace(propose); err == nil {
			return nil
		}
	}
	h.update(func() { h.upgrading = false })
	<-h.turn
	h.log.Warn("the upgrade failed", "error", err)
	return fmt.Errorf("%s is not upgraded, and goes on as before: %w", h.mountpoint, err)
}

// checkOutside refuses a binary or a working directory on the mount itself: it would be
// needed just when nothing serves the mount.
func (h *holder) checkOutside(fds []int) error {
	hand, _ := h.snapshot()
	for _, fd := range fds {
		var stat unix.Statx_t
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
			return fmt.Errorf("inspect the new binary and its working directory: %w", err)
		}
		if hand.Mount != nil && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == hand.Mount.Identity.Device {
			return errors.New("the new binary or the working directory lies on the mount itself: run the upgrade from elsewhere")
		}
	}
	return nil
}

// vet finds what it can against an upgrade before any caller has to wait for it.
func (h *holder) vet(hand handover, fds []int) error {
	if !hand.Established || hand.EndBy != 0 {
		return errors.New("the mount is starting or ending")
	}
	if len(hand.Daemon.Args) == 0 {
		return errors.New("the daemon has no command line")
	}
	if err := unix.Access(string(hand.Daemon.Path), unix.X_OK); err != nil {
		return fmt.Errorf("cannot run the daemon %s: %w", hand.Daemon.Path, err)
	}
	text, err := json.Marshal(hand)
	if err != nil {
		return fmt.Errorf("encode the hand-over: %w", err)
	}
	child, conn, err := startHolder(h.reaper, h.mountpoint, order{Kind: orderCheck, Handover: text}, fds)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer func() { _ = child.Signal(unix.SIGKILL) }()
	conn.SetDeadline(time.Now().Add(controlPatience))
	verdict, _, err := conn.Receive()
	if err := errors.Join(err, errorFrom(verdict.Error)); err != nil {
		return fmt.Errorf("the new binary cannot take over: %w", err)
	}
	return nil
}

// quiesce holds new requests back, and refuses to go on if ending the daemon would lose a write.
func (h *holder) quiesce() error {
	var run *relayRun
	h.update(func() {
		if h.upgrading, run = true, h.relay; run != nil {
			run.paused = false
			run.command(relayCommand{Verb: verbPause})
		}
	})
	began := supervise.Now()
	h.await(h.settings.PausePatience(), func() bool { return run == nil || run != h.relay || run.paused })
	answer, err := run.status()
	exposed := slices.DeleteFunc(answer.Status.Files, func(file relay.FileStatus) bool { return file.Protection != relay.Unprotected })
	if len(exposed) > 0 {
		err = fmt.Errorf("the writes to %s are unprotected, and restarting the daemon would lose them: try again once they are closed",
			keep.DescribeFiles(exposed))
	}
	h.update(func() {
		if err == nil && (run != h.relay || h.closing) {
			err = errors.New("the relay died or the mount ended meanwhile")
		}
		if err == nil {
			h.duty, h.hand.LastExit, h.hand.DownSince = keepRelay, "upgrade", cmp.Or(h.hand.DownSince, began)
		} else if run != nil && run == h.relay {
			run.command(relayCommand{Verb: verbResume})
		}
	})
	return err
}

// retire stops the relay. A daemon that saves at its exit goes first, as at an unmount, while the
// relay still looks after the callers.
func (h *holder) retire() (err error) {
	h.update(func() {
		if h.daemon != nil && h.hand.SavesAtExit {
			h.dismissDaemon()
		}
	})
	h.awaitFarewell()
	h.update(func() {
		if h.closing {
			h.duty, err = keepBoth, errors.New("the mount ended meanwhile")
			return
		}
		if h.duty, h.checkpoint = keepNeither, nil; h.relay != nil {
			h.relay.conn.Close()
		}
	})
	return err
}

// replace ends the old processes and tries the new ones. If they fail, the old ones start again.
func (h *holder) replace(propose func() (handover, []int)) error {
	h.await(keep.RelayPatience, func() bool { return h.relay == nil })
	h.await(retireGrace, func() bool { return len(h.reaper.Descendants(ofDaemon)) == 0 })
	stragglers := h.stopProcesses()
	h.records.Flush(keep.RelayPatience)
	// A sweep that is still going would take the new holder for a daemon.
	err := errors.New("the old daemon is stuck in the kernel")
	spared := false
	if len(stragglers) == 0 && h.await(keep.RelayPatience, func() bool { return !h.sweeping }) {
		if err = h.try(propose()); err == nil {
			return nil
		}
		if spared = h.holds(func() bool { return h.hand.SavesAtExit }); spared {
			h.reaper.Kill(context.Background(), ofBelay)
		} else {
			stragglers = h.stopProcesses()
		}
		h.update(func() { h.hand.Runs++ })
	}
	h.update(func() {
		h.duty, h.hand.LastExit, h.relayDue, h.daemonDue = keepBoth, "failed upgrade", true, true
		if h.outwait(stragglers); spared {
			h.seeOffTrialDaemon()
		}
	})
	h.awaitFarewell()
	h.await(h.settings.TrialPatience(), func() bool { return h.daemon != nil && h.daemon.stage == stageServing })
	return err
}

// try runs a holder on trial, and passes it on to the foreground if it comes to serve.
func (h *holder) try(hand handover, fds []int) error {
	text, err := json.Marshal(hand)
	if err != nil {
		return fmt.Errorf("encode the hand-over: %w", err)
	}
	child, conn, err := startHolder(h.reaper, h.mountpoint, order{Kind: orderTry, Handover: text}, fds)
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(h.settings.TrialPatience()))
	news, theirs, err := conn.Receive()
	defer link.CloseAll(theirs...)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the new daemon did not serve within %v", h.settings.TrialPatience())
	case err != nil:
		return fmt.Errorf("the new holder died: %w", err)
	case news.Kind != bulletinHandover:
		return errors.New(cmp.Or(news.Error, "the new holder was told to stop"))
	}
	successor, err := conn.Dup()
	if err != nil {
		return err
	}
	_ = h.control.listener.Close()
	news.Kind, news.PID = bulletinSuccessor, child.PID
	h.bulletins.Submit(func() {
		_ = h.parent.Send(news, append(theirs, successor)...) // The foreground may have been killed.
	})
	h.bulletins.Flush(keep.RelayPatience)
	conn.SetDeadline(time.Time{})
	_ = conn.Send(order{Kind: orderCommit}) // If the new holder has died since, the foreground replaces it.
	h.log.Info("upgraded", "mountpoint", h.mountpoint, "holder", child.PID)
	h.outcome.replaced = true
	close(h.ended)
	return nil
}
