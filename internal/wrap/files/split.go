package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// asUTF8 converts UTF-16, which PowerShell's > writes, and lines that end in a carriage return alone.
func asUTF8(file []byte) ([]byte, error) {
	if !utf8.Valid(file) {
		if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file); err == nil {
			file = decoded
		}
	}
	if !utf8.Valid(file) || bytes.IndexByte(file, 0) >= 0 {
		return nil, errors.New("this is not UTF-8 text, nor UTF-16 with a byte-order mark: save the file as UTF-8")
	}
	if !bytes.Contains(file, []byte("\n")) {
		file = bytes.ReplaceAll(file, []byte("\r"), []byte("\n"))
	}
	return file, nil
}

// piece is a document, or what stands between two. A file is its pieces, one after another.
type piece struct {
	text       []byte
	line       int
	isDocument bool
}

var (
	// between matches a marker, with its line if no content follows on it; a directive; or a byte-order
	// mark, which files that were joined with cat have further on too.
	between = regexp.MustCompile(`(?m)^(?:\x{feff}?(?:(?:---|\.\.\.)(?:(?:[ \t]+#.*|[ \t]*)\r?(?:\n|\z)|[ \t]+)|%YAML .*\n)|\x{feff})`)
	// preamble matches the blank lines and comments before a document's content.
	preamble = regexp.MustCompile(`\A(?:[ \t]*(?:#.*)?\r?(?:\n|\z))*`)
)

func split(text []byte) (pieces []piece) {
	line := 1
	add := func(part []byte, isDocument bool) {
		if len(part) > 0 {
			pieces = append(pieces, piece{part, line, isDocument})
			line += bytes.Count(part, []byte("\n"))
		}
	}
	start := 0
	for _, marker := range append(between.FindAllIndex(text, -1), []int{len(text), len(text)}) {
		document := text[start:marker[0]]
		comments := len(preamble.Find(document))
		add(document[:comments], false)
		for _, value := range jsonValues(document[comments:]) {
			add(value, true)
		}
		add(text[marker[0]:marker[1]], false)
		start = marker[1]
	}
	return pieces
}

// jsonValues cuts up a stream of JSON objects, as jq writes one. Anything else stays whole.
func jsonValues(text []byte) (values [][]byte) {
	for rest := text; ; {
		decoder := json.NewDecoder(bytes.NewReader(rest))
		if !bytes.HasPrefix(bytes.TrimSpace(rest), []byte("{")) || decoder.Decode(new(json.RawMessage)) != nil {
			return [][]byte{text}
		}
		end := decoder.InputOffset()
		if len(bytes.TrimSpace(rest[end:])) == 0 {
			return append(values, rest)
		}
		values, rest = append(values, rest[:end]), rest[end:]
	}
}
