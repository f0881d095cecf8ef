package onhost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
)

// place is where a holder's mount stands in the mount table.
type place int

const (
	absent place = iota
	visible
	covered
)

// current returns the hand-over with the path that the mount has now.
func (h *holder) current() (handover, descriptors) {
	hand, files := h.snapshot()
	if hand.Mount != nil && fusemount.Connected(files.device) {
		if path, found := fusemount.Where(hand.Mount.Identity); found {
			hand.Mountpoint = path
		}
	}
	return hand, files
}

// locate finds our mount. Its numbers cannot pass to another while the device is connected;
// after that it is remains like any other.
func locate(hand handover, device int) (place, error) {
	if hand.Mount == nil {
		return absent, nil
	}
	stack, err := fusemount.At(hand.Mountpoint)
	if err != nil {
		return absent, err
	}
	switch at := slices.IndexFunc(stack, hand.Mount.Identity.Resembles); {
	case at > 0:
		return covered, nil
	case at < 0:
		return absent, nil
	case fusemount.Connected(device):
		return visible, nil
	case isRemains(&hand.Mount.Identity, stack[0], func() bool { return fusemount.Severed(hand.Mountpoint) }):
		return visible, nil
	}
	return absent, nil
}

// stop is the unmount that a signal asks for.
func (h *holder) stop() {
	if err := h.unmount(true, keep.DefaultUnmountTimeout); err != nil {
		h.log.Error("cannot unmount", "error", err)
	}
}

// unmount takes the mount away and sets its ending going. After an error all is as it was.
func (h *holder) unmount(force bool, timeout time.Duration) error {
	deadline := supervise.After(timeout)
	h.awaitFirstService(deadline)
	for {
		var ending bool
		h.Update(func() {
			if !h.hand.Established {
				h.abandon()
			}
			if ending = h.closing; ending && force && h.hand.EndBy != 0 {
				h.beginEnding(deadline)
			}
		})
		if ending {
			return nil
		}
		select {
		case h.turn <- struct{}{}:
			defer func() { <-h.turn }()
			return h.withdraw(force, deadline)
		case <-h.ended:
			return nil
		case <-time.After(keep.EndingTick): // Whoever has the turn may be the ending itself.
		}
	}
}

// awaitFirstService lets a mount that has just appeared come to serve, so that it ends like any other.
// Its daemon may have uploads from an earlier mount, and then gets all the time there is.
func (h *holder) awaitFirstService(deadline supervise.Instant) {
	settled := func() bool { return h.hand.Established || h.closing }
	if h.await(min(supervise.HungAfter, -deadline.Elapsed()), func() bool { return settled() || h.progress.Asking }) {
		return
	}
	if hand, _ := h.snapshot(); notUploaded(hand.Queue) != nil {
		h.await(-deadline.Elapsed(), settled)
	}
}

func (h *holder) withdraw(force bool, deadline supervise.Instant) error {
	hand, files := h.current()
	where, err := locate(hand, files.device)
	switch {
	case err != nil:
		return err
	case hand.EndBy != 0:
	case force:
		h.Update(func() { h.withdrawing = true })
		defer h.Update(func() { h.withdrawing = false })
		if where == visible {
			h.syncMount(hand.Mountpoint, files.executable, deadline)
			err = h.detach()
		}
	case where == covered:
		err = fmt.Errorf("another mount covers %s: unmount that first", h.mountpoint)
	case where == visible:
		if status, _ := h.askRelay(); status.State == Serving { // A bind mount elsewhere may have files mapped.
			h.syncMount(hand.Mountpoint, files.executable, deadline)
		}
		err = h.unmountIfIdle(hand.Mountpoint)
	case fusemount.Connected(files.device):
		err = fmt.Errorf("%s was detached, and is still in use or mounted elsewhere: it ends when that does, or now with --force", h.mountpoint)
	}
	if err == nil {
		h.Update(func() { h.beginEnding(deadline) })
	}
	return err
}

func (h *holder) unmountIfIdle(path string) error {
	status, inner := h.askRelay()
	down := status.State != Serving && h.holds(func() bool { return !h.progress.Saving })
	if down && (inner.Status.UndurableBytes > 0 || inner.Status.UndurableChanges > 0) {
		return fmt.Errorf("the daemon of %s is down, and %s are not stored: the mount stays; "+
			"wait for the daemon, repair it with `belay upgrade`, or use --force", h.mountpoint, keep.DescribeUnstored(inner.Status))
	}
	// The kernel counts a file as open until its release, which follows close by a moment.
	const patience, interval = 300 * time.Millisecond, 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	for deadline := supervise.After(patience); supervise.Now() < deadline; time.Sleep(interval) {
		if err := fusemount.Unmount(ctx, h.reaper, path); !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return fmt.Errorf("%[1]s is busy, and stays mounted: `fuser -vm %[1]s` shows who uses it, and --force unmounts anyway", h.mountpoint)
}

// syncMount gives the kernel a while to send the writes that it still holds.
func (h *holder) syncMount(path string, executable int, deadline supervise.Instant) {
	supervise.Continue(h.reaper.Descendants(everything))
	patience := min(helperPatience, -deadline.Elapsed()/2)
	child, err := keep.RoleSpec{Role: keep.RoleSync, Executable: executable, Mountpoint: path}.Start(h.reaper, -1)
	if err == nil {
		select {
		case <-child.Exited:
			return
		case <-time.After(patience):
			err = errors.Join(errors.New("the mount did not answer in time"), child.Signal(unix.SIGKILL))
		}
	}
	h.log.Warn("changes to mapped files may not be stored", "error", err)
}

// detach takes our mount out of view, if that is where it is.
func (h *holder) detach() error {
	hand, files := h.current()
	if where, err := locate(hand, files.device); where != visible {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	return fusemount.Detach(ctx, h.reaper, hand.Mountpoint)
}
