package render

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/belay-storage/belay/internal/manifest"
)

// Kustomize fetches any path that looks like a URL or a git repository, and has no switch for that.
// So it never sees a kustomization as written, only one in which every path starts with ./ or /.

func kustomizationFiles() []string { return konfig.RecognizedKustomizationFileNames() }

// kustomization is one that has been made safe to build.
type kustomization struct {
	file string
	spec types.Kustomization
	// err says why it cannot be built.
	err error
	// resources are the files that it lists, patches the other files that it names, and bases the kustomizations, with components.
	resources, patches []string
	bases              []*kustomization
	// omitted has a sentence for each entry that was taken out.
	omitted []string
}

// kustomizationIn returns nil for a folder that has none.
func (r *reading) kustomizationIn(dir string) *kustomization {
	if k, known := r.kustomizations[dir]; known {
		return k
	}
	for _, name := range kustomizationFiles() {
		if file := filepath.Join(dir, name); isFile(file) {
			k := &kustomization{file: file}
			if k.spec, k.err = parseKustomization(file); k.err != nil && isFluxObject(file) {
				return nil
			}
			r.kustomizations[dir] = k
			r.confine(k)
			return k
		}
	}
	return nil
}

func parseKustomization(file string) (spec types.Kustomization, err error) {
	text, err := manifest.Text(file)
	if err == nil {
		err = spec.Unmarshal(text)
	}
	return spec, err
}

// isFluxObject is for Flux's own kind of that name, which people also keep in a kustomization.yaml.
func isFluxObject(file string) bool {
	return slices.ContainsFunc(manifest.Reader{}.Read(file).All(), func(o *manifest.Object) bool { return strings.Contains(o.APIVersion, ".fluxcd.io/") })
}

func local(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return "./" + path
}

func (k *kustomization) pathOf(entry string) string {
	if !filepath.IsAbs(entry) {
		entry = filepath.Join(filepath.Dir(k.file), entry)
	}
	return manifest.Identify(entry)
}

// confine takes out what needs a network or a program, and notes what the kustomization refers to.
func (r *reading) confine(k *kustomization) {
	s := &k.spec
	s.FixKustomization()
	k.modernize()
	s.Resources, s.Components = r.confineResources(k, s.Resources), r.confineResources(k, s.Components)
	for _, chart := range s.HelmCharts {
		k.omitted = append(k.omitted, "the chart "+chart.Name+" in helmCharts is not rendered")
	}
	s.HelmCharts, s.HelmGlobals, s.OpenAPI, s.Validators, s.SortOptions, s.BuildMetadata = nil, nil, nil, nil, nil, nil
	name := func(path *string) {
		if strings.Contains(*path, "://") {
			k.err = errors.Join(k.err, errors.New(*path+" is remote, and is not fetched"))
		}
		if *path != "" {
			k.patches, *path = append(k.patches, k.pathOf(*path)), local(*path)
		}
	}
	for i := range s.Patches {
		name(&s.Patches[i].Path)
		k.err = errors.Join(k.err, manifest.WithinLimits([]byte(s.Patches[i].Patch)))
	}
	for i := range s.Replacements {
		name(&s.Replacements[i].Path)
	}
	for _, list := range [][]string{s.Crds, s.Configurations} {
		for i := range list {
			name(&list[i])
		}
	}
	k.confineGenerators()
	s.Generators = k.confinePlugins(s.Generators, func(entry string) { k.omitted = append(k.omitted, "the generator "+entry+" is not run") })
	s.Transformers = k.confinePlugins(s.Transformers, func(entry string) { k.err = errors.Join(k.err, fmt.Errorf("the transformer %s is not run", entry)) })
}

// modernize moves the deprecated fields, of which Kustomize would complain on standard error, to their successors.
//
//nolint:staticcheck // Users still write these fields.
func (k *kustomization) modernize() {
	s := &k.spec
	var first []types.Patch
	for _, patch := range s.PatchesStrategicMerge {
		if text := string(patch); strings.ContainsAny(text, "\n{") {
			first = append(first, types.Patch{Patch: text})
		} else {
			first = append(first, types.Patch{Path: text})
		}
	}
	s.Patches = slices.Concat(first, s.Patches, s.PatchesJson6902)
	if len(s.CommonLabels) > 0 {
		s.Labels = append(s.Labels, types.Label{Pairs: s.CommonLabels, IncludeSelectors: true})
	}
	s.PatchesStrategicMerge, s.PatchesJson6902, s.CommonLabels = nil, nil, nil
}

func (r *reading) confineResources(k *kustomization, entries []string) (kept []string) {
	for _, entry := range entries {
		path := k.pathOf(entry)
		info, err := os.Stat(path)
		first, _, _ := strings.Cut(entry, "/")
		switch {
		case entry == "":
			continue
		case err != nil && (strings.Contains(first, ":") || strings.Contains(strings.Trim(first, "."), ".") && first != entry):
			k.omitted = append(k.omitted, entry+" is remote, and is not fetched")
			continue
		case err != nil:
			k.err = errors.Join(k.err, fmt.Errorf("%s lists %s, which is not there", r.nameOf(k.file), entry))
		case !info.IsDir():
			k.resources = append(k.resources, path)
		case r.kustomizationIn(path) != nil:
			k.bases = append(k.bases, r.kustomizationIn(path))
		default:
			k.err = errors.Join(k.err, fmt.Errorf("%s lists the folder %s, which has no kustomization", r.nameOf(k.file), entry))
		}
		kept = append(kept, local(entry))
	}
	return kept
}

// confineGenerators empties the Secrets, which no rule reads and whose files are seldom committed.
func (k *kustomization) confineGenerators() {
	for i := range k.spec.SecretGenerator {
		k.spec.SecretGenerator[i].KvPairSources = types.KvPairSources{}
	}
	var kept []types.ConfigMapArgs
	for _, generator := range k.spec.ConfigMapGenerator {
		whole := true
		confine := func(path string) string {
			k.patches, whole = append(k.patches, k.pathOf(path)), whole && isFile(k.pathOf(path))
			return local(path)
		}
		for i, source := range generator.FileSources {
			key := strings.Index(source, "=") + 1
			generator.FileSources[i] = source[:key] + confine(source[key:])
		}
		for i, source := range generator.EnvSources {
			generator.EnvSources[i] = confine(source)
		}
		if generator.EnvSource = ""; whole {
			kept = append(kept, generator)
		} else {
			k.omitted = append(k.omitted, "a file of the ConfigMap "+generator.Name+" is not there")
		}
	}
	k.spec.ConfigMapGenerator = kept
}

// confinePlugins keeps the generators or transformers that are built in and name no URL. It puts
// each in place as JSON, so that what Kustomize reads is what was looked at here.
func (k *kustomization) confinePlugins(entries []string, refuse func(entry string)) (kept []string) {
	url := regexp.MustCompile(`(?i)["=]https?:`)
	for _, entry := range entries {
		text := []byte(entry)
		if isFile(k.pathOf(entry)) {
			k.patches = append(k.patches, k.pathOf(entry))
			text, _ = manifest.Text(k.pathOf(entry)) // Without text there is no object, which is refused.
		}
		set := manifest.Reader{KeepJSON: true}.Parse("", text)
		if len(set.Problems) > 0 || len(set.All()) == 0 || slices.ContainsFunc(set.All(), func(o *manifest.Object) bool {
			return o.APIVersion != konfig.BuiltinPluginApiVersion || o.Kind == "HelmChartInflationGenerator" || url.Match(o.JSON)
		}) {
			name, _, _ := strings.Cut(entry, "\n")
			refuse(name)
			continue
		}
		for _, o := range set.All() {
			kept = append(kept, string(o.JSON))
		}
	}
	return kept
}

// lenientPatches gives each patch a target, because such a one may match nothing. Its object may be in a base that was not fetched.
func (k *kustomization) lenientPatches() (patches []types.Patch) {
	for _, patch := range k.spec.Patches {
		text := []byte(patch.Patch)
		if patch.Path != "" && isFile(k.pathOf(patch.Path)) {
			text, _ = manifest.Text(k.pathOf(patch.Path)) // Without text there is no object.
		}
		set := manifest.Reader{KeepJSON: true}.Parse("", text)
		if patch.Target != nil || len(set.Problems) > 0 || len(set.All()) == 0 {
			patches = append(patches, patch)
			continue
		}
		for _, o := range set.All() {
			target := &types.Selector{}
			target.Kind, _, _ = strings.Cut(string(o.Kind), ".")
			target.Name, target.Namespace = regexp.QuoteMeta(o.Name), regexp.QuoteMeta(o.Namespace)
			patches = append(patches, types.Patch{Patch: string(o.JSON), Target: target, Options: patch.Options})
		}
	}
	return patches
}

// tree lists a kustomization and those below it, each once.
func (k *kustomization) tree() []*kustomization {
	all, seen := []*kustomization{k}, map[*kustomization]bool{k: true}
	for i := 0; i < len(all); i++ {
		for _, base := range all[i].bases {
			if !seen[base] {
				seen[base], all = true, append(all, base)
			}
		}
	}
	return all
}

// changesObjects is false for a kustomization that only lists them.
func (k *kustomization) changesObjects() bool {
	rest := k.spec
	rest.TypeMeta, rest.MetaData, rest.Resources, rest.Components = types.TypeMeta{}, nil, nil, nil
	return !reflect.DeepEqual(rest, types.Kustomization{})
}
