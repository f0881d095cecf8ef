package files

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/internal/wrap"
)

// applyToText edits one document, and writes it in the form and with the line ends that it came in.
func applyToText(text []byte, edits []wrap.Edit) ([]byte, error) {
	plain := bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	read, write := readYAML, writeYAML
	if json.Valid(plain) {
		read, write = readJSON, writeJSON
	}
	document, err := read(plain)
	if err != nil {
		return nil, err
	}
	for _, edit := range edits {
		if err := apply(document.Content[0], edit); err != nil {
			return nil, fmt.Errorf("change %s: %w", strings.Join(edit.Path, "."), err)
		}
	}
	edited, err := write(document, plain)
	if len(plain) < len(text) {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	return edited, err
}

func readYAML(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, fmt.Errorf("read it: %w", err)
	}
	return unshared(&document), nil
}

// unshared copies a tree with its aliases and merges spelled out, so that an edit changes only one place.
// The document has been converted to JSON before, which refuses cycles and aliases that multiply.
func unshared(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return unshared(node.Alias)
	}
	own := *node
	own.Anchor, own.Content = "", nil
	if own.Style == yaml.FoldedStyle {
		// The library writes some folded texts with more line breaks than they had.
		own.Style = yaml.LiteralStyle
	}
	if node.Kind != yaml.MappingNode {
		for _, child := range node.Content {
			own.Content = append(own.Content, unshared(child))
		}
		return &own
	}
	// As for kubectl, the last value of a key counts, whether or not a merge brought it.
	set := func(key, value *yaml.Node) {
		if i := indexOfKey(&own, key.Value); i >= 0 {
			own.Content[i+1] = value
		} else {
			own.Content = append(own.Content, key, value)
		}
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := unshared(pair[0]), unshared(pair[1])
		if key.Tag != "!!merge" {
			set(key, value)
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range slices.Backward(sources) {
			for i := 0; i+1 < len(source.Content); i += 2 {
				set(source.Content[i], source.Content[i+1])
			}
		}
	}
	return &own
}

func writeYAML(document *yaml.Node, original []byte) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	indent, compact := layoutOf(document.Content[0])
	encoder.SetIndent(min(max(indent, 2), 8))
	if compact {
		encoder.CompactSeqIndent()
	}
	if err := cmp.Or(encoder.Encode(document), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write it: %w", err)
	}
	if bytes.HasSuffix(original, []byte("\n\n")) && !bytes.HasSuffix(out.Bytes(), []byte("\n\n")) {
		out.WriteByte('\n')
	}
	return out.Bytes(), nil
}

// layoutOf finds by how much a document indents, and whether its lists begin right under their keys.
func layoutOf(node *yaml.Node) (indent int, compact bool) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 1 && child.Line > node.Content[i-1].Line && child.Style&yaml.FlowStyle == 0 {
			by := child.Column - node.Content[i-1].Column
			if child.Kind == yaml.MappingNode {
				indent = cmp.Or(indent, by)
			}
			compact = compact || (child.Kind == yaml.SequenceNode && by == 0)
		}
		deeper, compactBelow := layoutOf(child)
		indent, compact = cmp.Or(indent, deeper), compact || compactBelow
	}
	return indent, compact
}

func indexOfKey(mapping *yaml.Node, key string) int {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func apply(node *yaml.Node, edit wrap.Edit) error {
	step, last := edit.Path[0], len(edit.Path) == 1
	edit.Path = edit.Path[1:]
	if node.Kind == yaml.SequenceNode {
		i, err := strconv.Atoi(step)
		switch {
		case err != nil || i > len(node.Content) || (i == len(node.Content) && (!last || edit.Op != wrap.Add)):
			return fmt.Errorf("the list has no item %s", step)
		case !last:
			return apply(node.Content[i], edit)
		case edit.Op == wrap.Add:
			node.Content = slices.Insert(node.Content, i, nodeOf(edit.Value))
		case edit.Op == wrap.Remove:
			node.Content = slices.Delete(node.Content, i, i+1)
		default:
			replace(node.Content[i], nodeOf(edit.Value))
		}
		return nil
	}
	// Kubernetes' types have an empty object where a manifest has null, or nothing.
	if node.Kind != yaml.MappingNode {
		*node = yaml.Node{Kind: yaml.MappingNode}
	}
	i := indexOfKey(node, step)
	if last && edit.Op == wrap.Remove {
		if i >= 0 {
			node.Content = slices.Delete(node.Content, i, i+2)
		}
		return nil
	}
	if i < 0 {
		i, node.Content = len(node.Content), append(node.Content, nodeOf(step), &yaml.Node{})
	}
	if !last {
		return apply(node.Content[i+1], edit)
	}
	replace(node.Content[i+1], nodeOf(edit.Value))
	return nil
}

// replace keeps the comment and the quotes of a single value.
func replace(old, with *yaml.Node) {
	if old.Kind == yaml.ScalarNode && with.Kind == yaml.ScalarNode {
		with.HeadComment, with.LineComment, with.FootComment = old.HeadComment, old.LineComment, old.FootComment
		if old.Tag == with.Tag && old.Style != 0 {
			with.Style = old.Style
		}
	}
	*old = *with
}

// nodeOf converts a value that was read from JSON.
func nodeOf(value any) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch value := value.(type) {
	case map[string]any:
		node.Kind = yaml.MappingNode
		keys := slices.Sorted(maps.Keys(value))
		if i := slices.Index(keys, "name"); i > 0 {
			keys = slices.Insert(slices.Delete(keys, i, i+1), 0, "name")
		}
		for _, key := range keys {
			node.Content = append(node.Content, nodeOf(key), nodeOf(value[key]))
		}
	case []any:
		node.Kind = yaml.SequenceNode
		for _, item := range value {
			node.Content = append(node.Content, nodeOf(item))
		}
	case string:
		node.Tag, node.Value = "!!str", value
		// kubectl reads YAML 1.1, in which these are no strings.
		if slices.Contains([]string{"y", "n", "yes", "no", "on", "off"}, strings.ToLower(value)) {
			node.Style = yaml.DoubleQuotedStyle
		}
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(value)
	}
	return node
}
