package daemons

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// Queue is where a daemon leaves work unfinished: the closed files that it has yet to upload, or
// an image that it has yet to put in order. It can be read while the daemon is dead. The zero
// value is a daemon that has none.
type Queue struct {
	// Folder holds rclone's record for each cached file.
	Folder string `json:"folder,omitempty"`
	// Delay is how long the daemon waits after a close before it uploads.
	Delay time.Duration `json:"delay,omitempty"`
	// PartialSuffix ends the names under which this mount, and no other, uploads.
	PartialSuffix string `json:"partialSuffix,omitempty"`
	// Image is the file system that fuse2fs writes to.
	Image Image `json:"image,omitzero"`
}

// FindQueue locates the queue of a running daemon that mounted the given source.
func (k Kind) FindQueue(pid int, source string) (Queue, error) {
	if k != Rclone && k != Fuse2fs {
		return Queue{}, nil
	}
	run, err := invocationOf(pid)
	if err != nil {
		return Queue{}, fmt.Errorf("read how %s was started: %w", k, err)
	}
	if k == Fuse2fs {
		image, err := findImage(pid, run)
		return Queue{Image: image}, err
	}
	return run.rcloneQueue(source), nil
}

// Linger returns the value for relay.Traits.Linger, which is zero only without a write cache.
func (q Queue) Linger() time.Duration {
	if q.Folder == "" {
		return 0
	}
	return max(q.Delay, time.Nanosecond)
}

// invocation is how a process was started.
type invocation struct {
	args, env []string
	dir       string
}

func invocationOf(pid int) (invocation, error) {
	env, envErr := os.ReadFile(proc.Path(pid, "environ"))
	dir, dirErr := os.Readlink(proc.Path(pid, "cwd"))
	// This comes last: it shows whether the process was still whole when the others were read.
	args, argsErr := os.ReadFile(proc.Path(pid, "cmdline"))
	if err := errors.Join(argsErr, envErr, dirErr); err != nil {
		return invocation{}, err
	}
	if len(args) == 0 {
		return invocation{}, errors.New("it has exited")
	}
	split := func(text []byte) []string { return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00") }
	return invocation{args: split(args), env: split(env), dir: dir}, nil
}

func (i invocation) variable(name string) string {
	for _, variable := range i.env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func (i invocation) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(i.dir, path)
}

// Pending lists the files that are not uploaded yet.
func (q Queue) Pending() ([]string, error) {
	var pending []string
	err := q.eachEntry(".", func(e entry) error {
		// A torn record counts, because rclone rewrites records in place.
		record, err := e.read()
		if errors.Is(err, errTorn) || record.Dirty {
			pending, err = append(pending, e.path), nil
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the write cache in %s: %w", q.Folder, err)
	}
	return pending, nil
}

// eachEntry visits the cached files below a folder of the mount.
func (q Queue) eachEntry(folder string, visit func(entry) error) error {
	if q.Folder == "" {
		return nil
	}
	return walk(filepath.Join(q.Folder, folder), func(path string, found fs.DirEntry) error {
		if !found.Type().IsRegular() {
			return nil
		}
		return visit(q.entry(filepath.Join(folder, path)))
	})
}
