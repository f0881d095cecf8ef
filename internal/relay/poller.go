package relay

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// napFor is how long the loop may sleep without telling the Go scheduler, which would otherwise wake
// a thread of its own for each sleep.
const napFor = 20 * time.Millisecond

// poller is the cheap way for a busy loop to wait. Its descriptors stay registered, and one timer
// bounds many waits: poll(2) would join each wait queue and start a timer for every message.
// Whenever it reports nothing, the loop waits in the ordinary way, so a nil poller does no harm.
type poller struct {
	epoll, timer int
	watched      [pollCount]unix.PollFd
	// timerEnds is no later than the moment at which the timer becomes ready.
	timerEnds time.Duration
}

// newPoller returns nil if the kernel will not make one.
func newPoller() *poller {
	epoll, epollErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	timer, timerErr := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	p := &poller{epoll: epoll, timer: timer}
	for i := range p.watched {
		p.watched[i].Fd = -1
	}
	if epollErr != nil || timerErr != nil || unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, timer, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: pollCount}) != nil {
		p.stop()
		return nil
	}
	return p
}

func (p *poller) stop() {
	if p != nil {
		_, _ = unix.Close(p.epoll), unix.Close(p.timer)
	}
}

// drop must come before a descriptor's close. The kernel would go on watching it while another
// process has a copy, and the next one may get the same number.
func (p *poller) drop(i int) {
	if p != nil && p.watched[i].Fd >= 0 {
		_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, int(p.watched[i].Fd), nil) // it was added
		p.watched[i] = unix.PollFd{Fd: -1}
	}
}

// nap waits for at most napFor, and reports whether a descriptor is ready.
func (p *poller) nap(fds *[pollCount]unix.PollFd, now time.Duration) bool {
	if p == nil {
		return false
	}
	if now >= p.timerEnds {
		due := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(napFor))}
		if _, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(p.timer), 0, uintptr(unsafe.Pointer(&due)), 0, 0, 0); errno != 0 {
			return false
		}
		p.timerEnds = now + napFor
	}
	return p.poll(fds, -1)
}

// peek reports whether a descriptor is ready now.
func (p *poller) peek(fds *[pollCount]unix.PollFd) bool { return p.poll(fds, 0) }

// poll relies on epoll and poll(2) having the same bits for their events.
func (p *poller) poll(fds *[pollCount]unix.PollFd, timeout int) (ready bool) {
	for i, wanted := range fds {
		if wanted == p.watched[i] {
			continue
		}
		p.drop(i)
		if wanted.Fd >= 0 && unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, int(wanted.Fd), &unix.EpollEvent{Events: uint32(wanted.Events), Fd: int32(i)}) != nil {
			return false
		}
		p.watched[i] = wanted
	}
	var events [pollCount + 1]unix.EpollEvent
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), uintptr(timeout), 0, 0)
	if errno != 0 {
		return false
	}
	for _, event := range events[:count] {
		if event.Fd < pollCount {
			fds[event.Fd].Revents, ready = int16(event.Events), true
		}
	}
	return ready
}
