package volume

import (
	"math"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

// Kind is how a volume is stored, and so how a node stages it.
type Kind string

// The values of AttributeKind.
const (
	// KindFUSE is the default. It has no type, so that it is an attribute's text too.
	KindFUSE         = "fuse"
	KindDir     Kind = "dir"
	KindBlock   Kind = "block"
	KindScratch Kind = "scratch"
)

// ParseKind reads AttributeKind, which may be empty.
func ParseKind(text string) (Kind, error) {
	switch kind := Kind(text); kind {
	case "":
		return KindFUSE, nil
	case KindFUSE, KindDir, KindBlock, KindScratch:
		return kind, nil
	}
	return "", Errorf(Invalid, "%s is %q, and must be %s, %s, %s or %s", AttributeKind, text, KindFUSE, KindDir, KindBlock, KindScratch)
}

// Pooled says whether volumes of the kind lie on a pool.
func (k Kind) Pooled() bool { return k == KindDir || k == KindBlock }

// The attributes of the kinds other than FUSE. To a FUSE volume they are parameters of its profile.
const (
	AttributePool   = "pool"
	AttributeFSType = "fsType"
	// AttributeSubDir is the folder of the volume that pods see in place of its top.
	AttributeSubDir = "subDir"
	// AttributeSize is a scratch volume's, in bytes. The controller sets it from the claim.
	AttributeSize = "size"

	// A class gives bandwidth as a quantity, and may give AttributeIOPS and AttributeBandwidth for both
	// directions. A volume has only the other four, as plain numbers.
	AttributeIOPS           = "iops"
	AttributeBandwidth      = "bandwidth"
	AttributeReadIOPS       = "readIOPS"
	AttributeWriteIOPS      = "writeIOPS"
	AttributeReadBandwidth  = "readBandwidth"
	AttributeWriteBandwidth = "writeBandwidth"
)

// The provisioner adds these to a class's parameters, in place of any that pose as them.
const (
	ParameterClaimName      = "csi.storage.k8s.io/pvc/name"
	ParameterClaimNamespace = "csi.storage.k8s.io/pvc/namespace"
	// ParameterClaimOwner is the UID of the pod that owns the claim, and empty if none does.
	ParameterClaimOwner = Driver + "/owner-pod-uid"
)

// AnnotationTakeOver, with the value TakeOverRequested on a PersistentVolume, asks this cluster's controller
// to become the owner of the volume. The controller removes it once it is.
const (
	AnnotationTakeOver = "belay.dev/take-over"
	TakeOverRequested  = "true"
)

// AnnotationUsed is on a PersistentVolume of a pool that has outlived its claim. It gives the bytes that the volume takes there.
const AnnotationUsed = "belay.dev/used-bytes"

// Filesystem is what an image is formatted with.
type Filesystem string

// Raw is that of a folder too.
const (
	Raw  Filesystem = ""
	Ext4 Filesystem = "ext4"
	XFS  Filesystem = "xfs"
)

// ParseFilesystem reads AttributeFSType, which may be empty.
func ParseFilesystem(text string) (Filesystem, error) {
	switch filesystem := Filesystem(text); filesystem {
	case "", Ext4:
		return Ext4, nil
	case XFS:
		return XFS, nil
	default:
		return "", Errorf(Invalid, "%s is %q, and must be %s or %s", AttributeFSType, text, Ext4, XFS)
	}
}

// ImageSize rounds a size up to whole mebibytes, and to the least that the filesystem needs.
func (f Filesystem) ImageSize(size int64) int64 {
	const mebibyte = 1 << 20
	least := map[Filesystem]int64{Raw: mebibyte, Ext4: 16 * mebibyte, XFS: 300 * mebibyte}[f]
	return max(least, (min(size, math.MaxInt64-mebibyte)+mebibyte-1)/mebibyte*mebibyte)
}

// ParseSubDir reads AttributeSubDir, and returns a clean relative path, or nothing for the top.
// A pod can put links on that path, so it must still be opened without following any.
func ParseSubDir(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	valid := filepath.IsLocal(text) && len(text) <= 1024 && !strings.ContainsRune(text, 0)
	for name := range strings.SplitSeq(text, "/") {
		valid = valid && name != ".." && len(name) <= 255
	}
	if !valid {
		return "", Errorf(Invalid, "%s is %q, and must be a relative path inside the volume, without \"..\"", AttributeSubDir, text)
	}
	if clean := path.Clean(text); clean != "." {
		return clean, nil
	}
	return "", nil
}

// Limits are a scratch volume's, for each second. Zero is no limit.
type Limits struct {
	ReadIOPS   int64 `json:"readIOPS,omitempty"`
	WriteIOPS  int64 `json:"writeIOPS,omitempty"`
	ReadBytes  int64 `json:"readBytes,omitempty"`
	WriteBytes int64 `json:"writeBytes,omitempty"`
}

// Scratch is all that there is to a scratch volume before a node makes it.
type Scratch struct {
	Size       int64
	Filesystem Filesystem
	Limits     Limits
}

func (s *Scratch) numbers() map[string]*int64 {
	return map[string]*int64{
		AttributeSize:     &s.Size,
		AttributeReadIOPS: &s.Limits.ReadIOPS, AttributeWriteIOPS: &s.Limits.WriteIOPS,
		AttributeReadBandwidth: &s.Limits.ReadBytes, AttributeWriteBandwidth: &s.Limits.WriteBytes,
	}
}

// Attributes returns what ParseScratch reads.
func (s Scratch) Attributes() map[string]string {
	attributes := map[string]string{AttributeKind: string(KindScratch), AttributeFSType: string(s.Filesystem)}
	for name, number := range s.numbers() {
		if *number != 0 {
			attributes[name] = strconv.FormatInt(*number, 10)
		}
	}
	return attributes
}

// ParseScratch reads a scratch volume's context. Its errors are Invalid.
func ParseScratch(attributes map[string]string) (s Scratch, err error) {
	if s.Filesystem, err = ParseFilesystem(attributes[AttributeFSType]); err != nil {
		return Scratch{}, err
	}
	for name, number := range s.numbers() {
		if text, given := attributes[name]; given || name == AttributeSize {
			if *number, err = strconv.ParseInt(text, 10, 64); err != nil || *number <= 0 {
				return Scratch{}, Errorf(Invalid, "the scratch volume's %s is %q, and must be a whole number above 0", name, text)
			}
		}
	}
	s.Size = s.Filesystem.ImageSize(s.Size)
	return s, nil
}
