package proc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Exit is the end of a child.
type Exit struct {
	PID    int
	Status unix.WaitStatus
}

// Success says that the child exited with status 0.
func (e Exit) Success() bool { return e.Status.Exited() && e.Status.ExitStatus() == 0 }

// Killed says that the child was ended by SIGKILL, and so through no fault of its own.
func (e Exit) Killed() bool { return e.Status.Signaled() && e.Status.Signal() == unix.SIGKILL }

// String completes a sentence that begins with the child's name.
func (e Exit) String() string {
	if e.Status.Signaled() {
		return "was killed by " + unix.SignalName(e.Status.Signal())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// Spec describes a child to start.
type Spec struct {
	Path string
	Args []string
	Env  []string
	Dir  string
	// Files become the child's descriptors 0, 1, 2 and so on. Their flags are left alone.
	// One that is -1 is closed.
	Files []int
	// Session gives the child a session of its own.
	Session bool
	// Terminal makes descriptor 0 the controlling terminal of that session.
	Terminal bool
}

// Child is a process that a Reaper started.
type Child struct {
	ID
	// Exited delivers one value.
	Exited <-chan Exit
}

// Reaper waits for every child of this process, adopted orphans included. A process
// has at most one, and must then start no child in any other way.
type Reaper struct {
	onExit func(Exit)
	// round is held from reaping children until onExit has heard of them.
	round sync.Mutex
	// mu is held while reaping, so whoever holds it sees no child vanish. It
	// protects the fields below.
	mu      sync.Mutex
	waiters map[int]chan Exit
	stops   map[int]chan unix.WaitStatus // of the processes that Borrow traces
	reaped  chan struct{}                // closed and replaced after each round
}

// NewReaper makes this process a child subreaper. It calls onExit for each child that
// ends; onExit may call any method but Kill and Run.
func NewReaper(onExit func(Exit)) (*Reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a child subreaper: %w", err)
	}
	r := &Reaper{onExit: onExit, waiters: map[int]chan Exit{}, stops: map[int]chan unix.WaitStatus{}, reaped: make(chan struct{})}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD)
	go func() {
		for range signals {
			r.round.Lock()
			for _, exit := range r.reap() {
				r.onExit(exit)
			}
			r.round.Unlock()
		}
	}()
	return r, nil
}

func (r *Reaper) reap() []Exit {
	r.mu.Lock()
	defer r.mu.Unlock()
	var exits []Exit
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			break
		}
		if stops, traced := r.stops[pid]; traced {
			select {
			case <-stops: // Only an exit can follow a stop that nobody has taken.
			default:
			}
			stops <- status
		}
		if status.Stopped() {
			continue
		}
		exit := Exit{PID: pid, Status: status}
		exits = append(exits, exit)
		if waiter, ok := r.waiters[pid]; ok {
			waiter <- exit
			delete(r.waiters, pid)
		}
	}
	close(r.reaped)
	r.reaped = make(chan struct{})
	return exits
}

// Start forks from the calling thread, whose seccomp filter the child inherits.
func (r *Reaper) Start(spec Spec) (Child, error) {
	files := make([]uintptr, len(spec.Files))
	for i, fd := range spec.Files {
		files[i] = uintptr(fd)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(spec.Path, spec.Args, &syscall.ProcAttr{
		Dir: spec.Dir, Env: spec.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: spec.Session, Setctty: spec.Terminal},
	})
	if err != nil {
		return Child{}, fmt.Errorf("start %s: %w", spec.Args[0], err)
	}
	process, err := Inspect(pid)
	if err != nil {
		return Child{}, errors.Join(err, unix.Kill(pid, unix.SIGKILL))
	}
	exited := make(chan Exit, 1)
	r.waiters[pid] = exited
	return Child{ID: process.ID, Exited: exited}, nil
}

// Run runs a program to its end, with spec.Files as its descriptors from 3 on. If it
// fails, the error holds its output.
func (r *Reaper) Run(ctx context.Context, spec Spec) error {
	const outputLimit = 4096
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	reader, writer, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("make a pipe for %s: %w", spec.Args[0], err)
	}
	defer func() { _ = reader.Close() }()
	spec.Files = append([]int{int(null.Fd()), int(writer.Fd()), int(writer.Fd())}, spec.Files...)
	child, err := r.Start(spec)
	_ = writer.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = reader.Close() })()
	output, _ := io.ReadAll(io.LimitReader(reader, outputLimit))
	select {
	case <-ctx.Done():
		return errors.Join(fmt.Errorf("wait for %s: %w", spec.Args[0], ctx.Err()), child.Signal(unix.SIGKILL))
	case exit := <-child.Exited:
		if exit.Success() {
			return nil
		}
		if output = bytes.TrimSpace(output); len(output) > 0 {
			return errors.New(string(output))
		}
		return fmt.Errorf("%s %s", spec.Args[0], exit)
	}
}
