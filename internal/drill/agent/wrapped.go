//go:build linux

package agent

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/drill/wire"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// daemonPatience is how long to look for a wrapped plugin's daemon, which an earlier fault may have left starting.
const daemonPatience = 20 * time.Second

// killWrappedDaemon kills a mount's daemon below Belay's wrapper.
func killWrappedDaemon(ctx context.Context, wrapper int, device uint64, points []string) (wire.Killed, error) {
	var victims []proc.Process
	err := poll(ctx, daemonPatience, func() error {
		if victims = wrappedDaemons(wrapper, device, points); len(victims) == 0 {
			return wire.InapplicableError("it needs to see inside the driver: no process of its wrapped plugin names the mount point")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return kill(ctx, victims)
}

// wrappedDaemons finds the processes that serve a mount below a wrapper. If the mount is kept, those that hold
// the kernel's connection are Belay's and the daemon has only a socket, so its command line has to tell.
func wrappedDaemons(wrapper int, device uint64, points []string) []proc.Process {
	theirs := slices.DeleteFunc(descendants(wrapper), func(p proc.Process) bool { return isPartOf(wrapper, p.PID) })
	if len(theirs) == 0 {
		return nil
	}
	// A daemon that has gone into the background is the wrapper's child too, but the plugin started first.
	plugin := slices.MinFunc(theirs, func(a, b proc.Process) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID)) })
	return slices.DeleteFunc(theirs, func(p proc.Process) bool {
		return p.ID == plugin.ID || !namesMount(p.PID, device, points) && !serves(p.PID, device, points)
	})
}

func descendants(root int) (found []proc.Process) {
	children := map[int][]proc.Process{}
	for _, p := range processes(func(proc.Process) bool { return true }) {
		children[p.Parent] = append(children[p.Parent], p)
	}
	for next := []int{root}; len(next) > 0; next = next[1:] {
		for _, child := range children[next[0]] {
			found, next = append(found, child), append(next, child.PID)
		}
		delete(children, next[0]) // A PID that was used again while /proc was read could close a circle.
	}
	return found
}

// isPartOf says whether a process is one of the wrapper's own, such as a relay: the same program, outside the plugin's mount namespace.
func isPartOf(wrapper, pid int) bool {
	first, firstErr := os.Stat(proc.Path(wrapper, "exe"))
	second, secondErr := os.Stat(proc.Path(pid, "exe"))
	return firstErr == nil && secondErr == nil && os.SameFile(first, second) && sameNamespace("mnt", wrapper, pid)
}

// namesMount says whether a process has one of a mount's paths as an argument, or as a flag's value.
func namesMount(pid int, device uint64, onNode []string) bool {
	points := slices.Clone(onNode)
	// A plugin may mount in a folder that the node does not have, or has under another name.
	inside, _ := mount.ReadOf(pid) // It may have ended.
	for _, m := range inside {
		if m.Device == device {
			points = append(points, m.Path)
		}
	}
	return slices.ContainsFunc(arguments(pid), func(arg string) bool {
		_, value, _ := strings.Cut(arg, "=")
		return slices.Contains(points, filepath.Clean(arg)) || slices.Contains(points, filepath.Clean(value))
	})
}

// isHolder recognises `belay serve holder`, which has a copy of each kept mount's connection and serves none.
func isHolder(p proc.Process) bool {
	args := arguments(p.PID)
	return len(args) > 2 && args[1] == "serve" && args[2] == "holder"
}
