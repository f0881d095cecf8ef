package launch

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Point is a folder on which a daemon's mount is kept. Its methods may take their time. Each
// returns the error for the daemon's call, which the kernel sees only after ErrLeftToKernel.
type Point interface {
	// Mount has answered the call if it returns nil.
	Mount(MountCall) error
	Remount(readOnly bool) error
	// Unmount takes the flags of umount2(2).
	Unmount(flags int) error
}

// ErrLeftToKernel has the kernel make a call as if there were no trap.
var ErrLeftToKernel = errors.New("the call is left to the kernel")

// MountCall is a daemon's attempt to mount. The daemon waits meanwhile.
type MountCall struct {
	// Path is the mount point, as a mount table would give it.
	Path    string
	Options fusemount.Options
	// PID is the process or thread that wants to mount, behind any fusermount, and Program its name.
	PID     int
	Program string
	// Give puts a socket in the place of the daemon's /dev/fuse.
	Give func(socket int) error
	// Succeed then lets the call return. If it says no, a signal has interrupted the caller, who calls again.
	Succeed func() bool
}

// TrapConfig describes a Trap.
type TrapConfig struct {
	Reaper *proc.Reaper
	// Processes lists those under the trap.
	Processes func() []proc.Process
	// Find returns the point at a target, or nil to leave the call to the kernel.
	Find func(Target) Point
	// Refused hears why a mount failed, and Elsewhere may refuse a FUSE mount that would be left to the kernel.
	Refused   func(error)
	Elsewhere func(Target) error
	// Socket, if set, is where stand-ins ask if they may not call mount(2).
	Socket string
	// Plugin is nil for a mere daemon.
	Plugin PluginCalls
}

// Trap answers the mount calls of a program and of all that it starts, for any number of points.
type Trap struct {
	config   TrapConfig
	listener *os.File
	standIns *net.UnixListener
	// mu protects swaps, which has the descriptors that each borrowed process is to have replaced.
	mu    sync.Mutex
	swaps map[int]swap
}

// StartTrapped starts a program under a new trap. enter runs first, on the thread that it is forked from.
func StartTrapped(config TrapConfig, spec proc.Spec, enter func() error) (trap *Trap, child proc.Child, err error) {
	t := &Trap{config: config, swaps: map[int]swap{}}
	if config.Socket != "" {
		if t.standIns, err = link.Listen(config.Socket, 0o600); err != nil {
			return nil, child, err
		}
		go t.serveStandIns()
	}
	err = proc.OnSpareThread(func() (err error) {
		if err = enter(); err == nil {
			t.listener, err = installFilter(config.Plugin != nil)
		}
		if err == nil {
			child, err = config.Reaper.Start(spec)
		}
		return err
	})
	if err != nil {
		t.Close()
		return nil, child, err
	}
	go t.serve()
	return t, child, nil
}

// Close stops answering, so that later calls fail with ENOSYS. It ends no process.
func (t *Trap) Close() {
	_ = t.listener.Close()
	if t.standIns != nil {
		_ = t.standIns.Close()
	}
}

func (t *Trap) serve() {
	raw, err := t.listener.SyscallConn()
	if err != nil {
		return
	}
	// The work is done on a copy, outside Read, so that Close never waits for it.
	fd, err := link.Dup(t.listener)
	if err != nil {
		_ = t.listener.Close() // If it was not closed already, this fails the daemon's mount.
		return
	}
	defer link.CloseAll(fd)
	var answering sync.WaitGroup
	defer answering.Wait()
	for {
		// Receiving ignores O_NONBLOCK, so it must wait for poll.
		var events int16
		err := raw.Read(func(uintptr) bool {
			events = proc.Poll(fd)
			return events != 0
		})
		if err != nil || events&unix.POLLHUP != 0 {
			return
		}
		call := stoppedCall{listener: fd}
		if ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, &call.notification) == nil {
			answering.Go(func() { t.answer(call) })
		}
	}
}

// stoppedCall is one that the filter has reported, and that waits for its answer.
type stoppedCall struct {
	notification
	listener int
}

func (c stoppedCall) finish(errno unix.Errno) bool {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &verdict{id: c.id, errno: -int32(errno)}) == nil
}

// conclude answers a call with what a Point has returned.
func (c stoppedCall) conclude(err error) {
	errno := unix.EINVAL
	switch {
	case errors.Is(err, ErrLeftToKernel):
		c.leaveToKernel()
		return
	case err == nil:
		errno = 0
	default:
		errors.As(err, &errno)
	}
	c.finish(errno)
}

func (c stoppedCall) leaveToKernel() {
	// This fails only if the caller has gone.
	_ = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &verdict{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// replace gives the caller a copy of socket in the place of one of its descriptors. It fails if the
// caller has died, so what was read from its memory before was not a stranger's.
func (c stoppedCall) replace(theirs descriptor, socket int) error {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &injection{
		id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD,
		source: uint32(socket), target: uint32(theirs.number), targetFlags: uint32(theirs.flags),
	})
}

func (t *Trap) answer(call stoppedCall) {
	switch call.number {
	case unix.SYS_MOUNT:
		t.answerMount(call)
	case unix.SYS_UMOUNT2:
		t.unmount(call)
	case unix.SYS_BIND:
		call.conclude(t.bind(call))
	default:
		call.conclude(t.removeFolder(call))
	}
}

func (t *Trap) answerMount(call stoppedCall) {
	err := t.mount(call)
	if errors.Is(err, ErrLeftToKernel) {
		call.leaveToKernel()
		return
	}
	if err == nil || ioctl(call.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) != nil {
		return
	}
	if t.config.Refused(err); errors.Is(err, os.ErrPermission) {
		call.finish(unix.EPERM) // This sends the daemon to fusermount, whose memory can be read.
	} else {
		call.finish(unix.EINVAL)
	}
}

func (t *Trap) find(pid int, path string) (Target, Point) {
	target, err := resolve(pid, path)
	if err != nil {
		return target, nil
	}
	return target, t.config.Find(target)
}

// mount has answered the call, unless it returns an error.
func (t *Trap) mount(call stoppedCall) error {
	const otherOperations = unix.MS_BIND | unix.MS_MOVE | unix.MS_SHARED | unix.MS_PRIVATE | unix.MS_SLAVE | unix.MS_UNBINDABLE
	flags := uintptr(call.args[3])
	if flags&unix.MS_MGC_MSK == unix.MS_MGC_VAL {
		flags &^= unix.MS_MGC_MSK
	}
	if flags&otherOperations != 0 {
		return ErrLeftToKernel
	}
	pid := int(call.pid)
	texts, err := readStrings(pid, call.args[0], call.args[1], call.args[2], call.args[4])
	if err != nil {
		return err
	}
	source, fsType, data := texts[0], texts[2], texts[3]
	target, point := t.find(pid, texts[1])
	remount := flags&unix.MS_REMOUNT != 0
	switch {
	case point != nil && remount:
		call.conclude(point.Remount(flags&unix.MS_RDONLY != 0))
		return nil
	case point == nil || !fusemount.IsFUSE(fsType):
		if fusemount.IsFUSE(fsType) && !remount && t.config.Elsewhere != nil {
			err = t.config.Elsewhere(target)
		}
		return cmp.Or(err, ErrLeftToKernel)
	}
	options, device, err := fusemount.ParseCall(fusemount.Call{Source: source, Type: fsType, Flags: flags, Data: data})
	if err != nil {
		return err
	}
	mounting := MountCall{
		Path: target.Canonical, Options: options, Succeed: func() bool { return call.finish(0) },
		Give: func(socket int) error { return t.give(call, device, socket) },
	}
	if mounting.PID, mounting.Program, err = principal(pid); err != nil {
		return err
	}
	return point.Mount(mounting)
}

func (t *Trap) unmount(call stoppedCall) {
	if t.finishSwap(call) {
		return
	}
	var point Point
	if texts, err := readStrings(int(call.pid), call.args[0]); err == nil {
		_, point = t.find(int(call.pid), texts[0])
	} else if call.args[1]&unix.MNT_FORCE != 0 {
		call.finish(unix.EPERM) // That would abort the application's mount, if it is the target.
		return
	}
	if point == nil {
		call.leaveToKernel()
		return
	}
	call.conclude(point.Unmount(int(call.args[1])))
}
