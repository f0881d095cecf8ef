package v1alpha1

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

type property struct {
	Type        string              `json:"type"`
	Description string              `json:"description"`
	Properties  map[string]property `json:"properties"`
	Items       *property           `json:"items"`
}

// The API server drops a field that only the type has, and the controller ignores one that only the definition has.
func TestTheDefinitionDescribesEachFieldOfTheType(t *testing.T) {
	text, err := os.ReadFile("../../charts/belay/crds/fuseprofiles.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var definition struct {
		Metadata struct{ Name string }
		Spec     struct {
			Scope    string
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema property }
			}
		}
	}
	if err := yaml.Unmarshal(text, &definition); err != nil {
		t.Fatal(err)
	}
	resource, version := FuseProfiles(), definition.Spec.Versions[0]
	if definition.Metadata.Name != resource.GroupResource().String() || version.Name != resource.Version || definition.Spec.Scope != "Cluster" {
		t.Errorf("the definition is of %s %s, with the scope %s", definition.Metadata.Name, version.Name, definition.Spec.Scope)
	}
	compare(t, "spec", reflect.TypeFor[FuseProfileSpec](), version.Schema.OpenAPIV3Schema.Properties["spec"])
}

func compare(t *testing.T, path string, typ reflect.Type, schema property) {
	t.Helper()
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return // A duration or a quantity.
	}
	kinds := map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Int64: "integer",
		reflect.Slice: "array", reflect.Map: "object", reflect.Struct: "object",
	}
	switch {
	case schema.Type != kinds[typ.Kind()]:
		t.Errorf("%s is a %s, and defined as %q", path, typ, schema.Type)
	case typ.Kind() == reflect.Slice:
		compare(t, path+"[]", typ.Elem(), *schema.Items)
	case typ.Kind() == reflect.Struct:
		extra := maps.Clone(schema.Properties)
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if schema.Properties[name].Description == "" {
				t.Errorf("%s.%s is not described", path, name)
			}
			compare(t, path+"."+name, field.Type, schema.Properties[name])
			delete(extra, name)
		}
		if len(extra) > 0 {
			t.Errorf("the type of %s lacks %v", path, slices.Sorted(maps.Keys(extra)))
		}
	}
}
