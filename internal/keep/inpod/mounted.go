package inpod

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/link"
)

// The controller learns what Mounted says from one of these exit statuses. Neither is 0, which
// Kubernetes also reports for an exec that was cut off before its status came.
const (
	ExitMounted   = 3
	ExitUnmounted = 4
)

// Mounted says whether any process on the node has a copy of the volume's hand-over. One does from the
// daemon's first start until it has stored everything and ended.
func Mounted(holderDir string) (bool, error) {
	fd, err := keep.TryLock(filepath.Join(holderDir, handoverLockName))
	link.CloseAll(fd)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}
