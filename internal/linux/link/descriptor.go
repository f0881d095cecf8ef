package link

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Dup returns a plain descriptor for a file or socket, without touching its flags.
func Dup(source syscall.Conn) (int, error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return -1, fmt.Errorf("copy a descriptor: %w", err)
	}
	var copied int
	var failure error
	err = raw.Control(func(fd uintptr) { copied, failure = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, failure); err != nil {
		return -1, fmt.Errorf("copy a descriptor: %w", err)
	}
	return copied, nil
}

// DupAll returns a copy of each descriptor, or none.
func DupAll(fds []int) (copies []int, err error) {
	for _, fd := range fds {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			CloseAll(copies...)
			return nil, fmt.Errorf("copy a descriptor: %w", err)
		}
		copies = append(copies, copied)
	}
	return copies, nil
}

// Unwrap closes file and returns a plain descriptor for it.
func Unwrap(file *os.File) (int, error) {
	defer func() { _ = file.Close() }()
	return Dup(file)
}

// CloseAll closes descriptors, skipping the negative ones.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// Path returns a name under which this process can reach what fd refers to.
func Path(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Rights returns the descriptors in the ancillary data of a received message.
func Rights(control []byte) ([]int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil {
		return nil, fmt.Errorf("parse ancillary data: %w", err)
	}
	var fds []int
	for _, message := range messages {
		if rights, err := unix.ParseUnixRights(&message); err == nil {
			fds = append(fds, rights...)
		}
	}
	return fds, nil
}
