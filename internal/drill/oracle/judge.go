package oracle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/report"
)

// Judge gives a history's verdict, with the broken promises and the figures behind it.
func Judge(h History) Judgement {
	volumes, writers := index(h)
	j := Judgement{Findings: []Finding{}}
	faults := effects(h.Faults)
	for _, v := range volumes {
		j.lost(v)
		j.corrupt(v, writers)
		j.doubled(v, writers)
		j.twoWriters(v)
		j.errors(v)
		j.timing(v, faults)
	}
	j.observed(h)
	gravity := Kinds()
	slices.SortStableFunc(j.Findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(gravity, a.Kind), slices.Index(gravity, b.Kind))
	})
	j.Verdict, j.Reason = verdict(h, volumes, j.Findings)
	j.Reason = strings.Join(strings.Fields(j.Reason), " ")
	return j
}

// Kinds lists the kinds of finding, the gravest first.
func Kinds() []FindingKind {
	return []FindingKind{Lost, Corrupt, Doubled, TwoWriters, ErrorsSeen, Late, Leaked, OverLimit}
}

// verdict lets a finding outweigh all else: what was seen to break is broken, however the drill ended.
func verdict(h History, volumes []*volume, findings []Finding) (Verdict, string) {
	switch {
	case len(findings) > 0:
		return Failed, findings[0].Message
	case h.Error != "":
		return Error, h.Error
	case h.Skipped != "":
		return Skipped, h.Skipped
	case len(h.Faults) == 0:
		return Error, "the fault did not take effect: the drill recorded none"
	}
	for _, f := range h.Faults {
		if f.Evidence == "" {
			return Error, "the fault did not take effect: " + f.What
		}
	}
	for _, v := range volumes {
		if n := v.writes(); n > 0 && len(v.readings) == 0 {
			return Error, fmt.Sprintf("%s was never read back, so nothing is known of its %s", v, report.Counted(n, "acknowledged write"))
		}
	}
	return Held, ""
}

func (j *Judgement) find(kind FindingKind, v *volume, message string) {
	j.Findings = append(j.Findings, Finding{Kind: kind, Volume: v.Name, Message: message})
}

// errors finds the calls that failed, but for those of a writer that had been deposed.
func (j *Judgement) errors(v *volume) {
	var failed, reads int
	var first Op
	var by *writer
	for _, w := range v.writers {
		for _, op := range w.Ops {
			if op.Error == "" || w.Excused(op) {
				continue
			}
			failed++
			if op.Method == Read {
				reads++
			}
			if by == nil || op.Ended().Before(first.Ended()) {
				first, by = op, w
			}
		}
	}
	if by != nil {
		noun := "write"
		if reads == failed {
			noun = "read"
		} else if reads > 0 {
			noun = "call"
		}
		j.Figures.Errors += failed
		j.find(ErrorsSeen, v, sentence(fmt.Sprintf("%s on %s failed%s in %s (%s, number %d): %s",
			report.Counted(failed, noun), v, firstOf(failed), by, first.Method, first.Seq, first.Error)))
	}
	var unreadable []Reading
	for _, r := range v.readings {
		if r.Error != "" {
			unreadable = append(unreadable, r)
		}
	}
	if unreadable != nil {
		j.Figures.Errors += len(unreadable)
		j.find(ErrorsSeen, v, sentence(fmt.Sprintf("%s of %s failed%s%s: %s",
			report.Counted(len(unreadable), "reading"), v, firstOf(len(unreadable)), on(unreadable[0].Node), unreadable[0].Error)))
	}
}

// Excused reports whether the call ended after the volume was taken from the writer, and so may fail.
func (w *Writer) Excused(op Op) bool {
	return !w.Deposed.IsZero() && op.Ended().After(w.Deposed.Round(0))
}

// observed finds what the drill saw of the cluster, as opposed to the data.
func (j *Judgement) observed(h History) {
	add := func(kind FindingKind, message string) {
		j.Findings = append(j.Findings, Finding{Kind: kind, Message: sentence(message)})
	}
	for _, w := range h.Waits {
		if w.Missed != "" {
			add(Late, fmt.Sprintf("It was promised that %s, and after %s that had not happened: %s", w.What, seconds(w.Took), w.Missed))
		}
	}
	j.Figures.Leaks = len(h.Leaks)
	for _, l := range h.Leaks {
		add(Leaked, fmt.Sprintf("The %s %s stayed%s when no pod needed it any more", l.Kind, l.Name, on(l.Node)))
	}
	for _, m := range h.Measures {
		if m.Exceeded() {
			add(OverLimit, fmt.Sprintf("The drill measured %s: %s, where the limit is %s", m.What, Quantity(m.Value, m.Unit), Quantity(*m.Limit, m.Unit)))
		}
	}
}

// Exceeded reports whether there is a limit and the value is not within it, as one that is no number is not.
func (m Measure) Exceeded() bool {
	within := m.Limit == nil || m.Value <= *m.Limit
	return !within
}

// volume has all that a history says of one volume.
type volume struct {
	Volume
	writers []*writer
	// readings are in the order in which they were asked for.
	readings []Reading
}

func (v *volume) String() string {
	if v.Canary {
		return "the neighbouring volume " + v.Name
	}
	return "the volume " + v.Name
}

// writes counts those that were acknowledged.
func (v *volume) writes() (n int) {
	for _, w := range v.writers {
		n += len(w.stored)
	}
	return n
}

type writer struct {
	Writer
	// stored are the acknowledged writes, in the order of their numbers.
	stored []Op
	// failed counts the writes that were not acknowledged.
	failed int
	// lastEnd is when the last of its calls returned.
	lastEnd time.Time
}

func (w *writer) String() string { return "pod " + w.Pod + on(w.Node) }

// index groups a history by volume. It copies what it sorts, and drops the monotonic clock's readings,
// which a saved history does not have.
func index(h History) ([]*volume, map[string]*writer) {
	var volumes []*volume
	byName := map[string]*volume{}
	named := func(v Volume) *volume {
		if byName[v.Name] == nil {
			byName[v.Name] = &volume{Volume: v}
			volumes = append(volumes, byName[v.Name])
		}
		return byName[v.Name]
	}
	for _, v := range h.Volumes {
		named(v)
	}
	writers := map[string]*writer{}
	for _, recorded := range h.Writers {
		w := &writer{Writer: recorded}
		w.Ops = slices.Clone(w.Ops)
		slices.SortStableFunc(w.Ops, func(a, b Op) int { return cmp.Compare(a.Seq, b.Seq) })
		for i := range w.Ops {
			op := &w.Ops[i]
			op.Began = op.Began.Round(0)
			w.lastEnd = later(w.lastEnd, op.Ended())
			switch {
			case op.Method == Read:
			case op.Error == "":
				w.stored = append(w.stored, *op)
			default:
				w.failed++
			}
		}
		writers[w.ID] = w
		v := named(Volume{Name: w.Volume})
		v.writers = append(v.writers, w)
	}
	for _, r := range h.Readings {
		r.Asked = r.Asked.Round(0)
		v := named(Volume{Name: r.Volume})
		v.readings = append(v.readings, r)
	}
	for _, v := range volumes {
		slices.SortStableFunc(v.readings, func(a, b Reading) int { return a.Asked.Compare(b.Asked) })
	}
	return volumes, writers
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
