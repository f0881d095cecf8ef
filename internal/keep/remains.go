package keep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sys/unix"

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

// clearRemains ends the processes and removes the mount that a dead holder left, and logs
// what may have been lost. The caller has the lock.
func clearRemains(f folder, runner fusemount.Runner, log *slog.Logger) error {
	left, err := f.record()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%w: if nothing is mounted there, delete that file", err)
	}
	boot, err := proc.BootID()
	if err != nil {
		return err
	}
	if left.Boot == boot {
		if err := left.clear(runner); err != nil {
			return fmt.Errorf("clear the dead mount at %s: %w", left.Mountpoint, err)
		}
	}
	log.Warn("cleared a dead mount that did not end cleanly: writes to files that were open, "+
		"and uploads that the daemon had not finished, may have been lost", "mountpoint", left.Mountpoint)
	atRisk, err := ReadLedger(string(f))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot tell which files were at risk", "error", err)
	}
	for _, file := range atRisk {
		log.Warn("recent writes to this file may have been lost", "path", file.Path, "bytes", file.Bytes)
	}
	return f.unlink(ledgerName, recordName)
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
