package mountpod

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/api/v1alpha1"
	"github.com/belay-storage/belay/internal/volume"
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func classOf(err error) volume.Class {
	if classified, ok := errors.AsType[*volume.Error](err); ok {
		return classified.Class
	}
	return volume.Uncertain
}

func wantError(t fataler, err error, class volume.Class, text string) {
	t.Helper()
	if err == nil || classOf(err) != class || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (class %d), want class %d and %q", err, classOf(err), class, text)
	}
}

// specOf returns a small valid profile, with the fields in overrides replaced.
func specOf(t fataler, overrides string) v1alpha1.FuseProfileSpec {
	t.Helper()
	spec := v1alpha1.FuseProfileSpec{Image: "daemon:1", Command: []string{"daemon", "{}"}}
	check(t, yaml.UnmarshalStrict([]byte(overrides), &spec))
	return spec
}

func expand(spec v1alpha1.FuseProfileSpec, parameters map[string]string) (*daemon, error) {
	p, err := compile("p", spec)
	if err != nil {
		return nil, err
	}
	return p.expand(Source{Name: "pv", Parameters: parameters})
}

func TestEachPlaceholderIsFilled(t *testing.T) {
	d, err := expand(specOf(t, `
command: [daemon, "{bucket}/{volume}", "--at={}", "-p{port}", "--key={secret.key}", "{{a}}", "{empty}"]
env: [{name: CACHE, value: "{cache}/{{}}"}]
parameters: [{name: bucket, pattern: ".+"}, {name: port, pattern: '\d+', default: "22"}, {name: empty, pattern: "x?", default: ""}]
secret: [{key: key}]
cache: {mountPath: /cache}`), map[string]string{"bucket": "a {cache} b"})
	check(t, err)
	want := []string{"daemon", "a {cache} b/pv", "--at={}", "-p22", "--key=/dev/shm/belay/secrets/key", "{a}", ""}
	if diff := cmp.Diff(want, d.Command); diff != "" || d.Env[0].Value != "/cache/{}" {
		t.Errorf("env %v, command:\n%s", d.Env, diff)
	}
}

func TestAWrongProfileIsRefusedWithItsCause(t *testing.T) {
	for overrides, want := range map[string]string{
		`image: ""`:                  "no image",
		`command: []`:                "lacks {}",
		`command: [d, "{{", "}}"]`:   "lacks {}",
		`command: ["{}", "{}"]`:      "command[0]",
		`command: ["", "{}"]`:        "command[0]",
		`command: [d, "{}", "{"]`:    "never closed",
		`command: [d, "{}", "a}"]`:   "closes nothing",
		`command: [d, "{}", "\0"]`:   "NUL",
		`command: [d, "{}", "{{}}"]`: "plain {}",
		`command: [d, "{}", "{x}"]`:  "{x} is not among",

		`command: [d, "{}", "{cache}"]`:                                    "needs cache.mountPath",
		`command: [d, "{}", "--{volume}"]`:                                 "name a flag",
		`command: [d, "{}", "-{volume}"]`:                                  "name a flag",
		`command: [d, "{}", "--no-{volume}=1"]`:                            "name a flag",
		`{command: [d, "{}", "{secret.k}"], secret: [{key: k, env: K}]}`:   "without env",
		`{command: ["{d}", "{}"], parameters: [{name: d, pattern: ".*"}]}`: "command[0]",

		`parameters: [{name: volume, pattern: a}]`:                   "own names",
		`parameters: [{name: recovery, pattern: a}]`:                 "own names",
		`parameters: [{name: secret.k, pattern: a}]`:                 "parameter's name",
		`parameters: [{name: a, pattern: a}, {name: a, pattern: b}]`: "twice",
		`parameters: [{name: a, pattern: "a)|(b"}]`:                  "the pattern of",
		`parameters: [{name: a, pattern: a, default: b}]`:            "the default of",

		`secret: [{key: ..}]`:                            "key of a Secret",
		`secret: [{key: k}, {key: k}]`:                   "twice",
		`{secret: [{key: k, env: A}], env: [{name: A}]}`: "set twice",
		`env: [{name: BELAY_MOUNT_POD}]`:                 "Belay's own",
		`env: [{name: "A=B"}]`:                           "variable's name",
		`env: [{name: A, value: "{}"}]`:                  "only in the command",
		`cache: {mountPath: /a/../belay}`:                "plain absolute",
		`cache: {mountPath: /belay/holder}`:              "overlaps /belay",
		`cache: {mountPath: /usr}`:                       "overlaps /usr/bin",
		`cache: {mountPath: /dev/shm}`:                   "overlaps /dev",
		`giveUp: 0s`:                                     "more than 0",
		`hangTimeout: -1s`:                               "negative",
		`journal: {spill: 1e30}`:                         "between 0 and 1Ti",
	} {
		t.Run(overrides, func(t *testing.T) {
			_, err := compile("p", specOf(t, overrides))
			wantError(t, err, volume.Invalid, want)
		})
	}
}

func TestAWrongParameterIsRefusedAndNotRepeated(t *testing.T) {
	for _, c := range []struct{ arguments, pattern, value, want string }{
		{`"{v}"`, "[a-z]+", "hunter2", "does not match the pattern [a-z]+"},
		{`"{v}"`, "a|b", "a hunter2 b", "does not match"},
		{`"{v}"`, "(?s).*", "hunter2\n", "control character"},
		{`"{v}"`, ".*", "hunter2\xff", "not UTF-8"},
		{`"{v}"`, ".*", strings.Repeat("hunter2", 1000), "longer than"},
		{`"{v}"`, ".*", "--hunter2", "for a flag"},
		{`"{v}-x"`, ".*", "", "for a flag"},
		{`"a{v}"`, ".*", "hunter2{}", "mount point"},
		{`"{v}}}"`, ".*", "hunter2{", "mount point"},
		{`-o, "user={v}"`, ".*", "a,ssh_command=hunter2", "comma"},
		{`"-ouser={v},ro"`, ".*", `hunter2\`, "backslash"},
	} {
		spec := specOf(t, `command: [d, "{}", `+c.arguments+`]`)
		spec.Parameters = []v1alpha1.Parameter{{Name: "v", Pattern: c.pattern}}
		_, err := expand(spec, map[string]string{"v": c.value})
		wantError(t, err, volume.Invalid, c.want)
		if strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), `"v"`) {
			t.Errorf("the error should name the parameter and not its value: %v", err)
		}
	}
	spec := specOf(t, `parameters: [{name: bucket, pattern: ".*", description: "the bucket."}]`)
	_, err := expand(spec, nil)
	wantError(t, err, volume.Invalid, `needs the parameter "bucket" (the bucket)`)
	_, err = expand(spec, map[string]string{"bukket": "a"})
	wantError(t, err, volume.Invalid, `no parameter "bukket": it takes bucket`)
}

// checkShape holds any accepted values to the command that harmless ones give.
func checkShape(t fataler, command []string, a, b string) (accepted bool) {
	t.Helper()
	spec := v1alpha1.FuseProfileSpec{
		Image: "i", Command: slices.Concat([]string{"d"}, command, []string{"{}"}),
		Parameters: []v1alpha1.Parameter{{Name: "a", Pattern: "(?s).*"}, {Name: "b", Pattern: "(?s).*"}},
	}
	d, err := expand(spec, map[string]string{"a": a, "b": b})
	if err != nil {
		wantError(t, err, volume.Invalid, "FuseProfile p")
		return false
	}
	harmless, err := expand(spec, map[string]string{"a": "x", "b": "x"})
	check(t, err)
	if len(d.Command) != len(spec.Command) || d.Command[0] != "d" {
		t.Fatalf("%q became %q", spec.Command, d.Command)
	}
	for i, got := range d.Command {
		want := harmless.Command[i]
		gotFlag, _, _ := strings.Cut(got, "=")
		wantFlag, _, _ := strings.Cut(want, "=")
		switch {
		case strings.HasPrefix(got, "-") != strings.HasPrefix(want, "-"), strings.HasPrefix(got, "--") && gotFlag != wantFlag:
			t.Fatalf("a value chose a flag: %q became %q", spec.Command[i], got)
		case strings.Count(got, "{}") != strings.Count(want, "{}"), strings.ContainsRune(got, 0):
			t.Fatalf("a value made a placeholder or a NUL: %q became %q", spec.Command[i], got)
		case i > 0 && spec.Command[i-1] == "-o" && strings.Count(got, ",") != strings.Count(want, ","):
			t.Fatalf("a value added an option: %q became %q", spec.Command[i], got)
		}
	}
	return true
}

func joined(most int, parts ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 0, most), func(s []string) string { return strings.Join(s, "") })
}

func TestNoValueChangesTheShapeOfACommand(t *testing.T) {
	argument := joined(3, "{a}", "{b}", "{a}", "{}", "{{", "}}", "-", "-o", "--flag=", "x", ",")
	value := joined(2, "-", "{", "}", "{}", "{b}", ",", "=", " ", "o", "$(X)")
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			if checkShape(t, rapid.SliceOfN(argument, 1, 2).Draw(t, "command"), value.Draw(t, "a"), value.Draw(t, "b")) {
				accepted++
			}
		}
	})
	if accepted == 0 {
		t.Error("every command was refused")
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("-o", "user={a},port={b}", "a,b", "22")
	f.Add("{a}{b}", "--x={b}", "", "-f")
	f.Add("{{{a}", "{b}}}", "}", "{")
	f.Fuzz(func(t *testing.T, first, second, a, b string) { checkShape(t, []string{first, second}, a, b) })
}

func FuzzEscapedTextIsLiteral(f *testing.F) {
	f.Add("a{b}}{{}c")
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parseTemplate(strings.NewReplacer("{", "{{", "}", "}}").Replace(text))
		if (err != nil) != strings.ContainsRune(text, 0) || (err == nil && (parsed.prefix() != text || len(parsed) > 1)) {
			t.Errorf("%q gave %v, %v", text, parsed, err)
		}
	})
}

func TestOnlyWhatReachesThePodChangesTheRevision(t *testing.T) {
	revisionOf := func(overrides string) revision {
		d, err := expand(specOf(t, overrides), nil)
		check(t, err)
		return d.revision()
	}
	// A release that changed this would replace every mount pod.
	const base = "87d6d7a11ce2fa8e"
	for overrides, same := range map[string]bool{
		`{}`: true, `giveUp: 60s`: true, `journal: {spill: 1Gi}`: true, `parameters: [{name: unused, pattern: a, default: a}]`: true,
		`image: daemon:2`: false, `giveUp: 61s`: false, `env: [{name: A}]`: false, `resources: {limits: {memory: 1Gi}}`: false,
	} {
		if got := revisionOf(overrides); (got == base) != same {
			t.Errorf("%s has the revision %s", overrides, got)
		}
	}
}

func TestTheExampleProfilesAreValid(t *testing.T) {
	paths, _ := filepath.Glob("../../examples/profiles/*.yaml")
	if len(paths) == 0 {
		t.Fatal("no example")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		var example v1alpha1.FuseProfile
		check(t, yaml.UnmarshalStrict(text, &example))
		_, err = compile(example.Name, example.Spec)
		check(t, err)
	}
}

func TestAVolumesContextIsChecked(t *testing.T) {
	source, err := ParseSource("any handle", map[string]string{
		"kind": "fuse", "profile": "p", "bucket": "b", "csi.storage.k8s.io/pvc/name": "tenant's",
		volume.ContextVolumeName: "pv", volume.ContextSecret: "ns/keys",
	})
	check(t, err)
	want := Source{Name: "pv", Profile: "p", Recovery: volume.Survive, Parameters: map[string]string{"bucket": "b"}, Secret: SecretName{"ns", "keys"}}
	if diff := cmp.Diff(want, source); diff != "" {
		t.Error(diff)
	}
	for want, attributes := range map[string]map[string]string{
		"names no FuseProfile":       {},
		"name of a FuseProfile":      {"profile": "../p"},
		"must be fuse":               {"profile": "p", "kind": "block"},
		"must be survive":            {"profile": "dummy", "recovery": "maybe"},
		"only for the profile":       {"profile": "p", "recovery": "none"},
		"takes no parameter":         {"profile": "dummy", "recovery": "remount", "a": "b"},
		"NAMESPACE/NAME":             {"profile": "p", volume.ContextSecret: "keys"},
		"name of a PersistentVolume": {"profile": "p", volume.ContextVolumeName: "../other"},
	} {
		_, err := ParseSource("id", attributes)
		wantError(t, err, volume.Invalid, want)
	}
}
