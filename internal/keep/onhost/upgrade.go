package onhost

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// upgrade moves the mount to a holder of another executable. To the relay's state this is a
// crash at a quiet moment, so going back to the old one is too.
func (h *holder) upgrade(daemon *command, traits *daemons.Traits, fds []int) error {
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
		hand.Daemon.Traits = cmp.Or(traits, hand.Daemon.Traits)
		return hand, files.list()
	}
	err := h.checkOutside(fds)
	if err == nil {
		err = h.vet(propose())
	}
	if err == nil {
		err = h.quiesce()
	}
	outcome := "goes on as before"
	if err == nil {
		if err = h.replace(propose); err == nil {
			return nil
		}
		if !h.resume() {
			hand, _ := h.snapshot()
			outcome = "its old daemon is not back either, so calls wait (" + hand.LastExit + "). The upgrade's failure"
		}
	}
	h.Update(func() { h.upgrading = false })
	<-h.turn
	h.log.Warn("the upgrade failed", "error", err)
	return fmt.Errorf("%s is not upgraded, and %s: %w", h.mountpoint, outcome, err)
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
	if _, err := hand.Daemon.marked(); err != nil && !hand.RealPath {
		return err
	}
	if err := hand.Daemon.Traits.CheckApart("the state folder", filepath.Dir(string(h.folder))); err != nil {
		return err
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
	// It would run the daemon on top of the kept mount.
	if !verdict.TakesRealPath && launch.CheckArgs(convert[string](hand.Daemon.Args)) != nil {
		return fmt.Errorf("the new binary is of a release that needs %s in the daemon's command line", launch.Placeholder)
	}
	return nil
}

// quiesce holds new requests back, and refuses to go on if ending the daemon would lose a write.
func (h *holder) quiesce() error {
	var run *relayRun
	var supervisor *keep.Supervisor
	h.Update(func() { h.upgrading, run, supervisor = true, h.relay, h.supervisor })
	files := supervisor.Quiesce(context.Background())
	// Unlike a pod that is being deleted, an upgrade can wait for a relay that answers.
	answer, err := run.status()
	switch files = cmp.Or(files, keep.DescribeUnprotected(answer.Status)); {
	case files != "":
		err = fmt.Errorf("the writes to %s are unprotected, and restarting the daemon would lose them: try again once they are closed", files)
	case err == nil && h.holds(func() bool { return run != h.relay || h.closing }):
		err = errors.New("the relay died or the mount ended meanwhile")
	}
	if err != nil && run != nil {
		run.Resume()
	}
	return err
}

// replace ends the old processes and tries the new ones. After an error nothing of Belay's runs, and resume must follow.
func (h *holder) replace(propose func() (handover, []int)) error {
	supervise.View(&h.Monitor, func() *keep.Supervisor { return h.supervisor }).Finish(launch.Retire, h.stopRelay)
	h.Update(func() { h.hand.LastExit = "upgrade" })
	h.records.Flush(keep.RelayPatience)
	switch {
	case !h.await(keep.RelayPatience, func() bool { return !h.daemon.present }):
		// Its run would take the new holder for a part of it.
		return errors.New("the old daemon has not exited")
	case h.holds(func() bool { return h.closing }):
		return errors.New("the mount ended meanwhile")
	}
	err := h.try(propose())
	if err == nil {
		return nil
	}
	if h.holds(func() bool { return h.hand.SavesAtExit }) {
		h.reaper.Kill(context.Background(), ofBelay)
		h.Update(h.launcher.seeOffTrialDaemon)
	} else {
		stragglers := h.killAll()
		h.Update(func() { h.launcher.outwait(stragglers) })
	}
	h.Update(func() { h.hand.Runs++ })
	return err
}

// resume starts the old processes again, and says whether they came to serve.
func (h *holder) resume() bool {
	h.Update(func() {
		h.keepsRelay, h.relayDue, h.hand.LastExit = true, true, "failed upgrade"
		h.supervise()
	})
	// The trial's daemon may take long to save.
	h.await(keep.DefaultUnmountTimeout, func() bool { return h.closing || !h.daemon.present || h.daemon.first != proc.ID{} })
	return h.await(h.settings.TrialPatience(), func() bool { return h.progress.Serving || h.closing })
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
	h.control.guarding.Lock() // For good.
	_ = h.control.listener.Load().Close()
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
