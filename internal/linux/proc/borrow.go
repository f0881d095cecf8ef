package proc

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Borrow has a descendant make one system call with two arguments, ahead of the next that it would
// make by itself. Its result is dropped. To the process this is a short stop, as under a debugger.
func (r *Reaper) Borrow(ctx context.Context, pid int, number, first, second uint64) error {
	t := tracee{pid: pid, stops: make(chan unix.WaitStatus, 1)}
	r.mu.Lock()
	r.stops[pid] = t.stops
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.stops, pid)
	}()
	// Only the thread that attached may trace, and its end lets go of the process whatever went wrong.
	if err := OnSpareThread(func() error { return t.call(ctx, number, first, second) }); err != nil {
		return fmt.Errorf("trace process %d: %w", pid, err)
	}
	return nil
}

type tracee struct {
	pid   int
	stops chan unix.WaitStatus
}

func (t tracee) call(ctx context.Context, number, first, second uint64) error {
	if err := t.request(unix.PTRACE_SEIZE, 0, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return err
	}
	if err := errors.Join(unix.PtraceInterrupt(t.pid), t.runTo(ctx, unix.PTRACE_SYSCALL_INFO_ENTRY)); err != nil {
		return err
	}
	putBack, err := t.swapCall(number, first, second)
	if err != nil {
		return err
	}
	// From here on the process must get its own call back, however long that takes.
	if err := errors.Join(unix.PtraceSyscall(t.pid, 0), t.runTo(context.WithoutCancel(ctx), unix.PTRACE_SYSCALL_INFO_EXIT)); err != nil {
		return err
	}
	return errors.Join(putBack(), unix.PtraceDetach(t.pid))
}

// runTo lets the process run, with any signals that it gets, until it stops at that edge of a call.
func (t tracee) runTo(ctx context.Context, edge byte) error {
	const callStop = unix.SIGTRAP | 0x80
	for {
		var status unix.WaitStatus
		select {
		case status = <-t.stops:
		case <-ctx.Done():
			return ctx.Err()
		}
		var signal unix.Signal
		switch isEvent := status>>16 != 0; {
		case !status.Stopped():
			return unix.ESRCH
		case status.StopSignal() == callStop:
			var at byte // This is how struct ptrace_syscall_info begins.
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(t.pid), 1, uintptr(unsafe.Pointer(&at)), 0, 0)
			if errno != 0 {
				return errno
			} else if at == edge {
				return nil
			}
		case !isEvent:
			signal = status.StopSignal()
		}
		if err := unix.PtraceSyscall(t.pid, int(signal)); err != nil {
			return err
		}
	}
}

func (t tracee) request(request, address, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(t.pid), address, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
