package mount

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"slices"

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

// Measure asks the file system at path in another process, which is this program with the helper's
// arguments and must call WriteUsage. A thread that waits for FUSE cannot be killed, and its process
// may be the one that FUSE needs. It returns once the helper is gone, which may be long after ctx ends.
func Measure(ctx context.Context, helper []string, path string) (Usage, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Stderr = append(slices.Clone(helper), path), &complaint
	var usage Usage
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &usage)
	}
	if err != nil {
		return Usage{}, fmt.Errorf("measure %s: %w: %s", path, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return usage, nil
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
