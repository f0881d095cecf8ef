package launch

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// filter returns the seccomp program. It reports mount(2), umount2(2) and, for a plugin, bind(2)
// and the removal of folders. It refuses calls that the
// FUSE libraries can do without: fsopen(2) would mount past the trap, and splicing loses the bounds
// of messages on a socket. A library gives that up if it cannot have a larger pipe, or at EINVAL.
func filter(arch uint32, plugin bool) []unix.SockFilter {
	// Offsets into struct seccomp_data. Both architectures are little-endian.
	const numberAt, archAt, secondArgumentAt, thirdArgumentAt = 0, 4, 24, 32
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, count uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: count}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	native := []unix.SockFilter{
		load(numberAt),
		skipUnless(unix.SYS_MOUNT, 1), answer(unix.SECCOMP_RET_USER_NOTIF),
		skipUnless(unix.SYS_UMOUNT2, 1), answer(unix.SECCOMP_RET_USER_NOTIF),
		skipUnless(unix.SYS_FSOPEN, 1), answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
		skipUnless(unix.SYS_SPLICE, 1), answer(unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)),
		skipUnless(unix.SYS_VMSPLICE, 1), answer(unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)),
		skipUnless(unix.SYS_FCNTL, 3),
		load(secondArgumentAt),
		skipUnless(unix.F_SETPIPE_SZ, 1), answer(unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)),
	}
	if plugin {
		native = append(native, load(numberAt), skipUnless(unix.SYS_BIND, 1), answer(unix.SECCOMP_RET_USER_NOTIF))
		if arch == unix.AUDIT_ARCH_X86_64 {
			native = append(native, skipUnless(rmdirOnAMD64, 1), answer(unix.SECCOMP_RET_USER_NOTIF))
		}
		native = append(native, skipUnless(unix.SYS_UNLINKAT, 3), load(thirdArgumentAt), skipUnless(unix.AT_REMOVEDIR, 1), answer(unix.SECCOMP_RET_USER_NOTIF))
	}
	program := append([]unix.SockFilter{load(archAt), skipUnless(arch, uint8(len(native)))}, native...)
	return append(program, answer(unix.SECCOMP_RET_ALLOW))
}

// rmdirOnAMD64 is a call that later architectures lack.
const rmdirOnAMD64 = 84

func auditArch() (uint32, error) {
	switch runtime.GOARCH {
	case "amd64":
		return unix.AUDIT_ARCH_X86_64, nil
	case "arm64":
		return unix.AUDIT_ARCH_AARCH64, nil
	}
	return 0, fmt.Errorf("daemons can be kept on amd64 and arm64, and this is %s", runtime.GOARCH)
}

// installFilter filters the calling thread and returns the listener for its reports.
func installFilter(plugin bool) (*os.File, error) {
	arch, err := auditArch()
	if err != nil {
		return nil, err
	}
	code := filter(arch, plugin)
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	// SPEC_ALLOW keeps older kernels from slowing the daemon as they would a sandbox.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW |
		unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	install := func() (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	fd, errno := install()
	if errno == unix.EINVAL { // Before Linux 5.19.
		flags &^= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
		fd, errno = install()
	}
	if errno == unix.EACCES { // Without CAP_SYS_ADMIN, a filter costs the daemon its set-user-ID helpers.
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return nil, fmt.Errorf("give up new privileges: %w", err)
		}
		fd, errno = install()
	}
	if errno == unix.EBUSY {
		return nil, errors.New("trap the daemon's mount: another supervisor already traps this process's system calls, and the kernel allows one")
	}
	if errno != 0 {
		return nil, fmt.Errorf("trap the daemon's mount, which needs seccomp and Linux 5.9: %w", errno)
	}
	if err := unix.SetNonblock(int(fd), true); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the seccomp listener: %w", err), unix.Close(int(fd)))
	}
	return os.NewFile(fd, "seccomp"), nil
}

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	pid    uint32
	_      uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// verdict is struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// injection is struct seccomp_notif_addfd.
type injection struct {
	id          uint64
	flags       uint32
	source      uint32
	target      uint32
	targetFlags uint32
}

func ioctl[T notification | verdict | injection | uint64](fd int, request uintptr, argument *T) error {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}
