package inplugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// view is the plugin's mount namespace. The node's mounts come into it, and the kernel passes none
// out, so that a kept mount can be hidden from the plugin alone. The wrapper passes the others out.
//
// Inside means that namespace. Outside is the container's own, which is shared with the node.
type view struct {
	w     *Wrapper
	space *mount.Namespace
	// name is the namespace's, and table is open to hear of changes inside.
	name  string
	table *os.File

	// mu is held while mounts are changed, and protects the fields below.
	mu     sync.Mutex
	closed bool
	// matched has the mounts inside that have been seen outside too. If one is gone there, the node has meant that.
	matched map[placed]bool
}

// placed tells the mounts of one namespace apart.
type placed struct {
	id     int
	device uint64
	path   string
}

// emptySource marks a mount that stands for a kept one, inside, where that would not answer.
const emptySource = "belay-empty"

var errPluginGone = errors.New("the plugin is being restarted")

func newView(w *Wrapper) (*view, error) {
	workdir, err := unix.Open(".", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the working directory: %w", err)
	}
	defer link.CloseAll(workdir)
	v := &view{w: w}
	v.space, err = mount.NewNamespace(workdir, func() error {
		_ = mount.Detach(launch.AbortSwitches) // Not every machine has them mounted.
		table, err := mount.Infos(nil)
		if err != nil {
			return err
		}
		mount.DetachAll(table, func(m *mountinfo.Info) bool { return w.onDevice(mount.DeviceOf(m)) != nil })
		v.table, err = os.Open("/proc/thread-self/mountinfo")
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w (the plugin's container must be privileged)", err)
	}
	v.name = v.space.Name()
	go mount.Watch(v.table, func() {
		if err := v.export(""); err != nil && !errors.Is(err, errPluginGone) {
			w.Log.Error("cannot pass a mount of the plugin's on to the node", "error", err)
		}
	})
	return v, nil
}

func (v *view) close() {
	_ = v.table.Close()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	v.space.Close()
}

// change runs work, which is outside, while nothing else changes mounts through the view.
func (v *view) change(work func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return errPluginGone
	}
	return work()
}

func (v *view) inside(work func() error) error {
	return v.change(func() error { return v.space.Do(work) })
}

// show puts a kept mount at its path inside.
func (v *view) show(path string, aside fusemount.Aside) error {
	tree, err := aside.Copy()
	if err != nil {
		return err
	}
	defer tree.Close()
	return v.inside(func() error { return tree.Attach(path, mount.Restrictions{}) })
}

// showEmpty puts an empty mount there, under the daemon's name.
func (v *view) showEmpty(path string, options fusemount.Options) error {
	options.Source = emptySource
	var device int
	err := v.inside(func() (err error) {
		device, err = fusemount.MountAsRoot(path, options)
		return err
	})
	if err != nil {
		return err
	}
	return fusemount.ServeEmpty(device)
}

// hide detaches mounts inside.
func (v *view) hide(doomed func(*mountinfo.Info) bool) error {
	return v.inside(func() error {
		table, err := mount.Infos(nil)
		mount.DetachAll(table, doomed)
		return err
	})
}

// at returns the visible mounts inside, at a path or below it.
func (v *view) at(path string) (found []*mountinfo.Info, err error) {
	err = v.inside(func() (err error) {
		found, err = visibleAt(path)
		return err
	})
	return found, err
}

// isEmptyFolder is for a path inside that has no mount. A pod would write to the node's disk there.
func (v *view) isEmptyFolder(path string) bool {
	return v.inside(func() error {
		folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer folder.Close()
		if _, err := folder.Readdirnames(1); !errors.Is(err, io.EOF) {
			return unix.ENOTEMPTY
		}
		return nil
	}) == nil
}

// visibleAt is that for the calling thread's namespace.
func visibleAt(path string) (found []*mountinfo.Info, err error) {
	table, err := mount.Infos(nil)
	for at, stack := range mount.Stacks(table) {
		if keep.Within(at, path) {
			found = append(found, stack[0])
		}
	}
	slices.SortFunc(found, func(a, b *mountinfo.Info) int { return cmp.Compare(a.Mountpoint, b.Mountpoint) })
	return found, err
}

// unmount does outside what the plugin has asked for, if the mount is there too. That reaches inside by itself.
func (v *view) unmount(target launch.Target, flags int) error {
	return v.change(func() error {
		outside, err := visibleAt(target.Canonical)
		if err != nil {
			return err
		}
		if len(outside) == 0 || outside[0].Mountpoint != target.Canonical || mount.DeviceOf(outside[0]) != target.Device {
			return launch.ErrLeftToKernel
		}
		if err := unix.Unmount(target.Canonical, flags); err != nil {
			return err
		}
		// It stays inside where mounts are not shared, or if it has others on it.
		return v.space.Do(func() error {
			left, err := visibleAt(target.Canonical)
			if len(left) > 0 && left[0].Mountpoint == target.Canonical && mount.DeviceOf(left[0]) == target.Device {
				return unix.Unmount(target.Canonical, flags)
			}
			return err
		})
	})
}

// export gives the node the mounts that the plugin has made, where the kernel would have. It leaves out
// the paths of calls that are under way, but for finished, which is that of one that has just ended.
func (v *view) export(finished string) error {
	return v.change(func() error {
		// What the node mounts or unmounts meanwhile is in one of the tables from outside.
		before, beforeErr := visibleAt("/")
		var inside []*mountinfo.Info
		insideErr := v.space.Do(func() (err error) { inside, err = visibleAt("/"); return err })
		after, afterErr := visibleAt("/")
		if err := errors.Join(beforeErr, insideErr, afterErr); err != nil {
			return err
		}
		was, is, matched := byPath(before), byPath(after), map[placed]bool{}
		var failures error
		var exported []string
		for _, m := range inside {
			place, asked := placed{m.ID, mount.DeviceOf(m), m.Mountpoint}, finished != "" && keep.Within(m.Mountpoint, finished)
			switch {
			case alike(m, is[m.Mountpoint]), !asked && (alike(m, was[m.Mountpoint]) || v.matched[place]):
				matched[place] = true
			case slices.ContainsFunc(exported, func(top string) bool { return keep.Within(m.Mountpoint, top) }):
			case v.isForNode(m, is) && (asked || !v.w.isBusyAt(m.Mountpoint)):
				exported, failures = append(exported, m.Mountpoint), errors.Join(failures, v.exportOne(m.Mountpoint))
			}
		}
		v.matched = matched
		return failures
	})
}

func byPath(mounts []*mountinfo.Info) map[string]*mountinfo.Info {
	index := make(map[string]*mountinfo.Info, len(mounts))
	for _, m := range mounts {
		index[m.Mountpoint] = m
	}
	return index
}

// alike says that two mounts show the same folder. The other may be nil.
func alike(one, other *mountinfo.Info) bool {
	return other != nil && mount.DeviceOf(one) == mount.DeviceOf(other) && one.Root == other.Root
}

// isForNode says whether a mount lies in a folder that the container shares with the node, and would cover no kept mount there.
func (v *view) isForNode(m *mountinfo.Info, outside map[string]*mountinfo.Info) bool {
	if there := outside[m.Mountpoint]; m.Source == emptySource || there != nil && v.w.onDevice(mount.DeviceOf(there)) != nil {
		return false
	}
	if k := v.w.onDevice(mount.DeviceOf(m)); k != nil && supervise.View(k.Monitor, func() bool { return k.Ending }) {
		return false
	}
	for path := m.Mountpoint; path != "/"; path = filepath.Dir(path) {
		if parent := outside[path]; parent != nil {
			return strings.Contains(parent.Optional, "shared:")
		}
	}
	return false
}

// exportOne attaches a copy outside. The kernel brings that back in beneath the original, which can then go.
func (v *view) exportOne(path string) error {
	var tree *mount.Tree
	if err := v.space.Do(func() (err error) { tree, err = mount.CopyWhole(path); return err }); err != nil {
		return err
	}
	defer tree.Close()
	if err := tree.Attach(path, mount.Restrictions{}); err != nil {
		return err
	}
	return v.space.Do(func() error { return mount.Detach(path) })
}
