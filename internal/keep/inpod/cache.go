package inpod

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/volume"
)

// withoutDaemon acts on the cache of a volume that has no hand-over, once its last daemon is gone.
func withoutDaemon(ctx context.Context, folder volume.Folder, act func() error) error {
	fd, err := keep.Lock(ctx, filepath.Join(folder.Launcher(), daemonLockName))
	if err != nil {
		return fmt.Errorf("wait for the last daemon to be gone: %w", err)
	}
	defer link.CloseAll(fd)
	return act()
}

// DropCache removes what is known to be a copy from the cache, and returns the files that are left.
func DropCache(ctx context.Context, folder volume.Folder) (left []string, err error) {
	err = withoutDaemon(ctx, folder, func() error {
		left, err = daemons.DropUploaded(folder.Cache())
		return err
	})
	return left, err
}

// ClaimCache makes the cache that of an attachment. Uploads that an earlier one left are moved to
// the folder that it returns: the volume may have been written elsewhere since, and the daemon
// would put them over the newer files.
func ClaimCache(ctx context.Context, folder volume.Folder, attachment string) (aside string, moved []string, err error) {
	file, err := os.OpenFile(filepath.Join(folder.Holder(), attachmentName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return "", nil, fmt.Errorf("claim the volume's cache: %w", err)
	}
	defer file.Close()
	note := []byte(attachment + "\n")
	if last, _ := io.ReadAll(io.LimitReader(file, int64(len(note)))); string(last) == string(note) {
		return "", nil, nil
	}
	aside = folder.Aside(time.Now())
	err = withoutDaemon(ctx, folder, func() error {
		if moved, err = daemons.MoveUploads(folder.Cache(), aside); err == nil {
			_, err = file.WriteAt(note, 0)
		}
		return err
	})
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		err = fmt.Errorf("claim the volume's cache: %w", err)
	}
	return aside, moved, err
}
