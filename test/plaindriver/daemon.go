package plaindriver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// patience is how long a daemon has to mount, or to end.
const patience = time.Minute

// startDaemon runs the volume's command. Except for AtPublish, it returns once the mount is there.
func startDaemon(ctx context.Context, id, point string, h habits, secrets map[string]string) error {
	cmd := exec.Command("sh", "-c", h.command)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	cmd.Env = append(os.Environ(), "MOUNTPOINT="+point, "VOLUME="+id, "CACHE="+h.cache)
	for name, value := range secrets {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	ended := make(chan error, 1)
	if h.foreground {
		go func() { ended <- cmd.Wait() }()
	} else if err := cmd.Wait(); err != nil {
		return fmt.Errorf("run the daemon's command: %w", err)
	}
	if h.place == AtPublish {
		return nil
	}
	return poll(ctx, "a mount on "+point, func() (bool, error) {
		select {
		case err := <-ended:
			return false, errors.Join(errors.New("the daemon ended before it mounted"), err)
		default:
			return isMounted(point)
		}
	})
}

// awaitDaemonsEnd waits until no process has the mount point for an argument.
func awaitDaemonsEnd(ctx context.Context, point string) error {
	return poll(ctx, "the end of the daemon on "+point, func() (bool, error) {
		files, err := filepath.Glob("/proc/[0-9]*/cmdline")
		return !slices.ContainsFunc(files, func(file string) bool {
			line, _ := os.ReadFile(file) // A process that has just ended has none.
			return slices.Contains(strings.Split(string(line), "\x00"), point)
		}), err
	})
}

func poll(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}
