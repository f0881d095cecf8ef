// Package files changes the DaemonSets in a file of manifests, and leaves the rest as it is.
//
// A document in which nothing changes is copied byte for byte. A changed one is edited as a tree, so it
// keeps its comments, its order and the fields that Belay does not know. It is then read back as kubectl
// would read it, and is an error unless it says what was meant.
package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/wrap"
)

// Change returns a DaemonSet as it is to be, and leaves its argument alone.
type Change func(*appsv1.DaemonSet) (*appsv1.DaemonSet, error)

// Rewrite returns a file of YAML or JSON with each DaemonSet changed, also those in lists.
func Rewrite(name string, file []byte, change Change) ([]byte, error) {
	text, err := asUTF8(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var out []byte
	for _, p := range split(text) {
		rewritten := p.text
		if p.isDocument {
			if rewritten, err = rewriteDocument(p.text, change); err != nil {
				return nil, fmt.Errorf("%s: the document at line %d: %w", name, p.line, err)
			}
		}
		out = append(out, rewritten...)
	}
	return out, nil
}

// Join puts files one after another, as one stream of documents.
func Join(files [][]byte) []byte {
	if len(files) == 1 {
		return files[0]
	}
	var out []byte
	for _, file := range files {
		// A marker at the very start also keeps kubectl from taking the whole for JSON.
		out = append(append(out, "---\n"...), bytes.TrimPrefix(file, []byte(byteOrderMark))...)
		if !bytes.HasSuffix(out, []byte("\n")) {
			out = append(out, '\n')
		}
	}
	return out
}

func rewriteDocument(text []byte, change Change) ([]byte, error) {
	sets, err := daemonSetsOf(text)
	if err != nil {
		return nil, err
	}
	var edits []wrap.Edit
	for i, found := range sets {
		if sets[i].set, err = change(found.set); err != nil {
			return nil, err
		}
		own, err := wrap.Diff(found.set, sets[i].set)
		if err != nil {
			return nil, err
		}
		for _, edit := range own {
			edit.Path = slices.Concat(found.at, edit.Path)
			edits = append(edits, edit)
		}
	}
	if len(edits) == 0 {
		return text, nil
	}
	edited, err := applyToText(text, edits)
	if err != nil {
		return nil, err
	}
	again, err := daemonSetsOf(edited)
	if err != nil || !slices.EqualFunc(sets, again, func(a, b placed) bool { return equality.Semantic.DeepEqual(a.set, b.set) }) {
		return nil, errors.New("it cannot be rewritten without changing its meaning: look for a key that is there twice, or convert it to JSON first")
	}
	return edited, nil
}

// placed is a DaemonSet, and the way to it in its document.
type placed struct {
	at  []string
	set *appsv1.DaemonSet
}

func daemonSetsOf(text []byte) (sets []placed, err error) {
	if !json.Valid(text) {
		if text, err = yaml.YAMLToJSON(text); err != nil {
			return nil, fmt.Errorf("it is neither YAML nor JSON (counting lines from there, %w)", err)
		}
	}
	return daemonSetsAt(nil, text, "")
}

// daemonSetsAt looks through an object. The items of a DaemonSetList may leave their kind out.
func daemonSetsAt(at []string, object json.RawMessage, impliedKind string) (sets []placed, err error) {
	head := struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Items      json.RawMessage `json:"items"`
	}{APIVersion: "apps/v1", Kind: impliedKind}
	if kubejson.Unmarshal(object, &head) != nil {
		return nil, nil // It is no Kubernetes object.
	}
	if head.Kind == "DaemonSet" && head.APIVersion == "apps/v1" {
		set := new(appsv1.DaemonSet)
		if err := kubejson.Unmarshal(object, set); err != nil {
			return nil, fmt.Errorf("read the DaemonSet: %w", err)
		}
		return []placed{{at, set}}, nil
	}
	itemKind, isList := strings.CutSuffix(head.Kind, "List")
	var items []json.RawMessage
	if !isList || json.Unmarshal(head.Items, &items) != nil {
		return nil, nil
	}
	for i, item := range items {
		found, err := daemonSetsAt(slices.Concat(at, []string{"items", strconv.Itoa(i)}), item, itemKind)
		if err != nil {
			return nil, err
		}
		sets = append(sets, found...)
	}
	return sets, nil
}
