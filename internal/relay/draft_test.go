package relay

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

type content []byte

func (c content) resized(size uint64) content {
	out := make(content, size)
	copy(out, c)
	return out
}

func (c content) written(offset uint64, data []byte) content {
	out := c.resized(max(uint64(len(c)), offset+uint64(len(data))))
	copy(out[offset:], data)
	return out
}

func TestDraftRebuildsTheFileWhicheverChangesTheStoreHas(t *testing.T) {
	const span = 5 * draftPage
	rapid.Check(t, func(t *rapid.T) {
		want := content(bytes.Repeat([]byte{0xff}, rapid.IntRange(0, span).Draw(t, "size")))
		store := want
		var d draft
		for i := range rapid.IntRange(0, 12).Draw(t, "changes") {
			at, stored := rapid.Uint64Range(0, span).Draw(t, "at"), rapid.Bool().Draw(t, "stored")
			change := func(c content) content { return c.resized(at) }
			if rapid.IntRange(0, 3).Draw(t, "kind") == 0 {
				d.truncate(at)
			} else {
				data := bytes.Repeat([]byte{byte(i + 1)}, rapid.IntRange(1, 2*draftPage).Draw(t, "length"))
				d.write(at, data)
				change = func(c content) content { return c.written(at, data) }
			}
			if want = change(want); stored {
				store = change(store)
			}
		}
		if d.truncated {
			store = store.resized(d.least)
		}
		limit := rapid.IntRange(draftPage, span).Draw(t, "limit")
		for offset, data := range d.runs(limit) {
			if len(data) > limit {
				t.Fatalf("a run has %d bytes, over the limit", len(data))
			}
			store = store.written(offset, data)
		}
		if d.truncated {
			store = store.resized(d.size)
		}
		if !bytes.Equal(store, want) {
			t.Fatalf("rebuilt %d bytes that differ from the %d written", len(store), len(want))
		}
	})
}
