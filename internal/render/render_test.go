package render

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/belay-storage/belay/internal/manifest"
)

const claim = `apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: files
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
`

const site = `# The site
apiVersion: apps/v1
kind: Deployment
metadata: {name: site}
spec:
  selector: {matchLabels: {app: site}}
  template:
    metadata: {labels: {app: site}}
    spec:
      containers: [{name: main, image: site}]
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: files}
`

// inFolder makes a folder of files the working directory.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func claims(in *Input) string {
	var names []string
	for _, c := range in.Claims() {
		names = append(names, fmt.Sprintf("%s/%s at %s", c.Namespace, c.Name, c.Position))
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func TestOverlaysAreBuiltApartAndPointAtTheirBase(t *testing.T) {
	inFolder(t, map[string]string{
		"base/kustomization.yaml": "resources: [all.yaml]\nsecretGenerator: [{name: s, envs: [absent.env]}]",
		"base/all.yaml":           site + "---\n" + claim,
		"test/kustomization.yaml": "bases: [../base]\nnamePrefix: x-\ncommonLabels: {a: b}",
		"prod/kustomization.yaml": "resources: [../base]\nnamePrefix: x-\npatchesStrategicMerge: [more.yaml]",
		"prod/more.yaml":          "{apiVersion: apps/v1, kind: Deployment, metadata: {name: site}, spec: {template: {spec: {volumes: [{name: tmp, emptyDir: {}}]}}}}",
	})
	in := Read(Options{}, ".")
	if got := claims(in); got != "/x-files at base/all.yaml:15, /x-files at base/all.yaml:15" || len(in.Problems)+len(in.Gaps) > 0 || len(in.All()) != 6 {
		t.Fatalf("got %s among %d objects, %v, %v", got, len(in.All()), in.Problems, in.Gaps)
	}
	for _, w := range in.Workloads() {
		if own, ok := in.Claim(w.Object, "x-files"); !ok || own.Origin != w.Origin {
			t.Errorf("the workload of %s has the claim %+v", w.Origin, own.Object)
		}
		if at := w.PodAt("volumes", fmt.Sprint(len(w.Pod.Volumes)-1)); at.String() != "base/all.yaml:12" {
			t.Errorf("in %s the volume is at %s", w.Origin, at)
		}
	}
}

func TestNothingIsFetchedOrRun(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	for _, entry := range []string{
		"resources: [URL/a.yaml]", "bases: ['URL/team/repo.git//base?ref=v1']", "components: [URL/team/repo.git]", "crds: [URL/a]", "configurations: [URL/a]",
		"patches: [{path: URL/a}]", "patchesStrategicMerge: [URL/a]", "patchesJson6902: [{path: URL/a, target: {name: a}}]", "replacements: [{path: URL/a}]",
		"configMapGenerator: [{name: a, files: [key=URL/a]}]", "configMapGenerator: [{name: a, env: URL/a}]", "generators: [URL/a]", "transformers: [URL/a]",
		"transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: URL/a}']", "helmCharts: [{name: a, repo: URL}]",
		"generators: ['{apiVersion: example.com/v1, kind: Program, metadata: {name: a}}']",
	} {
		inFolder(t, map[string]string{
			"app/kustomization.yaml": "namespace: shop\nresources: [../base, claim.yaml]", "app/claim.yaml": claim,
			"base/kustomization.yaml": strings.ReplaceAll(entry+"\nopenapi: {path: URL/a}\nsecretGenerator: [{name: a, files: [URL/a]}]", "URL", server.URL),
		})
		if in := Read(Options{}, "."); requests.Swap(0) > 0 || len(in.Gaps) != 1 || len(in.Problems) > 0 || len(in.Claims()) != 1 {
			t.Errorf("%s: a request was made, or got %v, %v and %s", entry, in.Gaps, in.Problems, claims(in))
		}
	}
}

func TestAPatchForARemoteBaseHidesNothingElse(t *testing.T) {
	inFolder(t, map[string]string{
		"kustomization.yaml": "namespace: shop\nresources: [claim.yaml, github.com/team/repo/base]\npatches: [{path: patches.yaml}]", "claim.yaml": claim,
		"patches.yaml": site + "---\n" + strings.Replace(claim, "1Gi", "2Gi", 1),
	})
	in := Read(Options{}, ".")
	if claims(in) != "shop/files at claim.yaml:1" || len(in.All()) != 1 || len(in.Gaps) != 1 || in.Claims()[0].Value.Spec.Resources.Requests.Storage().String() != "2Gi" {
		t.Errorf("got %s, %v and %v", claims(in), in.Problems, in.Gaps)
	}
}

func TestWhatCannotBeRenderedIsAnErrorOnlyIfNamed(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for want, files := range map[string]map[string]string{
		"which is not there": {"app/kustomization.yaml": "resources: [absent.yaml]"},
		"unknown field":      {"app/kustomization.yaml": "resource: [a.yaml]"},
		"aliases expand":     {"app/kustomization.yaml": "namespace: a\nresources: [a.yaml]", "app/a.yaml": laughs},
		"limit of 2000":      {"app/kustomization.yaml": "namespace: a\nresources: [a.yaml]", "app/a.yaml": strings.Repeat(claim+"---\n", mostObjects+1)},
		"give a host":        {"app/Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}", "app/templates/a.yaml": `{{ required "give a host" .Values.host }}`},
		"lacks common 1.0.0": {"app/Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{name: common, version: 1.0.0}]}", "app/templates/a.yaml": `{{ include "all" . }}`},
	} {
		inFolder(t, files)
		found, named := Read(Options{}, "."), Read(Options{}, "app")
		if len(found.Problems) > 0 || !strings.Contains(fmt.Sprint(found.Gaps), want) || !strings.Contains(fmt.Sprint(named.Problems), want) {
			t.Errorf("%s: in a folder %v and %v, and by name %v", want, found.Problems, found.Gaps, named.Problems)
		}
	}
}

func TestAFolderIsRenderedAsItsDeployerSays(t *testing.T) {
	inFolder(t, map[string]string{
		"flux/kustomization.yaml": `apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: &app wiki}
spec: {path: ./apps/wiki, targetNamespace: docs, components: [../../store], postBuild: {substitute: {APP: *app}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: blog, namespace: press}
spec: {chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository}}}, values: {suffix: b}}`,
		"argo.yaml": `apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop}
spec: {destination: {namespace: sales}, source: {path: chart, helm: {valueFiles: [values-prod.yaml]}}}`,
		"apps/wiki/site.yaml":        site,
		"store/kustomization.yaml":   "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [claim.yaml]",
		"store/claim.yaml":           strings.Replace(claim, "files", "${APP}", 1),
		"chart/Chart.yaml":           "{apiVersion: v2, name: a, version: 1.0.0}",
		"chart/values-prod.yaml":     "suffix: p",
		"chart/values-test.yaml":     "suffix: t",
		"chart/templates/claim.yaml": "{{/* A claim */}}\n" + strings.Replace(claim, "files", "{{ .Release.Name }}-{{ .Values.suffix }}", 1),
	})
	in := Read(Options{}, ".")
	const want = "docs/wiki at store/claim.yaml:1, press/blog-b at chart/templates/claim.yaml:2, sales/shop-p at chart/templates/claim.yaml:2"
	if got := claims(in); got != want || len(in.Problems) > 0 || len(in.Gaps) != 1 || in.Gaps[0].File != "chart/values-test.yaml" {
		t.Errorf("got %s, %v and %v", got, in.Problems, in.Gaps)
	}
}

func TestArgosKustomizeSettingsAreAppliedOrReported(t *testing.T) {
	inFolder(t, map[string]string{
		"argo.yaml": `apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop}
spec: {source: {path: app, kustomize: {namespace: sales, namePrefix: x-, images: ["site=mirror:5000/site:2"]}}}`,
		"set.yaml": `apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: all}
spec: {template: {spec: {source: {path: "{{path}}", helm: {valueFiles: ["{{name}}.yaml"]}}}}}`,
		"app/kustomization.yaml": "resources: [all.yaml]",
		"app/all.yaml":           claim + "---\n" + site,
	})
	in := Read(Options{Reader: manifest.Reader{KeepJSON: true}}, ".")
	if got := claims(in); got != "sales/x-files at app/all.yaml:1" || len(in.Problems) > 0 || len(in.Gaps) != 1 || in.Gaps[0].File != "set.yaml" {
		t.Errorf("got %s, %v and %v", got, in.Problems, in.Gaps)
	}
	if got := string(in.Workloads()[0].JSON); !strings.Contains(got, `"mirror:5000/site:2"`) {
		t.Errorf("the image is not replaced in %s", got)
	}
}

func TestExcludedPaths(t *testing.T) {
	inFolder(t, nil)
	for pattern, want := range map[string]string{
		"old": "repo/old repo/a/old", "old/": "repo/old repo/a/old", "./old": "repo/old", "repo/old": "repo/old", "a/*": "repo/a/old repo/a/x.test.yaml",
		"*.test.yaml": "repo/a/x.test.yaml", "**/old": "repo/old repo/a/old", "a/**/*.yaml": "repo/a/x.test.yaml", "ol": "",
	} {
		excluded, err := Excluding([]string{pattern}, []string{"repo"})
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.DeleteFunc([]string{"repo/old", "repo/a/old", "repo/a/x.test.yaml"}, func(name string) bool { return !excluded(name) }); strings.Join(got, " ") != want {
			t.Errorf("%s excludes %q", pattern, got)
		}
	}
}
