package proc

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// swapCall replaces the call that the process is about to make. Once that has returned, putBack
// has the process make its own.
func (t tracee) swapCall(number, first, second uint64) (putBack func() error, err error) {
	const instructionSize, numberRegisters = 4, 0x404 // NT_ARM_SYSTEM_CALL
	var own unix.PtraceRegs
	if err := unix.PtraceGetRegs(t.pid, &own); err != nil {
		return nil, err
	}
	call := int32(number)
	place := unix.Iovec{Base: (*byte)(unsafe.Pointer(&call)), Len: uint64(unsafe.Sizeof(call))}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SETREGSET, uintptr(t.pid), numberRegisters, uintptr(unsafe.Pointer(&place)), 0, 0)
	if errno != 0 {
		return nil, errno
	}
	ours := own
	ours.Regs[0], ours.Regs[1] = first, second
	own.Pc -= instructionSize
	return func() error { return unix.PtraceSetRegs(t.pid, &own) }, unix.PtraceSetRegs(t.pid, &ours)
}
