package sweep

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// mountIndex is the mount table by ID.
type mountIndex map[int]*mountinfo.Info

func indexMounts(all []*mountinfo.Info) mountIndex {
	index := make(mountIndex, len(all))
	for _, info := range all {
		index[info.ID] = info
	}
	return index
}

// twin returns the path of a mount outside scope that may be unmounted along with m, or "".
func (t mountIndex) twin(m *mountinfo.Info, scope string) string {
	for field := range strings.FieldsSeq(t[m.Parent].Optional) {
		group, shared := strings.CutPrefix(field, "shared:")
		if !shared {
			continue
		}
		for _, other := range t {
			if parent := t[other.Parent]; parent != nil && sameDevice(other, m) && !within(other.Mountpoint, scope) &&
				slices.ContainsFunc(strings.Fields(parent.Optional), func(f string) bool { return f == field || f == "master:"+group }) {
				return other.Mountpoint
			}
		}
	}
	return ""
}

func sameDevice(a, b *mountinfo.Info) bool { return a.Major == b.Major && a.Minor == b.Minor }
