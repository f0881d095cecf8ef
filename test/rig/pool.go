package rig

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/dir"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
)

// NewPool makes a pool of a folder, or of a new one if dir is empty.
func NewPool(tb testing.TB, name, dir string) *pool.Pool {
	tb.Helper()
	harness.Require(tb, "mkfs.ext4", "mkfs.xfs")
	var err error
	if dir == "" {
		dir, err = harness.Scratch()
		harness.Check(tb, err)
	}
	_, _, err = pool.Init(dir)
	harness.Check(tb, err)
	tb.Cleanup(func() { detachBelow(dir) })
	return pool.New(name, dir)
}

// LoopsBelow lists the loop devices whose files are in a folder.
func LoopsBelow(dir string) (devices []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if path, _ := os.ReadFile(file); strings.HasPrefix(string(path), dir+"/") {
			devices = append(devices, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return devices
}

func detachBelow(dir string) {
	for _, device := range LoopsBelow(dir) {
		fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		// Only while it is open does the device stay the same.
		for _, still := range LoopsBelow(dir) {
			if still == device {
				_ = unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
			}
		}
		_ = unix.Close(fd)
	}
}

// Provision makes a volume on a pool, of the least size that its file system allows.
func Provision(tb testing.TB, on *pool.Pool, kind volume.Kind, filesystem volume.Filesystem) *pool.Volume {
	tb.Helper()
	return ProvisionSized(tb, on, kind, filesystem, filesystem.ImageSize(1))
}

// ProvisionSized is Provision with a size. Both need Provisioner among the harness's helpers.
func ProvisionSized(tb testing.TB, on *pool.Pool, kind volume.Kind, filesystem volume.Filesystem, size int64) *pool.Volume {
	tb.Helper()
	request := pool.Request{Name: "pvc-" + pool.NewUUID().String(), Cluster: Cluster, Kind: kind, Filesystem: filesystem, Size: size}
	if kind == volume.KindBlock && filesystem != volume.Raw {
		_, err := harness.Run(harness.Command{Argv: Provisioner().Argv(on.Name, on.Dir, request.Name, string(filesystem), strconv.FormatInt(size, 10))})
		harness.Check(tb, err)
	}
	stored, _, err := on.Create(tb.Context(), request) // It finds a volume that is made already.
	harness.Check(tb, err)
	return stored
}

// Provisioner makes the volumes that need mkfs. A child of the tests' own process would begin with all
// their open files, and keep each one's mount busy for as long as any paused mount held up its close.
func Provisioner() harness.Helper {
	return harness.Helper{Name: "provisioner", Run: func(args []string) error {
		size, err := strconv.ParseInt(args[4], 10, 64)
		if err == nil {
			_, _, err = pool.New(args[0], args[1]).Create(context.Background(), pool.Request{
				Name: args[2], Cluster: Cluster, Kind: volume.KindBlock, Filesystem: volume.Filesystem(args[3]), Size: size,
			})
		}
		return err
	}}
}

const watchdog = 4 * time.Minute

// Attach grants the node a volume of a pool, as the controller does.
func (n *Node) Attach(stored *pool.Volume, access volume.Access) *Volume {
	n.tb.Helper()
	v := n.NewVolume(stored.Handle.ID(), watchdog)
	grant, err := stored.Attach(n.tb.Context(), Cluster, n.Name, access)
	harness.Check(n.tb, err)
	v.Stored, v.Published, v.Raw = stored, grant.Context(), stored.Kind == volume.KindBlock && stored.Filesystem == volume.Raw
	v.Published[volume.ContextVolumeUID] = "uid"
	if stored.Kind == volume.KindDir && isOnNFS(stored) {
		v.Staging = kind.Below(v.globalmount)
	}
	v.SetAttachment(true)
	return v
}

func isOnNFS(stored *pool.Volume) bool {
	data, err := stored.OpenData(false)
	if err != nil {
		return false
	}
	defer data.Close()
	return dir.OnNFS(data)
}

// Detach takes the volume from the node, which the pool refuses while that may write, unless it is said to be off.
func (v *Volume) Detach(off bool) error {
	_, err := v.Stored.Detach(v.tb.Context(), Cluster, v.Name, func(context.Context, string) (bool, error) { return off, nil })
	return err
}

// NewScratch returns a scratch volume, which the node makes when it is staged.
func (n *Node) NewScratch(limits volume.Limits) *Volume {
	n.tb.Helper()
	harness.Require(n.tb, "mkfs.ext4")
	v := n.NewVolume(volume.ScratchID(pool.NewUUID().String()), watchdog)
	v.Attributes = volume.Scratch{Size: 16 << 20, Filesystem: volume.Ext4, Limits: limits}.Attributes()
	v.Published = map[string]string{volume.ContextVolumeUID: "uid"}
	v.SetAttachment(true)
	return v
}
