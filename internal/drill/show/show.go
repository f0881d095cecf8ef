// Package show writes the results of drills for people and for programs.
//
// A history may come from anywhere, and holds what pods and drivers said. All of its text stays text
// in every format, and what is meant for people has a bounded number of lines and marks.
package show

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/report"
)

// Result is one drill with its verdict.
type Result struct {
	History   oracle.History
	Judgement oracle.Judgement
}

// took is nothing if the drill's end was not recorded.
func (r Result) took() time.Duration {
	if r.History.Started.IsZero() {
		return 0
	}
	return max(0, r.History.Ended.Sub(r.History.Started))
}

// figure is one of a drill's numbers, as a person reads it.
type figure struct {
	// Name heads a column, and Long stands alone.
	Name, Long string
	Value      string
	// Bad marks one that breaks a promise.
	Bad bool
}

// absent stands for a time that was not measured, and for the figures of a drill that did not run.
const absent = "-"

func (r Result) figures() []figure {
	f := r.Judgement.Figures
	fault := func(name, long string, n int) figure { return figure{name, long, strconv.Itoa(n), n > 0} }
	span := func(seconds float64) string {
		if seconds <= 0 {
			return absent
		}
		return duration(seconds)
	}
	all := []figure{
		{Name: "writes", Long: "acknowledged", Value: strconv.Itoa(f.Acknowledged)},
		fault("lost", "lost", f.Lost),
		fault("corrupt", "corrupt", f.Corrupt),
		fault("doubled", "doubled", f.Doubled),
		fault("errors", "errors", f.Errors),
		fault("leaks", "leaks", f.Leaks),
		{"2 writers", "two writers", span(f.TwoWritersSeconds), f.TwoWritersSeconds > 0},
		{Name: "pause", Long: "longest pause", Value: span(f.LongestPauseSeconds)},
		{Name: "recovery", Long: "recovery", Value: span(f.RecoverySeconds)},
		{Name: "time", Long: "in all", Value: span(r.took().Seconds())},
	}
	if !r.ran() {
		for i := range all {
			all[i].Value = absent
		}
	}
	return all
}

func (r Result) ran() bool { return r.Judgement.Verdict != oracle.Skipped }

// duration writes two or three digits of a time.
func duration(seconds float64) string {
	whole := int64(seconds + 0.5)
	switch {
	case seconds <= 0:
		return "0s"
	case seconds < 0.001:
		return "<1ms"
	case seconds < 0.9995:
		return fmt.Sprintf("%.0fms", seconds*1000)
	case seconds < 59.95:
		return fmt.Sprintf("%.1fs", seconds)
	case whole < 3600:
		return fmt.Sprintf("%dm%02ds", whole/60, whole%60)
	}
	return fmt.Sprintf("%dh%02dm", whole/3600, whole%3600/60)
}

// tally reads as in "3 drills: 2 held, 1 failed."
func tally(results []Result) string {
	if len(results) == 0 {
		return "No drills were run."
	}
	counts := map[oracle.Verdict]int{}
	for _, r := range results {
		counts[r.Judgement.Verdict]++
	}
	var parts []string
	for _, v := range []oracle.Verdict{oracle.Held, oracle.Failed, oracle.Skipped, oracle.Error} {
		if n := counts[v]; n > 0 && v == oracle.Error {
			parts = append(parts, report.Counted(n, "error"))
		} else if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", v))
		}
	}
	return report.Counted(len(results), "drill") + ": " + strings.Join(parts, ", ") + "."
}

// findingsShown is how many findings of one kind a person is given.
const findingsShown = 10

// breach is a drill's findings of one kind.
type breach struct {
	Kind     oracle.FindingKind
	Messages []string
}

func (r Result) breaches() []breach {
	var all []breach
	for _, kind := range oracle.Kinds() {
		var messages []string
		for _, f := range r.Judgement.Findings {
			if f.Kind == kind {
				messages = append(messages, f.Message)
			}
		}
		if more := len(messages) - findingsShown; more > 1 {
			messages = append(messages[:findingsShown], fmt.Sprintf("And %d more, which -o json lists.", more))
		}
		if messages != nil {
			all = append(all, breach{kind, messages})
		}
	}
	return all
}
