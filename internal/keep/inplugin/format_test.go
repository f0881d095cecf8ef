package inplugin

import (
	"testing"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/test/formats"
)

func TestVersion1OfEachFormatOpensWhole(t *testing.T) {
	if m := formats.Whole(t, "message-v1.json", formats.Plain[message]); m.Version != protocolVersion || m.Subject != subjectCondition {
		t.Errorf("the version %d or the subject %q has another meaning", m.Version, m.Subject)
	}
	formats.Whole(t, "mount-v1.json", func(text []byte) (note mountNote, err error) {
		err = keep.DecodeVersioned(text, mountNoteVersion, &note)
		return note, err
	})
}
