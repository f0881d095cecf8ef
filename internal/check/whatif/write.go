package whatif

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/report"
)

func size(bytes int64) string {
	format := resource.BinarySI
	if bytes%(1<<20) != 0 && bytes%1e6 == 0 {
		format = resource.DecimalSI
	}
	return resource.NewQuantity(bytes, format).String()
}

// WriteText tells each volume's story.
func (p Prediction) WriteText(to io.Writer) error {
	out := bufio.NewWriter(to)
	fmt.Fprintf(out, "What if %s\n\n", report.Printable(p.Event))
	counts := map[Outcome]int{}
	for _, f := range p.Volumes {
		counts[f.Outcome]++
		details := []string{size(f.Bytes)}
		if f.Claim != "" && f.Volume != "" {
			details = append(details, "volume "+f.Volume)
		}
		if f.Ephemeral {
			details = append(details, "ephemeral")
		}
		if f.File != "" {
			details = append(details, fmt.Sprintf("%s:%d", f.File, f.Line))
		}
		fmt.Fprintf(out, "%s: %s (%s)\n", f.Outcome, report.Printable(cmp.Or(f.Claim, f.Volume)), report.Printable(strings.Join(details, ", ")))
		for i, step := range f.Steps {
			fmt.Fprintf(out, "  %d. %s\n", i+1, report.Printable(step))
		}
		for _, guess := range f.Assumptions {
			fmt.Fprintf(out, "  Assumed: %s\n", report.Printable(guess))
		}
		fmt.Fprintln(out)
	}
	var summary []string
	for _, outcome := range Outcomes() {
		if counts[outcome] > 0 {
			summary = append(summary, fmt.Sprintf("%d %s", counts[outcome], outcome))
		}
	}
	switch {
	case summary != nil:
		fmt.Fprintf(out, "%s.\n", strings.Join(summary, ", "))
	case len(p.NotJudged) > 0:
		fmt.Fprintln(out, "What it does to volumes is not known.")
	default:
		fmt.Fprintln(out, "It touches no volume.")
	}
	writeNotJudged(out, p.NotJudged)
	return out.Flush()
}

func writeNotJudged(to io.Writer, notJudged []check.Unjudged) {
	if len(notJudged) > 0 {
		fmt.Fprintln(to, report.Printable(check.DescribeUnjudged(notJudged)))
	}
}

// WriteRanking writes what Rank returned, an event a line.
func WriteRanking(to io.Writer, ranking []Prediction, notJudged []check.Unjudged) error {
	if len(ranking) == 0 {
		verdict := "No single event harms a volume."
		if len(notJudged) > 0 {
			verdict = "Whether any event harms a volume is not known. " + report.Printable(check.DescribeUnjudged(notJudged))
		}
		_, err := fmt.Fprintln(to, verdict)
		return err
	}
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DESTROYED\tSTRANDED\tSEVERED\tEVENT")
	for _, p := range ranking {
		for _, outcome := range []Outcome{Destroyed, Stranded, Severed} {
			if volumes, bytes := p.Harm(outcome); volumes > 0 {
				fmt.Fprintf(table, "%d (%s)\t", volumes, size(bytes))
			} else {
				fmt.Fprint(table, "-\t")
			}
		}
		fmt.Fprintln(table, report.Printable(p.Event))
	}
	fmt.Fprintln(table, "\nGive --what-if one of these events to see its steps, and what it assumes.")
	writeNotJudged(table, notJudged)
	return table.Flush()
}
