package check

import (
	"cmp"
	"fmt"
	"io"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

// The parts of SARIF 2.1.0 that a result needs.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name    string      `json:"name"`
				Version string      `json:"version"`
				Rules   []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Invocations []sarifInvocation `json:"invocations"`
		Results     []sarifResult     `json:"results"`
	}
	sarifRule struct {
		ID      string    `json:"id"`
		Short   sarifText `json:"shortDescription"`
		Full    sarifText `json:"fullDescription"`
		Help    sarifText `json:"help"`
		Default struct {
			Level string `json:"level"`
		} `json:"defaultConfiguration"`
	}
	sarifInvocation struct {
		Successful    bool        `json:"executionSuccessful"`
		Notifications []sarifNote `json:"toolExecutionNotifications,omitempty"`
	}
	sarifNote struct {
		Level     string          `json:"level"`
		Message   sarifText       `json:"message"`
		Locations []sarifLocation `json:"locations,omitempty"`
	}
	sarifResult struct {
		RuleID    string `json:"ruleId"`
		RuleIndex int    `json:"ruleIndex"`
		sarifNote
	}
	sarifText struct {
		Text string `json:"text"`
	}
	sarifLocation struct {
		Physical *sarifPhysical `json:"physicalLocation,omitempty"`
		Logical  []sarifLogical `json:"logicalLocations,omitempty"`
	}
	sarifPhysical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region"`
	}
	sarifLogical struct {
		Name string `json:"fullyQualifiedName"`
		Kind string `json:"kind"`
	}
)

// GitHub refuses an upload past these limits.
const sarifMostResults, sarifLongestDescription = 25_000, 1024

// WriteSARIF writes the findings as results, and the problems as notifications, in a form that GitHub's code scanning takes.
func (r *Result) WriteSARIF(to io.Writer) error {
	run := sarifRun{Results: []sarifResult{}}
	driver := &run.Tool.Driver
	driver.Name, driver.Version = "belay", r.Version
	for _, rule := range r.Rules {
		harm := []rune(rule.Harm)
		harm = harm[:min(len(harm), sarifLongestDescription)]
		described := sarifRule{ID: rule.Name, Short: sarifText{rule.Summary}, Full: sarifText{string(harm)}, Help: sarifText{rule.Fix}}
		described.Default.Level = sarifLevel(rule.Severity)
		driver.Rules = append(driver.Rules, described)
	}
	// GitHub drops every result of a run that did not succeed, so one unreadable file must not say so. The exit status does.
	invocation, findings := sarifInvocation{Successful: true}, r.Findings
	if len(findings) > sarifMostResults {
		findings = slices.SortedStableFunc(slices.Values(findings), func(a, b Finding) int { return cmp.Compare(b.Severity, a.Severity) })[:sarifMostResults]
		invocation.Notifications = append(invocation.Notifications,
			sarifNote{Level: "warning", Message: sarifMessage(fmt.Sprintf("Only the %d most severe of %d findings are listed.", len(findings), len(r.Findings)))})
	}
	for _, f := range findings {
		where := sarifLocation{Physical: standIn(f.Object), Logical: []sarifLogical{{f.Object.String(), "resource"}}}
		if isInFile(f.Position) {
			where.Physical = r.inFile(f.Position)
		}
		run.Results = append(run.Results, sarifResult{f.Rule.Name, slices.Index(r.Rules, f.Rule),
			sarifNote{sarifLevel(f.Severity), sarifMessage(f.Object.String() + ": " + f.Message + " Fix: " + f.Fix), []sarifLocation{where}}})
	}
	for _, p := range r.Problems {
		note := sarifNote{Level: "error", Message: sarifMessage(p.Error())}
		if isInFile(p.Position) {
			note.Message, note.Locations = sarifMessage(p.Message), []sarifLocation{{Physical: r.inFile(p.Position)}}
		}
		invocation.Notifications = append(invocation.Notifications, note)
	}
	for _, unseen := range r.Unseen {
		invocation.Notifications = append(invocation.Notifications, sarifNote{Level: "warning", Message: sarifMessage(unseen)})
	}
	run.Invocations = []sarifInvocation{invocation}
	return report.JSON(to, sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}})
}

func sarifLevel(severity Severity) string {
	if severity == Info {
		return "note"
	}
	return severity.String()
}

// sarifSyntax escapes what a viewer would take for a link or a placeholder.
var sarifSyntax = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

func sarifMessage(text string) sarifText {
	return sarifText{sarifSyntax.Replace(report.Printable(text))}
}

// isInFile is false for a cluster, standard input, and a shell's <(command).
func isInFile(at manifest.Position) bool {
	return at.File != "" && at.File != manifest.StdinName && at.File != "/dev/stdin" && !strings.HasPrefix(at.File, "/dev/fd/")
}

// standIn is a path for an object that is in no file, because GitHub demands one of every result. It is the same in every run.
func standIn(o *manifest.Object) *sarifPhysical {
	folder := "rendered"
	if o.Position.File == "" {
		folder = "cluster"
	}
	return physical(url.URL{Path: folder + path.Join("/", o.String()) + ".yaml"}, 1)
}

// inFile names a file from the repository's root, wherever the check ran.
func (r *Result) inFile(at manifest.Position) *sarifPhysical {
	whole := filepath.Join(manifest.Identify(filepath.Dir(at.File)), filepath.Base(at.File))
	if below, err := filepath.Rel(r.Root, whole); err == nil && filepath.IsLocal(below) {
		return physical(url.URL{Path: filepath.ToSlash(below)}, at.Line)
	}
	return physical(url.URL{Scheme: "file", Path: filepath.ToSlash(whole)}, at.Line)
}

func physical(uri url.URL, line int) *sarifPhysical {
	var p sarifPhysical
	p.Artifact.URI, p.Region.StartLine = uri.String(), max(line, 1)
	return &p
}
