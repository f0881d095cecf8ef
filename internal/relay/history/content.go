package history

import (
	"math"
	"slices"
)

const (
	// blockSize is how much of a file is compared at a time.
	blockSize = 1 << 20
	// endless is past the end of any file.
	endless = math.MaxInt64
)

type editKind uint8

const (
	// editWrite and editClear change the file: to their data, and to zeros.
	editWrite editKind = iota
	editClear
	// editVersion has bytes that the store may hold and should not keep. With no data, it may hold anything there.
	editVersion
	// editOld has old bytes, which tell this file from a stranger's.
	editOld
	// editEdge is a range that the store may have cleared.
	editEdge
)

// edit is something that is known of a range of a file.
type edit struct {
	kind editKind
	Range
	data Ref
	sum  uint32
}

// Range is the bytes of a file from From up to To.
type Range struct{ From, To uint64 }

func (r Range) within(other Range) Range { return Range{max(r.From, other.From), min(r.To, other.To)} }
func (r Range) empty() bool              { return r.From >= r.To }

// Content is the changes to one file's bytes, in their order.
type Content struct {
	edits []edit
	// byBlock has the numbers of the edits that touch each block. Those that can span any number
	// of blocks are in wide instead.
	byBlock map[uint64][]int
	wide    []int

	// oldSize is the size before the first change, and kept how much of that no truncation has cut.
	oldSize, kept uint64
	// size is what the file should have. If open, the old size is not known and it may have more.
	size uint64
	open bool
	// least and most bound the sizes that it has had.
	least, most uint64
	// cuts has each value that kept has had after the first.
	cuts []uint64
	// touchedOld says that it changed in some other way before it was first cut.
	touchedOld bool
	// changed says that a change counts, rewritten that one undid part of another, and
	// incomplete that some bytes are not in the journal.
	changed, rewritten, incomplete bool
	written                        uint64

	progress progress
}

// NewContent returns the Content of a file that has the given size.
func NewContent(size uint64) *Content {
	return &Content{oldSize: size, kept: size, size: size, least: size, most: size}
}

// NewOpenContent returns the Content of a file whose size is not known.
func NewOpenContent() *Content {
	return &Content{oldSize: endless, kept: endless, most: endless, open: true}
}

// Apply adds a change of the kind SawBytes, Wrote, Zeroed or Resized.
func (c *Content) Apply(change Change) {
	r := Range{change.Offset, change.Offset + change.Length}
	c.progress = progress{}
	if change.Kind != SawBytes && len(c.cuts) == 0 && (change.Kind != Resized || r.From >= c.kept) {
		c.touchedOld = true
	}
	switch {
	case change.Kind == SawBytes && change.Data != 0:
		c.add(edit{kind: editOld, Range: r, data: change.Data})
	case change.Kind == SawBytes:
		c.add(edit{kind: editVersion, Range: r})
	case change.Doubtful && change.Kind == Wrote:
		c.most = max(c.most, r.To)
		c.add(edit{kind: editVersion, Range: r, data: change.Data})
	case change.Doubtful && change.Kind == Resized:
		c.least, c.most = min(c.least, r.From), max(c.most, r.From)
		c.add(edit{kind: editEdge, Range: Range{r.From, endless}})
	case change.Doubtful:
		c.add(edit{kind: editEdge, Range: r})
	case change.Kind == Wrote:
		c.changed, c.rewritten, c.incomplete = true, c.rewritten || r.From < c.size, c.incomplete || change.Data == 0
		c.size, c.most, c.written = max(c.size, r.To), max(c.most, r.To), c.written+change.Length
		c.add(edit{kind: editWrite, Range: r, data: change.Data, sum: change.Sum})
	case change.Kind == Zeroed:
		c.changed, c.rewritten = true, true
		c.add(edit{kind: editClear, Range: r})
	case change.Kind == Resized:
		c.resize(r.From)
	}
}

func (c *Content) resize(size uint64) {
	if size < c.size || c.open {
		c.rewritten = true
		c.add(edit{kind: editClear, Range: Range{size, endless}})
	}
	if size < c.kept {
		c.kept, c.cuts = size, append(c.cuts, size)
	}
	c.changed, c.open, c.size, c.least, c.most = true, false, size, min(c.least, size), max(c.most, size)
}

func (c *Content) add(e edit) {
	if e.empty() {
		return
	}
	number := len(c.edits)
	c.edits = append(c.edits, e)
	if e.kind != editWrite && e.data == 0 && e.To-e.From > blockSize || e.kind == editClear {
		c.wide = append(c.wide, number)
		return
	}
	if c.byBlock == nil {
		c.byBlock = map[uint64][]int{}
	}
	for block := e.From / blockSize; block*blockSize < e.To; block++ {
		c.byBlock[block] = append(c.byBlock[block], number)
	}
}

// Grow makes a file whose size is not known at least so long.
func (c *Content) Grow(size uint64) { c.size, c.changed = max(c.size, size), true }

// FromStart reports whether the file has nothing of its old bytes left.
func (c *Content) FromStart() bool { return c.kept == 0 }

// Complete reports whether the journal has the bytes of every write.
func (c *Content) Complete() bool { return !c.incomplete }

// Whole reports whether the changes alone give all of the file's bytes.
func (c *Content) Whole() bool { return c.kept == 0 && !c.incomplete }

// piece is a range in which no edit begins or ends.
type piece struct {
	Range
	// top is the edit that decides its bytes, or nil.
	top *edit
}

// known reports whether the history says what a piece should hold. The others hold old bytes.
func (c *Content) known(p piece) bool { return p.top != nil || p.From >= c.oldSize }

// editsIn returns the edits that touch a block, oldest first.
func (c *Content) editsIn(block uint64) []*edit {
	numbers := slices.Concat(c.byBlock[block], c.wide)
	slices.Sort(numbers)
	var edits []*edit
	for _, number := range numbers {
		if e := &c.edits[number]; !e.within(blockRange(block)).empty() {
			edits = append(edits, e)
		}
	}
	return edits
}

func blockRange(block uint64) Range { return Range{block * blockSize, (block + 1) * blockSize} }

// pieces cuts a range wherever one of the edits begins or ends, and at the further edges.
func pieces(whole Range, edits []*edit, edges ...uint64) []piece {
	if whole.empty() {
		return nil
	}
	edges = append(edges, whole.From, whole.To)
	for _, e := range edits {
		edges = append(edges, e.From, e.To)
	}
	edges = slices.DeleteFunc(edges, func(edge uint64) bool { return edge < whole.From || edge > whole.To })
	slices.Sort(edges)
	edges = slices.Compact(edges)
	all := make([]piece, len(edges)-1)
	for i := range all {
		all[i].Range = Range{edges[i], edges[i+1]}
	}
	for _, e := range edits {
		if e.kind == editVersion || e.kind == editEdge {
			continue
		}
		for i, _ := slices.BinarySearch(edges, e.From); i < len(all) && all[i].From < e.To; i++ {
			if e.kind != editOld || all[i].top == nil {
				all[i].top = e
			}
		}
	}
	return all
}

// blocks returns those that are worth comparing in a file of the given size, in order. Of a
// large range that should be clear, that is a sample.
func (c *Content) blocks(size uint64) []uint64 {
	const samples = 64
	blocks := []uint64{0}
	for block := range c.byBlock {
		blocks = append(blocks, block)
	}
	for _, number := range c.wide {
		r := c.edits[number].within(Range{0, min(size, c.oldSize)})
		if r.empty() {
			continue
		}
		first, last := r.From/blockSize, (r.To-1)/blockSize
		for block := first; block < last; block += 1 + (last-first)/samples {
			blocks = append(blocks, block)
		}
		blocks = append(blocks, last)
	}
	slices.Sort(blocks)
	return slices.Compact(blocks)
}

// bytesOf returns the part of an edit's data that lies in a range within it.
func bytesOf(source Source, e *edit, r Range) ([]byte, error) {
	data, err := source(e.data)
	if err == nil && uint64(len(data)) != e.To-e.From {
		err = errMalformed
	}
	if err != nil {
		return nil, err
	}
	return data[r.From-e.From : r.To-e.From], nil
}

// Coverage is the pages of a file whose old bytes have been noted, or never existed.
type Coverage struct {
	// From is the offset from which the file has no old bytes.
	From  uint64
	pages map[uint64]bool
}

const pageSize = 4096

// Missing returns the whole pages in a range that are not covered.
func (c *Coverage) Missing(r Range) (missing []Range) {
	for at := r.From / pageSize * pageSize; at < min(r.To, c.From) && r.From < c.From; at += pageSize {
		switch page := (Range{at, min(at+pageSize, c.From)}); {
		case c.pages[at/pageSize]:
		case len(missing) > 0 && missing[len(missing)-1].To == at:
			missing[len(missing)-1].To = page.To
		default:
			missing = append(missing, page)
		}
	}
	return missing
}

// Add covers a range that Missing returned.
func (c *Coverage) Add(r Range) {
	if c.pages == nil {
		c.pages = map[uint64]bool{}
	}
	for at := r.From; at < r.To; at += pageSize {
		c.pages[at/pageSize] = true
	}
}
