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
	var listener *net.UnixListener
	err := replace(path, func(short string) (err error) {
		if listener, err = net.ListenUnix(network, &net.UnixAddr{Name: short}); err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		if err := unix.Chmod(short, uint32(mode)); err != nil {
			return errors.Join(err, listener.Close())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// Bind gives a socket a path, in place of whatever was there.
func Bind(socket int, path string) error {
	return replace(path, func(short string) error { return unix.Bind(socket, &unix.SockaddrUnix{Name: short}) })
}

func replace(path string, bind func(short string) error) error {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer CloseAll(dir)
		short := Path(dir) + "/" + filepath.Base(path)
		_ = unix.Unlink(short) // Binding reports a name that is still there.
		err = bind(short)
	}
	if err != nil {
		return fmt.Errorf("listen on %s: %w", path, err)
	}
	return nil
}

// Dial connects to the socket at path, and never to one that a link there leads to.
func Dial[In, Out any](path string) (*Conn[In, Out], error) {
	socket, err := DialAs("unixpacket", path)
	if err != nil {
		return nil, err
	}
	return Over[In, Out](socket), nil
}

// DialAs is Dial for any of Go's Unix networks.
func DialAs(network, path string) (socket *net.UnixConn, err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer CloseAll(fd)
		socket, err = net.DialUnix(network, nil, &net.UnixAddr{Name: Path(fd)})
	}
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, err)
	}
	return socket, nil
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
