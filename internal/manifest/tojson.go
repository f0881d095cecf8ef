package manifest

import (
	"bytes"
	"encoding/json"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// appendJSON writes a measured node as kubectl would send it.
func appendJSON(out []byte, n *yaml.Node) []byte {
	switch n = resolve(n); n.Kind {
	case yaml.MappingNode:
		out = append(out, '{')
		last := map[string]*yaml.Node{}
		for key, value := range pairs(n) {
			last[key.Value] = value
		}
		for key := range pairs(n) {
			if value := last[key.Value]; value != nil {
				out = append(appendJSON(append(appendString(out, key.Value), ':'), value), ',')
				delete(last, key.Value)
			}
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case yaml.SequenceNode:
		out = append(out, '[')
		for _, item := range n.Content {
			out = append(appendJSON(out, item), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	default:
		return appendScalar(out, n)
	}
}

func appendScalar(out []byte, n *yaml.Node) []byte {
	if truth, ok := boolean(n.Value); ok && (n.Style == 0 || n.Tag == "!!bool") {
		return strconv.AppendBool(out, truth)
	}
	switch n.ShortTag() {
	case "!!null":
		return append(out, "null"...)
	case "!!int", "!!float":
		if number, err := strconv.ParseInt(n.Value, 0, 64); err == nil {
			return strconv.AppendInt(out, number, 10)
		}
		if number, err := strconv.ParseFloat(n.Value, 64); err == nil {
			if json.Valid([]byte(n.Value)) {
				return append(out, n.Value...)
			} else if text, err := json.Marshal(number); err == nil {
				return append(out, text...)
			}
		}
	}
	return appendString(out, n.Value)
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // A string always has a JSON form.
	return append(out, quoted...)
}
