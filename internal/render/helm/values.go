package helm

import (
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/strvals"
	"sigs.k8s.io/yaml"
)

// Values are a chart's settings. The tables within are plain maps, which is what templates test for.
type Values map[string]any

// ParseValues reads a file of values.
func ParseValues(text []byte) (Values, error) {
	var values Values
	err := yaml.Unmarshal(text, &values)
	return values, err
}

// With returns a copy in which other values take precedence, as those of a later --values do.
func (v Values) With(other Values) Values { return layer(v, other, func(string) bool { return true }) }

// Set applies the argument of a --set to values that are not nil.
func (v Values) Set(assignments string) error { return strvals.ParseInto(assignments, v) }

// AsMap is for templates.
func (v Values) AsMap() map[string]any { return v }

// table returns the table at a path, or nil.
func (v Values) table(path ...string) Values {
	for _, key := range path {
		v, _ = v[key].(map[string]any)
	}
	return v
}

// layer returns a deep copy of base with over on top. A null deletes the key below it, unless keepsNull says that it has further to go.
func layer(base, over Values, keepsNull func(topKey string) bool) map[string]any {
	result := make(map[string]any, len(base))
	for key, value := range base {
		if _, replaced := over[key]; !replaced {
			result[key] = deepCopy(value)
		}
	}
	for key, value := range over {
		if table, isTable := value.(map[string]any); isTable {
			result[key] = layer(base.table(key), table, func(string) bool { return keepsNull(key) })
		} else if value != nil || base[key] == nil || keepsNull(key) {
			result[key] = deepCopy(value)
		}
	}
	return result
}

// deepCopy is needed because templates change their values, with set and merge.
func deepCopy(value any) any {
	switch v := value.(type) {
	case map[string]any:
		return layer(v, nil, nil)
	case []any:
		copied := make([]any, len(v))
		for i := range v {
			copied[i] = deepCopy(v[i])
		}
		return copied
	}
	return value
}

// values lays given over the defaults of a chart and its dependencies, and hands the globals down.
func (p *part) values(given Values) Values {
	values := Values(layer(p.Values, given, func(key string) bool {
		return slices.ContainsFunc(p.parts, func(below *part) bool { return below.name == key })
	}))
	for _, below := range p.parts {
		globals := Values{"global": map[string]any(values.table("global"))}
		values[below.name] = map[string]any(below.values(values.table(below.name).With(globals)))
	}
	return values
}

// importValues adds to each chart's defaults what its import-values take from its dependencies.
func (p *part) importValues() {
	for _, below := range p.parts {
		below.importValues()
		if below.requirement == nil {
			continue
		}
		for _, entry := range below.requirement.ImportValues {
			from, to := fmt.Sprint("exports.", entry), ""
			if paths, ok := entry.(map[string]any); ok {
				from, to = fmt.Sprint(paths["child"]), fmt.Sprint(paths["parent"])
			}
			imported := p.values(nil).table(below.name).table(strings.Split(from, ".")...)
			for _, key := range slices.Backward(strings.FieldsFunc(to, func(r rune) bool { return r == '.' })) {
				imported = Values{key: map[string]any(imported)}
			}
			p.Values = imported.With(p.Values)
		}
	}
}
