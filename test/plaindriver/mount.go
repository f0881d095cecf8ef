package plaindriver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// mount starts the volume's daemon on point, unless something is mounted there.
func (v *volume) mount(ctx context.Context, point string, h habits, secrets map[string]string) error {
	if done, err := prepare(point, h); done || err != nil {
		return err
	}
	if h.command == "" {
		if err := run("mount", "-t", "tmpfs", "plaindriver", point); err != nil {
			return err
		}
	} else if err := startDaemon(ctx, v.id, point, h, secrets); err != nil {
		return err
	}
	v.mounts[point] = h
	return nil
}

func (v *volume) bind(source, target string, h habits, readOnly bool) error {
	if staged, err := isMounted(source); err != nil {
		return err
	} else if !staged {
		return status.Errorf(codes.FailedPrecondition, "nothing is mounted on %s", source)
	}
	if done, err := prepare(target, h); done || err != nil {
		return err
	}
	if h.subpath != "" {
		source = filepath.Join(source, h.subpath)
		if err := os.MkdirAll(source, 0o777); err != nil {
			return err
		}
	}
	if err := run("mount", "--bind", source, target); err != nil {
		return err
	}
	v.binds[target] = true
	if readOnly {
		return run("mount", "-o", "remount,bind,ro", target)
	}
	return nil
}

// prepare makes a mount point, and says whether it has a mount already.
func prepare(point string, h habits) (mounted bool, err error) {
	if h.unmountFirst {
		_ = run("umount", point) // Usually nothing is there.
	}
	if mounted, err := isMounted(point); mounted || err != nil {
		return mounted, err
	}
	return false, os.MkdirAll(point, 0o750)
}

// unmount undoes a mount or a bind, if there is one. It trusts the mount table, because stat fails on a dead mount.
func (v *volume) unmount(ctx context.Context, point string) error {
	listed, err := isListed(point)
	if listed {
		err = run("umount", point)
	}
	if err != nil {
		return err
	}
	h, started := v.mounts[point]
	if listed || started {
		if err := awaitDaemonsEnd(ctx, point); err != nil {
			return err
		}
	}
	delete(v.mounts, point)
	delete(v.binds, point)
	if h.cache == "" {
		return nil
	}
	return os.RemoveAll(h.cache)
}

// isMounted makes both of the checks that real drivers make: the path is on another device than its
// parent, and it is in the mount table. It fails on a dead mount.
func isMounted(point string) (bool, error) {
	var self, parent unix.Stat_t
	if err := errors.Join(unix.Stat(point, &self), unix.Stat(filepath.Dir(point), &parent)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("stat %s: %w", point, err)
	}
	if self.Dev == parent.Dev {
		return false, nil
	}
	return isListed(point)
}

func isListed(point string) (bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(point))
	return len(mounts) > 0, err
}

func run(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, output)
	}
	return nil
}
