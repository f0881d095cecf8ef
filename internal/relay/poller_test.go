package relay

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestPollerTellsANewDescriptorFromTheOneWhoseNumberItHas(t *testing.T) {
	bell := func(rung uint) int {
		fd, err := unix.Eventfd(rung, unix.EFD_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	p, clock, number, rung, silent := newPoller(), newClock(), bell(0), bell(1), bell(0)
	defer p.stop()
	for _, next := range []int{rung, silent, rung} {
		p.drop(pollDaemon)
		if err := unix.Dup3(next, number, unix.O_CLOEXEC); err != nil {
			t.Fatal(err)
		}
		fds := [pollCount]unix.PollFd{{Fd: int32(number), Events: unix.POLLIN}, {Fd: -1}, {Fd: -1}}
		// With the silent one, only the timer ends the nap.
		if ready := p.nap(&fds, clock.now()); ready != (next == rung) || ready != (fds[pollDaemon].Revents == unix.POLLIN) {
			t.Errorf("the nap reports %t and %+v for a descriptor that is ready: %t", ready, fds, next == rung)
		}
	}
}
