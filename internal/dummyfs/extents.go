package dummyfs

import (
	"bytes"
	"slices"
	"sort"
)

// coalesceBelow bounds the copying that merging small appends can cause.
const coalesceBelow = 64 << 10

// extent is a run of written bytes.
type extent struct {
	offset int64
	data   []byte
}

func (e extent) end() int64 { return e.offset + int64(len(e.data)) }

// extents is a file's buffered writes: sorted, disjoint, and none empty.
type extents []extent

// end returns the offset after the last buffered byte, or 0.
func (x extents) end() int64 {
	if len(x) == 0 {
		return 0
	}
	return x[len(x)-1].end()
}

// firstAfter returns the index of the first extent that ends after offset.
func (x extents) firstAfter(offset int64) int {
	return sort.Search(len(x), func(i int) bool { return x[i].end() > offset })
}

// write records a copy of data.
func (x *extents) write(offset int64, data []byte) {
	if len(data) == 0 {
		return
	}
	x.drop(offset, offset+int64(len(data)))
	i := x.firstAfter(offset)
	if i > 0 {
		if before := &(*x)[i-1]; before.end() == offset && len(before.data) < coalesceBelow {
			before.data = append(before.data, data...)
			return
		}
	}
	*x = slices.Insert(*x, i, extent{offset, bytes.Clone(data)})
}

// drop forgets the bytes in [from, to).
func (x *extents) drop(from, to int64) {
	var kept []extent
	first := x.firstAfter(from)
	last := first
	for ; last < len(*x) && (*x)[last].offset < to; last++ {
		e := (*x)[last]
		if e.offset < from {
			// Clipped, or an append to the head would overwrite the tail.
			kept = append(kept, extent{e.offset, slices.Clip(e.data[:from-e.offset])})
		}
		if e.end() > to {
			kept = append(kept, extent{to, e.data[to-e.offset:]})
		}
	}
	*x = slices.Replace(*x, first, last, kept...)
}

// overlay turns dest, whose first stored bytes were read from the backing file at
// offset, into what a reader should see. It returns the length of that.
func (x extents) overlay(dest []byte, offset int64, stored int) int {
	n := max(stored, int(min(int64(len(dest)), x.end()-offset)))
	clear(dest[stored:n])
	for _, e := range x[x.firstAfter(offset):] {
		if e.offset >= offset+int64(n) {
			break
		}
		start := max(e.offset, offset)
		copy(dest[start-offset:n], e.data[start-e.offset:])
	}
	return n
}
