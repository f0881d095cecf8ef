package state

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSeekerFindsEachRecordWhileTheStreamGrows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, 2*ChunkSize, 8*ChunkSize)
		stream := &f.Mount.Contents
		seeker, records := f.Journal.Seek(stream), map[uint64][]byte{}
		for i := range rapid.IntRange(1, 20).Draw(t, "records") {
			record, at := bytes.Repeat([]byte{byte(i)}, rapid.IntRange(1, 2*ChunkSize).Draw(t, "size")), stream.Tail
			fits := f.Journal.Fits(len(record) + ChunkSize)
			if err := f.Journal.Append(stream, record); err == nil {
				records[at] = record
			} else if fits {
				t.Fatalf("%d bytes should fit: %v", len(record), err)
			}
			f.Commit()
			at = rapid.SampledFrom(slices.Sorted(maps.Keys(records))).Draw(t, "position")
			if got, err := seeker.At(at); err != nil || !bytes.Equal(got, records[at]) {
				t.Fatalf("the record at %d has %d bytes of %d: %v", at, len(got), len(records[at]), err)
			}
		}
	})
}
