package mount

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Amount is of bytes or of inodes.
type Amount struct {
	Total     int64 `json:"total"`
	Used      int64 `json:"used"`
	Available int64 `json:"available"`
}

// Usage is what statfs says of a file system.
type Usage struct {
	Bytes  Amount `json:"bytes"`
	Inodes Amount `json:"inodes"`
}

// ask puts a question to the file system at path from another process, which is this program with
// the helper's arguments. A thread that waits for FUSE cannot be killed, and its process may be the
// one that FUSE needs. It returns once the helper is gone, which may be long after ctx ends.
func ask[Answer Usage | bool](ctx context.Context, helper []string, path string) (answer Answer, err error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Stderr = append(slices.Clone(helper), path), &complaint
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &answer)
	}
	if err != nil {
		err = fmt.Errorf("ask the file system at %s: %w: %s", path, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return answer, err
}

// Measure has a helper that calls WriteUsage ask for a file system's usage.
func Measure(ctx context.Context, helper []string, path string) (Usage, error) {
	return ask[Usage](ctx, helper, path)
}

// Broken has a helper that calls WriteBroken list a file system's root, and says whether that gave EIO.
func Broken(ctx context.Context, helper []string, path string) (bool, error) {
	return ask[bool](ctx, helper, path)
}

// WriteBroken is the work of Broken's helper. Any other error may be meant, as for a root that
// only some users may list.
func WriteBroken(out io.Writer, path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		if _, err = unix.Getdents(fd, make([]byte, 4096)); ShutDown(fd) {
			err = unix.EIO
		}
		_ = unix.Close(fd)
	}
	return json.NewEncoder(out).Encode(errors.Is(err, unix.EIO))
}

// ShutDown says that a descriptor, which may be O_PATH, is on an ext4 that has shut down. Older kernels
// leave that out of the mount table, and still answer stat and list folders. It may wait for the file system.
func ShutDown(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC {
		return false
	}
	_, err := unix.Getxattr("/proc/self/fd/"+strconv.Itoa(fd), "user.belay", nil)
	return errors.Is(err, unix.EIO)
}

// WriteUsage is the work of Measure's helper.
func WriteUsage(out io.Writer, path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(Usage{
		Bytes:  amount(stat.Blocks, stat.Bfree, stat.Bavail, uint64(stat.Frsize)),
		Inodes: amount(stat.Files, stat.Ffree, stat.Ffree, 1),
	})
}

// amount stays in range for the daemons of object stores, which claim whatever they like.
func amount(total, free, available, unit uint64) Amount {
	const largest = 1<<63 - 1
	scale := func(count uint64) int64 { return int64(min(count, largest/max(unit, 1)) * unit) }
	return Amount{Total: scale(total), Used: scale(total - min(free, total)), Available: scale(available)}
}
