package check

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/manifest"
)

const (
	lost        = "claim-removed:error"
	perhapsLost = "claim-removed:warning"
	finalized   = ", finalizers: [resources-finalizer.argocd.argoproj.io]"
	autoPrune   = "syncPolicy: {automated: {prune: true}}"
	service     = "{kind: Service, metadata: {name: s}}"
)

func custom(apiVersion, kind, name string, spec ...string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, fields(spec...))
}

func application(name, path string, spec ...string) string {
	return custom("argoproj.io/v1alpha1", "Application", name, "source: {repoURL: r, path: "+path+"}, destination: {namespace: shop}", fields(spec...))
}

func applicationSet(generator, path string, spec ...string) string {
	return custom("argoproj.io/v1alpha1", "ApplicationSet", "all", "generators: ["+generator+"]",
		"template: {metadata: {name: '{{path.basename}}{{.app}}'}, spec: {"+autoPrune+", source: {repoURL: r, path: '"+path+"'}}}", fields(spec...))
}

func kustomization(name, path string, spec ...string) string {
	return custom("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "prune: true, sourceRef: {name: r}, path: "+path, fields(spec...))
}

func helmRelease(name, values string, spec ...string) string {
	return custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, "chart: {spec: {chart: app}}, values: {"+values+"}", fields(spec...))
}

// repository holds documents by their files.
type repository map[string]string

// with returns a copy in which each file of the pairs has the text after it, or is gone if that is empty.
func (r repository) with(pairs ...string) repository {
	changed := repository{}
	for file, text := range r {
		changed[file] = text
	}
	for pair := range slices.Chunk(pairs, 2) {
		if changed[pair[0]] = pair[1]; pair[1] == "" {
			delete(changed, pair[0])
		}
	}
	return changed
}

func (r repository) read(t *testing.T) *manifest.Set {
	t.Helper()
	root := t.TempDir()
	for file, text := range r.with("other/service.yaml", service) {
		file = filepath.Join(root, file)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	set := manifest.Reader{}.Read(root)
	if len(set.Problems) > 0 {
		t.Fatal(set.Problems)
	}
	return set
}

func judgeChanges(t *testing.T, cases ...changeCase) {
	t.Helper()
	knowledge := BuiltinKnowledge()
	for _, c := range cases {
		before := parse(t, c.before...)
		if got := outcome(t, Compare(before, parse(t, append(c.after, service)...), knowledge)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
		if got := outcome(t, Compare(before, parse(t, c.before...), knowledge)); got != "" {
			t.Errorf("%s, with no change: got %q", c.name, got)
		}
	}
}

func TestANamespaceTakesAllThatIsInIt(t *testing.T) {
	const in = ", namespace: shop"
	namespace, kept := object("Namespace", "shop", "spec: {}"), claim(annotated("c"+in, "helm.sh/resource-policy: keep"))
	set, kafka := workload("StatefulSet", "db"+in, template(), app), custom("kafka.strimzi.io/v1", "KafkaNodePool", "k"+in, "storage: {type: persistent-claim}")
	judgeChanges(t,
		changeCase{"a kept claim and a StatefulSet's", lost + " " + lost, list(namespace, kept, set), nil},
		changeCase{"what stays in the files", lost, list(namespace, kept), list(kept)},
		changeCase{"claims that an operator would keep", lost, list(namespace, kafka), nil},
		changeCase{"a release that deploys there", lost, list(namespace, helmRelease("r"+in, "persistence: {size: 1Gi, retain: true}")), nil},
		changeCase{"the namespace stays", "", list(namespace, kept, set), list(namespace)},
		changeCase{"it is kept", "", list(object("Namespace", annotated("shop", "kustomize.toolkit.fluxcd.io/prune: disabled"), "spec: {}"), kept), nil},
		changeCase{"another namespace goes", "", list(object("Namespace", "blog", "spec: {}"), kept), list(kept)},
	)
}

func TestDeployersInOneFile(t *testing.T) {
	tracked := func(marks string) string {
		return claim(annotated("c, namespace: shop", fields("argocd.argoproj.io/tracking-id: 'a:/PersistentVolumeClaim:shop/c'", marks)))
	}
	options := func(text string) string { return tracked("argocd.argoproj.io/sync-options: '" + text + "'") }
	a, plain := application("a"+finalized, "a", autoPrune), claim("c, namespace: shop")
	root := strings.Replace(application("root"+finalized, "apps"), "shop", "argocd", 1)
	judgeChanges(t,
		changeCase{"Prune=false", lost, list(a, options("Prune=false")), nil},
		changeCase{"Delete=false", "", list(a, options("Prune=false, Delete=false")), nil},
		changeCase{"Delete=false does not stop pruning", lost, list(a, options("Delete=false")), list(a)},
		changeCase{"Prune=false does", "", list(a, options("Prune=false")), list(a)},
		changeCase{"Helm's keep stops a deletion", "", list(a, tracked("helm.sh/resource-policy: keep")), nil},
		changeCase{"and no pruning", lost, list(a, tracked("helm.sh/resource-policy: keep")), list(a)},
		changeCase{"no finalizer", "", list(application("a", "a"), tracked("")), nil},
		changeCase{"a finalizer for the background", lost, list(strings.Replace(a, "argoproj.io]", "argoproj.io/background]", 1), tracked("")), nil},
		changeCase{"a new name", lost, list(a, tracked("")), list(application("b"+finalized, "a"), tracked(""))},
		changeCase{"pruning by hand", perhapsLost, list(application("a", "a"), tracked("")), list(application("a", "a"))},
		changeCase{"only the namespace ties them", perhapsLost, list(a, plain), list(plain)},
		changeCase{"another namespace", "removal-not-judged:info", list(a, claim("c, namespace: blog")), list(claim("c, namespace: blog"))},
		changeCase{"an app of apps", perhapsLost, list(root, application("a, namespace: argocd"+finalized, "a"), options("Prune=false")), nil},
		changeCase{"two that seem to hold each other", lost, list(kustomization("k, namespace: shop", "./"), a, tracked("")), nil},
		changeCase{"Flux does not prune", "", list(kustomization("k", "./", "prune: false"), plain), list(kustomization("k", "./", "prune: false"))},
	)
}

func TestDeployersInARepository(t *testing.T) {
	const ks, pvc, root = "clusters/home/db.yaml", "apps/db/claim.yaml", "clusters/home/root.yaml"
	db := func(spec ...string) string { return kustomization("db", "./apps/db", spec...) }
	flux := repository{root: kustomization("root", "./clusters/home"), ks: db(), pvc: claim("c"), "apps/db/s.yaml": service}
	two := flux.with("clusters/home/web.yaml", kustomization("web", "./apps/web"), "apps/web/s.yaml", service)
	shared := flux.with(pvc, "", "parts/disk/claim.yaml", claim("c"), ks, db("components: [../../parts/disk]"))
	tenants := flux.with(ks, db("targetNamespace: a"), "clusters/home/b.yaml", kustomization("b", "./apps/db", "targetNamespace: b"),
		pvc, claim("c, namespace: a")+"\n---\n"+claim("c, namespace: b"))
	const directories, elements = "{git: {directories: [{path: 'apps/*'}]}}", "{list: {elements: [{app: db}, {app: web}]}}"
	argo := repository{root: applicationSet(directories, "{{path}}"), pvc: claim(annotated("c", "argocd.argoproj.io/sync-options: Prune=false")), "apps/web/s.yaml": service}
	listed := argo.with(root, applicationSet(elements, "apps/{{.app}}"))
	preserved := argo.with(root, applicationSet(directories, "{{path}}", "syncPolicy: {preserveResourcesOnDeletion: true}"))
	stages := repository{"prod/claim.yaml": claim("c", "resources: {requests: {storage: 9Gi}}"), "test/claim.yaml": claim("c")}
	knowledge := BuiltinKnowledge()
	for _, c := range []struct {
		name, want    string
		before, after repository
	}{
		{"a Kustomization goes", lost, flux, flux.with(ks, "")},
		{"with its folder", lost, flux, flux.with(ks, "", pvc, "", "apps/db/s.yaml", "")},
		{"it is renamed", lost, flux, flux.with(ks, kustomization("pg", "./apps/db"))},
		{"it does not prune", "", flux.with(ks, db("prune: false")), flux.with(ks, "", pvc, "")},
		{"but has deletionPolicy Delete", lost, flux.with(ks, db("prune: false, deletionPolicy: Delete")), flux.with(ks, "")},
		{"it orphans", "", flux.with(ks, db("deletionPolicy: Orphan")), flux.with(ks, "")},
		{"it is suspended", "", flux.with(ks, db("suspend: true")), flux.with(ks, "")},
		{"its parent does not prune", "", flux.with(root, kustomization("root", "./clusters/home", "prune: false")),
			flux.with(root, kustomization("root", "./clusters/home", "prune: false"), ks, "")},
		{"the root goes", lost, flux, flux.with(root, "")},
		{"the claim is marked", "", flux.with(pvc, claim("c, labels: {kustomize.toolkit.fluxcd.io/prune: disabled}")), flux.with(ks, "", pvc, "")},
		{"with Helm's mark", lost, flux.with(pvc, claim(annotated("c", "helm.sh/resource-policy: keep"))), flux.with(ks, "")},
		{"a new targetNamespace", "claim-replaced:error", flux.with(ks, db("targetNamespace: a")), flux.with(ks, db("targetNamespace: b"))},
		{"one for a StatefulSet", "claim-replaced:error", flux.with(ks, db("targetNamespace: a"), pvc, workload("StatefulSet", "db", template(), app)),
			flux.with(ks, db("targetNamespace: b"), pvc, workload("StatefulSet", "db", template(), app))},
		{"another goes", "", two, flux},
		{"the claim moves to another", perhapsLost, two, two.with(pvc, "", "apps/web/claim.yaml", claim("c"))},
		{"the folder moves with its path", "", flux, flux.with(ks, kustomization("db", "./data/pg"), pvc, "", "data/pg/claim.yaml", claim("c"))},
		{"the path moves alone", lost, two, two.with(ks, kustomization("db", "./other"))},
		{"a component is dropped", lost, shared, shared.with(ks, db())},
		{"one folder for two namespaces", lost, tenants, tenants.with(ks, "", pvc, claim("c, namespace: b"))},
		{"the root of another repository", "removal-not-judged:info", flux.with("clusters/home/x.yaml", kustomization("x", "./", "sourceRef: {name: x}"), "loose/c.yaml", claim("d")),
			flux.with("loose/c.yaml", claim("d"))},
		{"an ApplicationSet goes", lost, argo, argo.with(root, "")},
		{"it preserves resources", "", preserved, preserved.with(root, "")},
		{"one of its folders is renamed", lost, argo, argo.with(pvc, "", "apps/pg/claim.yaml", argo[pvc])},
		{"or excluded", lost, argo, argo.with(root, applicationSet("{git: {directories: [{path: 'apps/*'}, {path: apps/db, exclude: true}]}}", "{{path}}"))},
		{"a folder without claims goes", "", argo, argo.with("apps/web/s.yaml", "")},
		{"an element goes", lost, listed, listed.with(root, applicationSet("{list: {elements: [{app: web}]}}", "apps/{{.app}}"))},
		{"an element without claims", "", listed, listed.with(root, applicationSet("{list: {elements: [{app: db}]}}", "apps/{{.app}}"))},
		{"a matrix", lost, argo.with(root, applicationSet("{matrix: {generators: [{clusters: {}}, "+directories+"]}}", "{{.path.path}}")), argo.with(root, "")},
		{"namesakes are not compared", "", stages, stages},
		{"one of them goes", lost, stages, stages.with("prod/claim.yaml", "")},
	} {
		if got := outcome(t, Compare(c.before.read(t), c.after.read(t), knowledge)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestChangesToARelease(t *testing.T) {
	const sized, off = "persistence: {enabled: true, size: 8Gi}", "persistence: {enabled: false}"
	with := func(values string, spec ...string) []string { return list(helmRelease("r", values, spec...)) }
	existing := func(name string) []string { return with("persistence: {data: {existingClaim: '" + name + "'}}") }
	argo := func(helm string) []string {
		return list(custom("argoproj.io/v1alpha1", "Application", "a"+finalized, "source: {chart: app, helm: {"+helm+"}}"))
	}
	from := func(values string) []string {
		return list(helmRelease("r", "", "valuesFrom: [{kind: ConfigMap, name: v}]"), object("ConfigMap", "v", "data: {values.yaml: '"+values+"'}"))
	}
	labelled := claim("c, labels: {app.kubernetes.io/instance: r, app.kubernetes.io/managed-by: Helm}")
	const templated = "storageSpec: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}"
	judgeChanges(t,
		changeCase{"it goes", perhapsLost, with(sized), nil},
		changeCase{"it is renamed", perhapsLost, with(sized, "releaseName: r"), list(helmRelease("s", sized, "releaseName: r"))},
		changeCase{"its release is", perhapsLost, with(sized), with(sized, "releaseName: s")},
		changeCase{"its release gets the name that it had", "", with(sized), with(sized, "releaseName: r")},
		changeCase{"a new targetNamespace", perhapsLost, with(sized), with(sized, "targetNamespace: b")},
		changeCase{"a new fullnameOverride", "claim-replaced:warning", with(sized), with(sized + ", fullnameOverride: s")},
		changeCase{"it goes while suspended", "", with(sized, "suspend: true"), nil},
		changeCase{"it keeps its claim", "removal-not-judged:info", with("persistence: {size: 1Gi, annotations: {helm.sh/resource-policy: keep}}"), nil},
		changeCase{"its claim is another's", "removal-not-judged:info", existing("c"), nil},
		changeCase{"even with its label", "removal-not-judged:info", append(existing("c"), labelled), list(labelled)},
		changeCase{"a rendered claim", lost, append(with(""), labelled), list(labelled)},
		changeCase{"a StatefulSet's release is renamed", "claim-replaced:warning", with(templated), list(helmRelease("s", templated))},
		changeCase{"persistence is turned off", lost, with(sized), with(off)},
		changeCase{"off, from the chart's default", perhapsLost, with(""), with("primary: {" + off + "}")},
		changeCase{"off in a part that is new", "", with(""), with("redis: {enabled: true, " + off + "}")},
		changeCase{"it was off", "", with(off), with("")},
		changeCase{"it is turned on", "", with(off), with(sized)},
		changeCase{"its part is turned off", perhapsLost, with("db: {" + sized + "}"), with("db: {enabled: false}")},
		changeCase{"the block goes", perhapsLost, with(sized), with("")},
		changeCase{"the block moves", "", with(sized), with("primary: {" + sized + "}")},
		changeCase{"it moves to a Secret", "", with(sized), with("", "valuesFrom: [{kind: Secret, name: v}]")},
		changeCase{"an emptyDir", "mount-removed:error", existing("c"), with("persistence: {data: {type: emptyDir}}")},
		changeCase{"a further emptyDir", "", existing("c"), with("persistence: {data: {existingClaim: c}, tmp: {type: emptyDir}}")},
		changeCase{"another claim", "claim-replaced:warning", existing("c"), existing("d")},
		changeCase{"the same, by a template", "", existing("r"), existing("{{ .Release.Name }}")},
		changeCase{"its own claim as an existing one", "claim-replaced:warning", with("persistence: {data: {size: 1Gi}}"), existing("r")},
		changeCase{"after it was kept", "", with("persistence: {data: {size: 1Gi, retain: true}}"), existing("r")},
		changeCase{"smaller", "claim-shrunk:error", with(sized), with("persistence: {enabled: true, size: 2Gi}")},
		changeCase{"larger", "", with(sized), with("persistence: {enabled: true, size: 20Gi}")},
		changeCase{"a bucket is no claim", "", with("storage: {type: s3, enabled: true}"), with("storage: {enabled: false}")},
		changeCase{"values in a ConfigMap", lost, from(sized), from(off)},
		changeCase{"an Application's text", lost, argo("values: '" + sized + "'"), argo("values: '" + off + "'")},
		changeCase{"and its parameters", lost, argo("valuesObject: {" + sized + "}"), argo("valuesObject: {" + sized + "}, parameters: [{name: persistence.enabled, value: 'false'}]")},
	)
}

func TestChangesThatCannotBeApplied(t *testing.T) {
	const shrunk, changed = "claim-shrunk:error", "claim-template-changed:warning"
	sized := func(size string) string { return "resources: {requests: {storage: " + size + "}}" }
	set := func(spec ...string) []string { return list(workload("StatefulSet", "db", template(spec...), app)) }
	judgeChanges(t,
		changeCase{"a claim shrinks", shrunk, list(claim("c", sized("8Gi"))), list(claim("c", sized("2Gi")))},
		changeCase{"by its unit", shrunk, list(claim("c", sized("8Gi"))), list(claim("c", sized("8G")))},
		changeCase{"the same in another unit", "", list(claim("c", sized("1Gi"))), list(claim("c", sized("1024Mi")))},
		changeCase{"it grows", "", list(claim("c")), list(claim("c", sized("2Gi")))},
		changeCase{"new access modes", "claim-replaced:error", list(claim("c")), list(claim("c", many))},
		changeCase{"the default mode is named", "", list(claim("c")), list(claim("c", "volumeMode: Filesystem"))},
		changeCase{"a template shrinks", shrunk, set(sized("8Gi")), set(sized("2Gi"))},
		changeCase{"it grows", changed, set(sized("8Gi")), set(sized("20Gi"))},
		changeCase{"it gets a class", changed, set(), set(inClass)},
		changeCase{"and access modes", changed, set(), set(many)},
		changeCase{"a second one", changed, set(), list(strings.Replace(set()[0], "volumeClaimTemplates: [", "volumeClaimTemplates: [{metadata: {name: wal}}, ", 1))},
	)
}

func TestForcedClaims(t *testing.T) {
	const forced = "claim-forced:warning"
	flux := kustomization("k", "./", "force: true")
	judge(t,
		given("Flux", forced, flux, claim("c"), claim("d")),
		given("no claim", "", flux, workload("StatefulSet", "db", template(), app)),
		given("not forced", "", kustomization("k", "./", "force: false"), claim("c")),
		given("never updated", "", flux, claim(annotated("c", "kustomize.toolkit.fluxcd.io/ssa: IfNotPresent"))),
		given("not pruned", forced, flux, claim(annotated("c", "kustomize.toolkit.fluxcd.io/prune: disabled"))),
		given("retained", "claim-forced:info", flux, class("s", "p", "reclaimPolicy: Retain"), claim("c", inClass)),
		given("the claim's own mark", forced, claim(annotated("c", "kustomize.toolkit.fluxcd.io/force: enabled"))),
		given("Argo CD", forced, claim(annotated("c", "argocd.argoproj.io/sync-options: 'Force=true,Replace=true'"))),
	)
}

func TestAnyKindWithAPodTemplateIsAWorkload(t *testing.T) {
	of := func(apiVersion, object string) string { return "{apiVersion: " + apiVersion + ", " + object[1:] }
	rollout := func(spec string, pod ...string) string {
		return of("argoproj.io/v1alpha1", workload("Rollout", "w", spec, pod...))
	}
	const single = "strategy: {canary: {maxSurge: 0}}"
	judge(t,
		given("a database", "data-on-ephemeral:error", rollout("", runs("postgres:16", ""))),
		given("replicas", "rwo-multi-node:error", claim("c"), rollout("replicas: 2", app, on("c"))),
		given("blue and green", "rwo-rolling-update:warning", claim("c"), rollout("strategy: {blueGreen: {}}", app, on("c"))),
		given("no surge", "", claim("c"), rollout(single, app, on("c"))),
		given("no volume", "dangling-volume-ref:error", rollout("", app)),
		given("a DeploymentConfig", "rwo-rolling-update:warning", claim("c"), of("apps.openshift.io/v1", workload("DeploymentConfig", "w", "", app, on("c")))),
		given("one that recreates", "", claim("c"), of("apps.openshift.io/v1", workload("DeploymentConfig", "w", "strategy: {type: Recreate}", app, on("c")))),
		given("an unknown kind", "rwo-multi-node:error", claim("c"), of("example.com/v1", workload("Fleet", "w", "replicas: 2", app, on("c")))),
		given("whose operator may add volumes", "", of("example.com/v1", workload("Fleet", "w", "", app))),
		given("another's DaemonSet", "", of("apps.kruise.io/v1alpha1", workload("DaemonSet", "w", "", app, data("hostPath: {path: /srv/files}")))),
		given("or gives the storage itself", "", of("example.com/v1", workload("Fleet", "w", "storage: {size: 1Gi}", runs("postgres:16", "")))),
		given("a podTemplate", "data-on-ephemeral:error", custom("example.com/v1", "Fleet", "w", "podTemplate: {spec: {"+runs("postgres:16", "")+"}}")),
		given("a job's template", "", custom("keda.sh/v1alpha1", "ScaledJob", "w", "jobTargetRef: {template: {spec: {"+runs("postgres:16", "")+"}}}")),
		given("a Deployment's template", "data-on-ephemeral:error", workload("Deployment", "d", "replicas: 0", runs("postgres:16", "")),
			custom("argoproj.io/v1alpha1", "Rollout", "w", "workloadRef: {kind: Deployment, name: d}")),
		given("a template that is not a pod's", "", of("example.com/v1", workload("Fleet", "w", "", "containers: [a]"))),
	)
}

func TestUnmountedTemplates(t *testing.T) {
	judge(t,
		given("nothing mounts it", "claim-template-unmounted:warning", workload("StatefulSet", "db", template(), runs("app", ""))),
		given("a known database is told of once", "data-outside-mount:error", workload("StatefulSet", "db", template(), runs("postgres:16", ""))),
		given("a device", "", workload("StatefulSet", "db", template(), runs("app", "", "volumeDevices: [{name: data, devicePath: /dev/d}]"))),
	)
}

func TestWhatWasNotJudgedIsSaid(t *testing.T) {
	unknown := custom("example.com/v1", "Ledger", "l")
	in := Input{Knowledge: BuiltinKnowledge(), Files: parse(t, unknown, helmRelease("r", ""), service,
		custom("cert-manager.io/v1", "Certificate", "c"), custom("postgresql.cnpg.io/v1", "Cluster", "db"))}
	result := Result{NotJudged: in.NotJudged(parse(t, unknown, custom("example.com/v1", "Ledger", "gone")))}
	var text, json bytes.Buffer
	if err := result.WriteText(&text); err != nil || !strings.Contains(text.String(), "3 objects may own volumes and were not judged: Ledger/l, HelmRelease/r and Ledger/gone.") {
		t.Errorf("%v: %s", err, &text)
	}
	if err := result.WriteJSON(&json); err != nil || !strings.Contains(json.String(), `"notJudged"`) || strings.Count(json.String(), `"reason"`) != 3 {
		t.Errorf("%v: %s", err, &json)
	}
	judgeChanges(t,
		changeCase{"it asks for storage", "removal-not-judged:warning", list(custom("example.com/v1", "Ledger", "l", "storage: {size: 1Gi}")), nil},
		changeCase{"only for a cache", "", list(custom("example.com/v1", "Ledger", "l", "cache: {storageClassName: s}")), nil},
		changeCase{"it does not", "", list(unknown), nil},
	)
}

// No custom resource, however malformed, makes a rule panic, and a state that is compared with itself has not changed.
func FuzzCustomResources(f *testing.F) {
	for _, seed := range []string{
		cnpg("x"), elastic("volumeClaimTemplates: [a, {}]"), helmRelease("r", "persistence: [{size: 1}, true], a: {pvc: false}"), application("a"+finalized, "../.."),
		applicationSet("{matrix: {generators: [{list: {elements: [a, {app: b}]}}, {git: {directories: [{path: '['}]}}]}}", "{{.app}}"), kustomization("k", "./", "force: true"),
	} {
		f.Add(seed + "\n---\n" + claim("c"))
	}
	knowledge := BuiltinKnowledge()
	f.Fuzz(func(t *testing.T, text string) {
		read := func() *manifest.Set { return manifest.Reader{}.Parse("f", []byte(text)) }
		in := Input{Files: read(), Knowledge: knowledge}
		Run(in)
		in.NotJudged(read())
		Compare(read(), &manifest.Set{}, knowledge)
		if findings := Compare(read(), in.Files, knowledge); len(findings) > 0 {
			t.Errorf("with no change: %s", findings[0].Message)
		}
	})
}
