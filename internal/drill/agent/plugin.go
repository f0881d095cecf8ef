//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/belay-storage/belay/internal/drill/wire"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/volume"
)

// findPlugin finds a CSI driver's socket as kubelet does, and returns the process that listens on it.
func (a *agent) findPlugin(ctx context.Context, driver string) (pid int, err error) {
	dir := filepath.Join(a.kubeletDir, "plugins_registry")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Type() != os.ModeSocket {
			continue
		}
		// A socket that does not answer is a leftover, or another driver's trouble.
		if info, err := describe(ctx, path); err == nil && info.GetType() == registration.CSIPlugin && info.GetName() == driver {
			if info.GetEndpoint() != "" {
				path = info.GetEndpoint()
			}
			return listener(path)
		}
	}
	return 0, fmt.Errorf("no plugin of %s answers in %s", driver, dir)
}

func describe(ctx context.Context, path string) (*registration.PluginInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return registration.NewRegistrationClient(conn).GetInfo(ctx, &registration.InfoRequest{})
}

func listener(path string) (pid int, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}

func (a *agent) awaitPlugin(ctx context.Context, plugin wire.Plugin) (wire.Nothing, error) {
	return wire.Nothing{}, poll(ctx, plugin.Patience, func() error {
		_, err := a.findPlugin(ctx, plugin.Driver)
		return err
	})
}

func (a *agent) killPlugin(ctx context.Context, plugin wire.Plugin) (wire.Killed, error) {
	var pid int
	err := poll(ctx, plugin.Patience, func() (err error) {
		pid, err = a.findPlugin(ctx, plugin.Driver)
		return err
	})
	if err != nil {
		return nil, err
	}
	cgroup := about(pid, "cgroup")
	if cgroup == "" || cgroup == about(1, "cgroup") || sameNamespace("mnt", pid, 1) {
		return nil, wire.InapplicableError("the node plugin is not in a container of its own, so nothing may start it again")
	}
	return kill(ctx, processes(func(p proc.Process) bool {
		return about(p.PID, "cgroup") == cgroup && !sameNamespace("mnt", p.PID, 1)
	}))
}

func (a *agent) killDaemon(ctx context.Context, daemon wire.Daemon) (wire.Killed, error) {
	table, target, err := a.mountOf(daemon.PodUID)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(target.Type, "fuse") {
		return nil, wire.InapplicableError("the volume is " + target.Type + ", and has no FUSE daemon")
	}
	var points []string
	for _, m := range table {
		if m.Device != target.Device {
			continue
		}
		if points = append(points, m.Path); strings.HasPrefix(m.Path, filepath.Join(a.kubeletDir, "pods")+"/") && !a.inPod(m, daemon.Ours...) {
			return nil, wire.InapplicableError("the volume's daemon also serves a pod that is not the drill's")
		}
	}
	// No runtime's IDs are shorter, and a few digits would be in any cgroup's name.
	const shortestID = 32
	if len(daemon.Container) >= shortestID {
		victims := processes(func(p proc.Process) bool { return strings.Contains(about(p.PID, "cgroup"), daemon.Container) })
		if len(victims) == 0 {
			return nil, errors.New("the daemon's container has no process")
		}
		return kill(ctx, victims)
	}
	plugin, _ := a.findPlugin(ctx, daemon.Driver) // Not every driver has one.
	if volume.IsWrapped(arguments(plugin)) {
		return killWrappedDaemon(ctx, plugin, target.Device, points)
	}
	victims := processes(func(p proc.Process) bool { return p.PID != plugin && serves(p.PID, target.Device, points) })
	if slices.ContainsFunc(victims, isHolder) {
		return nil, errors.New("the volume is kept by Belay's holder, and its wrapped plugin does not answer")
	}
	if len(victims) == 0 {
		return nil, wire.InapplicableError("it needs to see inside the driver: no process but its plugin is known to serve the mount")
	}
	return kill(ctx, victims)
}

// serves says whether a process holds a mount's FUSE connection. Older kernels do not tell which
// connection a descriptor is, and there it must also name one of the mount's paths.
func serves(pid int, device uint64, points []string) bool {
	descriptors, _ := os.ReadDir(proc.Path(pid, "fd")) // It may have ended.
	for _, fd := range descriptors {
		if path, _ := os.Readlink(proc.Path(pid, "fd/"+fd.Name())); path != "/dev/fuse" {
			continue
		}
		info := about(pid, "fdinfo/"+fd.Name())
		if strings.Contains(info, "fuse_connection:") {
			if strings.Contains(info, fmt.Sprintf("fuse_connection:\t%d\n", unix.Major(device)<<20|unix.Minor(device))) {
				return true
			}
		} else if slices.ContainsFunc(arguments(pid), func(arg string) bool { return slices.Contains(points, arg) }) {
			return true
		}
	}
	return false
}
