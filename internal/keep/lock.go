package keep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
)

// TryLock returns a descriptor that holds the lock of a file, or EWOULDBLOCK.
func TryLock(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", path, err)
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		link.CloseAll(fd)
		return -1, fmt.Errorf("lock %s: %w", path, err)
	}
	return fd, nil
}

// Lock is TryLock that waits.
func Lock(ctx context.Context, path string) (int, error) {
	const longestDelay = 50 * time.Millisecond
	for delay := time.Millisecond; ; delay = min(delay+time.Millisecond, longestDelay) {
		fd, err := TryLock(path)
		if !errors.Is(err, unix.EWOULDBLOCK) || !supervise.Sleep(ctx, delay) {
			return fd, err
		}
	}
}
