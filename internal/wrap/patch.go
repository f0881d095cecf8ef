package wrap

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Operation is what an Edit does.
type Operation string

// The operations, as a JSON patch names them.
const (
	Add     Operation = "add"
	Replace Operation = "replace"
	Remove  Operation = "remove"
)

// Edit is one step of a JSON patch. Objects are changed by patches, and never written whole, so that
// they keep the fields that this release's Kubernetes types lack.
type Edit struct {
	Op Operation
	// Path has keys and, in a list, indexes.
	Path  []string
	Value any
}

// MarshalJSON writes it as RFC 6902 does.
func (e Edit) MarshalJSON() ([]byte, error) {
	var pointer strings.Builder
	for _, step := range e.Path {
		pointer.WriteString("/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(step))
	}
	fields := map[string]any{"op": e.Op, "path": pointer.String()}
	if e.Op != Remove {
		fields["value"] = e.Value
	}
	return json.Marshal(fields)
}

// Diff returns the edits that turn one object into the other.
func Diff[T any](before, after *T) ([]Edit, error) {
	var trees [2]any
	for i, object := range []*T{before, after} {
		text, err := json.Marshal(object)
		if err == nil {
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.UseNumber()
			err = decoder.Decode(&trees[i])
		}
		if err != nil {
			return nil, fmt.Errorf("compare the manifests: %w", err)
		}
	}
	return diff(nil, trees[0], trees[1]), nil
}

func diff(at []string, before, after any) []Edit {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	switch before := before.(type) {
	case map[string]any:
		if after, same := after.(map[string]any); same {
			return diffObjects(at, before, after)
		}
	case []any:
		if after, same := after.([]any); same {
			return diffLists(at, before, after)
		}
	}
	return []Edit{{Replace, at, after}}
}

func below(at []string, step string) []string { return append(slices.Clip(at), step) }

func diffObjects(at []string, before, after map[string]any) (edits []Edit) {
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if value, stays := after[key]; stays {
			edits = append(edits, diff(below(at, key), before[key], value)...)
		} else {
			edits = append(edits, Edit{Op: Remove, Path: below(at, key)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if _, old := before[key]; !old {
			edits = append(edits, Edit{Add, below(at, key), after[key]})
		}
	}
	return edits
}

// diffLists pairs items by their names, and words by themselves, so that an item that stays is not rewritten.
func diffLists(at []string, before, after []any) (edits []Edit) {
	for len(before) > 0 && len(after) > 0 && reflect.DeepEqual(before[len(before)-1], after[len(after)-1]) {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	for done := 0; len(before) > 0 || done < len(after); {
		here := below(at, strconv.Itoa(done))
		partner := -1
		if len(before) > 0 {
			partner = slices.IndexFunc(after[done:], func(item any) bool { return reflect.DeepEqual(nameOf(item), nameOf(before[0])) })
		}
		switch {
		case partner == 0:
			edits = append(edits, diff(here, before[0], after[done])...)
			before, done = before[1:], done+1
		case partner < 0 && len(before) > 0:
			edits = append(edits, Edit{Op: Remove, Path: here})
			before = before[1:]
		default:
			edits = append(edits, Edit{Add, here, after[done]})
			done++
		}
	}
	return edits
}

func nameOf(item any) any {
	if object, is := item.(map[string]any); is {
		return object["name"]
	}
	return item
}
