package supervise

import (
	"context"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// Orphans follows the processes of a daemon whose supervisor has died, and which are therefore no
// descendants of this one. A daemon starts in a session of its own, so whatever shares a session
// with one of its processes, or is the child of one, is the daemon's too.
type Orphans struct {
	// Known are the processes to begin with.
	Known []proc.ID
	// Adopted, if set, recognises others, which have left both their parent and their session.
	Adopted func(proc.Process) bool

	sessions []int
}

// List returns those that have not exited.
func (o *Orphans) List() []proc.Process {
	// A process that forks and exits during one look hides its child from that look.
	if found := o.look(); len(found) > 0 {
		return found
	}
	return o.look()
}

func (o *Orphans) look() []proc.Process {
	others := allProcesses()
	var found []proc.Process
	for grew := true; grew; {
		grew = false
		others = slices.DeleteFunc(others, func(p proc.Process) bool {
			ours := slices.Contains(o.Known, p.ID) || slices.Contains(o.sessions, p.Session) || o.Adopted != nil && o.Adopted(p) ||
				slices.ContainsFunc(found, func(parent proc.Process) bool { return parent.PID == p.Parent })
			if ours {
				found, o.sessions, grew = append(found, p), append(o.sessions, p.Session), true
			}
			return ours
		})
	}
	if len(found) > 0 { // The number of a session that has ended may pass to a stranger.
		o.Known, o.sessions = nil, nil
	}
	for _, process := range found {
		o.Known, o.sessions = append(o.Known, process.ID), append(o.sessions, process.Session)
	}
	return slices.DeleteFunc(found, HasExited)
}

// HasExited is true of a process that only waits to be reaped.
func HasExited(process proc.Process) bool {
	if !process.Exiting {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	return process.Wait(ctx) == nil
}

// allProcesses waits out a shortage of descriptors, in which every process would seem to be gone.
func allProcesses() (all []proc.Process) {
	entries, err := os.ReadDir("/proc")
	for ; err != nil; entries, err = os.ReadDir("/proc") {
		time.Sleep(firstDelay)
	}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if process, err := proc.Inspect(pid); err == nil {
				all = append(all, process)
			}
		}
	}
	return all
}

// Kill ends them all, and returns once they are gone or ctx has ended.
func (o *Orphans) Kill(ctx context.Context) error {
	for left := o.List(); len(left) > 0; left = o.List() {
		for _, process := range left {
			_ = process.Signal(unix.SIGKILL) // One that may not be signalled is waited for.
		}
		if err := left[0].Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
