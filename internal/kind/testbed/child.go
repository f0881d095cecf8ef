// Package testbed is the file system of the testbed's volumes with `recovery: none` or `remount`.
// The dummy daemon is the node plugin's own child, as in most drivers, and dies with it.
package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/fusemount"
)

// Child is the testbed's file system, served by a child of this process and kept by nothing.
type Child struct {
	// Command runs this program as the dummy daemon, given a mount point.
	Command []string
	// Changed is called when the daemon has exited.
	Changed func()

	// mu protects the fields below, which are zero while no daemon runs.
	mu      sync.Mutex
	device  uint64
	process *os.Process
}

// Recover finds nothing: the last plugin's children died with it.
func (*Child) Recover(context.Context) error { return nil }

// AwaitDaemon has nothing to wait for.
func (*Child) AwaitDaemon(context.Context, bool) error { return nil }

// AwaitCovered cannot make the mount outlive this process.
func (*Child) AwaitCovered(context.Context) bool { return true }

// AtRisk is empty, since the file system is read-only.
func (*Child) AtRisk() string { return "" }

// TakeLoss is empty for the same reason.
func (*Child) TakeLoss() string { return "" }

// Claim has no cache to claim.
func (*Child) Claim(context.Context, string) (fuse.Leftovers, error) { return fuse.Leftovers{}, nil }

// Mount starts the daemon with the only descriptor of the mount.
func (c *Child) Mount(site fuse.Site, _ fuse.Secret) error {
	options := fusemount.Options{Flags: unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV, AllowOther: true, DefaultPermissions: true}
	fd, device, err := site.Mount(string(daemons.Dummyfs), options)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "fuse")
	defer file.Close()
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe")
	cmd.Args, cmd.Stderr, cmd.ExtraFiles = append(slices.Clone(c.Command), "/dev/fd/3"), os.Stderr, []*os.File{file}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the dummy daemon: %w", err)
	}
	c.device, c.process = device, cmd.Process
	go func() {
		_ = cmd.Wait() // However it ended, the mount is dead.
		c.mu.Lock()
		if c.process == cmd.Process {
			c.device, c.process = 0, nil
		}
		c.mu.Unlock()
		c.Changed()
	}()
	return nil
}

// Status says whether the daemon runs.
func (c *Child) Status() fuse.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fuse.Status{Device: c.device, Serving: c.device != 0}
}

// Hurry leaves it to End, which never waits.
func (*Child) Hurry() {}

// End kills the daemon, which holds nothing.
func (c *Child) End(context.Context) (fuse.Leftovers, error) {
	c.Close()
	return fuse.Leftovers{}, nil
}

// Close kills the daemon.
func (c *Child) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil {
		_ = c.process.Kill() // It may have exited.
	}
	c.device, c.process = 0, nil
}
