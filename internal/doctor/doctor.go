// Package doctor is the report of `belay doctor`. Its packages machine and cluster make the checks.
//
// A check only reads, and waits a limited time for each answer. What it could not see is Unknown,
// and never taken to be well.
package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/belay-storage/belay/internal/report"
)

// Version is that of a Report's JSON.
const Version = 1

// Status is a finding's verdict.
type Status string

// The statuses.
const (
	OK Status = "ok"
	// Unknown is for what could not be seen.
	Unknown Status = "unknown"
	// Warning may be meant, may pass by itself, or concerns a feature that may be unused.
	Warning Status = "warning"
	// Problem means that Belay does not work, or that data is at risk.
	Problem Status = "problem"
)

// Check is the name of a check. Scripts may rely on it.
type Check string

// Finding is one thing that a check saw. Its texts hold names from outside as they are.
type Finding struct {
	Check   Check  `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	// Mend says what to do. It is empty only for OK.
	Mend string `json:"mend,omitempty"`
}

// Findings are those of one check, which gets its name when it is added to a Report.
type Findings []Finding

// Add appends a finding.
func (f *Findings) Add(status Status, message, mend string) {
	*f = append(*f, Finding{Status: status, Message: message, Mend: mend})
}

// Or returns the findings or, if there are none, one that says that all is well.
func (f Findings) Or(well string) Findings {
	if len(f) > 0 {
		return f
	}
	return Well(well)
}

// One returns a single finding.
func One(status Status, message, mend string) Findings {
	return Findings{{Status: status, Message: message, Mend: mend}}
}

// Well returns the finding that all is well.
func Well(message string) Findings { return One(OK, message, "") }

// Report is the findings of one run, in the order of the checks.
type Report struct{ Findings []Finding }

// Add appends the findings of a check.
func (r *Report) Add(check Check, findings Findings) {
	for _, f := range findings {
		f.Check = check
		r.Findings = append(r.Findings, f)
	}
}

// Count returns how many findings have a status.
func (r Report) Count(status Status) (count int) {
	for _, f := range r.Findings {
		if f.Status == status {
			count++
		}
	}
	return count
}

// WriteJSON writes the report for a script.
func (r Report) WriteJSON(out io.Writer) error {
	return report.JSON(out, struct {
		Version  int       `json:"version"`
		Problems int       `json:"problems"`
		Warnings int       `json:"warnings"`
		Unknown  int       `json:"unknown"`
		Findings []Finding `json:"findings"`
	}{Version, r.Count(Problem), r.Count(Warning), r.Count(Unknown), r.Findings})
}

// WriteText writes the report for a person.
func (r Report) WriteText(out io.Writer) error {
	var text strings.Builder
	width := 0
	for _, f := range r.Findings {
		width = max(width, len(f.Check))
	}
	for _, f := range r.Findings {
		status := string(f.Status)
		if f.Status == Problem {
			status = strings.ToUpper(status)
		}
		fmt.Fprintf(&text, "%-7s  %-*s  %s\n", status, width, f.Check, report.Printable(f.Message))
		if f.Mend != "" {
			fmt.Fprintf(&text, "%-7s  %-*s  -> %s\n", "", width, "", report.Printable(f.Mend))
		}
	}
	fmt.Fprintf(&text, "\n%s, %s", report.Counted(r.Count(Problem), "problem"), report.Counted(r.Count(Warning), "warning"))
	if unknown := r.Count(Unknown); unknown > 0 {
		fmt.Fprintf(&text, ", and %s that could not be seen", report.Counted(unknown, "thing"))
	}
	_, err := fmt.Fprintln(out, text.String()+".")
	return err
}

// Size writes a number of bytes for a message.
func Size(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

// Quote makes one word of a text, for a command that a person will paste into a shell.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+=:@,"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
