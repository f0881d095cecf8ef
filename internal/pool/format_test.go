package pool

import (
	"testing"

	"github.com/belay-storage/belay/test/formats"
)

func TestABoundedVolumeOfVersion1OpensWhole(t *testing.T) {
	formats.Whole(t, "bounded-v1.json", func(text []byte) (storedSpec, error) {
		spec, err := parseSpec(text)
		return storedSpec{formatVersion, spec}, err
	})
}
