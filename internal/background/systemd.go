package background

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"
)

// Systemd is the address at which a service of Type=notify says that it is ready. It is empty elsewhere.
type Systemd string

// TakeSystemd takes that address out of the environment. A daemon that found it, as rclone does,
// would speak for the service, and say that it is stopping at each of its own restarts.
func TakeSystemd() Systemd {
	const variable = "NOTIFY_SOCKET"
	address := os.Getenv(variable)
	_ = os.Unsetenv(variable) // It cannot fail on Linux.
	return Systemd(address)
}

// Ready says that the mount works, and which process keeps it.
func (s Systemd) Ready(pid int) error {
	const patience = 5 * time.Second
	if s == "" {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(context.Background(), "unixgram", string(s))
	if err == nil {
		defer conn.Close()
		if err = conn.SetDeadline(time.Now().Add(patience)); err == nil {
			_, err = fmt.Fprintf(conn, "MAINPID=%d\nREADY=1\n", pid)
		}
	}
	if err != nil {
		return fmt.Errorf("tell systemd that the mount is ready: %w", err)
	}
	return nil
}
