package manifest

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Nobody edits rendered text, so its nodes are given the lines of the file that it came from.

// reading returns the reader for one source.
func (r Reader) reading(src Source) Reader {
	r.source, r.Namespace = src, cmp.Or(src.Namespace, r.Namespace)
	if src.Text == nil || src.Lines != nil {
		return r
	}
	// Without the file, every line is 1.
	text, _ := Text(src.Name)
	for _, doc := range documents(piece{text, Position{src.Name, 1}}) {
		_ = eachDocument(doc.text, func(root *yaml.Node) {
			if measure(root, len(doc.text)) == nil {
				eachNode(root, func(n *yaml.Node) { n.Line += doc.Line - 1 })
				r.originals = append(append(r.originals, root), elements(field(root, "items"))...)
			}
		})
	}
	return r
}

func eachNode(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		eachNode(child, visit)
	}
}

// lineOf returns the file's line for a line of the text.
func (src Source) lineOf(line int) int {
	if len(src.Lines) == 0 {
		return line
	}
	return src.Lines[min(line, len(src.Lines))-1]
}

// relocate moves a measured document, which starts at the given line of the rendered text.
func (r Reader) relocate(root *yaml.Node, first int) {
	if r.source.Lines != nil {
		eachNode(root, func(n *yaml.Node) { n.Line = r.source.lineOf(first + n.Line - 1) })
	} else {
		align(root, originalOf(root, r.originals), 1)
	}
}

// originalOf returns the object of the same kind that has most of the name, which may have gained a prefix and a suffix.
func originalOf(rendered *yaml.Node, originals []*yaml.Node) *yaml.Node {
	var best *yaml.Node
	longest, kind, name := -1, textField(rendered, "kind"), textField(field(rendered, "metadata"), "name")
	for _, candidate := range originals {
		if textField(candidate, "kind") != kind {
			continue
		}
		shared := textField(field(candidate, "metadata"), "name")
		if !strings.Contains(name, shared) {
			shared = ""
		}
		if len(shared) > longest {
			best, longest = candidate, len(shared)
		}
	}
	return best
}

// align gives a node the line of its original. One that a patch has added has none, and gets the line of what holds it.
func align(n, original *yaml.Node, line int) {
	if original != nil {
		line = original.Line
	}
	n.Line, original = line, resolve(original)
	for i, item := range elements(n) {
		align(item, itemLike(item, i, elements(original)), line)
	}
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		var value *yaml.Node
		key := n.Content[i]
		key.Line = line
		for k, v := range pairs(original) {
			if k.Value == key.Value {
				key.Line, value = k.Line, v
			}
		}
		align(n.Content[i+1], value, key.Line)
	}
}

// itemLike finds a list's item by the key that patches merge on, because they change its place.
func itemLike(item *yaml.Node, index int, originals []*yaml.Node) *yaml.Node {
	for _, key := range []string{"mountPath", "name"} {
		for _, original := range originals {
			if id := textField(item, key); id != "" && id == textField(original, key) {
				return original
			}
		}
	}
	if index < len(originals) && field(item, "name") == nil {
		return originals[index]
	}
	return nil
}
