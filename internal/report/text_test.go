package report_test

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/belay-storage/belay/internal/report"
)

func TestPrintableEscapesOnlyWhatATerminalWouldActOn(t *testing.T) {
	for text, want := range map[string]string{
		`/mnt/a "b" \ é 日本`: `/mnt/a "b" \ é 日本`,
		"a\x1b[2Jb":         `a\x1b[2Jb`,
		"a\nb\tc\r":         `a\nb\tc\r`,
		"\xff\u009b\u202e":  `\xff\u009b\u202e`,
	} {
		if got := report.Printable(text); got != want {
			t.Errorf("Printable(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestLinesIndentsContinuations(t *testing.T) {
	if got, want := report.Lines("failed:\r\nbelay: \a\n"), "failed:\n  belay: \\a"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("a\x1b]0;title\a\xc3")
	f.Fuzz(func(t *testing.T, text string) {
		got := report.Printable(text)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("Printable(%q) = %q", text, got)
		}
	})
}
