package keep

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// A helper makes a call that the kernel may hold, even against SIGKILL, until the relay
// answers a request. In a process of its own it cannot keep the relay or the holder from dying.

// startNotifier returns a writer whose messages a helper passes on to the device.
func startNotifier(reaper *proc.Reaper, spec RoleSpec, device *os.File) (io.WriteCloser, error) {
	// A relay that has stopped may still ask, when the device's number is another file's.
	fd, err := link.Dup(device)
	if err != nil {
		return nil, fmt.Errorf("start the notifier: %w", err)
	}
	defer link.CloseAll(fd)
	ours, theirs, err := relay.NewSocketPair()
	if err != nil {
		return nil, err
	}
	sender, ourErr := link.Unwrap(ours)
	receiver, theirErr := link.Unwrap(theirs)
	defer link.CloseAll(receiver)
	if err = errors.Join(ourErr, theirErr); err == nil {
		err = errors.Join(unix.SetNonblock(sender, true), unix.Sendmsg(sender, []byte{0}, unix.UnixRights(fd), nil, 0))
	}
	if err == nil {
		_, err = spec.Start(reaper, receiver)
	}
	if err != nil {
		link.CloseAll(sender)
		return nil, fmt.Errorf("start the notifier: %w", err)
	}
	return os.NewFile(uintptr(sender), "notifier"), nil
}

func runNotifier(string) error {
	// No message is larger than the socket's buffer. Pages that stay unused cost nothing.
	const largestMessage = 16 << 20
	buffer, err := unix.Mmap(-1, 0, largestMessage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("allocate a buffer: %w", err)
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(RoleLinkFD, buffer, control, 0)
	if err != nil {
		return fmt.Errorf("receive the device: %w", err)
	}
	fds, err := link.Rights(control[:size])
	if len(fds) != 1 {
		return errors.Join(errors.New("the relay sent no device"), err)
	}
	for {
		switch size, err := unix.Read(RoleLinkFD, buffer); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return fmt.Errorf("receive a notification: %w", err)
		case size == 0:
			return nil
		default:
			// The kernel refuses a notification about something it has forgotten, which is as good.
			_, _ = unix.Write(fds[0], buffer[:size])
		}
	}
}

// runSync has the kernel write out the pages that were changed through mappings.
func runSync(mountpoint string) error {
	fd, err := unix.Open(mountpoint, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Syncfs(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("sync %s: %w", mountpoint, err)
	}
	return nil
}

// Notifiers starts the helper for relay.Config.OpenNotifier.
type Notifiers func(device *os.File) (io.WriteCloser, error)

// NewNotifiers returns those of a process's reaper. The mount point only names the helper in the process table.
func NewNotifiers(reaper *proc.Reaper, mountpoint string) Notifiers {
	executable, err := OpenExecutable()
	return func(device *os.File) (io.WriteCloser, error) {
		if err != nil {
			return nil, err
		}
		return startNotifier(reaper, RoleSpec{Role: RoleNotifier, Executable: executable, Mountpoint: mountpoint}, device)
	}
}

// OnlyNotifiers is NewNotifiers for a process that starts no other child. It takes over the reaping of
// children, so a process calls it once.
func OnlyNotifiers(mountpoint string) Notifiers {
	reaper, err := proc.NewReaper(func(proc.Exit) {})
	if err != nil {
		return func(*os.File) (io.WriteCloser, error) { return nil, err }
	}
	return NewNotifiers(reaper, mountpoint)
}
