package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fusemount"
)

// View is what one run of a daemon sees at its mount point. It begins as a bare folder.
type View interface {
	// Path is the mount point to give the daemon.
	Path() string
	// Enter prepares the calling thread to start the daemon.
	Enter() error
	// Has says whether a call means this mount point.
	Has(Target) bool
	// Show puts a mount there, and says whether that is the application's.
	Show(ctx context.Context, options fusemount.Options) (same bool, err error)
	// Hide takes it away again. The application's stays.
	Hide()
	// Close is for when the daemon is gone.
	Close()
}

// Decoy is the View for those who may not make a mount namespace. The daemon gets a folder of
// Belay's as its mount point, and at most an empty mount on it.
type Decoy struct {
	path   string
	runner fusemount.Runner
}

const (
	// pollProbeName is a file that go-fuse opens under its own mount point before it
	// reports success. It may only appear at the mount: libfuse 2 wants an empty folder.
	pollProbeName = ".go-fuse-epoll-hack"
	// notEmptyName stands for the files in the real mount point, over which some daemons will not mount.
	notEmptyName = "the-mount-point-is-not-empty"
	// helperPatience bounds fusermount.
	helperPatience = 10 * time.Second
)

// NewDecoy makes a decoy in a private folder. Its path is the same in every run, because daemons derive
// the names of caches and locks from it. Without a runner for fusermount, nothing is mounted on it.
func NewDecoy(folder string, notEmpty bool, runner fusemount.Runner) (*Decoy, error) {
	d := &Decoy{path: filepath.Join(folder, decoyName), runner: runner}
	if err := removeDecoy(d.path, runner); err != nil {
		// Somebody has put files there, and they are not ours to delete.
		if err := os.Rename(d.path, fmt.Sprintf("%s.%d", d.path, time.Now().UnixNano())); err != nil {
			return nil, fmt.Errorf("move the used decoy aside: %w", err)
		}
	}
	err := errors.Join(os.MkdirAll(folder, 0o700), unix.Mkdir(d.path, 0o755))
	if err == nil && notEmpty {
		err = os.WriteFile(filepath.Join(d.path, notEmptyName), nil, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("make the decoy %s: %w", d.path, err)
	}
	return d, nil
}

func removeDecoy(path string, runner fusemount.Runner) error {
	(&Decoy{path: path, runner: runner}).Hide() // The last launcher may have died.
	if stack, _ := fusemount.At(path); runner != nil && len(stack) > 0 {
		return fmt.Errorf("something is mounted on %s", path)
	}
	return errors.Join(remove(filepath.Join(path, pollProbeName)), remove(filepath.Join(path, notEmptyName)), remove(path))
}

// Path is the decoy's.
func (d *Decoy) Path() string { return d.path }

// Enter has nothing to do.
func (*Decoy) Enter() error { return nil }

// Has recognises the decoy.
func (d *Decoy) Has(target Target) bool { return target.is(d.path) }

// Show makes an empty mount under the daemon's name, for it to find in the mount table and by stat.
func (d *Decoy) Show(ctx context.Context, options fusemount.Options) (same bool, err error) {
	if err := os.WriteFile(filepath.Join(d.path, pollProbeName), nil, 0o600); err != nil || d.runner == nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, helperPatience)
	defer cancel()
	options.AllowOther = false
	device, err := fusemount.Mount(ctx, d.runner, d.path, options)
	if err != nil {
		return false, err
	}
	return false, fusemount.ServeEmpty(device)
}

// Hide unmounts what Show has mounted.
func (d *Decoy) Hide() {
	if d.runner == nil {
		return
	}
	if stack, _ := fusemount.At(d.path); len(stack) > 0 && fusemount.IsFUSE(stack[0].Type) {
		ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
		defer cancel()
		_ = fusemount.Detach(ctx, d.runner, d.path) // The next decoy reports one that stays.
	}
}

// Close leaves the bare decoy.
func (d *Decoy) Close() { d.Hide() }
