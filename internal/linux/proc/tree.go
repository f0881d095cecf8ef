package proc

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Fate says what Kill does to a process.
type Fate int

const (
	// Spare leaves the process and its descendants alone.
	Spare Fate = iota
	// KillAndWait kills the process and waits until it has been reaped.
	KillAndWait
	// KillOnly is for a process that the kernel may hold until later.
	KillOnly
)

// Descendants lists the processes below this one, parents first, without those that
// fate spares. An empty list is certain; any other may miss a process that was moving.
func (r *Reaper) Descendants(fate func(Process) Fate) []Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	children := childLister()
	if found := walk(os.Getpid(), children, fate); len(found) > 0 {
		return found
	}
	// A thread that exits leaves its children to another, which may have been read already.
	return walk(os.Getpid(), children, fate)
}

// Kill ends descendants until none that it must wait for is left. If ctx ends first, it
// returns those that are.
func (r *Reaper) Kill(ctx context.Context, fate func(Process) Fate) []ID {
	const recheck = 200 * time.Millisecond
	for {
		r.mu.Lock()
		reaped := r.reaped
		r.mu.Unlock()
		var left []ID
		for _, process := range r.Descendants(fate) {
			// One that may not be signalled stays in the list, which is all that can be done.
			_ = process.Signal(unix.SIGKILL)
			if fate(process) == KillAndWait {
				left = append(left, process.ID)
			}
		}
		if len(left) == 0 {
			r.round.Lock() // Lets onExit hear of the last of them first.
			defer r.round.Unlock()
			return nil
		}
		select {
		case <-reaped:
		case <-time.After(recheck):
		case <-ctx.Done():
			return left
		}
	}
}

func walk(parent int, children func(int) []int, fate func(Process) Fate) []Process {
	var found []Process
	for _, pid := range children(parent) {
		process, err := Inspect(pid)
		if err != nil || process.Parent != parent || fate(process) == Spare {
			continue
		}
		found = append(append(found, process), walk(pid, children, fate)...)
	}
	return found
}

// childLister avoids reading all of /proc on a kernel that lists children itself.
func childLister() func(int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		return listedChildren
	}
	return scannedChildren
}

func listedChildren(parent int) []int {
	var pids []int
	threads, _ := os.ReadDir(Path(parent, "task"))
	for _, thread := range threads {
		list, _ := os.ReadFile(Path(parent, "task/"+thread.Name()+"/children"))
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func scannedChildren(parent int) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if process, err := Inspect(pid); err == nil && process.Parent == parent {
			pids = append(pids, pid)
		}
	}
	return pids
}
