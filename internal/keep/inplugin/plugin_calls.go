package inplugin

import (
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// pluginCalls is the launch.PluginCalls of one run of the plugin.
type pluginCalls struct {
	*Wrapper
	by *plugin
}

// Bind gives the plugin's socket another path than it has asked for, and puts the proxy at that.
// So no call can pass the proxy by, and nothing that names the socket has to change.
func (c pluginCalls) Bind(call launch.BindCall) error {
	// A second socket of that name, in another folder, is for somebody else.
	elsewhere := func() bool {
		first, _ := os.Stat(link.Path(supervise.View(&c.Monitor, func() int { return c.by.socketDir })))
		this, _ := os.Stat(filepath.Dir(call.Path))
		return first != nil && !os.SameFile(first, this)
	}
	if filepath.Base(call.Path) != c.Socket || elsewhere() {
		return launch.ErrLeftToKernel
	}
	dir, err := unix.Open(filepath.Dir(call.Path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var listener net.Listener
	if err = link.Bind(call.Socket, c.PluginSocket()); err == nil {
		listener, err = link.ListenAs("unix", call.Path, call.Mode)
	}
	if err != nil {
		link.CloseAll(dir)
		c.Log.Error("cannot put the proxy at the plugin's socket", "error", err)
		return err
	}
	c.Update(func() {
		c.by.closeSocket()
		c.by.listener, c.by.socketDir, c.by.server = listener, dir, call.PID
	})
	go c.proxy.Serve(listener)
	return nil
}

func (c pluginCalls) Guards(name string) bool {
	return supervise.View(&c.Monitor, func() bool {
		return slices.ContainsFunc(c.calls, func(call Call) bool { return filepath.Base(call.Path) == name }) ||
			c.find(func(k *kept) bool { return filepath.Base(k.Path) == name }) != nil
	})
}

// RemoveFolder only pretends to remove the folder of a hidden mount, as a plugin does that tidies up
// before it mounts. The kernel would take the mount off the node with it.
func (c pluginCalls) RemoveFolder(target launch.Target) error {
	outside, err := visibleAt(target.Canonical)
	switch {
	case err != nil:
		return unix.EBUSY
	case len(outside) == 0 || outside[0].Mountpoint != target.Canonical || c.onDevice(mount.DeviceOf(outside[0])) == nil:
		return launch.ErrLeftToKernel
	case mount.DeviceOf(outside[0]) == target.Device:
		return unix.EBUSY
	}
	return nil
}
