package dummyfs

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func resized(file []byte, size int) []byte {
	return append(slices.Clone(file[:min(size, len(file))]), make([]byte, max(0, size-len(file)))...)
}

func TestBufferedWritesReadLikeAPlainFile(t *testing.T) {
	position := rapid.IntRange(0, 100)
	rapid.Check(t, func(t *rapid.T) {
		backing := rapid.SliceOfN(rapid.Byte(), 0, 50).Draw(t, "backing")
		model := slices.Clone(backing)
		var pending extents
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				offset, data := position.Draw(t, "offset"), rapid.SliceOfN(rapid.Byte(), 1, 30).Draw(t, "data")
				pending.write(int64(offset), data)
				model = resized(model, max(len(model), offset+len(data)))
				copy(model[offset:], data)
				clear(data) // go-fuse reuses its request buffers.
			},
			"truncate": func(t *rapid.T) {
				size := position.Draw(t, "size")
				pending.drop(int64(size), math.MaxInt64)
				backing, model = resized(backing, size), resized(model, size)
			},
			"": func(t *rapid.T) {
				offset, size := position.Draw(t, "read offset"), position.Draw(t, "read size")
				dest := bytes.Repeat([]byte{0xff}, size)
				stored := copy(dest, backing[min(offset, len(backing)):])
				got := dest[:pending.overlay(dest, int64(offset), stored)]
				if want := model[min(offset, len(model)):min(offset+size, len(model))]; !bytes.Equal(got, want) {
					t.Fatalf("read %v, want %v", got, want)
				}
			},
		})
	})
}
