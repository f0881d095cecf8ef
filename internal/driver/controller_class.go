package driver

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

const (
	// parameterFSType is the name that other drivers' classes use.
	parameterFSType = "csi.storage.k8s.io/fstype"
	// parameterVolumeName comes with the claim's name from Kubernetes' own provisioner.
	parameterVolumeName = "csi.storage.k8s.io/pv/name"

	defaultSize = 1 << 30
)

// only refuses a parameter that the kind does not have. A misspelt limit would otherwise be no limit.
func (c creation) only(known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(c.parameters)) {
		alias := name == parameterFSType && slices.Contains(known, volume.AttributeFSType)
		if name != volume.AttributeKind && !alias && !slices.Contains(known, name) {
			return volume.Errorf(volume.Invalid, "a %s volume has no parameter %q: its StorageClass may have %s", c.kind, name, strings.Join(known, ", "))
		}
	}
	return nil
}

// filesystem is Raw for a block device, whatever the class says: one class serves both modes.
func (c creation) filesystem() (volume.Filesystem, error) {
	named := []string{c.parameters[volume.AttributeFSType], c.parameters[parameterFSType]}
	for _, asked := range c.accesses {
		if asked.block != c.accesses[0].block {
			return "", volume.Errorf(volume.Invalid, "a volume is a block device or a filesystem, and not both")
		}
		named = append(named, asked.fsType)
	}
	first := cmp.Or(named...)
	if i := slices.IndexFunc(named, func(name string) bool { return name != "" && name != first }); i >= 0 {
		return "", volume.Errorf(volume.Invalid, "the filesystem is given as both %q and %q: keep one", first, named[i])
	}
	filesystem, err := volume.ParseFilesystem(first)
	if c.accesses[0].block {
		return volume.Raw, err
	}
	return filesystem, err
}

// wanted is the size to aim for.
func (r sizeRange) wanted() int64 {
	return cmp.Or(r.required, min(defaultSize, cmp.Or(r.limit, defaultSize)))
}

func (r sizeRange) image(filesystem volume.Filesystem) (int64, error) {
	size := filesystem.ImageSize(r.wanted())
	if !r.admits(size) {
		return 0, volume.Errorf(volume.Invalid, "the nearest size that the image can have is %s, which is outside the range asked for", report.Size(size))
	}
	return size, nil
}

// limits lets a parameter for one direction override that for both.
func (c creation) limits() (l volume.Limits, err error) {
	for _, p := range []struct {
		name string
		into []*int64
		most int64
	}{
		{volume.AttributeIOPS, []*int64{&l.ReadIOPS, &l.WriteIOPS}, math.MaxInt32},
		{volume.AttributeReadIOPS, []*int64{&l.ReadIOPS}, math.MaxInt32},
		{volume.AttributeWriteIOPS, []*int64{&l.WriteIOPS}, math.MaxInt32},
		{volume.AttributeBandwidth, []*int64{&l.ReadBytes, &l.WriteBytes}, 1 << 50},
		{volume.AttributeReadBandwidth, []*int64{&l.ReadBytes}, 1 << 50},
		{volume.AttributeWriteBandwidth, []*int64{&l.WriteBytes}, 1 << 50},
	} {
		text, given := c.parameters[p.name]
		if !given {
			continue
		}
		value, valid := parseRate(text)
		// The kernel's io.max takes no limit of 1.
		if !valid || value < 2 || value > p.most {
			return volume.Limits{}, volume.Errorf(volume.Invalid, "%s is %q, and must be a whole quantity for each second, from 2 to %d, such as 500 or 20Mi", p.name, text, p.most)
		}
		for _, limit := range p.into {
			*limit = value
		}
	}
	return l, nil
}

func parseRate(text string) (int64, bool) {
	// A quantity with a vast exponent takes minutes to parse.
	if len(text) > 24 || strings.ContainsAny(text, "eE") {
		return 0, false
	}
	quantity, err := resource.ParseQuantity(strings.TrimSuffix(text, "/s"))
	return quantity.Value(), err == nil && quantity.CmpInt64(quantity.Value()) == 0
}
