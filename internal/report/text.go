// Package report prepares output for a person. Paths and daemons' messages come
// from outside, so they pass through here before they reach a terminal.
package report

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Printable returns text on one line, with every character that a terminal might
// act on, and every byte that is not UTF-8, written as a Go escape.
func Printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && size == 1; strconv.IsPrint(r) && !invalid {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// Lines is Printable for a message that may have several lines. Later lines are
// indented, so that none can pass for the start of another message.
func Lines(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Printable(strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", "    "))
	}
	return strings.Join(lines, "\n  ")
}

// Counted gives "1 node" or "2 nodes".
func Counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(count) + " " + noun + "s"
}

// Enumerate lists the first few names on one line.
func Enumerate(names []string) string {
	const shown = 20
	text := Printable(strings.Join(names[:min(len(names), shown)], ", "))
	if len(names) > shown {
		text += " and " + strconv.Itoa(len(names)-shown) + " more"
	}
	return text
}
