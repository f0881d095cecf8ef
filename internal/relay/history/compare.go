package history

import (
	"bytes"
	"cmp"
	"slices"
)

// Verdict says how a stored file stands to its Content.
type Verdict uint8

const (
	// Same means that the file is as it should be.
	Same Verdict = iota
	// Behind means that all its differences are from earlier states, and Patch can mend them.
	Behind
	// Extended means that it has all of our bytes, and strange ones where we have none.
	Extended
	// Strange means that it has bytes, or a size, that no earlier state explains.
	Strange
	// Unproven means that bytes which the journal had no room for are missing, or may be.
	Unproven
)

// Stored describes the file to compare.
type Stored struct {
	File
	Size uint64
	// MayBeOld says that it may still have the bytes that a truncation should have cut off.
	MayBeOld bool
	// Overwrite says that no byte in it is anybody else's.
	Overwrite bool
}

// Finding is the result of a comparison.
type Finding struct {
	Verdict Verdict
	// gaps are the pieces that the file lacks, in order, and size is the file's.
	gaps []piece
	size uint64
	// uncut says that it has old bytes which a truncation should have cut off.
	uncut bool
}

// progress is what earlier daemons of one outage have shown, so that a comparison and a patch get
// further with each, however soon it is killed.
type progress struct {
	// The file is right below proven, and has nothing strange below vetted.
	proven, vetted uint64
	patches        int
}

// sectorSize is the least that a store is taken to write in one step.
const sectorSize = 512

// comparison is the work of one call of Compare.
type comparison struct {
	*Content
	Stored
	Finding
	source Source
	// oldBelow is the offset below which bytes that were cut off may still be there.
	oldBelow         uint64
	strange, surplus bool
	// remaining counts the bytes that still stand of each write that is not in the journal.
	remaining map[*edit]uint64
}

// Compare reads what it must of a file. With resume, the file is the one that was compared last,
// shown by a daemon to which nothing has been written.
func (c *Content) Compare(source Source, stored Stored, resume bool) (Finding, error) {
	cp := c.begin(source, stored)
	if !c.open && stored.Size < min(c.kept, c.least) && c.oldSize != endless {
		return Finding{Verdict: Strange}, nil
	}
	known := progress{}
	if resume && stored.Size >= min(c.progress.proven, c.size) && !c.incomplete {
		known = c.progress
	}
	for _, block := range c.blocks(stored.Size) {
		end := blockRange(block).To
		if end <= known.proven {
			continue
		}
		if err := cp.block(block, len(cp.gaps) > 0 && end <= known.vetted); err != nil || cp.strange {
			return Finding{Verdict: Strange}, err
		}
		if resume && !cp.surplus && !cp.uncut {
			if c.progress.vetted = max(c.progress.vetted, end); len(cp.gaps) == 0 {
				c.progress.proven = end
			}
		}
	}
	return cp.conclude()
}

func (c *Content) begin(source Source, stored Stored) *comparison {
	cp := &comparison{Content: c, Stored: stored, Finding: Finding{size: stored.Size}, source: source, remaining: map[*edit]uint64{}}
	cp.surplus = stored.Size > c.most && !stored.Overwrite
	if stored.MayBeOld || (c.touchedOld && stored.Size >= c.oldSize) {
		cp.oldBelow = c.oldSize
	}
	for _, cut := range c.cuts {
		if stored.Size >= cut {
			cp.oldBelow = max(cp.oldBelow, cut)
		}
	}
	return cp
}

// LooksSame is a quick comparison, for a daemon that has had its chance to store everything. It
// reads at most the block that was changed last.
func (c *Content) LooksSame(source Source, stored Stored) (bool, error) {
	if stored.Size != c.size {
		return false, nil
	}
	for _, e := range slices.Backward(c.edits) {
		if e.kind <= editClear && e.From < c.size {
			cp := c.begin(source, stored)
			err := cp.block(e.From/blockSize, false)
			if err != nil || len(cp.gaps) > 0 || cp.strange || cp.surplus {
				return false, err
			}
			proven, err := cp.sumsMatch(false)
			return proven, err
		}
	}
	return true, nil
}

func (cp *comparison) conclude() (Finding, error) {
	proven, err := cp.sumsMatch(true)
	lacks := len(cp.gaps) > 0 || cp.Size < cp.Content.size
	switch {
	case err != nil:
	case !proven:
		cp.Verdict = Unproven
	case cp.surplus && lacks:
		cp.Verdict = Strange
	case cp.surplus:
		cp.Verdict = Extended
	case cp.uncut && cp.incomplete:
		cp.Verdict = Unproven
	case lacks, cp.Size > cp.Content.size && !cp.open:
		cp.Verdict = Behind
	}
	return cp.Finding, err
}

// sumsMatch checks the writes that are known only by their sums. One that was partly overwritten
// cannot be checked, which counts against it if strict.
func (cp *comparison) sumsMatch(strict bool) (bool, error) {
	for e, remaining := range cp.remaining {
		if remaining != e.To-e.From || remaining > LargestSeen {
			if strict {
				return false, nil
			}
			continue
		}
		data := make([]byte, remaining)
		if size, err := cp.Read(data, e.From); err != nil || size < len(data) || Checksum(data) != e.sum {
			return false, err
		}
	}
	return true, nil
}

// block compares one block. If blind, it takes all of it for missing.
func (cp *comparison) block(block uint64, blind bool) error {
	edits, size := cp.editsIn(block), cp.Content.size
	all := pieces(blockRange(block).within(Range{0, max(size, cp.Size)}), edits, size, cp.Size, cp.oldSize, cp.oldBelow)
	all = slices.DeleteFunc(all, func(p piece) bool {
		if p.top != nil && p.top.kind == editWrite && p.top.data == 0 {
			cp.remaining[p.top] += p.To - p.From
			return true
		}
		return !cp.known(p)
	})
	var differing []difference
	for len(all) > 0 {
		if p := all[0]; p.From >= cp.Size || blind {
			if p.From < size && p.top != nil && (p.top.kind == editWrite || p.top.kind == editClear && p.From < cp.Size) {
				cp.gaps = append(cp.gaps, p)
			}
			all = all[1:]
			continue
		}
		run := 1
		for run < len(all) && all[run].From == all[run-1].To && all[run].From < cp.Size {
			run++
		}
		found, err := cp.differences(all[:run])
		if err != nil {
			return err
		}
		differing, all = append(differing, found...), all[run:]
	}
	return cp.explain(differing, edits)
}

// difference is part of a piece, within one sector, and the other bytes that the store has there.
type difference struct {
	piece
	stored []byte
}

// differences reads adjacent pieces, and notes their gaps.
func (cp *comparison) differences(run []piece) (found []difference, err error) {
	start := run[0].From
	stored := make([]byte, run[len(run)-1].To-start)
	size, err := cp.Read(stored, start)
	if err != nil {
		return nil, err
	}
	for _, p := range run {
		want := zeros[:p.To-p.From]
		if p.top != nil && p.top.kind != editClear {
			if want, err = bytesOf(cp.source, p.top, p.Range); err != nil {
				return nil, err
			}
		}
		for at := p.From; at < p.To; {
			part := piece{Range{at, min(p.To, (at/sectorSize+1)*sectorSize)}, p.top}
			has := stored[at-start : part.To-start]
			if part.To-start > uint64(size) || !bytes.Equal(has, want[at-p.From:part.To-p.From]) {
				found = append(found, difference{part, has})
			}
			at = part.To
		}
	}
	return found, nil
}

var zeros [blockSize]byte

// explain looks for each difference among the earlier states, and notes the gaps.
func (cp *comparison) explain(differing []difference, edits []*edit) error {
	explained, noted := make([]bool, len(differing)), make([]bool, len(differing))
	for i, d := range differing {
		explained[i] = cp.Overwrite || bytes.Equal(d.stored, zeros[:len(d.stored)])
	}
	for _, e := range edits {
		i, _ := slices.BinarySearchFunc(differing, e.From, func(d difference, at uint64) int { return cmp.Compare(d.From, at) })
		for ; i < len(differing) && differing[i].From < e.To && e.kind != editClear && e.kind != editEdge; i++ {
			noted[i] = noted[i] || e.kind == editOld
			if d := differing[i]; e.data == 0 {
				explained[i] = true
			} else if !explained[i] && e != d.top {
				version, err := bytesOf(cp.source, e, d.Range)
				if err != nil {
					return err
				}
				explained[i] = bytes.Equal(version, d.stored)
			}
		}
	}
	for i, d := range differing {
		cutOff := d.From >= cp.kept && d.From < cp.oldSize
		switch ours := d.top != nil && d.top.kind == editWrite; {
		case cutOff && (cp.Overwrite || !explained[i] && !noted[i] && d.From < cp.oldBelow):
			cp.uncut = true
		case explained[i]:
		case ours:
			cp.strange = true
		default:
			cp.surplus = true
			continue
		}
		if d.From < cp.Content.size && (d.top == nil || d.top.kind != editOld) {
			cp.gaps = append(cp.gaps, d.piece)
		}
	}
	return nil
}
