package relay

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// device is the kernel's side of the relay.
type device struct {
	fd    int
	ended bool // the kernel has ended the mount
}

// write sends one message. An answer that the kernel no longer awaits is no error:
// a predecessor may have given it already.
func (d *device) write(head, body []byte) error {
	err := writev(d.fd, head, body, nil)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// awaits reports whether the kernel still waits for an answer to a request. It asks
// with an over-long reply to the request's interrupt, which has no effect, and which
// the kernel refuses with ENOENT only if it does not know the request.
func (d *device) awaits(unique uint64) bool {
	probe := wire.Append(wire.Encode(wire.OutHeader{Len: uint32(wire.OutHeaderSize + 8), Unique: unique | 1}), uint64(0))
	err := writev(d.fd, probe, nil, nil)
	return !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV)
}

// The loop's reads and writes do not block, so they bypass the Go scheduler.

func read(fd int, b []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)))
	return int(n), errorOf(errno)
}

// readStart reads a file of the kernel's from its start, and returns how many bytes that gave.
func readStart(fd int, b []byte) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

func writev(fd int, a, b, c []byte) error {
	var parts [3]unix.Iovec
	for i, part := range [...][]byte{a, b, c} {
		parts[i].Base = unsafe.SliceData(part)
		parts[i].SetLen(len(part))
	}
	_, _, errno := unix.RawSyscall(unix.SYS_WRITEV, uintptr(fd), uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
	return errorOf(errno)
}

func errorOf(errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
