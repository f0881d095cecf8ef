package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// content is what a stretch of the input holds.
type content struct {
	objects  []*Object
	problems []Problem
	patches  []patch
	// patchable holds those of the objects that a patch may apply to.
	patchable []*Object
	// foreign holds the documents that are sound, and are not Kubernetes objects.
	foreign []Position
	// operations holds the field names in JSON patches, by their file.
	operations map[string][]string
	// template is the first sign that the text is meant for a template engine.
	template *Problem
	// variable is the first field that waits for a variable's value. Its object is kept.
	variable *Problem
	gaps     []Gap
	// unparsed is true if some of the text is not YAML.
	unparsed bool
}

func failed(at Position, message string) content {
	return content{problems: []Problem{{at, message}}}
}

func (c *content) add(more content) {
	c.objects, c.problems = append(c.objects, more.objects...), append(c.problems, more.problems...)
	c.patches, c.foreign = append(c.patches, more.patches...), append(c.foreign, more.foreign...)
	c.template, c.unparsed = cmp.Or(c.template, more.template), c.unparsed || more.unparsed
	c.variable, c.gaps, c.patchable = cmp.Or(c.variable, more.variable), append(c.gaps, more.gaps...), append(c.patchable, more.patchable...)
	for file, names := range more.operations {
		if c.operations == nil {
			c.operations = map[string][]string{}
		}
		c.operations[file] = append(c.operations[file], names...)
	}
}

func join(parts []content) content {
	var all content
	for _, part := range parts {
		all.add(part)
	}
	return all
}

// joinParsed parses pieces some at a time, and gives up on a file that is mostly not manifests.
func joinParsed(pieces []piece, parse func(piece) content) content {
	const batch, mostProblems = 512, 100
	var all content
	for len(pieces) > 0 && all.template == nil {
		if len(all.problems) > mostProblems {
			all.problems = append(all.problems[:mostProblems], Problem{all.problems[mostProblems].Position, "too many problems; the rest of the file may not have been read"})
			break
		}
		n := min(batch, len(pieces))
		all.add(join(inParallel(pieces[:n], parse)))
		pieces = pieces[n:]
	}
	return all
}

// parser reads the objects of one piece.
type parser struct {
	Reader
	piece
	content
}

func (r Reader) parseDocument(doc piece) content {
	values, notJSON := jsonValues(doc)
	if values != nil {
		return joinParsed(values, func(value piece) content { return r.parseWhole(value, splitJSONList, Reader.parseJSON) })
	}
	parsed := r.parseWhole(doc, splitYAMLList, Reader.parseYAML)
	if notJSON != nil && parsed.unparsed && parsed.template == nil {
		return content{problems: []Problem{*notJSON}}
	}
	return parsed
}

// parseWhole parses a long list item by item, because a parsed document takes thirty times the memory of its text.
func (r Reader) parseWhole(doc piece, split func(piece) ([]byte, []piece), parse func(Reader, piece, typeName) content) content {
	const long = 64 << 10
	if len(doc.text) > long {
		head, items := split(doc)
		if of, isList := listHead(head); isList && items != nil {
			list := joinParsed(items, func(item piece) content { return parse(r, item, of) })
			// An item does not parse alone if it has an alias to another.
			if !list.unparsed || len(doc.text) > MaxDocumentBytes {
				return list
			}
		}
	}
	return parse(r, doc, typeName{})
}

func listHead(head []byte) (items typeName, isList bool) {
	var doc yaml.Node
	if len(head) > MaxDocumentBytes || yaml.Unmarshal(head, &doc) != nil || len(doc.Content) == 0 || measure(doc.Content[0], len(head)) != nil {
		return typeName{}, false
	}
	return typeOf(doc.Content[0], typeName{}).items()
}

func tooLong(p piece) content {
	c := failed(p.Position, fmt.Sprintf("the document is larger than the limit of %d MiB", MaxDocumentBytes>>20))
	c.unparsed = true
	return c
}

func (r Reader) parseJSON(text piece, implied typeName) content {
	if len(text.text) > MaxDocumentBytes {
		return tooLong(text)
	}
	p := parser{Reader: r, piece: text}
	p.root(readJSON(text).node(), implied)
	return p.content
}

func (r Reader) parseYAML(text piece, implied typeName) content {
	if len(text.text) > MaxDocumentBytes {
		return tooLong(text)
	}
	p := parser{Reader: r, piece: text}
	if err := eachDocument(text.text, func(root *yaml.Node) { p.root(root, implied) }); err != nil {
		c := syntaxProblem(text, err)
		c.problems[0].Line = r.source.lineOf(c.problems[0].Line)
		return c
	}
	if bytes.Contains(text.text, []byte("#@")) {
		if at := yttDirective.FindIndex(text.text); at != nil {
			p.template = &Problem{text.at(at[0]), "this is a ytt template, not a manifest; render it first"}
		}
	}
	return p.content
}

func (p *parser) root(n *yaml.Node, implied typeName) {
	if f := measure(n, len(p.text)); f != nil {
		p.report(f)
		return
	}
	if p.source.Text != nil {
		first := p.Line
		defer func() { p.Line = first }()
		p.relocate(n, first)
		p.Line = 1
	}
	var open map[string]bool
	if bytes.Contains(p.text, []byte("${")) && !p.KeepJSON {
		open = substitute(n, p.source.Variables)
	}
	switch {
	case implied == typeName{} && isCutOff(n):
		p.report(&flaw{node: n, message: "the export is incomplete: it ends before its kind; export it again"})
	case implied == typeName{} && !p.source.Named && isSettings(n) && !isKustomization(p.File, typeOf(n, implied)):
		p.foreign = append(p.foreign, p.position(n))
	default:
		read := len(p.objects)
		p.node(n, implied)
		for _, o := range p.objects[read:] {
			o.patched = open
		}
	}
}

func (p *parser) position(n *yaml.Node) Position { return Position{p.File, p.Line + n.Line - 1} }

func (p *parser) report(f *flaw) {
	if problem := (Problem{p.position(f.node), f.message}); f.template {
		p.template = cmp.Or(p.template, &problem)
	} else if f.variable {
		p.variable = cmp.Or(p.variable, &problem)
	} else {
		p.problems = append(p.problems, problem)
	}
}

var (
	yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(?s:(.*))`)
	// action is a template's, where YAML would take it for structure: first on a line, or first in a value.
	action = regexp.MustCompile(`(?m)^[ \t]*(- +)?([\w./-]+: +)?(\{\{|\{%|<%|%\{)`)
	// yttDirective is a comment to YAML.
	yttDirective = regexp.MustCompile(`(?m)^(#@ ?(load\(|overlay/)|[ -]*[\w./-]+: #@ (data|values)\.)`)
)

func syntaxProblem(p piece, err error) content {
	at, message := p.Position, err.Error()
	if parts := yamlError.FindStringSubmatch(message); parts != nil {
		line, _ := strconv.Atoi(parts[1]) // It may be absent.
		at.Line, message = at.Line+failingLine(p.text, err, max(line, 1))-1, parts[2]
	}
	c := failed(at, "not valid YAML: "+cmp.Or(pasted(p.text, at.Line-p.Line), explain(message)))
	c.unparsed = true
	for _, sign := range []*regexp.Regexp{action, chartValue} {
		if found := sign.FindIndex(p.text); found != nil && c.template == nil {
			c.template = &Problem{p.at(found[0]), unrendered}
		}
	}
	return c
}

// pasted names what copying from a page has left in text that fails at a line, counted from 0, or returns "".
func pasted(text []byte, failing int) string {
	number := 0
	for line := range bytes.Lines(text) {
		switch {
		case number > failing:
			return ""
		case bytes.HasPrefix(line, []byte("```")):
			return "it is in a Markdown fence; remove the lines with ```"
		case bytes.HasPrefix(line, []byte("//")):
			return "// starts no comment in YAML or JSON"
		case number >= failing-1 && bytes.Contains(line, []byte("\u00a0")):
			return "it has a no-break space here or in the line above; use a plain one"
		}
		number++
	}
	return ""
}

// failingLine finds the line at which text begins to fail with err. The parser itself names
// the start of the enclosing block, or no line, which must do for a text too long to parse again.
func failingLine(text []byte, err error, named int) int {
	const longest = 256 << 10
	if len(text) > longest {
		return named
	}
	var ends []int
	end := 0
	for line := range bytes.Lines(bytes.TrimRight(text, "\r\n")) {
		end += len(line)
		ends = append(ends, end)
	}
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		again := eachDocument(text[:ends[i]], func(*yaml.Node) {})
		return again != nil && again.Error() == err.Error()
	})
}

func eachDocument(text []byte, use func(root *yaml.Node)) error {
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := stream.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		use(doc.Content[0])
	}
}

// explain puts a parser's message in this package's terms.
func explain(message string) string {
	switch {
	case strings.Contains(message, "exceeded max depth"):
		return tooDeep
	case strings.Contains(message, "control characters"):
		return message + " (a binary file, or UTF-16 without a byte-order mark?)"
	case strings.Contains(message, "cannot start any token"):
		return message + " (a tab in the indentation, or a value that needs quotes?)"
	}
	return message
}
