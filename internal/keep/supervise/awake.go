package supervise

import (
	"log/slog"
	"os"
	"os/signal"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// StayAwake has the kernel continue this process if it is stopped for some time, as by a stray
// SIGSTOP: no other process may be in a place to do it, and callers would wait past every deadline.
// A timer that sends SIGCONT is put off again and again, so it fires only if this process stands still.
func StayAwake(name string, giveUp time.Duration, log *slog.Logger) {
	const longest, shortest = 30 * time.Second, time.Second
	patience := max(min(giveUp/2, longest), shortest)
	// This is struct sigevent, for SIGEV_SIGNAL.
	event := struct {
		_      uint64
		signal int32
		_      [13]int32
	}{signal: int32(unix.SIGCONT)}
	var timer int32
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		log.Warn("if this process is stopped, it stays so", "process", name, "error", errno)
		return
	}
	putOff := func() Instant {
		due := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(patience)), Interval: unix.NsecToTimespec(int64(patience))}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&due)), 0, 0, 0) // The timer exists.
		return Now()
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGCONT) // The kernel puts a timer aside whose signal is ignored.
	go func(last Instant) {
		for range time.Tick(patience / 4) {
			if stood := last.Elapsed(); stood >= patience {
				log.Warn("a process of Belay's was stopped, or got no processor, and goes on", "process", name, "for", stood.Round(100*time.Millisecond))
			}
			last = putOff()
		}
	}(putOff())
}
