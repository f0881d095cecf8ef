package manifest

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Field is a part of a custom resource, for which there is no Go type: a scalar, a list or a mapping.
// A nil Field is one that is absent or null, and every method accepts it.
type Field struct {
	key, text string
	below     []Field
	line      int32
	isList    bool
}

// ParseFields reads a YAML document that an object holds as text, such as a chart's values.
// It returns nil for text that is not YAML, or is past the limits. The fields have no lines.
func ParseFields(text string) *Field {
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 || measure(&document, len(text)) != nil {
		return nil
	}
	root := (&fieldReader{}).read("", document.Content[0], document.Content[0])
	return &root
}

// fieldReader makes Fields of measured nodes.
type fieldReader struct {
	// firstLine is the line at which the document starts in its file, or 0 if it has none.
	firstLine int
	// anchored holds what was read below each anchor, which its aliases share.
	anchored map[*yaml.Node][]Field
}

func (r *fieldReader) read(key string, at, n *yaml.Node) Field {
	n = resolve(n)
	f := Field{key: key, text: n.Value, isList: n.Kind == yaml.SequenceNode}
	if r.firstLine > 0 {
		f.line = int32(r.firstLine + at.Line - 1)
	}
	if truth, ok := boolean(n.Value); ok && n.Style == 0 {
		f.text = strconv.FormatBool(truth)
	}
	if shared, ok := r.anchored[n]; ok {
		f.below = shared
		return f
	}
	for _, item := range elements(n) {
		if !isNull(resolve(item)) {
			f.below = append(f.below, r.read("", item, item))
		}
	}
	for name, value := range pairs(n) {
		if !isNull(resolve(value)) && name.Value != "managedFields" && (key != "" || name.Value != "status") {
			f.below = append(f.below, r.read(name.Value, name, value))
		}
	}
	if n.Anchor != "" {
		if r.anchored == nil {
			r.anchored = map[*yaml.Node][]Field{}
		}
		r.anchored[n] = f.below
	}
	return f
}

// Key is the field's name in its mapping.
func (f *Field) Key() string {
	if f == nil {
		return ""
	}
	return f.key
}

// IsList reports whether the field is a list.
func (f *Field) IsList() bool { return f != nil && f.isList }

// Items returns a list's items or a mapping's fields.
func (f *Field) Items() []*Field {
	if f == nil {
		return nil
	}
	items := make([]*Field, len(f.below))
	for i := range f.below {
		items[i] = &f.below[i]
	}
	return items
}

// All returns the fields at a path such as spec.nodeSets.name. A list on the way, or at the end,
// stands for each of its items. A key may itself have dots, as a label's does.
func (f *Field) All(path string) []*Field {
	return slices.DeleteFunc(f.find(path), (*Field).IsList)
}

// HasEmptyList reports whether there is one at a path.
func (f *Field) HasEmptyList(path string) bool {
	return slices.ContainsFunc(f.find(path), (*Field).IsList)
}

// find is All with the empty lists at the path's end.
func (f *Field) find(path string) []*Field {
	switch {
	case f == nil:
		return nil
	case f.isList && (path != "" || len(f.below) > 0):
		var all []*Field
		for i := range f.below {
			all = append(all, f.below[i].find(path)...)
		}
		return all
	case path == "":
		return []*Field{f}
	}
	// Of a repeated key, the last counts.
	for i := len(f.below) - 1; i >= 0; i-- {
		if rest, ok := strings.CutPrefix(path, f.below[i].key); ok && (rest == "" || rest[0] == '.') {
			return f.below[i].find(strings.TrimPrefix(rest, "."))
		}
	}
	return nil
}

// Get returns the first of All, or nil.
func (f *Field) Get(path string) *Field {
	if all := f.All(path); len(all) > 0 {
		return all[0]
	}
	return nil
}

// Text returns the scalar at a path, or "". Each of YAML's words for a truth is "true" or "false".
func (f *Field) Text(path string) string {
	if found := f.Get(path); found != nil {
		return found.text
	}
	return ""
}

// Texts returns the scalars at a path.
func (f *Field) Texts(path string) []string {
	var texts []string
	for _, found := range f.All(path) {
		texts = append(texts, found.text)
	}
	return texts
}

// Rewritten returns a copy in which each scalar has passed through rewrite.
func (f *Field) Rewritten(rewrite func(string) string) *Field {
	if f == nil {
		return nil
	}
	copied := *f
	copied.text, copied.below = rewrite(f.text), make([]Field, len(f.below))
	for i := range f.below {
		copied.below[i] = *f.below[i].Rewritten(rewrite)
	}
	return &copied
}

// ParseSize reads a quantity such as 10Gi. It is zero for other text.
func ParseSize(text string) resource.Quantity {
	var size resource.Quantity
	n := &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
	if new(decoder).decode(n, reflect.ValueOf(&size).Elem(), "size") != nil {
		return resource.Quantity{}
	}
	return size
}
