package manifest

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	variable = regexp.MustCompile(`\$\{[A-Za-z_][^}]*\}`)
	// innermost is ${NAME}, or ${NAME:=default} with no variable in its default. Flux leaves one alone that has a second $.
	innermost = regexp.MustCompile(`(\$?)\$\{([A-Za-z_]\w*)(:?[=-]([^{}]*))?\}`)
)

// substitute puts each variable's value or default in its place in a measured document, as Flux does after a build.
// It returns the names of the fields whose values stay unknown.
func substitute(root *yaml.Node, values map[string]string) map[string]bool {
	const optOut = "kustomize.toolkit.fluxcd.io/substitute"
	if meta := field(root, "metadata"); textField(field(meta, "annotations"), optOut) == "disabled" || textField(field(meta, "labels"), optOut) == "disabled" {
		return nil
	}
	s := substitution{values: values}
	s.walk(root, "", "", false)
	return s.open
}

type substitution struct {
	values map[string]string
	open   map[string]bool
}

// walk takes no default in a script, where it is more likely the shell's.
func (s *substitution) walk(n *yaml.Node, parent, key string, inScript bool) {
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode {
			s.walk(child, parent, key, inScript)
		} else if i%2 == 1 {
			name := n.Content[i-1].Value
			s.walk(child, key, name, inScript || name == "command" || name == "args" || name == "data" && n.Kind == yaml.MappingNode && key == "")
		}
	}
	if n.Kind != yaml.ScalarNode || !strings.Contains(n.Value, "${") {
		return
	}
	// A second pass reaches a default that held a variable.
	for range 2 {
		n.Value = innermost.ReplaceAllStringFunc(n.Value, func(found string) string {
			parts := innermost.FindStringSubmatch(found)
			switch value, given := s.values[parts[2]]; {
			case parts[1] != "":
			case given && (value != "" || parts[3] == ""):
				return value
			case parts[3] != "" && !inScript:
				return parts[4]
			}
			return found
		})
	}
	if n.Style == 0 {
		// It may now be a number, or null.
		n.Tag = ""
	}
	if inScript || !variable.MatchString(n.Value) || key == "name" || key == "value" {
		return
	}
	if s.open == nil {
		s.open = map[string]bool{}
	}
	s.open[key] = true
	if parent == "strategy" || parent == "volumeMounts" && key == "mountPath" || parent == "persistentVolumeClaimRetentionPolicy" {
		s.open[parent] = true
	}
}
