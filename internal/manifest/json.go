package manifest

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// A YAML parser reads most JSON, but slowly, and not surrogate pairs or several values in a row.

// jsonReader adds lines to what a decoder reads.
type jsonReader struct {
	*jsontext.Decoder
	piece
	// counted is the offset up to which lines holds the line feeds.
	counted, lines int
}

func readJSON(p piece) *jsonReader {
	return &jsonReader{piece: p, Decoder: jsontext.NewDecoder(bytes.NewBuffer(p.text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))}
}

// linesBefore must be asked for offsets in their order.
func (j *jsonReader) linesBefore(offset int) int {
	j.lines, j.counted = j.lines+bytes.Count(j.text[j.counted:offset], newline), offset
	return j.lines
}

// value returns the next value as text.
func (j *jsonReader) value() (piece, error) {
	value, err := j.ReadValue()
	end := int(j.InputOffset())
	start := end - len(value)
	return piece{j.text[start:end], Position{j.File, j.Line + j.linesBefore(start)}}, err
}

// node parses the next value of valid text.
func (j *jsonReader) node() *yaml.Node {
	token, _ := j.ReadToken()
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: 1 + j.linesBefore(int(j.InputOffset()))}
	switch token.Kind() {
	case '"':
		n.Style, n.Tag = yaml.DoubleQuotedStyle, "!!str"
		return n
	case '{':
		n.Kind, n.Value = yaml.MappingNode, ""
	case '[':
		n.Kind, n.Value = yaml.SequenceNode, ""
	default:
		return n
	}
	for j.more() {
		n.Content = append(n.Content, j.node())
	}
	_, _ = j.ReadToken()
	return n
}

// more reports whether the object or array that is being read has another member.
func (j *jsonReader) more() bool {
	next := j.PeekKind()
	return next != '}' && next != ']' && next != 0
}

// jsonValues returns the values of a document that is JSON. For one that starts
// as JSON and is not, it returns the problem, which stands unless it is YAML.
func jsonValues(doc piece) ([]piece, *Problem) {
	if text := bytes.TrimSpace(doc.text); len(text) == 0 || text[0] != '{' && text[0] != '[' {
		return nil, nil
	}
	var values []piece
	for j := readJSON(doc); ; {
		value, err := j.value()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, &Problem{doc.at(min(int(syntax.ByteOffset), len(doc.text))), "not valid JSON: " + explain(syntax.Err.Error())}
		} else if errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, &Problem{doc.Position, "not valid JSON: " + err.Error()}
		}
		values = append(values, value)
	}
}

// splitJSONList is splitYAMLList for valid JSON. An array counts as a List.
func splitJSONList(doc piece) (head []byte, items []piece) {
	j := readJSON(doc)
	readItems := func() {
		for j.more() {
			item, _ := j.value()
			items = append(items, item)
		}
	}
	if first, _ := j.ReadToken(); first.Kind() == '[' {
		readItems()
		return []byte(`{"kind": "List"}`), items
	}
	for ; j.more(); _ = j.SkipValue() {
		if key, _ := j.ReadToken(); key.String() == "items" && j.PeekKind() == '[' {
			_, _ = j.ReadToken()
			start := j.InputOffset()
			readItems()
			return slices.Concat(doc.text[:start], doc.text[j.InputOffset():]), items
		}
	}
	return nil, nil
}
