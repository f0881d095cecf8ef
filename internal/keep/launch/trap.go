package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// trap answers the calls that the filter reports, and those of stand-ins.
type trap struct {
	config Config
	decoy  string
	// mu is held while a call is answered.
	mu sync.Mutex
	// socket is -1 once the daemon has it.
	socket int
}

func (t *trap) serve(listener *os.File) {
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.closeSocket()
	}()
	raw, err := listener.SyscallConn()
	if err != nil {
		return
	}
	// The work is done on a copy, outside Read, so that Close never waits for it.
	fd, err := link.Dup(listener)
	if err != nil {
		_ = listener.Close() // If it was not closed already, this fails the daemon's mount.
		return
	}
	defer link.CloseAll(fd)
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
		var call notification
		if ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) == nil {
			t.answer(fd, call)
		}
	}
}

func (t *trap) answer(listener int, call notification) {
	t.mu.Lock()
	defer t.mu.Unlock()
	answer := verdict{id: call.id}
	var request *Request
	var err error
	if call.number == unix.SYS_MOUNT {
		request, err = t.mount(listener, call)
	}
	switch {
	case err != nil:
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == nil {
			t.config.Refused(err)
		}
		errno := unix.EINVAL
		if errors.Is(err, os.ErrPermission) {
			errno = unix.EPERM // This sends the daemon to fusermount, whose memory can be read.
		}
		answer.errno = -int32(errno)
	case request == nil && !t.unmountsDecoy(call):
		answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	// A caller that a signal has interrupted gets no answer, and calls again.
	if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer) == nil && request != nil {
		t.closeSocket()
		t.config.Mounted(*request)
	}
}

func (t *trap) closeSocket() {
	link.CloseAll(t.socket)
	t.socket = -1
}

// admit prepares for a mount by the given process, unless the daemon has had its socket.
func (t *trap) admit(pid int, options fusemount.Options) (*Request, error) {
	if t.socket < 0 {
		return nil, errors.New("the daemon mounted a second time")
	}
	if err := os.WriteFile(filepath.Join(t.decoy, pollProbeName), nil, 0o600); err != nil {
		return nil, fmt.Errorf("prepare the decoy: %w", err)
	}
	request := &Request{Options: options}
	request.PID, request.Program = principal(pid)
	request.Queue, request.QueueErr = daemons.Identify(options.Subtype, request.Program, nil).FindQueue(request.PID, options.Source)
	return request, nil
}

// mount gives the caller the socket. It returns nil for a mount that is none of our business.
func (t *trap) mount(listener int, call notification) (*Request, error) {
	const otherOperations = unix.MS_REMOUNT | unix.MS_BIND | unix.MS_MOVE |
		unix.MS_SHARED | unix.MS_PRIVATE | unix.MS_SLAVE | unix.MS_UNBINDABLE
	flags := uintptr(call.args[3])
	if flags&unix.MS_MGC_MSK == unix.MS_MGC_VAL {
		flags &^= unix.MS_MGC_MSK
	}
	if flags&otherOperations != 0 {
		return nil, nil
	}
	pid := int(call.pid)
	texts, err := readStrings(pid, call.args[0], call.args[1], call.args[2], call.args[4])
	if err != nil {
		return nil, err
	}
	source, target, fsType, data := texts[0], texts[1], texts[2], texts[3]
	if !fusemount.IsFUSE(fsType) || !t.isDecoy(pid, target) {
		return nil, nil
	}
	options, fd, err := fusemount.ParseCall(fusemount.Call{Source: source, Type: fsType, Flags: flags, Data: data})
	if err != nil {
		return nil, err
	}
	request, err := t.admit(pid, options)
	if err != nil {
		return nil, err
	}
	// This fails if the caller has died, so what was read above was not a stranger's.
	err = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &injection{
		id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD,
		source: uint32(t.socket), target: uint32(fd), targetFlags: unix.O_CLOEXEC,
	})
	if err != nil {
		return nil, fmt.Errorf("give the daemon its socket: %w", err)
	}
	return request, nil
}

// unmountsDecoy recognises a daemon that tidies up, which would be alarmed by a failure.
func (t *trap) unmountsDecoy(call notification) bool {
	if call.number != unix.SYS_UMOUNT2 {
		return false
	}
	texts, err := readStrings(int(call.pid), call.args[0])
	return err == nil && t.isDecoy(int(call.pid), texts[0])
}

// isDecoy resolves target as the process would.
func (t *trap) isDecoy(pid int, target string) bool {
	switch own, ok := strings.CutPrefix(target, "/proc/self/"); {
	case ok:
		target = proc.Path(pid, own)
	case filepath.IsAbs(target):
		target = proc.Path(pid, "root"+target)
	default:
		target = proc.Path(pid, "cwd/"+target)
	}
	var theirs, ours unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, target, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &theirs) == nil &&
		unix.Statx(unix.AT_FDCWD, t.decoy, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &ours) == nil &&
		theirs.Ino == ours.Ino && theirs.Dev_major == ours.Dev_major && theirs.Dev_minor == ours.Dev_minor
}

// readStrings reads C strings from a process's memory. A null pointer reads as empty.
func readStrings(pid int, addresses ...uint64) ([]string, error) {
	memory, err := os.Open(proc.Path(pid, "mem"))
	if err != nil {
		return nil, fmt.Errorf("read the daemon's mount call: %w", err)
	}
	defer func() { _ = memory.Close() }()
	texts := make([]string, len(addresses))
	buffer := make([]byte, unix.PathMax)
	for i, address := range addresses {
		if address == 0 {
			continue
		}
		// The read stops short at the end of a mapping, which a string may lie close to.
		size, err := memory.ReadAt(buffer, int64(address))
		if size == 0 {
			return nil, fmt.Errorf("read the daemon's mount call: %w", err)
		}
		text, _, _ := bytes.Cut(buffer[:size], []byte{0})
		texts[i] = string(text)
	}
	return texts, nil
}

// principal names the process that pid mounts for: itself, or its parent if it is a fusermount.
func principal(pid int) (int, string) {
	// The kernel cuts names short, and "mergerfs-fuserm" is all that is left of one.
	if process, err := proc.Inspect(pid); err == nil && strings.Contains(process.Name, "fuserm") {
		pid = process.Parent
	}
	path, err := os.Readlink(proc.Path(pid, "exe"))
	if err != nil {
		return pid, ""
	}
	return pid, filepath.Base(path)
}
