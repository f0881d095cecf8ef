package proc

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// TCPBytes adds up what the open TCP connections of some processes have received, and what their peers
// have acknowledged. proc_pid_io(5) leaves out send(2) and recv(2). It sees only this network namespace.
func TCPBytes(processes []Process) (total int, err error) {
	theirs := map[uint32]bool{}
	for _, process := range processes {
		entries, _ := os.ReadDir(Path(process.PID, "fd")) // It may have exited.
		for _, entry := range entries {
			var inode uint32
			target, _ := os.Readlink(Path(process.PID, "fd/"+entry.Name()))
			if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
				theirs[inode] = true
			}
		}
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if err := eachConnection(family, func(inode uint32, info unix.TCPInfo) {
			if theirs[inode] {
				total += int(info.Bytes_acked + info.Bytes_received)
			}
		}); err != nil {
			return total, fmt.Errorf("list the TCP connections: %w", err)
		}
	}
	return total, nil
}

// eachConnection asks sock_diag(7).
func eachConnection(family byte, visit func(inode uint32, info unix.TCPInfo)) error {
	const (
		// These describe struct inet_diag_msg, and the attribute INET_DIAG_INFO after it.
		inodeAt, messageSize, infoAttribute = 68, 72, 2
		everyState                          = ^uint32(0)
	)
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	// After its header, this is struct inet_diag_req_v2.
	request := struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Attributes, _ byte
		States                          uint32
		_                               [48]byte
	}{Family: family, Protocol: unix.IPPROTO_TCP, Attributes: 1 << (infoAttribute - 1), States: everyState}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	buffer, _ := binary.Append(nil, binary.NativeEndian, request) // Its size is fixed.
	if _, err := unix.Write(fd, buffer); err != nil {
		return err
	}
	for buffer = make([]byte, 32<<10); ; {
		size, err := unix.Read(fd, buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(message.Data) < messageSize {
				return nil // That is the end, or a family that the kernel lacks.
			}
			var info unix.TCPInfo
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), attribute(message.Data[messageSize:], infoAttribute))
			visit(binary.NativeEndian.Uint32(message.Data[inodeAt:]), info)
		}
	}
}

// attribute returns the value of one in a list of netlink attributes, or nil.
func attribute(list []byte, kind uint16) []byte {
	for len(list) >= unix.SizeofRtAttr {
		size := int(binary.NativeEndian.Uint16(list))
		if size < unix.SizeofRtAttr || size > len(list) {
			break
		}
		if binary.NativeEndian.Uint16(list[2:]) == kind {
			return list[unix.SizeofRtAttr:size]
		}
		list = list[min((size+3)&^3, len(list)):]
	}
	return nil
}
