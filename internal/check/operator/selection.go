package operator

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Ordinal stands for a replica's number in the name of a claim.
const Ordinal = "{n}"

// mostScopes limits the parts of one resource that an entry applies to.
const mostScopes = 1000

// Selection says to which parts of a resource an entry applies.
type Selection struct {
	// Each has nested loops, as "set in spec.nodeSets". A mapping is a list of one, and an absent field of none.
	Each []string
	// All of When must hold, and none of Unless.
	When, Unless []condition
}

// condition is PATH, which holds if the field is there, or PATH=A|B, which holds if it has one of the values.
type condition string

// template is text in which {PATH} stands for a field's value. {A|B|=text} is the first of them that is there, or else the text.
type template string

var placeholder = regexp.MustCompile(`\{[^{}]+\}`)

func (t template) paths() []string {
	var paths []string
	for _, found := range placeholder.FindAllString(string(t), -1) {
		for choice := range strings.SplitSeq(found[1:len(found)-1], "|") {
			if found != Ordinal && !strings.HasPrefix(choice, "=") {
				paths = append(paths, choice)
			}
		}
	}
	return paths
}

func pathsOf(conditions []condition) []string {
	var paths []string
	for _, c := range conditions {
		path, values, _ := strings.Cut(string(c), "=")
		paths = append(append(paths, path), template(values).paths()...)
	}
	return paths
}

// validate checks that each path, its own and these, starts from something.
func (s *Selection) validate(paths []string) error {
	roots := []string{"spec", "metadata"}
	check := func(paths ...string) error {
		for _, path := range paths {
			if root, _, _ := strings.Cut(path, "."); !slices.Contains(roots, root) {
				return fmt.Errorf("the path %q does not start with one of %s", path, strings.Join(roots, ", "))
			}
		}
		return nil
	}
	for _, loop := range s.Each {
		name, path, ok := strings.Cut(loop, " in ")
		if !ok {
			return fmt.Errorf("each has %q; want NAME in PATH", loop)
		} else if err := check(path); err != nil {
			return err
		}
		roots = append(roots, name)
	}
	return check(slices.Concat(paths, pathsOf(s.When), pathsOf(s.Unless))...)
}

// scope is what paths may start from, with the innermost loop's item last.
type scope []binding

type binding struct {
	name  string
	field *manifest.Field
}

func (s *Selection) scopes(o *manifest.Object) []scope {
	if o.Fields == nil {
		return nil
	}
	scopes := []scope{{{"metadata", o.Fields.Get("metadata")}, {"spec", o.Fields.Get("spec")}}}
	for _, loop := range s.Each {
		name, path, _ := strings.Cut(loop, " in ")
		var inner []scope
		for _, outer := range scopes {
			found := outer.find(path)
			for _, item := range found[:min(len(found), mostScopes-len(inner))] {
				inner = append(inner, append(slices.Clip(outer), binding{name, item}))
			}
		}
		scopes = inner
	}
	return slices.DeleteFunc(scopes, func(in scope) bool {
		return in.anyHolds(s.Unless) || slices.ContainsFunc(s.When, func(c condition) bool { return !in.holds(c) })
	})
}

func (s scope) innermost() *manifest.Field { return s[len(s)-1].field }

// start returns what a path starts from, and the rest of the path.
func (s scope) start(path string) (*manifest.Field, string) {
	root, rest, _ := strings.Cut(path, ".")
	for _, b := range slices.Backward(s) {
		if b.name == root {
			return b.field, rest
		}
	}
	return nil, ""
}

func (s scope) find(path string) []*manifest.Field {
	from, rest := s.start(path)
	return from.All(rest)
}

func (s scope) holds(c condition) bool {
	path, values, compares := strings.Cut(string(c), "=")
	wanted := strings.Split(s.expand(template(values)), "|")
	if from, rest := s.start(path); slices.Contains(wanted, "[]") && from.HasEmptyList(rest) {
		return true
	}
	return slices.ContainsFunc(s.find(path), func(f *manifest.Field) bool { return !compares || slices.Contains(wanted, f.Text("")) })
}

func (s scope) anyHolds(conditions []condition) bool { return slices.ContainsFunc(conditions, s.holds) }

func (s scope) expand(t template) string {
	return placeholder.ReplaceAllStringFunc(string(t), func(found string) string {
		if found == Ordinal {
			return found
		}
		for choice := range strings.SplitSeq(found[1:len(found)-1], "|") {
			if text, literal := strings.CutPrefix(choice, "="); literal {
				return text
			} else if fields := s.find(choice); len(fields) > 0 && fields[0].Text("") != "" {
				return fields[0].Text("")
			}
		}
		return ""
	})
}
