package pool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// MakeImage makes a new file with a filesystem in it, allocates its room, and returns once it is durable.
// It refuses a path that exists, so it cannot format data. After an error no file is left, but after a crash one
// may be: make it under a name that says so. The size must come from the filesystem's ImageSize.
func MakeImage(ctx context.Context, path string, size int64, filesystem volume.Filesystem, id UUID) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("make the image: %w", err)
	}
	defer file.Close()
	if err := fillImage(ctx, file, size, filesystem, id); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func fillImage(ctx context.Context, file *os.File, size int64, filesystem volume.Filesystem, id UUID) error {
	err := file.Truncate(size)
	// The room comes second: mkfs punches the file out, and so learns that it need not write zeroes.
	if err == nil && filesystem != volume.Raw {
		err = format(ctx, file, filesystem, id)
	}
	if err == nil {
		err = allocate(file, size)
	}
	return imageError(size, err)
}

func imageError(size int64, err error) error {
	switch {
	case err == nil:
		return nil
	case outOfRoom(err), errors.Is(err, unix.EFBIG):
		return volume.Errorf(volume.Full, "there is no room for an image of %s: %w", report.Size(size), err)
	}
	return fmt.Errorf("make an image of %s: %w", report.Size(size), err)
}

// format gives mkfs the descriptor, so that no rename or mount can lead it to another file.
func format(ctx context.Context, file *os.File, filesystem volume.Filesystem, id UUID) error {
	const target = "/proc/self/fd/3"
	var args []string
	switch filesystem {
	case volume.Ext4:
		args = []string{"-q", "-F", "-b", "4096", "-I", "256", "-m", "0", "-U", id.String(), target}
	case volume.XFS:
		args = []string{"-q", "-f", "-s", "size=4096", "-m", "uuid=" + id.String(), target}
	default:
		return volume.Errorf(volume.Invalid, "%q is not a filesystem that Belay makes", filesystem)
	}
	name := "mkfs." + string(filesystem)
	program, err := exec.LookPath(name)
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if err != nil {
			program, err = exec.LookPath(filepath.Join(dir, name))
		}
	}
	if err != nil {
		return volume.Errorf(volume.Refused, "%s is not installed where Belay runs: use Belay's own image", name)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.ExtraFiles, cmd.Env = []*os.File{file}, append(os.Environ(), "LC_ALL=C")
	switch output, err := cmd.CombinedOutput(); {
	case err == nil:
		return nil
	case bytes.Contains(output, []byte("No space left on device")):
		return fmt.Errorf("%s: %w", name, unix.ENOSPC)
	default:
		return fmt.Errorf("%s: %w: %s", name, errors.Join(err, ctx.Err()), report.Printable(string(bytes.TrimSpace(output))))
	}
}

// allocate makes a file at least so long, with room for every byte where the filesystem can promise that.
func allocate(file *os.File, size int64) error {
	var err error
	// With the length kept, a failure half way shows a loop device nothing. NFS has only the plain mode.
	for _, mode := range []uint32{unix.FALLOC_FL_KEEP_SIZE, 0} {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Fallocate(int(file.Fd()), mode, 0, size)
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			break
		}
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		// Cutting a file at its end frees what was allocated past it.
		if current, statErr := file.Stat(); statErr == nil {
			_ = file.Truncate(current.Size())
		}
		return err
	}
	// Unlike a truncation, this cannot shorten what a later leader has grown while this one stood still.
	if err = unix.Fallocate(int(file.Fd()), 0, size-1, 1); errors.Is(err, errors.ErrUnsupported) {
		var info os.FileInfo
		if info, err = file.Stat(); err == nil && info.Size() < size {
			err = file.Truncate(size)
		}
	}
	if err != nil {
		return err
	}
	return file.Sync()
}
