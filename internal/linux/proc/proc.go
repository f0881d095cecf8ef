// Package proc starts, finds and ends processes without ever mistaking one for a
// stranger that was given the same PID.
//
// A process is named by its PID and its start time, and signalled through a pidfd.
// A Reaper makes its process a child subreaper, so that nothing it starts can
// escape by forking, and is the only caller of wait in that process.
package proc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ID names one process until the machine restarts.
type ID struct {
	PID int `json:"pid"`
	// Start is in clock ticks since boot.
	Start uint64 `json:"start"`
}

// Age is how long ago the process started. It errs by less than a tick, toward young.
func (id ID) Age() time.Duration {
	const tick = 10 * time.Millisecond
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // The clock always exists.
	return max(0, time.Duration(now.Nano())-time.Duration(id.Start+1)*tick)
}

// Process is what the kernel said about a process at one moment.
type Process struct {
	ID
	// Name is the kernel's name for the process, at most 15 bytes long.
	Name    string
	Parent  int
	Session int
	// Stopped says that a signal has suspended the process.
	Stopped bool
	// Exiting says that the process is dead or is on its way.
	Exiting bool
	// Background says that its terminal belongs to another job.
	Background bool
}

// Inspect describes the process or thread with the given PID.
func Inspect(pid int) (Process, error) {
	line, err := os.ReadFile(Path(pid, "stat"))
	if err != nil {
		return Process{}, fmt.Errorf("inspect process %d: %w", pid, err)
	}
	return parseStat(line)
}

// Path names an entry of a process's folder in /proc.
func Path(pid int, entry string) string {
	return "/proc/" + strconv.Itoa(pid) + "/" + entry
}

// StatusField reads a line of proc_pid_status(5). Unlike Inspect, it never waits for a thread that
// closes its files in an exec.
func StatusField(pid int, name string) (value string, found bool) {
	text, _ := os.ReadFile(Path(pid, "status")) // It may have exited.
	_, rest, found := strings.Cut(string(text), "\n"+name+":")
	value, _, _ = strings.Cut(rest, "\n")
	return strings.TrimSpace(value), found
}

// OfThread returns the PID of a thread's process, or zero if it has exited.
func OfThread(thread int) int {
	field, _ := StatusField(thread, "Tgid")
	pid, _ := strconv.Atoi(field)
	return pid
}

// Names says whether a process's command line has a text in it.
func Names(pid int, text string) bool {
	line, _ := os.ReadFile(Path(pid, "cmdline")) // It may have exited.
	return bytes.Contains(line, []byte(text))
}

// HasInEnvironment says whether a text is in the variables with which a process has started.
func HasInEnvironment(pid int, text string) bool {
	variables, _ := os.ReadFile(Path(pid, "environ")) // It may have exited.
	return bytes.Contains(variables, []byte(text))
}

// HasOpen says whether a process has a descriptor whose link in /proc reads as name.
func HasOpen(pid int, name string) (bool, error) {
	entries, err := os.ReadDir(Path(pid, "fd"))
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		target, err := os.Readlink(Path(pid, "fd/"+entry.Name()))
		return err == nil && target == name
	}), err
}

// parseStat reads a line in the format of proc_pid_stat(5). The name in it may hold
// any byte, so only the last parenthesis can be trusted to end it.
func parseStat(line []byte) (Process, error) {
	const (
		state, parent, group, session, terminalGroup, flags, start = 0, 1, 2, 3, 5, 6, 19
		flagExiting                                                = 0x4
	)
	open, end := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	fields := strings.Fields(string(line[end+1:]))
	if open < 0 || end < open || len(fields) <= start {
		return Process{}, fmt.Errorf("parse process status %q: fields are missing", line)
	}
	var failure error
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		failure = errors.Join(failure, err)
		return n
	}
	ticks, err := strconv.ParseUint(fields[start], 10, 64)
	process := Process{
		ID:         ID{PID: number(string(bytes.TrimSpace(line[:open]))), Start: ticks},
		Name:       string(line[open+1 : end]),
		Parent:     number(fields[parent]),
		Session:    number(fields[session]),
		Stopped:    fields[state] == "T",
		Exiting:    number(fields[flags])&flagExiting != 0,
		Background: fields[terminalGroup] != "-1" && fields[terminalGroup] != fields[group],
	}
	if err := errors.Join(failure, err); err != nil {
		return Process{}, fmt.Errorf("parse process status %q: %w", line, err)
	}
	return process, nil
}

// open returns a pidfd, or ESRCH if the process is gone. The start time is checked
// after opening: by then the descriptor cannot change its meaning.
func (id ID) open() (int, error) {
	if id.PID <= 0 {
		return -1, unix.ESRCH
	}
	fd, err := unix.PidfdOpen(id.PID, 0)
	now, unseen := Inspect(id.PID)
	if unseen == nil && now.ID == id {
		return fd, err
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	if isShortage(unseen) {
		return -1, unseen
	}
	return -1, unix.ESRCH
}

// isShortage is true of an error that says nothing about the process that was looked for.
func isShortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// Signal sends a signal. A process that is already gone is no error.
func (id ID) Signal(signal unix.Signal) error {
	fd, err := id.open()
	if err == nil {
		err = unix.PidfdSendSignal(fd, signal, nil, 0)
		_ = unix.Close(fd)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal process %d: %w", id.PID, err)
	}
	return nil
}

// Wait returns once the process has exited. It need not be a child.
func (id ID) Wait(ctx context.Context) error {
	fd, err := id.open()
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err == nil {
		err = awaitReadable(ctx, fd)
	}
	if err != nil {
		return fmt.Errorf("wait for process %d: %w", id.PID, err)
	}
	return nil
}

// awaitReadable waits in the runtime's poller, which costs no thread, and closes fd.
func awaitReadable(ctx context.Context, fd int) error {
	if err := unix.SetNonblock(fd, true); err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	defer func() { _ = file.Close() }()
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
	return raw.Read(func(uintptr) bool { return Poll(fd)&unix.POLLIN != 0 })
}

// Poll returns the events that are pending on fd for a reader, without waiting.
func Poll(fd int) int16 {
	for {
		set := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(set, 0); !errors.Is(err, unix.EINTR) {
			return set[0].Revents
		}
	}
}

// SetName changes the name under which this process is listed.
func SetName(name string) error {
	if err := os.WriteFile("/proc/self/comm", []byte(name), 0o600); err != nil {
		return fmt.Errorf("name this process: %w", err)
	}
	return nil
}

// BootID returns a text that differs after each restart of the machine. An ID means
// nothing under another BootID.
func BootID() (string, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("read the boot ID: %w", err)
	}
	return string(bytes.TrimSpace(text)), nil
}
