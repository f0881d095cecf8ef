package show

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/report"
)

// These keep a timeline small, whatever its history's size.
const (
	volumesShown = 12
	faultLanes   = 12
	// More bands than this would only blur the lanes.
	bandsShown = 30
	// writerLanes are shared among the volumes, of which each may have fewestLanes.
	writerLanes, fewestLanes = 24, 4
	// Bars that are closer than barGrain are drawn as one, and so are signs closer than signGrain.
	barGrain, signGrain = 0.25, 1.5
)

// laneHeight is in pixels, as in page.css.
const laneHeight = 34

// timeline is a drawing whose x is in percent of its width, so that it fits any screen and its text
// keeps its size.
type timeline struct {
	Lanes []lane
	// Bands are the times under any fault, and Clashes enclose the lanes of a volume with two writers.
	Bands   []mark
	Clashes []mark
	Ticks   []tick
	Legend  []style
	Height  int

	start   time.Time
	seconds float64
}

type lane struct {
	// Class is "fault", "volume" or "writer".
	Class       string
	Label, Note string
	Y           int
	Marks       []mark
}

type mark struct {
	style
	x, width float64
	// Y and Height are set for those that cross lanes.
	Y, Height int
	Title     string
}

func (m mark) X() string     { return percent(m.x) }
func (m mark) Width() string { return percent(max(m.width, 0.15)) }

type tick struct{ X, Label string }

func percent(x float64) string { return fmt.Sprintf("%.2f%%", x) }

// style is a kind of mark. Each differs from the rest in shape or pattern, not only in colour.
type style struct {
	Class, Meaning string
	// Top and Size place a bar in its lane. A sign has neither.
	Top, Size int
}

var (
	writing  = style{"writes", "acknowledged", 12, 10}
	pausing  = style{"pause", "waited over 1s", 10, 14}
	losing   = style{"lost", "acknowledged, then lost", 7, 20}
	faulting = style{"fault", "fault", 9, 16}
	fizzling = style{"fizzle", "fault without effect", 9, 16}
	clashing = style{"clash", "two writers", 9, 16}
	failing  = style{Class: "error", Meaning: "error"}
	excusing = style{Class: "refused", Meaning: "refused, as it should be"}
	deposing = style{Class: "deposed", Meaning: "volume taken away"}
	reading  = style{Class: "reading", Meaning: "read back"}
	ruining  = style{Class: "ruined", Meaning: "found destroyed or unreadable"}
)

type span struct{ from, to time.Time }

// extent encloses all that a history has a time for.
func extent(h oracle.History) (start, end time.Time) {
	see := func(times ...time.Time) {
		for _, t := range times {
			if !t.IsZero() && (start.IsZero() || t.Before(start)) {
				start = t
			}
			if t.After(end) {
				end = t
			}
		}
	}
	see(h.Started, h.Ended)
	for _, w := range h.Writers {
		for _, op := range w.Ops {
			see(op.Began, op.Ended())
		}
	}
	for _, f := range h.Faults {
		see(f.From, f.To)
	}
	for _, r := range h.Readings {
		see(r.Asked)
	}
	return start, end
}

// draw returns nil if nothing happened.
func draw(r Result) *timeline {
	h := r.History
	start, end := extent(h)
	if !end.After(start) || len(h.Faults)+len(h.Writers)+len(h.Readings) == 0 {
		return nil
	}
	t := &timeline{start: start, seconds: end.Sub(start).Seconds()}
	t.drawFaults(h.Faults, end)
	losses := oracle.Losses(h)
	groups := groupVolumes(r)
	for _, g := range groups {
		t.drawVolume(g, max(fewestLanes, writerLanes/len(groups)), losses)
	}
	t.drawAxis()
	used := map[style]bool{clashing: t.Clashes != nil}
	for _, l := range t.Lanes {
		for _, m := range l.Marks {
			used[m.style] = true
		}
	}
	t.Legend = slices.DeleteFunc([]style{faulting, fizzling, writing, pausing, losing, failing, excusing, deposing, clashing, reading, ruining},
		func(s style) bool { return !used[s] })
	return t
}

func (t *timeline) add(l lane) {
	l.Y = t.Height
	t.Lanes, t.Height = append(t.Lanes, l), t.Height+laneHeight
}

// marks joins the spans that the eye could not tell apart.
func (t *timeline) marks(s style, spans []span) []mark {
	slices.SortFunc(spans, func(a, b span) int { return a.from.Compare(b.from) })
	at := func(when time.Time) float64 { return min(max(when.Sub(t.start).Seconds(), 0), t.seconds) }
	grain := t.seconds * barGrain / 100
	if s == writing || s == losing {
		grain = max(grain, oracle.Silence.Seconds())
	}
	var marks []mark
	for len(spans) > 0 {
		from, to, n := at(spans[0].from), at(spans[0].to), 1
		for ; n < len(spans); n++ {
			next := at(spans[n].from)
			if s.Size > 0 && next-to > grain || s.Size == 0 && next-from > t.seconds*signGrain/100 {
				break
			}
			to = max(to, at(spans[n].to))
		}
		spans = spans[n:]
		title := s.Meaning + ": " + duration(from)
		if duration(to) != duration(from) {
			title += " to " + duration(to)
		}
		if n > 1 {
			title += fmt.Sprintf(" (%d)", n)
		}
		marks = append(marks, mark{style: s, x: 100 * from / t.seconds, width: 100 * (to - from) / t.seconds, Title: title})
	}
	return marks
}

// fold groups items by key, in the order in which the keys first appear. The last of at most limit
// groups takes all that have no room; mixed says whether it did.
func fold[T any](items []T, limit int, key func(T) string) (groups [][]T, mixed bool) {
	place := map[string]int{}
	for _, item := range items {
		i, known := place[key(item)]
		if !known {
			i = min(len(place), limit-1)
			place[key(item)] = i
		}
		if i == len(groups) {
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups, len(place) > limit
}

func (t *timeline) drawFaults(faults []oracle.Fault, end time.Time) {
	var all []span
	groups, mixed := fold(faults, faultLanes, func(f oracle.Fault) string { return f.What })
	for i, group := range groups {
		var proven, idle []span
		for _, f := range group {
			s := span{f.From, f.To}
			if f.To.IsZero() {
				s.to = end
			}
			if f.Evidence == "" {
				idle = append(idle, s)
			} else {
				proven = append(proven, s)
			}
		}
		label := group[0].What
		if mixed && i == len(groups)-1 {
			label = report.Counted(len(group), "other fault")
		}
		t.add(lane{Class: "fault", Label: label, Marks: append(t.marks(faulting, proven), t.marks(fizzling, idle)...)})
		all = append(all, proven...)
	}
	if bands := t.marks(faulting, all); len(bands) <= bandsShown {
		t.Bands = bands
	}
}

// group is what is drawn of one volume, or of all those that have no room.
type group struct {
	label, note string
	writers     []oracle.Writer
	readings    []oracle.Reading
	overlaps    []span
}

// groupVolumes leaves out those that nothing touched. If some have no room, it keeps those with findings.
func groupVolumes(r Result) []*group {
	h := r.History
	touched, found := map[string]bool{}, map[string]bool{}
	for _, w := range h.Writers {
		touched[w.Volume] = true
	}
	for _, reading := range h.Readings {
		touched[reading.Volume] = true
	}
	for _, f := range r.Judgement.Findings {
		found[f.Volume] = true
	}
	volumes := slices.DeleteFunc(slices.Clone(h.Volumes), func(v oracle.Volume) bool { return !touched[v.Name] })
	crowded := len(volumes) > volumesShown
	rank := func(v oracle.Volume) int {
		switch {
		case crowded && found[v.Name]:
			return 0
		case crowded == v.Canary:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(volumes, func(a, b oracle.Volume) int { return cmp.Compare(rank(a), rank(b)) })
	var groups []*group
	byName := map[string]*group{}
	folded, _ := fold(volumes, volumesShown, func(v oracle.Volume) string { return v.Name })
	for _, members := range folded {
		g := &group{label: members[0].Name, note: describe(members[0])}
		if len(members) > 1 {
			g = &group{label: report.Counted(len(members), "other volume")}
		}
		groups = append(groups, g)
		for _, v := range members {
			byName[v.Name] = g
		}
	}
	for _, w := range h.Writers {
		if g := byName[w.Volume]; g != nil {
			g.writers = append(g.writers, w)
		}
	}
	for _, reading := range h.Readings {
		if g := byName[reading.Volume]; g != nil {
			g.readings = append(g.readings, reading)
		}
	}
	for _, o := range oracle.Overlaps(h) {
		if g := byName[o.Volume]; g != nil {
			g.overlaps = append(g.overlaps, span{o.From, o.To})
		}
	}
	return groups
}

func describe(v oracle.Volume) string {
	switch {
	case v.Canary:
		return "neighbour volume"
	case v.Sharing == oracle.OnePod:
		return "volume, one pod"
	case v.Sharing == oracle.OneNode:
		return "volume, one node"
	}
	return "volume, shared"
}

// drawVolume gives each writer a lane, or each node if they are too many.
func (t *timeline) drawVolume(g *group, lanes int, losses map[string][]uint64) {
	var sound, ruined []span
	for _, r := range g.readings {
		if r.Destroyed == "" && r.Error == "" {
			sound = append(sound, span{r.Asked, r.Asked})
		} else {
			ruined = append(ruined, span{r.Asked, r.Asked})
		}
	}
	t.add(lane{Class: "volume", Label: g.label, Note: g.note, Marks: append(t.marks(reading, sound), t.marks(ruining, ruined)...)})
	top := t.Height
	key := func(w oracle.Writer) string { return w.ID }
	if len(g.writers) > lanes {
		key = func(w oracle.Writer) string { return w.Node }
	}
	folded, mixed := fold(g.writers, lanes, key)
	for i, writers := range folded {
		l := lane{Class: "writer", Label: writers[0].Pod, Note: "on " + writers[0].Node, Marks: t.writes(writers, losses)}
		if len(writers) > 1 {
			l.Label = report.Counted(len(writers), "writer")
		}
		if mixed && i == len(folded)-1 {
			l.Note = "on other nodes"
		}
		t.add(l)
	}
	for _, m := range t.marks(clashing, g.overlaps) {
		m.Y, m.Height = top+2, t.Height-top-4
		t.Clashes = append(t.Clashes, m)
	}
}

func (t *timeline) writes(writers []oracle.Writer, losses map[string][]uint64) []mark {
	spans := map[style][]span{}
	add := func(s style, from, to time.Time) { spans[s] = append(spans[s], span{from, to}) }
	for _, w := range writers {
		for _, op := range w.Ops {
			end := op.Ended()
			if op.Took > oracle.Silence {
				add(pausing, op.Began, end)
			}
			_, lost := slices.BinarySearch(losses[w.ID], op.Seq)
			switch {
			case lost:
				add(losing, end, end)
			case op.Error == "":
				add(writing, end, end)
			case w.Excused(op):
				add(excusing, end, end)
			default:
				add(failing, end, end)
			}
		}
		if !w.Deposed.IsZero() {
			add(deposing, w.Deposed, w.Deposed)
		}
	}
	var marks []mark
	for _, s := range []style{writing, pausing, losing, deposing, excusing, failing} {
		marks = append(marks, t.marks(s, spans[s])...)
	}
	return marks
}

// drawAxis makes at most eight round steps.
func (t *timeline) drawAxis() {
	steps := []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600}
	step := 3600 * math.Ceil(t.seconds/8/3600)
	if i := slices.IndexFunc(steps, func(s float64) bool { return t.seconds <= 8*s }); i >= 0 {
		step = steps[i]
	}
	for i := 0.0; i*step <= t.seconds; i++ {
		label := time.Duration(i * step * float64(time.Second)).Round(100 * time.Millisecond).String()
		label = strings.Replace(strings.Replace(label, "m0s", "m", 1), "h0m", "h", 1)
		t.Ticks = append(t.Ticks, tick{percent(100 * i * step / t.seconds), label})
	}
}
