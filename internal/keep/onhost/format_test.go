package onhost

import (
	"reflect"
	"testing"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/test/formats"
)

func TestVersion1OfEachFormatOpensWhole(t *testing.T) {
	formats.Whole(t, "mount-v1.json", func(text []byte) (r record, err error) {
		err = keep.DecodeVersioned(text, recordVersion, &r)
		return r, err
	})
	formats.Whole(t, "handover-v1.json", func(text []byte) (handover, error) {
		hand, files, err := decodeHandover(text, []int{1, 2, 3, 4, 5, 6, 7})
		if !reflect.DeepEqual(files, descriptors{executable: 1, lock: 2, state: 3, spill: 4, listener: 5, workdir: 6, device: 7, inputs: []int{}}) {
			t.Errorf("the descriptors are taken as %+v", files)
		}
		return hand, err
	})
	asked, answer := formats.Whole(t, "request-v1.json", formats.Plain[request]), formats.Whole(t, "reply-v1.json", formats.Plain[reply])
	if asked.Version != controlVersion || asked.Kind != requestUpgrade || answer.Status.State != Serving {
		t.Errorf("the control messages are read as %+v and %+v", asked, answer)
	}
}
