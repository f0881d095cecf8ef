package files

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/wrap"
)

func wrapped(set *appsv1.DaemonSet) (*appsv1.DaemonSet, error) {
	set = set.DeepCopy()
	if template, _, err := wrap.Wrap(&set.Spec.Template, set.Name, wrap.Options{Defaults: wrap.Settings{Image: "belay:1"}}); err == nil {
		set.Spec.Template = *template
	}
	return set, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rewrite(t *testing.T, text string, change Change) string {
	t.Helper()
	out, err := Rewrite("file", []byte(text), change)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func sample() string { return string(must(os.ReadFile("../testdata/driver.yaml"))) }

// forms are files with one plugin, which come back from a wrap and an unwrap byte for byte.
func forms() map[string]string {
	const odd = "kind:   ConfigMap   # not reformatted\ndata: {a: 010, b: yes}\n\n\n"
	plain := sample()
	compact := string(must(yaml.YAMLToJSON([]byte(plain))))
	var indented bytes.Buffer
	_ = json.Indent(&indented, []byte(compact), "", "\t") // It is JSON.
	_, body, _ := strings.Cut(plain, "\n")
	return map[string]string{
		"plain":          plain,
		"among others":   "%YAML 1.1\n---\n" + odd + "--- # the plugin\n" + plain + "...\n---\n---\n# nothing\n---\n" + odd + "--- just text",
		"CRLF and a BOM": byteOrderMark + strings.ReplaceAll(plain+"---\n"+odd, "\n", "\r\n"),
		"joined by cat":  odd + byteOrderMark + "---\n" + plain,
		"unknown fields": strings.Replace(plain, "image: bucket:1", "image: bucket:1\n          future: {mode: 0644, on: yes, big: 12345678901234567890}", 1),
		"kubectl's YAML": string(must(yaml.JSONToYAML([]byte(compact)))),
		"a list":         "apiVersion: v1\nkind: List\nitems:\n  - kind: Service\n  - " + strings.ReplaceAll(strings.TrimSpace(body), "\n", "\n    ") + "\n",
		"compact JSON":   compact,
		"indented JSON":  indented.String() + "\n",
		"a JSON stream":  `{"kind": "Service", "a": "\ud83d\ude00\/"}` + "\n" + compact + "\n{}\n",
		"a typed list":   `{"kind":"DaemonSetList","items":[` + strings.Replace(compact, `"apiVersion":"apps/v1","kind":"DaemonSet",`, "", 1) + `]}`,
	}
}

func TestEachFormIsWrappedOnceAndComesBackUnchanged(t *testing.T) {
	for name, text := range forms() {
		t.Run(name, func(t *testing.T) {
			out := rewrite(t, text, wrapped)
			if strings.Count(out, wrap.InstallContainer) != 1 || (strings.Contains(text, "\r\n") && strings.Count(out, "\n") != strings.Count(out, "\r\n")) {
				t.Fatalf("it became:\n%q", out)
			}
			if diff := cmp.Diff(out, rewrite(t, out, wrapped)) + cmp.Diff(text, rewrite(t, out, wrap.UnwrapDaemonSet)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnAnchorDoesNotCarryTheWrapElsewhere(t *testing.T) {
	text := strings.NewReplacer(
		"- name: plugin\n", "- &plugin\n          name: plugin\n", "resources:\n", "resources: &resources\n",
		"      volumes:\n", "        - {name: other, resources: *resources}\n        - {<<: *plugin, name: liveness}\n      volumes:\n",
	).Replace(sample())
	before, after := must(daemonSetsOf([]byte(text)))[0].set, must(daemonSetsOf([]byte(rewrite(t, text, wrapped))))[0].set
	if diff := cmp.Diff(before.Spec.Template.Spec.Containers[2:], after.Spec.Template.Spec.Containers[2:]); diff != "" || !wrap.Runs(&after.Spec.Template.Spec) {
		t.Error(diff)
	}
}

func TestEmptyFieldsAndUTF16AreTaken(t *testing.T) {
	for _, text := range []string{
		strings.NewReplacer("      containers:\n", "      initContainers:\n      containers:\n", "      labels:", "      annotations: {}\n      labels:",
			"image: bucket:1", "command: []").Replace(sample()),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample())),
	} {
		if out := rewrite(t, text, wrapped); !strings.Contains(out, wrap.InstallContainer) {
			t.Error(out)
		}
	}
}

func TestWhatCannotBeReadIsAnErrorWithItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\n---\n{{ if x }}\nb: [": "file: the document at line 3",
		"a: \xff":                     "not UTF-8",
		strings.Replace(sample(), "privileged: true", "privileged: 7", 1): "privileged",
	} {
		if _, err := Rewrite("file", []byte(text), wrapped); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestJoinedFilesStayApart(t *testing.T) {
	if got := string(Join([][]byte{[]byte(`{"a":1}`), []byte(byteOrderMark + "b: 2\n")})); got != "---\n{\"a\":1}\n---\nb: 2\n" {
		t.Errorf("%q", got)
	}
}

func FuzzRewrite(f *testing.F) {
	for _, text := range forms() {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		text, err := asUTF8(file)
		if err != nil {
			return
		}
		if same, err := Rewrite("file", file, func(set *appsv1.DaemonSet) (*appsv1.DaemonSet, error) { return set, nil }); err == nil && !bytes.Equal(same, text) {
			t.Fatalf("with no change it became %q", same)
		}
		if once, err := Rewrite("file", file, wrapped); err == nil {
			if twice, err := Rewrite("file", once, wrapped); err != nil || !bytes.Equal(once, twice) {
				t.Fatalf("%v\n%s", err, cmp.Diff(string(once), string(twice)))
			}
		}
	})
}
