package helm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func chartYAML(name, more string) string {
	return "apiVersion: v2\nversion: 1.0.0\nname: " + name + "\n" + more
}

func renderFiles(t *testing.T, files map[string]string, sets ...string) (Rendering, error) {
	t.Helper()
	root, values := t.TempDir(), Values{}
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(root, "shop", name)), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(root, "shop", name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, set := range sets {
		if err := values.Set(set); err != nil {
			t.Fatal(err)
		}
	}
	return Render(filepath.Join(root, "shop"), Release{Values: values})
}

func TestValuesReachDependenciesAsInHelm(t *testing.T) {
	files := map[string]string{
		"Chart.yaml": chartYAML("shop", `dependencies:
- {name: db, version: ^1, alias: main, condition: main.enabled, import-values: [{child: ports, parent: theirs}]}
- {name: db, version: ^1, alias: spare, tags: [extra]}
- {name: lib, version: 1.0.0, repository: "file://../lib"}
- {name: cache, version: 2.0.0, condition: "absent, cache.enabled"}`),
		"values.yaml":                "global: {class: fast}\nmain: {size: 2}\ntags: {extra: false}\ncache: {enabled: false}\nnote: '{{ .Release.Name }}'",
		"templates/a.yaml":           `{{ include "who" . }} {{ tpl .Values.note . }} {{ .Values.theirs.sql }} {{ .Files.Get "f" }}{{ .Values.absent }};`,
		"templates/_who.tpl":         `{{ define "who" }}top{{ end }}`,
		"templates/NOTES.txt":        "notes",
		"f":                          "file",
		"../lib/Chart.yaml":          chartYAML("lib", "type: library"),
		"../lib/templates/_who.tpl":  `{{ define "who" }}lib{{ end }}{{ define "size" }}{{ .Values.size }}{{ end }}`,
		"charts/db/Chart.yaml":       chartYAML("db", ""),
		"charts/db/values.yaml":      "size: 1\nkeep: {a: 1}\nports: {sql: 5432}\nglobal: {class: slow}",
		"charts/db/templates/b.yaml": `{{ .Chart.Name }} {{ include "size" . }} {{ .Values.global.class }} {{ hasKey .Values.keep "a" }};`,
	}
	for set, want := range map[string]string{
		"x=1":                             "top shop 5432 file;main 2 fast true;",
		"main.keep.a=null,main.size=3":    "top shop 5432 file;main 3 fast false;",
		"tags.extra=true":                 "top shop 5432 file;main 2 fast true;spare 1 fast true;",
		"cache.enabled=true":              "top shop 5432 file;main 2 fast true;cache 2.0.0",
		"main.enabled=false,theirs.sql=1": "top shop 1 file;",
	} {
		rendering, err := renderFiles(t, files, set)
		got := ""
		for _, output := range rendering.Outputs {
			got += string(output.Text)
		}
		if got += strings.Join(rendering.Missing, ""); err != nil || got != want {
			t.Errorf("--set %s: got %q, %v; want %q", set, got, err, want)
		}
	}
}

func TestOutputKeepsTheTemplatesLines(t *testing.T) {
	rendering, err := renderFiles(t, map[string]string{"Chart.yaml": chartYAML("shop", ""), "templates/a.yaml": `{{- if false }}
hidden: 2
{{- end }}
a: 4
b:
  {{- dict "x" 6 "y" 6 | toYaml | nindent 2 }}
{{- range until 2 }}
c: 8
{{- end }}
d: 10`})
	if err != nil {
		t.Fatal(err)
	}
	// A trimmed action counts to the line that it continues.
	if out := rendering.Outputs[0]; !slices.Equal(out.Lines[1:], []int{4, 5, 5, 5, 8, 8, 10}) {
		t.Errorf("%q has the lines %v", out.Text, out.Lines)
	}
}

func TestWhatCannotBeRenderedSaysWhy(t *testing.T) {
	for text, want := range map[string]string{
		`{{ required "give a host" .Values.host }}`:                       "shop/templates/a.yaml: a required value is not set: give a host",
		`{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}`: "past the limit",
		`{{ range until 2000000000 }}{{ end }}`:                           "past the limit",
		`{{ repeat 2000000000 "ab" }}`:                                    "past the limit",
		`{{ env "HOME" }}`:                                                `"env" not defined`,
	} {
		if _, err := renderFiles(t, map[string]string{"Chart.yaml": chartYAML("shop", ""), "templates/a.yaml": text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestTwoRenderingsAreTheSame(t *testing.T) {
	files := map[string]string{"Chart.yaml": chartYAML("shop", ""), "templates/a.yaml": `{{ randAlphaNum 9 }} {{ uuidv4 }} {{ now }} {{ (genCA "a" 1).Cert }}`}
	first, err := renderFiles(t, files)
	second, _ := renderFiles(t, files)
	if err != nil || string(first.Outputs[0].Text) != string(second.Outputs[0].Text) {
		t.Errorf("%v: %+v and %+v", err, first, second)
	}
}
