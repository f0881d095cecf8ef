package manifest

import (
	"strconv"

	"go.yaml.in/yaml/v3"
)

// outline is the lines of an object's fields, in the order of a walk from the top.
// It is far smaller than the parsed document.
type outline []outlineEntry

type outlineEntry struct {
	key  string
	line int32
	// size counts the entries below this one.
	size int32
}

func (o outline) line(path []string) int {
	line := 0
	for _, key := range path {
		i := 0
		for i < len(o) && o[i].key != key {
			i += 1 + int(o[i].size)
		}
		if i >= len(o) {
			break
		}
		line, o = int(o[i].line), o[i+1:i+1+int(o[i].size)]
	}
	return line
}

// appendOutline records the lines below n, whose piece starts at the given line. It
// follows no alias, so that each line is one of the object's own.
func appendOutline(o outline, n *yaml.Node, first int) outline {
	add := func(key string, line int, below *yaml.Node) {
		i := len(o)
		o = append(o, outlineEntry{key: key, line: int32(first + line - 1)})
		if below != nil {
			o = appendOutline(o, below, first)
		}
		o[i].size = int32(len(o) - i - 1)
	}
	for i, item := range elements(n) {
		add(strconv.Itoa(i), item.Line, item)
	}
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		switch key := n.Content[i]; key.Value {
		case "spec", "jobTemplate", "template", "containers", "initContainers", "volumeMounts", "volumeDevices", "volumes",
			"volumeClaimTemplates", "persistentVolumeClaim", "persistentVolumeClaimRetentionPolicy", "securityContext", "claimRef", "csi":
			add(key.Value, key.Line, n.Content[i+1])
		default:
			add(key.Value, key.Line, nil)
		}
	}
	return o
}
