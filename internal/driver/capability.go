package driver

import (
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/belay-storage/belay/internal/volume"
)

// mountFlag is one of a PersistentVolume's mountOptions. All are the kernel's and only take
// something away; a daemon's options belong in its profile.
type mountFlag string

const (
	flagReadOnly mountFlag = "ro"
	flagNoExec   mountFlag = "noexec"
	flagNoSUID   mountFlag = "nosuid"
	flagNoDev    mountFlag = "nodev"
	flagNoATime  mountFlag = "noatime"
)

// access is a volume capability that Belay supports.
type access struct {
	mode csi.VolumeCapability_AccessMode_Mode
	// flags are sorted, and none is repeated.
	flags []mountFlag
}

// parseCapability returns an Invalid error for a capability that is missing or not supported.
func parseCapability(capability *csi.VolumeCapability) (access, error) {
	mode := capability.GetAccessMode().GetMode()
	_, named := csi.VolumeCapability_AccessMode_Mode_name[int32(mode)]
	switch {
	case capability == nil:
		return access{}, volume.Errorf(volume.Invalid, "the request has no volume capability")
	case capability.GetBlock() != nil:
		return access{}, volume.Errorf(volume.Invalid, "a FUSE volume is no block device: use volumeMode Filesystem")
	case capability.GetMount() == nil:
		return access{}, volume.Errorf(volume.Invalid, "the volume capability has no access type")
	case !named || mode == csi.VolumeCapability_AccessMode_UNKNOWN:
		return access{}, volume.Errorf(volume.Invalid, "the volume capability has no access mode that Belay knows")
	}
	var flags []mountFlag
	for _, option := range capability.GetMount().GetMountFlags() {
		for text := range strings.SplitSeq(option, ",") {
			switch flag := mountFlag(text); flag {
			case flagReadOnly, flagNoExec, flagNoSUID, flagNoDev, flagNoATime:
				flags = append(flags, flag)
			default:
				name, _, _ := strings.Cut(text, "=") // The value may be a password.
				return access{}, volume.Errorf(volume.Invalid,
					"the mount option %q is not supported: mountOptions may have %s, %s, %s, %s and %s, and the daemon's options belong in its FuseProfile",
					name, flagReadOnly, flagNoExec, flagNoSUID, flagNoDev, flagNoATime)
			}
		}
	}
	slices.Sort(flags)
	return access{mode: mode, flags: slices.Compact(flags)}, nil
}

func (a access) has(flag mountFlag) bool { return slices.Contains(a.flags, flag) }

// readOnly says whether the mode or a flag forbids writing.
func (a access) readOnly() bool {
	return a.has(flagReadOnly) ||
		a.mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		a.mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// singleNode says whether the volume may be attached to one node only.
func (a access) singleNode() bool {
	switch a.mode {
	case csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		return false
	default:
		return true
	}
}

// singlePod says whether the volume may be published at one target only, as with ReadWriteOncePod.
// Kubelet sends that mode only to a node that advertises SINGLE_NODE_MULTI_WRITER.
func (a access) singlePod() bool {
	return a.mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
}
