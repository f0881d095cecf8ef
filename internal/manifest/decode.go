package manifest

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// decoder fills an API type from a measured node. A detour through JSON would lose the line
// of a mistake, and refuse a whole object for one that has no bearing on storage, such as
// a port in quotes. So any scalar does for a string, and a quoted number for a number.
type decoder struct {
	// placeholder is the first field that waits for a variable's value. The object is still of use.
	placeholder *flaw
}

var (
	// chartValue tells a chart's template from the templates that an application's own settings may hold.
	chartValue = regexp.MustCompile(`\{\{[^}]*(\.Values|\.Release|\.Chart)\.`)
	// Kubernetes would work out every digit of such a quantity.
	hugeExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)
)

func (d *decoder) decode(n *yaml.Node, into reflect.Value, name string) *flaw {
	if n = resolve(n); isNull(n) {
		into.SetZero()
		return nil
	}
	if strings.Contains(n.Value, "${") && !takesAnyText(into.Type()) && d.waits(n) {
		into.SetZero()
		return nil
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(n, into.Elem(), name)
	case reflect.Struct:
		return d.object(n, into, name)
	case reflect.Map:
		return d.mapping(n, into, name)
	case reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			return mismatch(n, name, "a list")
		}
		into.Set(reflect.MakeSlice(into.Type(), 0, 0))
		into.Grow(len(n.Content))
		for _, item := range n.Content {
			if isNull(resolve(item)) && into.Type().Elem().Kind() == reflect.Struct {
				continue
			}
			into.SetLen(into.Len() + 1)
			if f := d.decode(item, into.Index(into.Len()-1), name); f != nil {
				return f
			}
		}
	case reflect.String:
		if n.Kind != yaml.ScalarNode {
			return mismatch(n, name, "text")
		}
		into.SetString(n.Value)
		if words := wordsOf(into.Type()); words != nil && n.Value != "" && !slices.Contains(words, n.Value) {
			return mismatch(n, name, "one of "+strings.Join(words, ", "))
		}
		return d.rendered(n, name)
	case reflect.Bool:
		truth, ok := boolean(n.Value)
		if !ok {
			return mismatch(n, name, "true or false")
		}
		into.SetBool(truth)
	case reflect.Int32, reflect.Int64:
		number, ok := integer(n.Value)
		if !ok || into.OverflowInt(number) {
			return mismatch(n, name, "a whole number")
		}
		into.SetInt(number)
	default:
		// No field that a rule reads has another type.
	}
	return nil
}

func (d *decoder) object(n *yaml.Node, into reflect.Value, name string) *flaw {
	switch special := into.Addr().Interface().(type) {
	case *metav1.Time:
		// Other tools write times in other ways, and no hazard depends on one.
		_ = special.UnmarshalJSON(appendJSON(nil, n))
		return nil
	case *resource.Quantity:
		if len(n.Value) > 64 || hugeExponent.MatchString(n.Value) || special.UnmarshalJSON(appendJSON(nil, n)) != nil {
			return mismatch(n, name, "a quantity such as 10Gi")
		}
		return nil
	case json.Unmarshaler:
		if special.UnmarshalJSON(appendJSON(nil, n)) != nil {
			return mismatch(n, name, "a number or text")
		}
		return d.rendered(n, name)
	}
	if n.Kind != yaml.MappingNode {
		return mismatch(n, name, "a mapping")
	}
	fields := fieldsOf(into.Type())
	into.SetZero()
	for key, value := range pairs(n) {
		if index, known := fields[key.Value]; known {
			if f := d.decode(value, into.FieldByIndex(index), key.Value); f != nil {
				return f
			}
		}
	}
	return nil
}

func (d *decoder) mapping(n *yaml.Node, into reflect.Value, name string) *flaw {
	if n.Kind != yaml.MappingNode {
		return mismatch(n, name, "a mapping")
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(n.Content)/2))
	k, v := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
	for key, value := range pairs(n) {
		if f := d.decode(value, v, name); f != nil {
			return f
		}
		k.SetString(key.Value)
		into.SetMapIndex(k, v)
	}
	return nil
}

// wordsOf lists the values of the types in which a misspelling would pass for a safe choice.
func wordsOf(t reflect.Type) []string {
	switch t {
	case reflect.TypeFor[corev1.PersistentVolumeAccessMode]():
		return []string{"ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"}
	case reflect.TypeFor[corev1.PersistentVolumeReclaimPolicy]():
		return []string{"Retain", "Delete", "Recycle"}
	}
	return nil
}

func takesAnyText(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.String && wordsOf(t) == nil
}

// waits reports whether a scalar has a variable without a value, and remembers the first.
func (d *decoder) waits(n *yaml.Node) bool {
	found := variable.FindString(n.Value)
	if found != "" && d.placeholder == nil {
		d.placeholder = &flaw{node: n, message: "this is a template: nothing was put in the place of " + clip(found), variable: true}
	}
	return found != ""
}

// rendered finds the templates that are valid YAML, because their actions stand in quotes or after text.
func (d *decoder) rendered(n *yaml.Node, name string) *flaw {
	if !strings.Contains(n.Value, "{") {
		return nil
	}
	switch name {
	case "annotations", "data", "parameters", "volumeAttributes":
		return nil
	case "name", "namespace", "claimName", "volumeName", "storageClassName":
		d.waits(n)
		fallthrough
	case "image", "labels", "mountPath", "type", "provisioner", "driver", "volumeHandle", "path", "server":
		if strings.Contains(n.Value, "{{") {
			return &flaw{node: n, message: unrendered, template: true}
		}
	}
	if (name == "value" || name == "subPath") && !strings.Contains(n.Value, "\n") && chartValue.MatchString(n.Value) {
		return &flaw{node: n, message: unrendered, template: true}
	}
	return nil
}

func mismatch(n *yaml.Node, name, want string) *flaw {
	switch {
	case strings.Contains(n.Value, "{{"):
		return &flaw{node: n, message: unrendered, template: true}
	case n.Kind == yaml.ScalarNode:
		return &flaw{node: n, message: fmt.Sprintf("%s: want %s, not %q", name, want, clip(n.Value))}
	case n.Kind == yaml.SequenceNode:
		return &flaw{node: n, message: fmt.Sprintf("%s: want %s, not a list", name, want)}
	}
	return &flaw{node: n, message: fmt.Sprintf("%s: want %s, not a mapping", name, want)}
}

func clip(text string) string {
	const longest = 60
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return text
}

func integer(text string) (int64, bool) {
	if number, err := strconv.ParseInt(text, 0, 64); err == nil {
		return number, true
	}
	number, err := strconv.ParseFloat(text, 64)
	return int64(number), err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53
}

// fieldIndexes remembers fieldsOf.
var fieldIndexes sync.Map

// fieldsOf maps the JSON names of a struct's fields to their indexes.
func fieldsOf(t reflect.Type) map[string][]int {
	cached, _ := fieldIndexes.Load(t)
	if fields, ok := cached.(map[string][]int); ok {
		return fields
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			for name, index := range fieldsOf(f.Type) {
				fields[name] = append([]int{f.Index[0]}, index...)
			}
		} else if name != "" && matters(f.Type) {
			fields[name] = f.Index
		}
	}
	fieldIndexes.Store(t, fields)
	return fields
}

// matters is false for the bulky parts of an object that have no bearing on storage.
func matters(t reflect.Type) bool {
	switch t {
	case reflect.TypeFor[[]metav1.ManagedFieldsEntry](), reflect.TypeFor[map[string][]byte](),
		reflect.TypeFor[*corev1.Probe](), reflect.TypeFor[*corev1.Lifecycle](), reflect.TypeFor[[]corev1.ContainerPort](),
		reflect.TypeFor[corev1.ResourceRequirements](), reflect.TypeFor[[]corev1.ContainerStatus](), reflect.TypeFor[[]corev1.ContainerImage]():
		return false
	}
	return true
}
