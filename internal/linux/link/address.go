package link

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// An address holds about a hundred bytes, so these reach a socket through a descriptor.

// Listen makes a socket for links at path, in place of whatever was there. Closing it leaves the file.
func Listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	return ListenAs("unixpacket", path, mode)
}

// ListenAs is Listen for any of Go's Unix networks.
func ListenAs(network, path string, mode fs.FileMode) (*net.UnixListener, error) {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	defer CloseAll(dir)
	name := filepath.Base(path)
	_ = unix.Unlinkat(dir, name, 0) // Binding reports a name that is still there.
	listener, err := net.ListenUnix(network, &net.UnixAddr{Name: Path(dir) + "/" + name})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	if err := unix.Fchmodat(dir, name, uint32(mode), 0); err != nil {
		return nil, errors.Join(fmt.Errorf("listen on %s: %w", path, err), listener.Close())
	}
	return listener, nil
}

// Dial connects to the socket at path, and never to one that a link there leads to.
func Dial[In, Out any](path string) (*Conn[In, Out], error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, err)
	}
	defer CloseAll(fd)
	socket, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: Path(fd)})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, err)
	}
	return Over[In, Out](socket), nil
}

// Accept serves each connection on a goroutine of its own, until the listener is closed.
func Accept[In, Out any](listener *net.UnixListener, serve func(*Conn[In, Out])) {
	const shortage = 50 * time.Millisecond
	for {
		switch socket, err := listener.AcceptUnix(); {
		case err == nil:
			go serve(Over[In, Out](socket))
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(shortage)
		}
	}
}
