package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// helperPatience bounds fusermount, and the wait for a process that has been killed.
const helperPatience = 10 * time.Second

// isRemains says whether the visible mount is the one that a record describes. Nobody keeps
// that one any more: the caller has the lock. Without a unique ID, a live mount of somebody
// else can look the same, so it must also prove to be severed.
func isRemains(recorded *fusemount.Identity, visible fusemount.Identity, severed func() bool) bool {
	switch {
	case !fusemount.IsFUSE(visible.Type):
		return false
	case recorded == nil:
		return severed()
	case !recorded.Resembles(visible):
		return false
	}
	return recorded.Unique != 0 && visible.Unique != 0 || severed()
}

// clearRemains ends the processes and removes the mount that a dead holder left, logs what may have
// been lost, and returns what is known to be. A daemon that saves at its exit has patience for it.
// The caller has the lock.
func clearRemains(f folder, runner fusemount.Runner, out io.Writer, patience time.Duration) (losses keep.Losses, err error) {
	left, err := f.record()
	if errors.Is(err, fs.ErrNotExist) {
		return losses, nil
	}
	if err != nil {
		return losses, fmt.Errorf("%w: if nothing is mounted there, delete that file", err)
	}
	boot, err := proc.BootID()
	if err != nil {
		return losses, err
	}
	log := slog.New(slog.NewTextHandler(out, nil))
	if left.Boot == boot {
		if left.SavesAtExit {
			err = left.seeOffDaemon(log, out, supervise.After(patience))
		}
		if err = cmp.Or(err, left.clear(runner)); err != nil {
			return losses, fmt.Errorf("clear the dead mount at %s: %w", left.Mountpoint, err)
		}
	}
	log.Warn("cleared a dead mount that did not end cleanly: writes to files that were open, "+
		"and uploads that the daemon had not finished, may have been lost", "mountpoint", left.Mountpoint)
	last, err := keep.ReadAtRisk(string(f))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot tell which files were at risk", "error", err)
	}
	for _, file := range last.Files {
		log.Warn("recent writes to this file may have been lost", "path", file.Path, "bytes", file.Bytes)
	}
	if losses = keep.LossesOf(last); losses.Any() {
		log.Error("the dead mount had losses that nobody has acknowledged: " + losses.String())
	}
	return losses, keep.RemoveNotes(f.path(keep.AtRiskNoteName), f.path(recordName))
}

// seeOffDaemon lets the daemon finish the save that the end of its relay has begun.
func (r record) seeOffDaemon(log *slog.Logger, out io.Writer, deadline supervise.Instant) error {
	orphans := &supervise.Orphans{}
	for _, id := range r.Processes {
		if process, err := proc.Inspect(id.PID); err == nil && process.ID == id && ofBelay(process) != proc.Spare {
			_ = id.Signal(unix.SIGKILL) // clear reports a relay that stays.
		} else {
			orphans.Known = append(orphans.Known, id)
		}
	}
	if daemon := orphans.List(); len(daemon) > 0 {
		log.Info("waiting for the daemon of a dead mount to save what it holds", "pid", daemon[0].PID)
		supervise.AdoptOutput(daemon[0].Name, out, daemon)
	}
	farewell := supervise.Farewell{SavesAtExit: true, Server: r.Server, Processes: orphans.List, Deadline: func() supervise.Instant { return deadline }}
	if !farewell.Wait() {
		log.Error(supervise.CutShortText)
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	return orphans.Kill(ctx)
}

func (r record) clear(runner fusemount.Runner) error {
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	for _, process := range r.Processes {
		if err := errors.Join(process.Signal(unix.SIGKILL), process.Wait(ctx)); err != nil {
			return err
		}
	}
	stack, err := fusemount.At(r.Mountpoint)
	if err != nil || len(stack) == 0 {
		return err
	}
	if r.Mount != nil && slices.ContainsFunc(stack[1:], r.Mount.Resembles) {
		return errors.New("another mount covers it: unmount that first")
	}
	if !isRemains(r.Mount, stack[0], func() bool { return fusemount.Severed(r.Mountpoint) }) {
		return nil
	}
	return fusemount.Detach(ctx, runner, r.Mountpoint)
}
