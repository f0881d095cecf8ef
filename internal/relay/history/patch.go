package history

import (
	"cmp"
	"errors"
	"io"
	"slices"
)

// Patch mends a file that is Behind. It writes only what is missing, and cuts off only what a
// change has cut off.
func (c *Content) Patch(source Source, file File, found Finding) error {
	c.progress.patches++
	switch {
	case found.uncut:
		// Old bytes between new ones would look like another client's, were this cut short.
		c.progress.proven, c.progress.vetted = 0, 0
		if err := file.Truncate(c.kept); err != nil {
			return err
		}
		found.size = c.kept
		found.gaps = append(slices.DeleteFunc(found.gaps, func(p piece) bool { return p.From >= c.kept }), c.writesFrom(c.kept)...)
	case found.size > c.size && !c.open:
		if err := file.Truncate(c.size); err != nil {
			return err
		}
		found.size = c.size
	}
	// A range that was cleared may be far larger than the part of it that was compared.
	for _, gap := range c.clearings(found) {
		if err := clearRange(file, gap); err != nil {
			return err
		}
	}
	return c.fill(source, file, found)
}

// Rewrite makes every change again, whatever the file has. If it is empty, it is written from its
// start in order, which is all that some daemons take.
func (c *Content) Rewrite(source Source, file File, empty bool) error {
	found := Finding{}
	if !empty {
		found.size = c.kept
		if len(c.cuts) > 0 {
			if err := file.Truncate(c.kept); err != nil {
				return err
			}
		}
		for _, p := range pieces(Range{0, c.kept}, c.wideEdits()) {
			if p.top != nil {
				if err := clearRange(file, p.Range); err != nil {
					return err
				}
			}
		}
	}
	c.progress = progress{patches: c.progress.patches + 1}
	found.gaps = c.writesFrom(0)
	return c.fill(source, file, found)
}

func (c *Content) wideEdits() (edits []*edit) {
	for _, number := range c.wide {
		edits = append(edits, &c.edits[number])
	}
	return edits
}

// clearings returns the ranges to clear: all that still stands of each edit that a gap lacks.
func (c *Content) clearings(found Finding) (ranges []Range) {
	var lacking []*edit
	for _, gap := range found.gaps {
		if gap.top == nil {
			ranges = appendRange(ranges, gap.Range)
		} else if gap.top.kind == editClear && !slices.Contains(lacking, gap.top) {
			lacking = append(lacking, gap.top)
		}
	}
	if len(lacking) == 0 {
		return ranges
	}
	all := make([]*edit, len(c.edits))
	for i := range all {
		all[i] = &c.edits[i]
	}
	for _, p := range pieces(Range{0, found.size}, all) {
		if slices.Contains(lacking, p.top) {
			ranges = appendRange(ranges, p.Range)
		}
	}
	return ranges
}

func appendRange(ranges []Range, r Range) []Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].To == r.From {
		ranges[last].To = r.To
		return ranges
	}
	return append(ranges, r)
}

func clearRange(file File, r Range) error {
	if err := file.Punch(r.From, r.To-r.From); !refused(err) {
		return err
	}
	for at := r.From; at < r.To; at += blockSize {
		if err := file.Write(zeros[:min(blockSize, r.To-at)], at); err != nil {
			return err
		}
	}
	return nil
}

// writesFrom returns the written pieces from an offset on.
func (c *Content) writesFrom(offset uint64) (writes []piece) {
	for _, block := range c.blocks(0) {
		for _, p := range pieces(blockRange(block).within(Range{offset, c.size}), c.editsIn(block)) {
			if p.top != nil && p.top.kind == editWrite && p.top.data != 0 {
				writes = append(writes, p)
			}
		}
	}
	return writes
}

// fill writes the gaps that have data, adjacent ones together, and sees that the file has its size.
func (c *Content) fill(source Source, file File, found Finding) error {
	// A daemon that keeps being killed gets further each time only with what it has stored.
	const patient, syncEvery = 2, 2 << 20
	var run []byte
	var start, unsynced uint64
	send := func() error {
		if len(run) == 0 {
			return nil
		}
		err := file.Write(run, start)
		found.size, unsynced, run = max(found.size, start+uint64(len(run))), unsynced+uint64(len(run)), run[:0]
		if err == nil && c.progress.patches > patient && unsynced >= syncEvery {
			unsynced, err = 0, unlessRefused(file.Sync())
		}
		return err
	}
	slices.SortFunc(found.gaps, func(a, b piece) int { return cmp.Compare(a.From, b.From) })
	for _, gap := range found.gaps {
		if gap.top == nil || gap.top.kind != editWrite {
			continue
		}
		if gap.From != start+uint64(len(run)) || len(run) >= blockSize {
			if err := send(); err != nil {
				return err
			}
			start = gap.From
		}
		data, err := bytesOf(source, gap.top, gap.Range)
		if err != nil {
			return err
		}
		run = append(run, data...)
	}
	if err := send(); err != nil || found.size >= c.size {
		return err
	}
	return file.Truncate(c.size)
}

// Rescuer takes the bytes of a file that could not be stored.
type Rescuer interface {
	io.WriterAt
	Truncate(size int64) error
}

// Rescue writes each byte that the journal has at its offset. The rest stays a hole.
func (c *Content) Rescue(source Source, to Rescuer) (failures error) {
	for _, p := range c.writesFrom(0) {
		data, err := bytesOf(source, p.top, p.Range)
		if err != nil {
			failures = cmp.Or(failures, err)
		} else if _, err := to.WriteAt(data, int64(p.From)); err != nil {
			return err
		}
	}
	return errors.Join(failures, to.Truncate(int64(c.size)))
}
