package proc

import (
	"context"
	"fmt"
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
// It waits out a shortage of descriptors or memory, in which it could see none.
func (r *Reaper) Descendants(fate func(Process) Fate) []Process {
	const retry = 20 * time.Millisecond
	for {
		s := survey{fate: fate}
		r.mu.Lock()
		found := s.walk(os.Getpid())
		if len(found) == 0 {
			// A thread that exits leaves its children to another, which may have been read already.
			found = s.walk(os.Getpid())
		}
		r.mu.Unlock()
		if !s.incomplete {
			return found
		}
		time.Sleep(retry)
	}
}

// Below lists the descendants of any process. It may miss one that was moving.
func Below(pid int) []Process {
	s := survey{fate: func(Process) Fate { return KillAndWait }}
	return s.walk(pid)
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

// survey is one look at the tree of processes.
type survey struct {
	fate func(Process) Fate
	// incomplete says that a shortage hid part of /proc. Any other error means that a process has gone.
	incomplete bool
}

func (s *survey) note(err error) { s.incomplete = s.incomplete || isShortage(err) }

func (s *survey) walk(parent int) []Process {
	var found []Process
	for _, pid := range s.children(parent) {
		process, err := Inspect(pid)
		s.note(err)
		if err != nil || process.Parent != parent || s.fate(process) == Spare {
			continue
		}
		found = append(append(found, process), s.walk(pid)...)
	}
	return found
}

// children avoids reading all of /proc on a kernel that lists children itself.
func (s *survey) children(parent int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return s.scannedChildren(parent)
	}
	var pids []int
	threads, err := os.ReadDir(Path(parent, "task"))
	s.note(err)
	for _, thread := range threads {
		list, err := os.ReadFile(Path(parent, "task/"+thread.Name()+"/children"))
		s.note(err)
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (s *survey) scannedChildren(parent int) []int {
	var pids []int
	entries, err := os.ReadDir("/proc")
	s.note(err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		process, err := Inspect(pid)
		s.note(err)
		if err == nil && process.Parent == parent {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Runnable counts the machine's threads that have a core or wait for one, the caller among them. It is zero if unknown.
func Runnable() (count int) {
	text, _ := os.ReadFile("/proc/loadavg")
	var average float64
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &count)
	return count
}
