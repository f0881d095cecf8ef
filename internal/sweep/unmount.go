package sweep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// Unmounter unmounts from other processes. An unmount can wait for a server that never answers,
// and a process cannot exit while one of its threads does.
type Unmounter struct {
	// Helper is the command line with which this program calls Serve on the arguments that follow.
	Helper []string
	// Patience is how long one unmount may take.
	Patience time.Duration
}

// operation is what a helper does to the top mount at a path.
type operation string

const (
	opUnmount operation = "unmount"
	// opIsolate keeps what happens below a mount from spreading to the one that it was bound from.
	opIsolate operation = "isolate"
)

var errNoAnswer = errors.New("its file system does not answer")

// Serve is the work of a helper. It follows no link, not even one that has replaced a folder on the way.
func Serve(args []string) error {
	if len(args) != 2 {
		return errors.New("want an operation and a path")
	}
	open := func(path string) (int, error) {
		return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	}
	switch path := args[1]; operation(args[0]) {
	case opUnmount:
		parent, err := open(filepath.Dir(path))
		if err != nil {
			return err
		}
		// Never lazily: that would hide a writer, and let the volume be given to another.
		return unix.Unmount(fmt.Sprintf("/proc/self/fd/%d/%s", parent, filepath.Base(path)), unix.UMOUNT_NOFOLLOW)
	case opIsolate:
		target, err := open(path)
		if err != nil {
			return err
		}
		return unix.Mount("", fmt.Sprintf("/proc/self/fd/%d", target), "", unix.MS_SLAVE, "")
	}
	return fmt.Errorf("unknown operation %q", args[0])
}

func (u Unmounter) ask(ctx context.Context, op operation, path string) error {
	var complaint bytes.Buffer
	ctx, cancel := context.WithTimeoutCause(ctx, u.Patience, errNoAnswer)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Stderr = append(slices.Clone(u.Helper), string(op), path), &complaint
	done := make(chan error, 1)
	go func() { done <- cmd.Run() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		// The helper's last words are the system's, whatever its program puts before them.
		said := strings.TrimSpace(complaint.String())
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case strings.HasSuffix(said, unix.EBUSY.Error()):
			return errors.New("it is in use")
		case strings.HasSuffix(said, unix.EPERM.Error()):
			return errors.New("only root may unmount it")
		case said == "":
			return err
		}
		return errors.New(strings.TrimSpace(said[strings.LastIndexByte(said, ':')+1:]))
	}
}

// clear unmounts what is at or below dir, and returns why each path that is still mounted is.
// No mount outside scope is affected.
func (u Unmounter) clear(ctx context.Context, dir, scope string) (map[string]error, error) {
	failures := map[string]error{}
	// Each pass takes one mount from every path, which may bring to light those that it covered.
	for before := -1; ; {
		all, err := mount.Infos(nil)
		if err != nil {
			return nil, err
		}
		table, stacks, paths, count := indexMounts(all), mount.Stacks(all), map[string]bool{}, 0
		for _, info := range all {
			if within(info.Mountpoint, dir) {
				paths[info.Mountpoint] = true
				count++
			}
		}
		maps.DeleteFunc(failures, func(path string, _ error) bool { return !paths[path] })
		if count == 0 || (before >= 0 && count >= before) {
			for path := range paths {
				if failures[path] == nil {
					failures[path] = errors.New("something keeps mounting it")
				}
			}
			return failures, nil
		}
		before = count
		for _, path := range slices.Backward(slices.Sorted(maps.Keys(paths))) {
			if !errors.Is(failures[path], errNoAnswer) {
				failures[path] = u.unmount(ctx, table, stacks, path, dir, scope)
			}
		}
	}
}

// unmount takes care of propagation: a mount on a shared bind mount goes together with its twin
// on the source, which may be a disk of the node or another pod's volume.
func (u Unmounter) unmount(ctx context.Context, table mountIndex, stacks map[string][]*mountinfo.Info, path, dir, scope string) error {
	if len(stacks[path]) == 0 {
		return errors.New("a mount on a folder above hides it")
	}
	top := stacks[path][0]
	if parent := table[top.Parent]; parent != nil && within(parent.Mountpoint, dir) {
		switch twin := table.twin(top, scope); {
		case twin == "":
		case parent.Mountpoint != path && slices.Index(stacks[parent.Mountpoint], parent) == 0:
			if err := u.ask(ctx, opIsolate, parent.Mountpoint); err != nil {
				return err
			}
		case parent.Mountpoint != path || !sameDevice(top, parent):
			return fmt.Errorf("unmounting it would unmount %s too", twin)
		}
	}
	return u.ask(ctx, opUnmount, path)
}
