package manifest

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
	kubectlyaml "sigs.k8s.io/yaml"
)

func claimYAML(name string) string {
	return "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: " + name +
		"\nspec:\n  accessModes: [ReadWriteOnce]\n  resources: {requests: {storage: 1Gi}}\n"
}

func claimJSON(name string) string {
	return `{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "` + name + `"}, "spec": {"accessModes": ["ReadWriteOnce"]}}`
}

func item(text string) string {
	return "- " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  ") + "\n"
}

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// places lists the objects as name:line.
func places(set *Set) string {
	var found []string
	for _, o := range set.All() {
		found = append(found, fmt.Sprintf("%s:%d", o.Name, o.Position.Line))
	}
	return strings.Join(found, " ")
}

func savedForms() map[string][2]string {
	a, b := claimYAML("a"), claimYAML("b")
	two := a + "---\n" + b
	return map[string][2]string{
		"documents":            {two, "a:1 b:9"},
		"empty documents":      {"---\n# note\n---\n\n--- # a\n" + a + "...\n---\nnull\n---\n", "a:6"},
		"a directive":          {"%YAML 1.2\n---\n" + a, "a:3"},
		"CRLF":                 {strings.ReplaceAll(two, "\n", "\r\n"), "a:1 b:9"},
		"CR":                   {strings.ReplaceAll(two, "\n", "\r"), "a:1 b:9"},
		"byte-order marks":     {"\ufeff" + a + "\ufeff---\n\ufeff" + b, "a:1 b:9"},
		"UTF-16LE":             {utf16(unicode.LittleEndian, two), "a:1 b:9"},
		"UTF-16BE JSON":        {utf16(unicode.BigEndian, claimJSON("é")), "é:1"},
		"a list":               {"apiVersion: v1\nitems:\n" + item(a) + item(b) + "kind: List\n", "a:3 b:10"},
		"an empty list":        {"kind: List\nitems: []\n", ""},
		"a typed list":         {`{"kind": "PersistentVolumeClaimList", "apiVersion": "v1", "items": [` + "\n" + `{"metadata": {"name": "a"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]}`, "a:2"},
		"a JSON array":         {"[\n" + claimJSON("a") + ",\n" + claimJSON("b") + "]", "a:2 b:3"},
		"a JSON stream":        {claimJSON("a") + "\n\t" + claimJSON(`\ud83d\ude00\/`), "a:1 😀/:2"},
		"JSON among YAML":      {claimJSON("a") + "\n---\n" + b, "a:1 b:3"},
		"flow style":           {"--- {kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce]}}", "a:1"},
		"anchors":              {"kind: List\nitems:\n- &a\n  " + item(a)[2:] + "- <<: *a\n  metadata: {name: b}\n", "a:3 b:11"},
		"a marker in a string": {a + "x: |\n  ---\n  kind: Pod\n", "a:1"},
		"Helm's preamble":      {"Pulled: x\nDigest: y\n---\n" + a, "a:4"},
		"helm --dry-run":       {"NAME: x\nLAST DEPLOYED: Thu\nVALUES:\nx: [\nHOOKS:\nMANIFEST:\n---\n" + a + "\nNOTES:\n1. Run: {{ a }}: b\n---\n", "a:8"},
		"Flux's defaults":      {strings.Replace(claimYAML("${NAME:=${OTHER:-a}}"), "[ReadWriteOnce]", "['${MODE=ReadWriteOnce}']", 1), "a:1"},
		"an app's template":    {strings.Replace(a, "metadata:\n", "metadata:\n  annotations: {summary: '{{ $labels.x }} {{ .Values.y }}'}\n", 1), "a:1"},
	}
}

func TestInputIsReadAsPeopleSaveIt(t *testing.T) {
	for name, c := range savedForms() {
		set := Reader{}.Parse("f", []byte(c[0]))
		if got := places(set); got != c[1] || len(set.Problems) > 0 || len(set.Claims()) != len(set.All()) {
			t.Errorf("%s: got %q, %d claims and %v; want %q", name, got, len(set.Claims()), set.Problems, c[1])
		}
	}
}

func TestWhatCannotBeReadHasALine(t *testing.T) {
	a := claimYAML("a")
	laughs := "kind: X\na0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for name, c := range map[string]struct{ text, want, kept string }{
		"indentation":          {a + "---\nkind: Pod\nspec:\n    a: 1\n    b: 2\n  c: 3\nd: 4\n---\n" + claimYAML("b"), "f:13: not valid YAML", "a:1 b:16"},
		"a tab":                {"kind: Pod\nspec:\n\ta: 1\n", "f:3: not valid YAML", ""},
		"an open quote":        {"kind: Pod\nx: 1\ny: \"a\nz: 2\n", "f:3: not valid YAML", ""},
		"an unknown alias":     {"kind: Pod\nx: 1\ny: *z\nw: 2\n", "f:3: not valid YAML: unknown anchor", ""},
		"a control character":  {"kind: Pod\nx: \x1b\ny: 1\n", "f:2: not valid YAML", ""},
		"cut JSON":             {"{\n\"kind\": \"Pod\",\n\"spec\": {", "f:3: not valid JSON", ""},
		"a missing separator":  {a + claimYAML("b"), "f:9: kind appears twice", ""},
		"no kind":              {strings.Replace(a, "kind:", "Kind:", 1), "f:1: the object has no kind", ""},
		"no name":              {"kind: Pod\n", "f:1: the Pod has no metadata.name", ""},
		"prose":                {"\nError: chart not found", "f:2: not a Kubernetes object", ""},
		"a wrong type":         {strings.Replace(a, "[ReadWriteOnce]", "ReadWriteOnce", 1), "f:6: accessModes: want a list", ""},
		"a misspelt mode":      {strings.Replace(a, "ReadWriteOnce", "RWO", 1), "f:6: accessModes: want one of", ""},
		"a wrong quantity":     {strings.Replace(a, "1Gi", "1e999999999", 1), "f:7: requests: want a quantity", ""},
		"Latin-1":              {a + "# caf\xe9\n", "f:8: this is not UTF-8", ""},
		"binary":               {"\x00\x01", "f:1: not valid YAML: control characters", ""},
		"a template's block":   {a + "---\n{{- if .Values.x }}\n" + claimYAML("b") + "{{- end }}\n", "f:9: this is a template", ""},
		"a template as a map":  {claimYAML("{{ .Release.Name }}"), "f:4: this is a template", ""},
		"a template in quotes": {claimYAML(`"{{ name }}"`), "f:4: this is a template", ""},
		"a template in a word": {claimYAML("data-{{ .Values.x }}"), "f:4: this is a template", ""},
		"a variable":           {claimYAML("${APP}"), "f:4: this is a template", "${APP}:1"},
		"a variable size":      {strings.Replace(a, "1Gi", "'${SIZE}'", 1), "f:7: this is a template", "a:1"},
		"a misspelt kind":      {strings.Replace(a, "Persistent", "Persistnet", 1), "f:1: v1 has no kind \"PersistnetVolumeClaim\"; is PersistentVolumeClaim meant?", "a:1"},
		"a kind's case":        {"{apiVersion: apps/v1, kind: Statefulset, metadata: {name: s}}", "is StatefulSet meant?", "s:1"},
		"a kind that is none":  {"{apiVersion: apps/v1, kind: Database, metadata: {name: s}}", "apps/v1 has no kind", "s:1"},
		"a Markdown fence":     {"```yaml\n" + a + "```\n", "Markdown fence", ""},
		"a no-break space":     {strings.Replace(a, ": ", ":\u00a0", 1), "f:2: not valid YAML: it has a no-break space", ""},
		"ytt":                  {"#@ load(\"@ytt:data\", \"data\")\n" + a, "f:1: this is a ytt template", ""},
		"laughs":               {laughs, "aliases expand the document past the limit", ""},
		"a ring of aliases":    {"kind: X\na: &a [*a]\n", "f:2: the alias *a contains itself", ""},
		"deep YAML":            {"a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300), "f:1: nested deeper than the limit", ""},
		"deeper YAML":          {"a: " + strings.Repeat("[", 300_000), "nested deeper than the limit", ""},
		"deep JSON":            {strings.Repeat(`{"a":`, 300) + "1" + strings.Repeat("}", 300), "f:1: nested deeper than the limit", ""},
		"a long document":      {a + "---\nkind: X\na: " + strings.Repeat("x", MaxDocumentBytes), "f:8: the document is larger than the limit", "a:1"},
	} {
		set := Reader{}.Parse("f", []byte(c.text))
		if len(set.Problems) != 1 || !strings.Contains(set.Problems[0].Error(), c.want) || places(set) != c.kept {
			t.Errorf("%s: got %v and the objects %q; want %q and %q", name, set.Problems, places(set), c.want, c.kept)
		}
	}
}

func TestALongListIsReadItemByItem(t *testing.T) {
	const count = 90
	padding := strings.Repeat("x", MaxDocumentBytes/(count-10))
	var inYAML, inJSON []string
	for i := range count {
		inYAML = append(inYAML, item(claimYAML(fmt.Sprint(i))+"pad: "+padding+"\n"))
		inJSON = append(inJSON, `{"metadata": {"name": "`+fmt.Sprint(i)+`"}, "pad": "]\"`+padding+`", "spec": {"accessModes": ["ReadWriteOnce"]}}`)
	}
	for text, lastLine := range map[string]int{
		"apiVersion: v1\nitems:\n" + strings.Join(inYAML, "") + "kind: List\n":                          3 + 8*(count-1),
		"{\"items\": [\n" + strings.Join(inJSON, ",\n") + "], \"kind\": \"PersistentVolumeClaimList\"}": 1 + count,
		// An alias between items makes the list one document again.
		"kind: List\nitems:\n" + item(claimYAML("a")+"pad: &p "+padding+"\n") + strings.Repeat(item(claimYAML("b")+"pad: x\n"), count-2) +
			item(claimYAML("c")+"pad: *p\n"): 3 + 8*(count-1),
	} {
		set := Reader{}.Parse("f", []byte(text))
		if claims := set.Claims(); len(set.Problems) > 0 || len(claims) != count || claims[count-1].Position.Line != lastLine {
			t.Errorf("%.30q: %v, and %s", text, set.Problems, places(set))
		}
	}
}

func writeTree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestFoldersAreWalkedPastWhatIsBroken(t *testing.T) {
	root := writeTree(t, map[string]string{
		"a.yaml": claimYAML("a"), "b.yaml": "kind: Pod\na: [", "c/d.JSON": claimJSON("d"), "values.yaml": "size: 1\n",
		"notes.txt": "{{", ".git/x.yaml": "{{", "large.yaml": "", "empty.yaml": "",
	})
	if err := os.Truncate(filepath.Join(root, "large.yaml"), MaxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(root, filepath.Join(root, "c", "ring")); err != nil {
		t.Fatal(err)
	}
	set := Reader{Stdin: strings.NewReader(claimYAML("in"))}.Read(root, filepath.Join(root, "a.yaml"), filepath.Join(root, "absent"), "-")
	var problems []string
	for _, p := range set.Problems {
		problems = append(problems, filepath.Base(p.File))
	}
	if got := places(set); got != "a:1 d:1 in:1" || !slices.Equal(problems, []string{"b.yaml", "large.yaml", "absent"}) {
		t.Errorf("got %q and %v", got, set.Problems)
	}
	for _, nothing := range []*Set{Reader{}.Read(t.TempDir()), Reader{}.Read(filepath.Join(root, "empty.yaml")), Reader{Stdin: io.MultiReader()}.Read("-")} {
		if len(nothing.Problems) != 1 {
			t.Errorf("no input passed for a clean one: %v", nothing.Problems)
		}
	}
}

func TestJSONIsWhatKubectlWouldSend(t *testing.T) {
	scalars := []string{"a", "yes", "Off", `"no"`, "0644", "0x1F", "1_000", "1.5", "1e3", "-7", "9007199254740993", "~", `""`, "1Gi", "'1'", "*x", "{<<: *m, b: 2}"}
	var value func(t *rapid.T, depth int) string
	value = func(t *rapid.T, depth int) string {
		if depth == 0 || rapid.Bool().Draw(t, "scalar") {
			return rapid.SampledFrom(scalars).Draw(t, "value")
		}
		if rapid.Bool().Draw(t, "list") {
			return "[" + value(t, depth-1) + " , " + value(t, depth-1) + " ]"
		}
		return "{a: " + value(t, depth-1) + " , " + rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key") + ": " + value(t, depth-1) + " }"
	}
	rapid.Check(t, func(t *rapid.T) {
		text := "kind: X\nx: &x 1\nm: &m {a: 1, b: 1}\nv: " + value(t, 3)
		want, err := kubectlyaml.YAMLToJSON([]byte(text))
		set := Reader{KeepJSON: true}.Parse("f", []byte(text))
		if err != nil || len(set.All()) != 1 {
			t.Fatal(err, set.Problems)
		}
		var ours, theirs map[string]any
		if json.Unmarshal(set.All()[0].JSON, &ours) != nil || json.Unmarshal(want, &theirs) != nil || !cmp.Equal(ours, theirs) {
			t.Fatalf("%s\ngot  %s\nwant %s", text, set.All()[0].JSON, want)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, c := range savedForms() {
		f.Add([]byte(c[0]))
	}
	f.Add([]byte(deploymentYAML))
	f.Add([]byte("kind: Kustomization\npatches: [{patch: 'kind: Pod'}, {path: a, target: {kind: b}}]\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		set := Reader{KeepJSON: true}.Parse("f", data)
		for _, p := range set.Problems {
			if p.Line < 1 || p.Message == "" {
				t.Errorf("a problem without a line or a message: %q", p)
			}
		}
		for _, o := range set.All() {
			if o.Position.Line < 1 || !json.Valid(o.JSON) || o.At("spec", "template").Line < 1 {
				t.Errorf("%s at %s has the JSON %q", o.Ref, o.Position, o.JSON)
			}
		}
		for _, w := range set.Workloads() {
			set.Top(w)
		}
		// Only long documents reach the splitters, so they are tried by themselves.
		doc := piece{data, Position{"f", 1}}
		splitYAMLList(doc)
		values, _ := jsonValues(doc)
		for _, value := range values {
			head, items := splitJSONList(value)
			if head != nil && !json.Valid(head) || slices.ContainsFunc(items, func(p piece) bool { return !json.Valid(p.text) }) {
				t.Errorf("%q was cut into pieces that are not JSON", value.text)
			}
		}
	})
}
