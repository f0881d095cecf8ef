package manifest

import "bytes"

// piece is a stretch of a file that can be parsed alone.
type piece struct {
	text []byte
	// Position is that of its first line.
	Position
}

func (p piece) at(offset int) Position {
	return Position{File: p.File, Line: p.Line + bytes.Count(p.text[:offset], newline)}
}

var newline = []byte("\n")

// plainLines ends each line with a line feed, and drops the byte-order marks that cat leaves between the files that it joins.
func plainLines(text []byte) []byte {
	if mark := []byte("\n\ufeff"); bytes.Contains(text, mark) {
		text = bytes.ReplaceAll(text, mark, newline)
	}
	if !bytes.Contains(text, newline) {
		text = bytes.ReplaceAll(text, []byte("\r"), newline)
	}
	return text
}

// documents cuts a file at each "---", as kubectl does, so that one broken document hides no other.
// It leaves out those that have only comments.
func documents(file piece) []piece {
	var found []piece
	start, offset, filled := 0, 0, false
	first, number := file.Position, file.Line
	cut := func(next int) {
		if filled {
			found = append(found, piece{file.text[start:offset], first})
		}
		start, first.Line, filled = next, number, false
	}
	for line := range bytes.Lines(file.text) {
		rest := line
		if isMarker(line, "---") || isMarker(line, "...") {
			cut(offset + len("---"))
			rest = line[len("---"):]
		}
		if directive := !filled && bytes.HasPrefix(line, []byte("%YAML")); directive {
			cut(offset + len(bytes.TrimRight(line, "\r\n")))
		} else if !filled {
			filled = !isBlank(rest)
		}
		offset += len(line)
		number++
	}
	cut(offset)
	return found
}

// CountDocuments counts the YAML documents in a text.
func CountDocuments(text []byte) int { return len(documents(piece{text: text})) }

func isMarker(line []byte, marker string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(marker))
	return ok && (len(rest) == 0 || isSpace(rest[0]))
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func isBlank(line []byte) bool {
	line = bytes.TrimLeft(line, " \t\r\n")
	return len(line) == 0 || line[0] == '#'
}

// splitYAMLList cuts a document with a block sequence under a top-level "items" into the rest and the
// items, each as a sequence of one. It goes by indentation alone, so a piece may fail to parse.
func splitYAMLList(doc piece) (head []byte, items []piece) {
	inItems, indent := false, -1
	offset, start, number := 0, 0, doc.Line
	for line := range bytes.Lines(doc.text) {
		body := bytes.TrimLeft(line, " ")
		depth := len(line) - len(body)
		switch {
		case !inItems:
			head = append(head, line...)
			inItems = items == nil && isMarker(line, "items:") && isBlank(line[len("items:"):])
		case isMarker(body, "-") && (indent < 0 || depth == indent):
			indent, start = depth, offset
			items = append(items, piece{line, Position{doc.File, number}})
		case depth == 0 && !isBlank(line):
			head, inItems = append(head, line...), false
		case items != nil:
			items[len(items)-1].text = doc.text[start : offset+len(line)]
		case !isBlank(line):
			return nil, nil
		}
		if len(head) > MaxDocumentBytes {
			return nil, nil
		}
		offset += len(line)
		number++
	}
	return head, items
}
