// Package kind has what the kinds of volume share whose file system the kernel serves.
// Each package below it says how one kind is staged.
package kind

import (
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Terms are what a node is told of such a volume, besides its ID. The journal keeps them.
type Terms struct {
	// Grant is for a volume on a pool.
	Grant volume.Grant `json:"grant,omitzero"`
	// Raw asks for the device itself.
	Raw bool `json:"raw,omitempty"`
	// The rest is for a scratch volume.
	Size       int64             `json:"size,omitempty"`
	Filesystem volume.Filesystem `json:"filesystem,omitempty"`
	Limits     volume.Limits     `json:"limits,omitzero"`
}

// Site is where and how to stage.
type Site struct {
	Terms
	Path         string
	Restrictions mount.Restrictions
	// VolumeName and VolumeUID are the PersistentVolume's.
	VolumeName, VolumeUID string
	// Deferred is told why a volume is staged without having grown.
	Deferred func(error)
}

// IsSubPath recognises the bind mount that kubelet makes of a target for a container's subPath.
func IsSubPath(path string) bool { return strings.Contains(path, "/volume-subpaths/") }

// Below is the folder within a staging path for a volume that cannot be mounted on that itself.
func Below(staging string) string { return filepath.Join(staging, "volume") }

// IsStaging recognises the paths at which kubelet has a volume staged.
func IsStaging(path string) bool {
	const name = "/globalmount"
	return strings.HasSuffix(path, name) || strings.HasSuffix(path, Below(name)) || strings.HasSuffix(filepath.Dir(path), "/volumeDevices/staging")
}

// The steps that lie within one kind.
const (
	PointAttached        crash.Point = "stage/attached"
	PointWalking         crash.Point = "publish/walking"
	PointDeviceGrown     crash.Point = "grow/device"
	PointResized         crash.Point = "grow/resized"
	PointDetached        crash.Point = "unstage/detached"
	PointScratchMade     crash.Point = "scratch/made"
	PointScratchRemoving crash.Point = "scratch/removing"
)
