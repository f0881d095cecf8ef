package relay

import (
	"bytes"
	"iter"
	"maps"
	"slices"
)

const (
	draftPage = 4096
	// draftPages bounds a draft's memory.
	draftPages = 1024
)

// draft is the net effect of a run of writes and truncations. Replaying that instead
// of each one keeps the pause short for a file that is rewritten in place.
//
// To apply it: if truncated, cut the file to least; write the runs; and if truncated,
// see that the file has the final size.
type draft struct {
	pages       map[uint64]*page
	truncated   bool
	least, size uint64
}

type page struct {
	data    [draftPage]byte
	written [draftPage]byte // 1 for each byte of data that counts
}

func (d *draft) empty() bool { return len(d.pages) == 0 && !d.truncated }

func (d *draft) full() bool { return len(d.pages) >= draftPages }

var allWritten = bytes.Repeat([]byte{1}, draftPage)

func (d *draft) write(offset uint64, data []byte) {
	if d.pages == nil {
		d.pages = map[uint64]*page{}
	}
	for len(data) > 0 {
		p := d.pages[offset/draftPage]
		if p == nil {
			p = &page{}
			d.pages[offset/draftPage] = p
		}
		n := copy(p.data[offset%draftPage:], data)
		copy(p.written[offset%draftPage:], allWritten[:n])
		offset, data = offset+uint64(n), data[n:]
		d.size = max(d.size, offset)
	}
}

func (d *draft) truncate(size uint64) {
	if !d.truncated || size < d.least {
		d.least = size
	}
	d.truncated, d.size = true, size
	for index, p := range d.pages {
		if start := index * draftPage; start >= size {
			delete(d.pages, index)
		} else if size-start < draftPage {
			clear(p.written[size-start:])
		}
	}
}

// runs visits the written bytes in order, at most limit at a time. The data is valid
// until the next visit.
func (d *draft) runs(limit int) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		var start uint64
		var run []byte
		for _, index := range slices.Sorted(maps.Keys(d.pages)) {
			for from, to := range d.pages[index].spans {
				offset := index*draftPage + uint64(from)
				if len(run) > 0 && (offset != start+uint64(len(run)) || len(run)+to-from > limit) {
					if !yield(start, run) {
						return
					}
					run = run[:0]
				}
				if len(run) == 0 {
					start = offset
				}
				run = append(run, d.pages[index].data[from:to]...)
			}
		}
		if len(run) > 0 {
			yield(start, run)
		}
	}
}

func (p *page) spans(yield func(from, to int) bool) {
	for to := 0; to < draftPage; {
		skip := bytes.IndexByte(p.written[to:], 1)
		if skip < 0 {
			return
		}
		from := to + skip
		if to = from + bytes.IndexByte(p.written[from:], 0); to < from {
			to = draftPage
		}
		if !yield(from, to) {
			return
		}
	}
}
