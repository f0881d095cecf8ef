package manifest

import (
	"strings"
	"testing"
)

func TestAFolderMayHoldAnything(t *testing.T) {
	type verdict struct{ objects, problems, gaps int }
	a := claimYAML("a")
	for name, c := range map[string]struct {
		text string
		want verdict
	}{
		"other.yaml":     {"metadata: {id: one}\nspec: {size: 3}\n", verdict{}},
		"values.yaml":    {"kind: DaemonSet\nreplicas: 1\n", verdict{}},
		"tsconfig.json":  {"{\n  // a comment\n  \"a\": \"b: c\",,\n}", verdict{}},
		"Taskfile.yaml":  {"tasks:\n  a: {{ .X }}\n", verdict{}},
		"labels.json":    {`[{"kind": "bug"}, {"kind": "Pod"}]`, verdict{}},
		"grafana.yaml":   {"apiVersion: 1\n", verdict{}},
		"talos.yaml":     {"machine: {}\n---\napiVersion: v1alpha1\nkind: HostnameConfig\n", verdict{objects: 1}},
		"route.yaml":     {"{apiVersion: v1, kind: Route, metadata: {name: r}}", verdict{objects: 1}},
		"jinja.yaml":     {claimYAML("{{ name }}"), verdict{gaps: 1}},
		"encrypted.yaml": {"\x00GITCRYPT\x00\xff", verdict{gaps: 1}},
		"flux.yaml":      {strings.Replace(claimYAML("${APP}"), "1Gi", "'${SIZE}'", 1), verdict{objects: 1, gaps: 1}},
		"broken.yaml":    {a + "x: [\n", verdict{problems: 1}},
		"kindless.yaml":  {strings.Replace(a, "kind:", "Kind:", 1), verdict{problems: 1}},
		"export.yaml":    {ExportOpening + "1\n" + a, verdict{objects: 1, problems: 1}},
	} {
		set := Reader{}.Read(writeTree(t, map[string]string{name: c.text}))
		if got := (verdict{len(set.All()), len(set.Problems), len(set.Gaps)}); got != c.want {
			t.Errorf("%s: got %+v, want %+v: %v %v", name, got, c.want, set.Problems, set.Gaps)
		}
	}
}

func TestAListThatIsCutAnywhereIsReported(t *testing.T) {
	for name, whole := range map[string]string{
		"list.yaml": "apiVersion: v1\nitems:\n" + item(claimYAML("a")) + "kind: List",
		"list.json": `{"apiVersion": "v1", "items": [` + claimJSON("a") + `], "kind": "List"}`,
	} {
		for end := strings.Index(whole, "v1") + len("v1"); end < len(whole); end++ {
			if set := (Reader{}).ReadSources([]Source{{Name: name, Text: []byte(whole[:end])}}); len(set.Problems) == 0 {
				t.Errorf("%q passes in silence", whole[:end])
			}
		}
	}
}

func TestAVariableWithoutAValueSilencesItsField(t *testing.T) {
	text := strings.Replace(deploymentYAML, `replicas: "2"`, "replicas: ${COUNT:=3}\n  strategy:\n    type: ${HOW}", 1)
	text = strings.Replace(text, "image: web", "image: ${IMAGE:=web}\n          args: ['${DIR:-/data}', '$${IMAGE}']", 1)
	w := Reader{}.ReadSources([]Source{{Name: "f", Text: []byte(text), Variables: map[string]string{"IMAGE": "shop"}}}).Workloads()[0]
	if c := w.Pod.Containers[0]; w.Replicas != 3 || c.Image != "shop" || strings.Join(c.Args, " ") != "${DIR:-/data} $${IMAGE}" || !w.Patched("strategy") || w.Patched("replicas") {
		t.Errorf("got %d replicas of %+v", w.Replicas, c)
	}
}
