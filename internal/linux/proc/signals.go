package proc

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SignalCount counts the signals that ask a process to end, among a thread's descendants. Nothing
// in /proc shows that one was delivered, so it takes the kernel's tracing, and root.
type SignalCount struct{ file *os.File }

// CountSignals begins with the calling thread, and follows all that it starts.
func CountSignals() (*SignalCount, error) {
	id, err := tracepoint("signal/signal_deliver")
	if err != nil {
		return nil, fmt.Errorf("find the tracepoint of signals: %w", err)
	}
	event := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Size: unix.PERF_ATTR_SIZE_VER0, Config: id, Bits: unix.PerfBitInherit}
	fd, err := unix.PerfEventOpen(&event, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("count signals: %w", err)
	}
	count := &SignalCount{file: os.NewFile(uintptr(fd), "signals")}
	filter := fmt.Appendf(nil, "sig == %d || sig == %d || sig == %d || sig == %d\x00", unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PERF_EVENT_IOC_SET_FILTER, uintptr(unsafe.Pointer(&filter[0]))); errno != 0 {
		count.Close()
		return nil, fmt.Errorf("choose the signals to count: %w", errno)
	}
	return count, nil
}

// tracepoint reads an event's number from a mount of tracefs that is attached nowhere.
func tracepoint(name string) (uint64, error) {
	config, err := unix.Fsopen("tracefs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, err
	}
	top, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return 0, err
	}
	defer unix.Close(top)
	text, err := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/events/%s/id", top, name))
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// Any says whether there has been one. A nil count knows of none.
func (c *SignalCount) Any() bool {
	var count uint64
	return c != nil && binary.Read(c.file, binary.NativeEndian, &count) == nil && count > 0
}

// Close can take tens of milliseconds for the machine's last count, as the next CountSignals then does.
func (c *SignalCount) Close() {
	if c != nil {
		_ = c.file.Close()
	}
}
