package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// flaw is what is wrong at a node, whose line counts from the start of its piece.
type flaw struct {
	node    *yaml.Node
	message string
	// template marks text that is meant for a template engine.
	template bool
	// variable marks a ${VARIABLE} that has no value.
	variable bool
}

const unrendered = "this is a template, not a manifest; give the folder of its chart, or render it first"

var tooDeep = fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth)

// extent is the size and height of a node with its aliases expanded.
type extent struct{ bytes, height int }

// measurer holds a document to the limits without expanding it. Only a measured document may be walked.
type measurer struct {
	budget  int
	anchors map[*yaml.Node]extent
}

func measure(root *yaml.Node, textBytes int) *flaw {
	m := measurer{budget: min(MaxExpansion*textBytes, MaxExpandedBytes), anchors: map[*yaml.Node]extent{}}
	_, f := m.node(root, 0)
	return f
}

// WithinLimits refuses text whose aliases would expand it past the limits, before another parser gets it. The text need not be YAML.
func WithinLimits(text []byte) error {
	var past error
	if bytes.Contains(text, []byte("&")) {
		_ = eachDocument(text, func(root *yaml.Node) {
			if f := measure(root, len(text)); f != nil && strings.Contains(f.message, "alias") {
				past = errors.New(f.message)
			}
		})
	}
	return past
}

func (m *measurer) node(n *yaml.Node, depth int) (extent, *flaw) {
	size := extent{bytes: 1 + len(n.Value)}
	if n.Kind == yaml.AliasNode {
		// An anchor comes before its aliases, so one that is not yet measured encloses this.
		var measured bool
		if size, measured = m.anchors[n.Alias]; !measured {
			return size, &flaw{node: n, message: "the alias *" + n.Value + " contains itself"}
		}
	}
	if depth+size.height > MaxDepth {
		return size, &flaw{node: n, message: tooDeep}
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && resolve(child).Kind != yaml.ScalarNode {
			// To YAML, {{ .Values.x }} is a mapping whose key is a mapping.
			if child.Kind == yaml.MappingNode && n.Style&child.Style&yaml.FlowStyle != 0 {
				return size, &flaw{node: child, message: unrendered, template: true}
			}
			return size, &flaw{node: child, message: "a key must be text"}
		}
		below, f := m.node(child, depth+1)
		if f != nil {
			return size, f
		}
		size = extent{size.bytes + below.bytes, max(size.height, below.height+1)}
		if size.bytes > m.budget {
			return size, &flaw{node: child, message: fmt.Sprintf(
				"aliases expand the document past the limit of %d times its size, or %d MiB", MaxExpansion, MaxExpandedBytes>>20)}
		}
	}
	if n.Anchor != "" {
		m.anchors[n] = size
	}
	return size, nil
}

func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && len(n.Value) <= len("null") && n.ShortTag() == "!!null"
}

// pairs yields a mapping's keys and values, and nothing for another node.
// A later pair overrides an earlier one, so those of a merge key come first.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) { eachPair(n, yield) }
}

func eachPair(n *yaml.Node, yield func(key, value *yaml.Node) bool) bool {
	if n = resolve(n); n == nil || n.Kind != yaml.MappingNode {
		return true
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		if n.Content[i].Tag != "!!merge" {
			continue
		}
		merged := n.Content[i+1 : i+2]
		if list := resolve(merged[0]); list.Kind == yaml.SequenceNode {
			merged = list.Content
		}
		for _, mapping := range slices.Backward(merged) {
			if !eachPair(mapping, yield) {
				return false
			}
		}
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		if n.Content[i].Tag != "!!merge" && !yield(resolve(n.Content[i]), n.Content[i+1]) {
			return false
		}
	}
	return true
}

// field returns a mapping's value for a key, or nil.
func field(n *yaml.Node, name string) *yaml.Node {
	var found *yaml.Node
	for key, value := range pairs(n) {
		if key.Value == name {
			found = value
		}
	}
	return resolve(found)
}

// textField returns a mapping's scalar for a key, or "".
func textField(n *yaml.Node, name string) string {
	if value := field(n, name); !isNull(value) {
		return value.Value
	}
	return ""
}

// elements returns a sequence's items, and nothing for another node.
func elements(n *yaml.Node) []*yaml.Node {
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// boolean reads the words of YAML 1.1, which is the version that kubectl speaks.
func boolean(word string) (truth, ok bool) {
	switch word {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}
