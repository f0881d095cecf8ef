//go:build linux && !nodriver

package cli

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	filesClaim = `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: files}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`
	siteOnFiles = `apiVersion: apps/v1
kind: Deployment
metadata: {name: site}
spec:
  selector: {matchLabels: {app: site}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: site}}
    spec:
      containers:
        - name: main
          image: example.org/site:1
          volumeMounts: [{name: store, mountPath: /files}]
      volumes: [{name: store, persistentVolumeClaim: {claimName: files}}]
`
	bothListed = "namespace: shop\nresources: [site.yaml, claim.yaml]\n"
)

// writeFiles writes below a folder, and deletes what has no text.
func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if text == "" {
			err = os.RemoveAll(path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// inRepository commits files in a new working directory.
func inRepository(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	writeFiles(t, ".", files)
	runGit(t, "init -qb main", "add .", "commit -qm first")
}

func runGit(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		cmd := exec.Command("git", strings.Fields("-c user.name=test -c user.email=test@example.org "+command)...)
		cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1"}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v: %s", command, err, out)
		}
	}
}

func wantCheck(t *testing.T, name string, wantExit int, want string, args ...string) {
	t.Helper()
	exit, stdout, stderr := executeCaptured(append([]string{"check"}, args...)...)
	if exit != wantExit || !strings.Contains(stdout+stderr, want) {
		t.Errorf("%s: %q: exit status %d, want %d and %q:\n%s%s", name, args, exit, wantExit, want, stdout, stderr)
	}
}

func TestCheckSeesWhatAKustomizationChanges(t *testing.T) {
	first := map[string]string{
		"app/kustomization.yaml": bothListed, "app/site.yaml": siteOnFiles, "app/claim.yaml": filesClaim,
		"app/unused.yaml":        strings.Replace(filesClaim, "files", "unused", 1),
		"all/kustomization.yaml": "resources: [../app]", "other.yaml": "{apiVersion: v1, kind: Service, metadata: {name: a}}",
	}
	for name, c := range map[string]struct {
		edits map[string]string
		exit  int
		want  string
	}{
		"a label":           {map[string]string{"app/kustomization.yaml": bothListed + "commonAnnotations: {a: b}"}, 0, "No findings"},
		"an unlisted claim": {map[string]string{"app/kustomization.yaml": "namespace: shop\nresources: [site.yaml]"}, 1, "app/claim.yaml:1: error: PersistentVolumeClaim/shop/files [claim-removed]"},
		"an unlisted base":  {map[string]string{"all/kustomization.yaml": "resources: [../other.yaml]"}, 1, "[claim-removed]"},
		"a namespace":       {map[string]string{"all/kustomization.yaml": "namespace: blog\nresources: [../app]"}, 1, "app/site.yaml:14: error: Deployment/blog/site [claim-replaced]"},
		"a prefix":          {map[string]string{"app/kustomization.yaml": bothListed + "namePrefix: new-"}, 1, "[claim-replaced]"},
		"an unused file":    {map[string]string{"app/unused.yaml": ""}, 0, "No findings"},
		"a moved file":      {map[string]string{"app/kustomization.yaml": "namespace: shop\nresources: [site.yaml, pvc.yaml]", "app/claim.yaml": "", "app/pvc.yaml": filesClaim}, 0, "No findings"},
		"a remote base":     {map[string]string{"all/kustomization.yaml": "resources: [https://example.invalid/app]"}, 0, "1 part of the input not judged"},
		"a broken build":    {map[string]string{"app/claim.yaml": ""}, 2, "lists claim.yaml, which is not there"},
	} {
		inRepository(t, first)
		writeFiles(t, ".", c.edits)
		wantCheck(t, name, c.exit, c.want, "--base", "main")
		old := t.TempDir()
		writeFiles(t, old, first)
		wantCheck(t, name, c.exit, strings.TrimPrefix(c.want, "app/"), "--before", old, ".")
	}
}

func TestCheckRendersAChart(t *testing.T) {
	inRepository(t, map[string]string{
		"chart/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "chart/values.yaml": "keep: true\nstrategy: Recreate", "prod.yaml": "keep: true",
		"chart/templates/claim.yaml": "{{ if .Values.keep }}\n" + filesClaim + "{{ end }}",
		"chart/templates/site.yaml":  "{{- /* The\nsite */ -}}\n" + strings.Replace(siteOnFiles, "Recreate", "{{ .Values.strategy }}", 1),
	})
	wantCheck(t, "defaults", 0, "No findings in 2 objects.", ".")
	wantCheck(t, "--set", 1, "chart/templates/site.yaml:", "chart", "--values", "prod.yaml", "--set", "strategy=RollingUpdate")
	wantCheck(t, "no chart", 2, "need a chart", ".", "--set", "a=b")
	wantCheck(t, "no values", 2, "absent.yaml", "chart", "--values", "absent.yaml")
	writeFiles(t, ".", map[string]string{"prod.yaml": "keep: false"})
	wantCheck(t, "changed values", 1, "chart/templates/claim.yaml:2: error", "--base", "HEAD", "chart", "--values", "prod.yaml")
}

func TestCheckFailsOnlyOnWhatAChangeBrings(t *testing.T) {
	first := map[string]string{"a/pv.yaml": recycledVolume, "a/broken.yaml": "kind: Pod\nspec: [", "b/claim.yaml": filesClaim}
	inRepository(t, first)
	wantCheck(t, "no change", 0, "1 finding from before the change not shown", "--base", "main")
	wantCheck(t, "no revision", 2, "no such revision", "--base", "--absent")

	// What main gains after the branch has parted is not removed by the branch.
	writeFiles(t, ".", map[string]string{"b/later.yaml": strings.Replace(filesClaim, "files", "later", 1)})
	runGit(t, "branch work", "add .", "commit -qm later", "checkout -q work")
	writeFiles(t, ".", map[string]string{"a/pv.yaml": "", "c/moved.yaml": "\n\n" + recycledVolume})
	wantCheck(t, "a move", 0, "No findings", "--base", "main")

	writeFiles(t, ".", map[string]string{"c/new.yaml": strings.Replace(recycledVolume, "NAME", "new", 1)})
	wantCheck(t, "a new hazard", 1, "c/new.yaml:8: warning", "--base", "main")
	wantCheck(t, "excluded", 0, "No findings", "--base", "main", "--exclude", "new.*", "--exclude", "b")
	writeFiles(t, ".", map[string]string{"b": ""})
	wantCheck(t, "a deleted folder", 1, "b/claim.yaml:1: error", "--base", "main", "a", "b")
	writeFiles(t, ".", map[string]string{"c/new.yaml": "kind: Pod\nspec: ["})
	wantCheck(t, "a new problem", 2, "c/new.yaml:2", "--base", "main")
}

func TestCheckNamesARepeatedKey(t *testing.T) {
	twice := strings.Replace(siteOnFiles, "      volumes:", "          volumeMounts: [{name: store, mountPath: /other}]\n      volumes:", 1)
	wantCheck(t, "twice", 1, "The key volumeMounts is repeated, at lines 13 and 14", manifestFile(t, "a.yaml", twice))
	apart := strings.Replace(siteOnFiles, "      volumes:", "        - {name: b, image: b, volumeMounts: [{name: store, mountPath: /other}]}\n      volumes:", 1)
	wantCheck(t, "two containers", 0, "No findings", manifestFile(t, "a.yaml", apart))
}

func TestSARIFIsWhatGitHubTakes(t *testing.T) {
	inRepository(t, map[string]string{"deploy/pv.yaml": recycledVolume, "deploy/broken.yaml": "kind: Pod\nspec: ["})
	piped, err := os.Open(manifestFile(t, "in", strings.Replace(recycledVolume, "NAME", "piped", 1)))
	if err != nil {
		t.Fatal(err)
	}
	defer func(was *os.File) { os.Stdin = was; piped.Close() }(os.Stdin)
	os.Stdin = piped
	t.Chdir("deploy")
	_, stdout, _ := executeCaptured("check", "-o", "sarif", ".", "-")
	var log struct {
		Runs []struct {
			Invocations []struct{ ExecutionSuccessful bool }
			Results     []struct {
				Locations []struct {
					PhysicalLocation struct {
						ArtifactLocation struct{ URI string }
						Region           struct{ StartLine int }
					}
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(stdout), &log); err != nil {
		t.Fatal(err)
	}
	places := map[string]int{}
	for _, result := range log.Runs[0].Results {
		at := result.Locations[0].PhysicalLocation
		places[at.ArtifactLocation.URI] = at.Region.StartLine
	}
	if !log.Runs[0].Invocations[0].ExecutionSuccessful || !maps.Equal(places, map[string]int{"deploy/pv.yaml": 8, "rendered/PersistentVolume/piped.yaml": 1}) {
		t.Errorf("got %v in %s", places, stdout)
	}
}

func TestTheActionPassesItsInputsAsArguments(t *testing.T) {
	script, err := filepath.Abs("../../hack/action.sh")
	if err != nil {
		t.Fatal(err)
	}
	inRepository(t, map[string]string{"a": "a"})
	cmd := exec.Command(script)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "BELAY=echo", "BASE=main", "PATHS=apps\n$(id)\n", "EXCLUDE=*\n\nold", "FAIL_ON=error"}
	const want = "check --fail-on=error --base=main --exclude=* --exclude=old -- apps $(id)\n"
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != want {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestAWhatIfCountsWhatWasNotRendered(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"kustomization.yaml": "resources: [ns.yaml, https://example.invalid/db]", "ns.yaml": "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"})
	wantCheck(t, "a remote base", 0, "1 object may own volumes and was not judged", dir, "--what-if", "delete=namespace/shop")
}

func TestNoChangeBringsNothingWhereFoldersEndAlike(t *testing.T) {
	files := map[string]string{"apps/claim.yaml": filesClaim, "new/apps/claim.yaml": strings.Replace(filesClaim, "1Gi", "2Gi", 1), "a/apps/claim.yaml": filesClaim}
	inRepository(t, files)
	wantCheck(t, "no change", 0, "No findings", "--base", "main")
	old := t.TempDir()
	writeFiles(t, old, files)
	wantCheck(t, "a copy", 0, "No findings", "--before", old, ".")
}
