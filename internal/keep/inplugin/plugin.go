package inplugin

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// pluginPatience is how long a plugin has to exit after SIGTERM. Its daemons are gone by then.
const pluginPatience = 10 * time.Second

// plugin is one run of the driver's program. The wrapper's monitor protects its last fields.
type plugin struct {
	view    *view
	trap    *launch.Trap
	first   proc.ID
	started supervise.Instant
	// calls ends when it is to hear no more repeats.
	calls     context.Context
	stopCalls context.CancelFunc

	// listener is the proxy's, in socketDir, and nil until the process server has made its own socket.
	listener  net.Listener
	socketDir int
	server    int
	exit      *proc.Exit
}

func (w *Wrapper) startPlugin() (*plugin, error) {
	path, err := exec.LookPath(w.Command[0])
	if err != nil {
		return nil, fmt.Errorf("find the plugin: %w", err)
	}
	p := &plugin{started: supervise.Now(), socketDir: -1}
	if p.view, err = newView(w); err != nil {
		return nil, err
	}
	p.calls, p.stopCalls = context.WithCancel(context.Background())
	var child proc.Child
	p.trap, child, err = launch.StartTrapped(launch.TrapConfig{
		Reaper: w.reaper, Processes: w.butServing,
		Find: func(target launch.Target) launch.Point {
			// A process that has a namespace of its own would not see the mount that it is given.
			if namespace, _ := os.Readlink(proc.Path(target.Caller, "ns/mnt")); namespace != p.view.name {
				return nil
			}
			return point{w, p, target}
		},
		Refused: func(err error) { w.Log.Warn("refused a mount", "reason", err) },
		Plugin:  pluginCalls{w, p},
	}, proc.Spec{Path: path, Args: w.Command, Env: os.Environ(), Files: []int{unix.Stdin, unix.Stdout, unix.Stderr}}, p.view.space.Enter)
	if err != nil {
		p.view.close()
		return nil, fmt.Errorf("start the plugin, whose container must be privileged: %w", err)
	}
	go func() {
		exit := <-child.Exited
		w.Update(func() { p.exit = &exit })
	}()
	w.Update(func() {
		p.first, w.plugin, w.restart, w.owed = child.ID, p, "", map[string]bool{}
		for _, k := range w.mounts {
			k.shown = false
		}
		for _, call := range w.calls {
			if !w.owed[call.Volume] && w.find(func(k *kept) bool { return k.isOfVolume(call.Volume) }) == nil {
				w.owed[call.Volume] = true
				go w.remind(p, call.Volume)
			}
		}
	})
	return p, nil
}

// butServing lists the plugin's processes, but for the daemons that serve. A search of those would slow each mount with the number of the others.
func (w *Wrapper) butServing() []proc.Process {
	serving := supervise.View(&w.Monitor, func() map[proc.ID]bool {
		found := map[proc.ID]bool{}
		for _, k := range w.mounts {
			if k.progress.Serving && k.run != nil && !k.run.daemon.shared {
				found[k.run.daemon.server] = true
			}
		}
		return found
	})
	return w.reaper.Descendants(func(process proc.Process) proc.Fate {
		if serving[process.ID] {
			return proc.Spare
		}
		return ofPlugin(process)
	})
}

// ofPlugin dooms all but the relays' helpers.
func ofPlugin(process proc.Process) proc.Fate {
	if keep.Role(process.Name) == keep.RoleNotifier {
		return proc.Spare
	}
	return proc.KillAndWait
}

func (w *Wrapper) endPlugin(p *plugin) {
	w.Update(func() { w.plugin = nil })
	p.stopCalls()
	_ = p.first.Signal(unix.SIGTERM) // SIGKILL follows if this does nothing.
	w.AwaitFor(context.Background(), pluginPatience, func() bool { return p.exit != nil })
	ctx, cancel := context.WithTimeout(context.Background(), pluginPatience)
	defer cancel()
	if left := w.reaper.Kill(ctx, ofPlugin); len(left) > 0 {
		w.Log.Warn("killed processes of the plugin are stuck in the kernel", "count", len(left))
	}
	p.trap.Close()
	p.view.close()
	w.Update(p.closeSocket)
}

func (p *plugin) closeSocket() {
	if p.listener != nil {
		_ = p.listener.Close()
	}
	link.CloseAll(p.socketDir)
	p.listener, p.socketDir = nil, -1
}

// RunHook becomes one of the container's lifecycle hooks, in a namespace without FUSE mounts. Some
// hooks unmount whatever the last plugin has left, which they take for dead.
func RunHook(command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	return proc.OnSpareThread(func() error {
		if err := mount.Follow(); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		table, err := mount.Infos(nil)
		if err != nil {
			return err
		}
		mount.DetachAll(table, func(m *mountinfo.Info) bool { return fusemount.IsFUSE(m.FSType) })
		return unix.Exec(path, command, os.Environ())
	})
}
