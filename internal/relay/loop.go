package relay

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// tickEvery is how often deadlines are checked while anything is waiting.
	tickEvery = 100 * time.Millisecond
	// tidyAfter is how long the mount must be quiet before memory is given back.
	tidyAfter = time.Second
	// spinFor is how long the loop stays awake after a message. Waking up is most
	// of the cost of a small operation.
	spinFor = 250 * time.Microsecond
	// restFor is how long the loop does not spin after a yield shows that the processor has other work.
	restFor = 5 * time.Millisecond
	// napFor is how long the loop sleeps without telling the Go scheduler, which
	// would otherwise wake a thread of its own for each sleep. It is longer than the
	// kernel's tick: an earlier timer means reprogramming the hardware each time.
	napFor = 20 * time.Millisecond
)

// The descriptors that the loop waits on.
const (
	pollDaemon = iota
	pollDevice
	pollMailbox
	pollCount
)

// Run serves until Close is called, or the device fails.
func (r *Relay) Run() error {
	defer r.stop()
	r.takeOver()
	spin := runtime.NumCPU() > 1 && !r.config.SharesProcess
	for !r.closed {
		r.scheduler.run()
		r.checkProgress()
		r.st.Commit()
		fds := r.interest()
		if err := r.wait(&fds, spin); err != nil {
			return err
		}
		if fds[pollDaemon].Revents != 0 {
			r.activeAt = r.now
			r.exchange(fds[pollDaemon].Revents)
			r.scheduler.run()
		}
		if fds[pollDevice].Revents != 0 {
			r.activeAt = r.now
			if err := r.receive(); err != nil {
				return err
			}
		}
		if fds[pollMailbox].Revents != 0 {
			for _, command := range r.mailbox.take() {
				r.scheduler.run()
				command()
			}
		}
		if r.now >= r.nextTick {
			r.nextTick = r.now + tickEvery
			r.scheduler.run()
			r.tick()
		}
	}
	return nil
}

func (r *Relay) stop() {
	r.sever("the relay is stopping")
	r.scheduler.stop()
	r.notifier.stop()
	r.st.Commit()
	_ = r.st.Close() // only an invalid mapping fails
	r.mailbox.close()
}

func (r *Relay) interest() [pollCount]unix.PollFd {
	fds := [pollCount]unix.PollFd{
		pollDaemon:  {Fd: -1},
		pollDevice:  {Fd: -1},
		pollMailbox: {Fd: int32(r.mailbox.bell), Events: unix.POLLIN},
	}
	if s := r.session; s != nil {
		fds[pollDaemon] = unix.PollFd{Fd: int32(s.fd), Events: unix.POLLIN}
		if len(s.outbox) > 0 && !s.starved {
			fds[pollDaemon].Events |= unix.POLLOUT
		}
	}
	// Requests that the table has no room for wait in the kernel, where they can be killed.
	if !r.device.ended && r.st.Requests.Room() > 0 {
		fds[pollDevice] = unix.PollFd{Fd: int32(r.device.fd), Events: unix.POLLIN}
	}
	return fds
}

// wait blocks until a descriptor is ready or a tick is due, and updates the clock.
func (r *Relay) wait(fds *[pollCount]unix.PollFd, spin bool) error {
	r.now = r.clock.now()
	if spin && r.spin(fds) {
		return nil
	}
	defer func() { r.now = r.clock.now() }()
	if !r.config.SharesProcess && r.now-r.activeAt < napFor && rawPoll(fds, napFor) {
		return nil
	}
	var timeout *unix.Timespec
	if r.needsTicks() {
		ts := unix.NsecToTimespec(int64(max(0, r.nextTick-r.now)))
		timeout = &ts
	}
	if _, err := unix.Ppoll(fds[:], timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("wait for requests: %w", err)
	}
	return nil
}

// spin polls for a moment after a message, unless others need the processor, and
// reports whether a descriptor became ready.
func (r *Relay) spin(fds *[pollCount]unix.PollFd) bool {
	for r.now-r.activeAt < spinFor && r.now >= r.spinAgainAt && len(r.requests) <= 1 {
		if rawPoll(fds, 0) {
			return true
		}
		before := r.now
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		if r.now = r.clock.now(); r.now-before > spinFor {
			r.spinAgainAt = r.now + restFor
		}
	}
	return false
}

func rawPoll(fds *[pollCount]unix.PollFd, timeout time.Duration) bool {
	ts := unix.NsecToTimespec(int64(timeout))
	n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), pollCount, uintptr(unsafe.Pointer(&ts)), 0, 0, 0)
	return errno == 0 && n > 0
}

func (r *Relay) needsTicks() bool {
	return r.activeAt != 0 || r.risk.changed || len(r.requests) > 0 || r.scheduler.busy > 0 ||
		(r.st.Mount.DownSince != 0 && !r.gaveUp) || (r.session != nil && (r.session.starved || r.session.lingering || len(r.session.syncer.changed) > 0 || r.checkpointDue()))
}

func (r *Relay) tick() {
	r.checkDeadlines()
	r.scheduler.wakeSleepers()
	r.endLingering(false)
	r.considerCheckpoint(false)
	r.considerSync()
	r.reportRisk()
	if s := r.session; s != nil && s.starved {
		s.starved = false
	}
	if r.activeAt != 0 && r.now-r.activeAt > tidyAfter && !r.usesProbed() {
		r.activeAt = 0
		if s := r.session; s != nil {
			s.forgetProbed()
		}
		r.st.Tidy()
		if r.scheduler.retireIdle(); !r.config.SharesProcess {
			debug.FreeOSMemory()
		}
	}
}

// usesProbed reports whether a task may be using nodes that only the daemon knows.
func (r *Relay) usesProbed() bool {
	return r.session != nil && r.session.started && (!r.session.ready || r.checkpoint.preparing || r.session.dismissed)
}
