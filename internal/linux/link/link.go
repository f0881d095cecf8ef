// Package link passes JSON messages and descriptors between processes, over a Unix
// packet socket.
//
// A message arrives whole or not at all, even if its sender is killed. Descriptors are
// plain integers: an os.File would add each to the runtime's poller, waking every process
// that merely holds /dev/fuse at every request, and may change flags that all copies share.
//
// A packet is a version byte, a byte of flags and a part of the message. Descriptors
// travel with the last packet.
package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	version = 1

	firstPacket = 1 << 0
	lastPacket  = 1 << 1

	headerSize     = 2
	packetSize     = 16 << 10
	maxMessage     = 64 << 20
	maxDescriptors = 32
)

// Conn is one end of a link. It receives In and sends Out. One goroutine at a time may receive.
type Conn[In, Out any] struct {
	socket *net.UnixConn
	// sending keeps the packets of one message together.
	sending sync.Mutex
}

// Pair returns one end of a new link, and the descriptor of the other.
func Pair[In, Out any]() (*Conn[In, Out], int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("make a link: %w", err)
	}
	conn, err := Adopt[In, Out](fds[0])
	if err != nil {
		CloseAll(fds[1])
		return nil, -1, err
	}
	return conn, fds[1], nil
}

// Adopt takes over the descriptor of a connected socket.
func Adopt[In, Out any](fd int) (*Conn[In, Out], error) {
	file := os.NewFile(uintptr(fd), "link")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("adopt a link: %w", err)
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("adopt a link: not a Unix socket"), conn.Close())
	}
	return Over[In, Out](socket), nil
}

// Over makes a link of a connected "unixpacket" socket.
func Over[In, Out any](socket *net.UnixConn) *Conn[In, Out] {
	return &Conn[In, Out]{socket: socket}
}

// Send sends a message with copies of the descriptors.
func (c *Conn[In, Out]) Send(message Out, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("encode a message: %w", err)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	for flags := byte(firstPacket); len(body) > 0; flags = 0 {
		part := body[:min(len(body), packetSize-headerSize)]
		body = body[len(part):]
		var rights []byte
		if len(body) == 0 {
			flags |= lastPacket
			if len(fds) > 0 {
				rights = unix.UnixRights(fds...)
			}
		}
		if _, _, err := c.socket.WriteMsgUnix(append([]byte{version, flags}, part...), rights, nil); err != nil {
			return fmt.Errorf("send a message: %w", err)
		}
	}
	return nil
}

// Receive returns the next message and its descriptors, which the caller must close.
// The error is io.EOF once the other end is closed and all that it sent has been read.
func (c *Conn[In, Out]) Receive() (In, []int, error) {
	var message In
	var body []byte
	packet := make([]byte, packetSize)
	for {
		n, fds, err := c.read(packet)
		var done bool
		if err == nil {
			body, done, err = assemble(body, packet[:n])
		}
		if done {
			if err = json.Unmarshal(body, &message); err == nil {
				return message, fds, nil
			}
		}
		CloseAll(fds...)
		if err != nil {
			return message, nil, fmt.Errorf("receive a message: %w", err)
		}
	}
}

func (c *Conn[In, Out]) read(packet []byte) (int, []int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxDescriptors))
	n, controlSize, flags, _, err := c.socket.ReadMsgUnix(packet, control)
	if errors.Is(err, unix.ECONNRESET) {
		// A peer that dies with messages unread is reported once, ahead of what it had sent.
		n, controlSize, flags, _, err = c.socket.ReadMsgUnix(packet, control)
	}
	if err != nil {
		return 0, nil, err
	}
	fds, err := Rights(control[:controlSize])
	switch {
	case err != nil:
		return 0, fds, err
	case flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0:
		return 0, fds, errors.New("a packet was cut short")
	case n == 0:
		return 0, fds, io.EOF
	}
	return n, fds, nil
}

// assemble adds a packet to the message so far, and says whether that completes it.
func assemble(body, packet []byte) ([]byte, bool, error) {
	switch {
	case len(packet) < headerSize:
		return nil, false, errors.New("a packet has no header")
	case packet[0] != version:
		return nil, false, fmt.Errorf("the link has version %d, and this program knows version %d", packet[0], version)
	case packet[1]&firstPacket != 0:
		body = body[:0]
	}
	if len(body)+len(packet) > maxMessage {
		return nil, false, errors.New("the message is too long")
	}
	return append(body, packet[headerSize:]...), packet[1]&lastPacket != 0, nil
}

// SetDeadline bounds sending and receiving. The zero time removes the bound.
func (c *Conn[In, Out]) SetDeadline(deadline time.Time) {
	_ = c.socket.SetDeadline(deadline) // Fails only when closed, which the next call reports.
}

// SetSendDeadline is SetDeadline for sending only.
func (c *Conn[In, Out]) SetSendDeadline(deadline time.Time) {
	_ = c.socket.SetWriteDeadline(deadline)
}

// Peer returns the user and the process that made the other end.
func (c *Conn[In, Out]) Peer() (uid, pid int, err error) {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return 0, 0, fmt.Errorf("identify the peer: %w", err)
	}
	var peer *unix.Ucred
	var failure error
	err = raw.Control(func(fd uintptr) {
		peer, failure = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(err, failure); err != nil {
		return 0, 0, fmt.Errorf("identify the peer: %w", err)
	}
	return int(peer.Uid), int(peer.Pid), nil
}

// Dup returns a new descriptor for this end, to pass to another process.
func (c *Conn[In, Out]) Dup() (int, error) { return Dup(c.socket) }

// Close closes this end, and ends a Send or Receive that is under way.
func (c *Conn[In, Out]) Close() { _ = c.socket.Close() }
