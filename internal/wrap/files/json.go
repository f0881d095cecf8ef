package files

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// readJSON gives the same tree as readYAML. The YAML parser would refuse some escapes that JSON allows.
func readJSON(text []byte) (*yaml.Node, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	root, err := nextValue(decoder)
	if err != nil {
		return nil, fmt.Errorf("read it: %w", err)
	}
	return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}, nil
}

func nextValue(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if _, opens := token.(json.Delim); err != nil || !opens {
		return nodeOf(token), err
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if token == json.Delim('{') {
		node.Kind = yaml.MappingNode
	}
	for decoder.More() {
		child, err := nextValue(decoder)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = decoder.Token()
	return node, err
}

var firstIndent = regexp.MustCompile(`\n([ \t]*)"`)

// writeJSON indents as the original does, and keeps the space around it.
func writeJSON(document *yaml.Node, original []byte) ([]byte, error) {
	var compact, indented bytes.Buffer
	appendValue(&compact, document.Content[0])
	value, old := compact.Bytes(), bytes.TrimSpace(original)
	if indent := firstIndent.FindSubmatch(old); indent != nil {
		if err := json.Indent(&indented, value, "", string(indent[1])); err != nil {
			return nil, fmt.Errorf("write it: %w", err)
		}
		value = indented.Bytes()
	}
	return bytes.Replace(original, old, value, 1), nil
}

func appendValue(out *bytes.Buffer, node *yaml.Node) {
	switch {
	case node.Kind == yaml.MappingNode || node.Kind == yaml.SequenceNode:
		brackets, separators := "[]", ",,"
		if node.Kind == yaml.MappingNode {
			brackets, separators = "{}", ",:"
		}
		out.WriteByte(brackets[0])
		for i, child := range node.Content {
			if i > 0 {
				out.WriteByte(separators[i%2])
			}
			appendValue(out, child)
		}
		out.WriteByte(brackets[1])
	case node.Tag == "!!str":
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(node.Value) // A string always encodes.
		out.Truncate(out.Len() - len("\n"))
	default:
		out.WriteString(node.Value)
	}
}
