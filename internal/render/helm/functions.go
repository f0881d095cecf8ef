package helm

import (
	"encoding/json"
	"maps"
	"strings"
	"text/template"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/Masterminds/sprig/v3"
	"sigs.k8s.io/yaml"
)

// refusalError is a chart's own message, from required or fail.
type refusalError string

func (e refusalError) Error() string { return string(e) }

// functions returns those that Helm gives a template, but for include and tpl.
func functions() template.FuncMap {
	all := sprig.TxtFuncMap()
	delete(all, "env")
	delete(all, "expandenv")
	maps.Copy(all, template.FuncMap{
		"toYaml": toYAML, "mustToYaml": toYAML, "toYamlPretty": toYAML, "toToml": toTOML,
		"fromYaml": tableFrom(fromYAML), "fromJson": tableFrom(json.Unmarshal), "fromToml": tableFrom(toml.Unmarshal),
		"fromYamlArray": listFrom(fromYAML), "fromJsonArray": listFrom(json.Unmarshal),
		"fail": func(message string) (string, error) { return "", refusalError(message) },
		"required": func(message string, value any) (any, error) {
			if value == nil || value == "" {
				return nil, refusalError("a required value is not set: " + message)
			}
			return value, nil
		},
		// As under `helm template`, there is no cluster and no name server.
		"lookup":        func(_, _, _, _ string) map[string]any { return map[string]any{} },
		"getHostByName": func(string) string { return "" },
		"repeat": func(count int, text string) (string, error) {
			if len(text) > 0 && count > mostBytes/len(text) {
				return "", errTooMuch
			}
			return strings.Repeat(text, count), nil
		},
	})
	if steps, ok := all["untilStep"].(func(start, stop, step int) []int); ok {
		limited := func(start, stop, step int) ([]int, error) {
			if step != 0 && (stop-start)/step > mostIncludes {
				return nil, errTooMuch
			}
			return steps(start, stop, step), nil
		}
		all["untilStep"] = limited
		all["until"] = func(count int) ([]int, error) { return limited(0, count, max(-1, min(1, count))) }
	}
	maps.Copy(all, unchanging())
	return all
}

// certificate is what Sprig's generators return.
type certificate struct{ Cert, Key string }

// unchanging replaces what is random. Two renderings of one chart must be the same, or a name made
// from chance would look like a change. No rule reads a key, and making one takes seconds.
func unchanging() template.FuncMap {
	const secret = "not generated"
	fixed := template.FuncMap{
		"now":           func() time.Time { return time.Unix(0, 0).UTC() },
		"uuidv4":        func() string { return "00000000-0000-4000-8000-000000000000" },
		"randInt":       func(least, _ int) int { return least },
		"shuffle":       func(text string) string { return text },
		"genPrivateKey": func(string) string { return secret },
	}
	for name, letter := range map[string]string{"randAlphaNum": "x", "randAlpha": "x", "randAscii": "x", "randBytes": "eHh4", "randNumeric": "1"} {
		fixed[name] = func(count int) string { return strings.Repeat(letter, min(count, 1<<16)) }
	}
	for _, name := range []string{"genCA", "genSelfSignedCert", "genSignedCert"} {
		fixed[name] = func(...any) certificate { return certificate{secret, secret} }
		fixed[name+"WithKey"] = fixed[name]
	}
	return fixed
}

// The functions that convert give no error, because charts test what they return instead.

func toYAML(value any) string {
	text, _ := yaml.Marshal(value)
	return strings.TrimSuffix(string(text), "\n")
}

func toTOML(value any) string {
	text, _ := toml.Marshal(value)
	return string(text)
}

func fromYAML(text []byte, into any) error { return yaml.Unmarshal(text, into) }

func tableFrom(unmarshal func([]byte, any) error) func(string) map[string]any {
	return func(text string) map[string]any {
		table := map[string]any{}
		if err := unmarshal([]byte(text), &table); err != nil {
			return map[string]any{"Error": err.Error()}
		}
		return table
	}
}

func listFrom(unmarshal func([]byte, any) error) func(string) []any {
	return func(text string) []any {
		list := []any{}
		if err := unmarshal([]byte(text), &list); err != nil {
			return []any{err.Error()}
		}
		return list
	}
}
