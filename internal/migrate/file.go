package migrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/manifest"
)

// YAML that was cut short is often still YAML, with a shorter path or handle in it. So an export
// opens and closes with a comment. Unlike a checksum, they let a person edit what is between.
const (
	opening = manifest.ExportOpening
	closing = manifest.ExportClosing
)

// Export is a set of objects that is safe to apply in any order.
type Export struct {
	// Notes say what was left out, and what a person must still do. They are not in the file.
	Notes []string

	objects []*unstructured.Unstructured
}

func (e *Export) notef(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

// Volumes counts the PersistentVolumes.
func (e *Export) Volumes() int {
	count := 0
	for _, o := range e.objects {
		if kindOf(o) == kindVolume {
			count++
		}
	}
	return count
}

// Read sanitizes the objects in a file, which may be an export already. It refuses the whole
// file if any part cannot be read.
func Read(name string, data []byte) (*Export, error) {
	if cutShort(data) {
		return nil, fmt.Errorf("%s is an export that was cut short: it lacks its last line, %q. Export again, which is safe", name, closing)
	}
	reader := manifest.Reader{KeepJSON: true}
	set := reader.Parse(name, data)
	var problems []error
	for _, problem := range set.Problems {
		problems = append(problems, problem)
	}
	var objects []*unstructured.Unstructured
	for _, o := range set.All() {
		raw := &unstructured.Unstructured{}
		err := errors.Join(kjson.Unmarshal(o.JSON, &raw.Object), knownVersion(o.Meta))
		switch {
		case err != nil:
		case raw.IsList():
			// kubectl would apply the items, whatever the kind.
			err = errors.New("it has items, and its kind is not that of a list: write `kind: List`")
		case o.Partial || o.APIVersion == "" || o.Name == "" && o.Meta.GenerateName == "":
			err = errors.New("it is not a whole object, with an apiVersion and a name: give the output of kubectl get or kustomize build")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %s: %w", o.Position, o.Ref, err))
		}
		objects = append(objects, raw)
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("%s holds no Kubernetes object", name)
	}
	export, err := sanitize(objects)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return export, nil
}

func cutShort(data []byte) bool {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		// The reader refuses it, with a line.
		return false
	}
	open := false
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		switch {
		case bytes.HasPrefix(line, []byte(closing)):
			open = false
		case bytes.HasPrefix(line, []byte(opening)) && open:
			return true
		case bytes.HasPrefix(line, []byte(opening)):
			open = true
		}
	}
	return open
}

// YAML returns the export as a stream of documents.
func (e *Export) YAML() ([]byte, error) {
	out := []byte(opening + version + "\n")
	for i, o := range e.objects {
		document, err := yaml.Marshal(o.Object)
		if err != nil {
			return nil, fmt.Errorf("write %s: %w", describe(o), err)
		}
		if i > 0 {
			out = append(out, "---\n"...)
		}
		out = append(out, document...)
	}
	return append(out, closing+"\n"...), nil
}

// JSON returns the export as a List.
func (e *Export) JSON() ([]byte, error) {
	out, err := json.MarshalIndent(struct {
		APIVersion string                       `json:"apiVersion"`
		Kind       string                       `json:"kind"`
		Items      []*unstructured.Unstructured `json:"items"`
	}{"v1", "List", e.objects}, "", "  ")
	return append(out, '\n'), err
}
