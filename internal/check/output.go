package check

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

// Result is the outcome of one run.
type Result struct {
	// Findings are settled.
	Findings []Finding
	Silenced int
	// Objects counts those that were judged, and Patches those that were set aside.
	Objects, Patches int
	Problems         []manifest.Problem
	// Unseen has a sentence for each part of a cluster or of the files that was not judged.
	Unseen []string
	// NotJudged are the objects that may own volumes and are not understood.
	NotJudged []Unjudged
	// Gaps counts those of Unseen that are about files. Older counts the findings that --base leaves out.
	Gaps, Older int
	// Root is the absolute path of the repository, from which SARIF's paths start.
	Root   string
	FailOn Severity
	// Rules and Version describe the program.
	Rules   []*Rule
	Version string
}

// Fails reports whether a finding is as severe as FailOn.
func (r *Result) Fails() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity >= r.FailOn })
}

// WriteText leaves the problems to the caller, who has a stream for errors.
func (r *Result) WriteText(to io.Writer) error {
	out := bufio.NewWriter(to)
	counts := map[Severity]int{}
	for _, f := range r.Findings {
		counts[f.Severity]++
		if f.Position.File != "" {
			fmt.Fprintf(out, "%s: ", report.Printable(f.Position.String()))
		}
		fmt.Fprintf(out, "%s: %s [%s]\n    %s\n    Fix: %s\n\n",
			f.Severity, report.Printable(f.Object.String()), f.Rule.Name, report.Printable(f.Message), report.Printable(f.Fix))
	}
	var parts []string
	for _, severity := range []Severity{Error, Warning, Info} {
		if n := counts[severity]; n > 0 && severity == Info {
			parts = append(parts, strconv.Itoa(n)+" info")
		} else if n > 0 {
			parts = append(parts, report.Counted(n, severity.String()))
		}
	}
	if len(r.Problems) > 0 {
		fmt.Fprintf(out, "The check is incomplete: %s in the input. ", report.Counted(len(r.Problems), "problem"))
	}
	switch {
	case parts != nil:
		fmt.Fprintf(out, "%s in %s.", enumerate(parts), report.Counted(r.Objects, "object"))
	case len(r.Problems) > 0:
		fmt.Fprintf(out, "%s could be read.", report.Counted(r.Objects, "object"))
	case len(r.Unseen) > 0:
		fmt.Fprintf(out, "No findings in the %s that could be seen.", report.Counted(r.Objects, "object"))
	default:
		fmt.Fprintf(out, "No findings in %s.", report.Counted(r.Objects, "object"))
	}
	if r.Silenced > 0 {
		fmt.Fprintf(out, " %d silenced.", r.Silenced)
	}
	if r.Older > 0 {
		fmt.Fprintf(out, " %s from before the change not shown.", report.Counted(r.Older, "finding"))
	}
	if r.Gaps > 0 {
		fmt.Fprintf(out, " %s of the input not judged.", report.Counted(r.Gaps, "part"))
	}
	if r.Patches > 0 {
		fmt.Fprintf(out, " %s not judged: patches, or incomplete.", report.Counted(r.Patches, "more object"))
	}
	if len(r.NotJudged) > 0 {
		fmt.Fprintf(out, " %s", report.Printable(DescribeUnjudged(r.NotJudged)))
	}
	if parts != nil {
		fmt.Fprint(out, " `belay check --explain RULE` says more.")
	}
	fmt.Fprintln(out)
	return out.Flush()
}

// WriteJSON writes the form that docs/check.md describes.
func (r *Result) WriteJSON(to io.Writer) error {
	type finding struct {
		Rule     string `json:"rule"`
		Severity string `json:"severity"`
		Object   string `json:"object"`
		File     string `json:"file"`
		Line     int    `json:"line"`
		Message  string `json:"message"`
		Fix      string `json:"fix"`
	}
	type problem struct {
		File    string `json:"file"`
		Line    int    `json:"line"`
		Message string `json:"message"`
	}
	doc := struct {
		Findings  []finding  `json:"findings"`
		Errors    []problem  `json:"errors,omitempty"`
		Unseen    []string   `json:"unseen,omitempty"`
		NotJudged []Unjudged `json:"notJudged,omitempty"`
	}{Findings: []finding{}, Unseen: r.Unseen, NotJudged: r.NotJudged}
	for _, f := range r.Findings {
		doc.Findings = append(doc.Findings, finding{f.Rule.Name, f.Severity.String(), f.Object.String(), f.Position.File, f.Position.Line, f.Message, f.Fix})
	}
	for _, p := range r.Problems {
		doc.Errors = append(doc.Errors, problem{p.File, p.Line, p.Message})
	}
	return report.JSON(to, doc)
}

// WriteJUnit writes a case for each finding: failed from FailOn up, and skipped below.
func (r *Result) WriteJUnit(to io.Writer) error {
	var cases []report.Case
	for _, f := range r.Findings {
		c := report.Case{Class: f.Rule.Name, Name: report.Printable(f.Object.String()), File: report.Printable(f.Position.File), Line: f.Position.Line}
		outcome := &report.Outcome{Message: report.Printable(f.Message), Type: f.Severity.String()}
		outcome.Text = strings.TrimPrefix(report.Printable(f.Position.String())+"\n"+outcome.Message+"\nFix: "+report.Printable(f.Fix), "\n")
		if f.Severity >= r.FailOn {
			c.Failure = outcome
		} else {
			c.Skipped, outcome.Type = outcome, ""
		}
		cases = append(cases, c)
	}
	for _, p := range r.Problems {
		cases = append(cases, report.Case{
			Class: "input", Name: report.Printable(p.String()), File: report.Printable(p.File), Line: p.Line,
			Error: &report.Outcome{Message: report.Printable(p.Message), Text: report.Printable(p.Error())},
		})
	}
	for _, unseen := range r.Unseen {
		cases = append(cases, report.Case{Class: "cluster", Name: report.Printable(unseen), Skipped: &report.Outcome{Message: report.Printable(unseen)}})
	}
	for _, u := range r.NotJudged {
		cases = append(cases, report.Case{
			Class: "not-judged", Name: report.Printable(u.Object), File: report.Printable(u.File), Line: u.Line, Skipped: &report.Outcome{Message: u.Reason},
		})
	}
	if cases == nil {
		// Some readers take a report without cases for a failure.
		cases = []report.Case{{Class: "belay", Name: "no findings"}}
	}
	return report.JUnit(to, "belay check", cases)
}
