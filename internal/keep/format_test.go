package keep

import (
	"testing"

	"github.com/belay-storage/belay/test/formats"
)

func TestVersion1OfTheNoteOfFilesAtRiskOpensWhole(t *testing.T) {
	formats.Whole(t, "at-risk-v1.json", func(text []byte) (l atRiskNote, err error) {
		err = DecodeVersioned(text, atRiskVersion, &l)
		return l, err
	})
}
