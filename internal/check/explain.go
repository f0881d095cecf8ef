package check

import (
	"fmt"
	"strings"
)

// Explain describes a rule in Markdown that reads well as plain text. The manual is made of these.
func (r *Rule) Explain() string {
	needs := map[Scope]string{OnChange: " It needs `--before`.", OnCluster: " It needs `--cluster`."}[r.Scope]
	paragraphs := []string{
		fmt.Sprintf("%s. Severity: %s.%s", r.Summary, r.Severity, needs),
		r.Harm,
		"Fix: " + r.Fix,
	}
	if r.Quiet != "" {
		paragraphs = append(paragraphs, r.Quiet)
	}
	for i := range paragraphs {
		paragraphs[i] = fill(paragraphs[i])
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

// Manual returns docs/rules.md.
func Manual(rules []*Rule) string {
	var page strings.Builder
	page.WriteString("# The rules of `belay check`\n\n" +
		"<!-- Generated from the rules: BELAY_UPDATE=1 go test ./internal/cli -run TestRulesPage -->\n\n" +
		"`belay check --explain RULE` prints the same text. The annotation `" + IgnoreAnnotation + ": RULE` silences a rule\n" +
		"for one object. [The command's page](check.md) has the rest.\n\n" +
		"| Rule | Severity | Needs | Finds |\n|---|---|---|---|\n")
	for _, r := range rules {
		needs := map[Scope]string{OnChange: "`--before`", OnCluster: "`--cluster`"}[r.Scope]
		fmt.Fprintf(&page, "| [`%s`](#%[1]s) | %s | %s | %s |\n", r.Name, r.Severity, needs, r.Summary)
	}
	for _, r := range rules {
		fmt.Fprintf(&page, "\n## %s\n\n%s", r.Name, r.Explain())
	}
	return page.String()
}

func fill(paragraph string) string {
	const width = 80
	var lines []string
	for word := range strings.FieldsSeq(paragraph) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}
