package oracle

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/report"
)

// audit follows one writer's acknowledged writes through the readings, from the last back to the first.
// The last reading that lacks a record settles it: if that was asked for too soon to need the record,
// so was each one before. So no write is looked at twice.
type audit struct {
	*writer
	// next leads from an index of stored towards the first at or after it that is not settled.
	next []int
	lost []uint64
}

func newAudit(w *writer) *audit {
	a := &audit{writer: w, next: make([]int, len(w.stored)+1)}
	for i := range a.next {
		a.next[i] = i
	}
	return a
}

func (a *audit) unsettled(i int) int {
	for a.next[i] != i {
		a.next[i] = a.next[a.next[i]]
		i = a.next[i]
	}
	return i
}

// absent settles the records in a gap of a reading.
func (a *audit) absent(gap Range, asked time.Time) {
	i, _ := slices.BinarySearchFunc(a.stored, gap.First, func(op Op, seq uint64) int { return cmp.Compare(op.Seq, seq) })
	for i = a.unsettled(i); i < len(a.stored) && a.stored[i].Seq <= gap.Last; i = a.unsettled(i) {
		if a.stored[i].Ended().Before(asked) {
			a.lost = append(a.lost, a.stored[i].Seq)
		}
		a.next[i] = i + 1
	}
}

func (a *audit) read(present []Range, asked time.Time) {
	var from uint64
	for _, r := range present {
		if r.First > from {
			a.absent(Range{from, r.First - 1}, asked)
		}
		if r.Last == math.MaxUint64 {
			return
		}
		from = r.Last + 1
	}
	a.absent(Range{from, math.MaxUint64}, asked)
}

// Losses has, by writer's ID, the ascending numbers of its lost writes.
func Losses(h History) map[string][]uint64 {
	volumes, _ := index(h)
	losses := map[string][]uint64{}
	for _, v := range volumes {
		audits, _ := v.audit()
		for _, a := range audits {
			losses[a.ID] = a.lost
		}
	}
	return losses
}

// audit returns the audits that found a loss, and how the volume went if it was destroyed.
func (v *volume) audit() (audits []*audit, destroyed string) {
	for _, w := range v.writers {
		audits = append(audits, newAudit(w))
	}
	open := slices.Clone(audits)
	for _, r := range slices.Backward(v.readings) {
		present := map[string][]Range{}
		if r.Destroyed != "" {
			destroyed = r.Destroyed
		} else {
			for _, f := range r.Found {
				present[f.Writer] = f.Present
			}
		}
		for _, a := range open {
			a.read(present[a.ID], r.Asked)
		}
		open = slices.DeleteFunc(open, func(a *audit) bool { return len(present[a.ID]) == 0 })
	}
	for _, a := range audits {
		slices.Sort(a.lost)
	}
	return slices.DeleteFunc(audits, func(a *audit) bool { return a.lost == nil }), destroyed
}

// lost finds the writes that were acknowledged before a reading was asked for, and are not in it.
func (j *Judgement) lost(v *volume) {
	audits, destroyed := v.audit()
	var lost int
	var which []string
	for _, a := range audits {
		lost += len(a.lost)
		which = append(which, records(a.lost)+" of "+a.String())
	}
	if lost == 0 {
		return
	}
	j.Figures.Lost += lost
	message := fmt.Sprintf("%d of %s to %s %s lost: %s.", lost, report.Counted(v.writes(), "acknowledged write"), v, is(lost), some(which, "; "))
	if destroyed != "" {
		message += sentence(" The volume was destroyed: " + destroyed)
	}
	j.find(Lost, v, message)
}

// worst keeps the highest count that any reading had for each writer, so that what several saw counts once.
type worst map[string]int

func (m worst) note(w *writer, n int) {
	if n > m[w.ID] {
		m[w.ID] = min(n, most)
	}
}

func (m worst) sum(writers map[string]*writer) (total int, whose string) {
	var parts []string
	for _, id := range slices.Sorted(maps.Keys(m)) {
		total = min(total+m[id], most)
		parts = append(parts, fmt.Sprintf("%d of %s", m[id], writers[id]))
	}
	if len(parts) == 1 {
		return total, writers[slices.Collect(maps.Keys(m))[0]].String()
	}
	return total, "several writers (" + some(parts, "; ") + ")"
}

// most is where a count stops that a history merely states, so that sums cannot overflow.
const most = 1_000_000_000

// above counts the numbers in the ranges that are greater than seq.
func above(present []Range, seq uint64) int {
	var n uint64
	for _, r := range present {
		if r.Last > seq && r.Last >= r.First {
			n = min(n+min(r.Last-max(r.First, seq+1)+1, most), most)
		}
	}
	return int(n)
}

// corrupt finds what is on a volume and should not be.
func (j *Judgement) corrupt(v *volume, writers map[string]*writer) {
	damaged, foreign, unwritten := worst{}, worst{}, worst{}
	for _, r := range v.readings {
		for _, f := range r.Found {
			w := writers[f.Writer]
			if w == nil {
				continue // Its reports were lost, so nothing is known of what it may have torn.
			}
			if w.Volume != v.Name {
				foreign.note(w, max(1, above(f.Present, 0)))
				continue
			}
			torn := w.failed
			if !w.Finished || !w.lastEnd.Before(r.Asked) {
				torn++
			}
			damaged.note(w, f.Damaged-torn)
			if w.Finished {
				var last uint64
				if len(w.Ops) > 0 {
					last = w.Ops[len(w.Ops)-1].Seq
				}
				unwritten.note(w, above(f.Present, last))
			}
		}
	}
	report := func(counts worst, noun, format string) {
		if n, whose := counts.sum(writers); n > 0 {
			j.Figures.Corrupt = min(j.Figures.Corrupt+n, most)
			j.find(Corrupt, v, fmt.Sprintf(format, report.Counted(n, noun), whose, is(n), v))
		}
	}
	report(damaged, "record", "%s of %s %s damaged on %s, beyond what failed or unfinished writes explain.")
	report(foreign, "record", "%s of %s %s on %s, which is not the one that was claimed: a pod was given the wrong volume.")
	report(unwritten, "record", "%s in the name of %s %s on %s, with numbers that were never written.")
}

// doubled finds the records that are there more than once. No lost report explains that, so it counts
// those of unknown writers too.
func (j *Judgement) doubled(v *volume, writers map[string]*writer) {
	numbers := map[string][]uint64{}
	for _, r := range v.readings {
		for _, f := range r.Found {
			if len(f.Doubled) > 0 {
				numbers[f.Writer] = append(numbers[f.Writer], f.Doubled...)
			}
		}
	}
	var total int
	var which []string
	for _, id := range slices.Sorted(maps.Keys(numbers)) {
		slices.Sort(numbers[id])
		distinct, whose := slices.Compact(numbers[id]), "writer "+id
		if w := writers[id]; w != nil {
			whose = w.String()
		}
		total += len(distinct)
		which = append(which, records(distinct)+" of "+whose)
	}
	if total > 0 {
		j.Figures.Doubled += total
		j.find(Doubled, v, fmt.Sprintf("%s %s on %s more than once: %s.", report.Counted(total, "record"), is(total), v, some(which, "; ")))
	}
}
