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
		// Of a repeated key, the last counts.
		i := -1
		for j := 0; j < len(o); j += 1 + int(o[j].size) {
			if o[j].key == key {
				i = j
			}
		}
		if i < 0 {
			break
		}
		line, o = int(o[i].line), o[i+1:i+1+int(o[i].size)]
	}
	return line
}

// Repeat is a key that one mapping has twice, so that the first value is lost.
type Repeat struct {
	Key         string
	First, Last Position
}

// Repeats lists the object's lists of mounts, volumes and claim templates that a later one of the same key replaces.
func (o *Object) Repeats() []Repeat {
	var repeats []Repeat
	for i, entry := range o.outline {
		if entry.size == 0 || entry.key != "volumeMounts" && entry.key != "volumeDevices" && entry.key != "volumes" && entry.key != "volumeClaimTemplates" {
			continue
		}
		// The entry's mapping ends where the nearest entry above it does.
		end := len(o.outline)
		for above, other := range o.outline[:i] {
			if last := above + int(other.size); last >= i {
				end = last + 1
			}
		}
		if line := o.outline[i+1+int(entry.size) : end].line([]string{entry.key}); line != 0 {
			repeats = append(repeats, Repeat{entry.key, Position{o.Position.File, int(entry.line)}, Position{o.Position.File, line}})
		}
	}
	return repeats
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
