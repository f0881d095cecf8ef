package proc

import "golang.org/x/sys/unix"

// swapCall replaces the call that the process is about to make. Once that has returned, putBack
// has the process make its own.
func (t tracee) swapCall(number, first, second uint64) (putBack func() error, err error) {
	const instructionSize = 2
	var own unix.PtraceRegs
	if err := unix.PtraceGetRegs(t.pid, &own); err != nil {
		return nil, err
	}
	ours := own
	ours.Orig_rax, ours.Rdi, ours.Rsi = number, first, second
	own.Rax, own.Rip = own.Orig_rax, own.Rip-instructionSize
	return func() error { return unix.PtraceSetRegs(t.pid, &own) }, unix.PtraceSetRegs(t.pid, &ours)
}
