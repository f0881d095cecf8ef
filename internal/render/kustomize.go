package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/belay-storage/belay/internal/manifest"
)

// mostObjects limits one build, whose time grows with the square of them.
const mostObjects = 2000

// renderKustomizations builds what Flux deploys, what the user named, and each other kustomization that none builds on.
func (r *reading) renderKustomizations(files []string, deployments []deployment) {
	var all []*kustomization
	for _, file := range files {
		if slices.Contains(kustomizationFiles(), filepath.Base(file)) {
			if k := r.kustomizationIn(filepath.Dir(file)); k != nil {
				all = append(all, k)
			}
		}
	}
	covered, built := map[string]bool{}, map[string]bool{}
	for _, d := range deployments {
		k := r.deployed(d, files)
		if k == nil {
			continue
		}
		r.listedBy[r.nameOf(k.file)] = ""
		for _, member := range k.tree() {
			covered[member.file] = true
		}
		// Several clusters may deploy a folder alike.
		if how, _ := json.Marshal([]any{k.file, k.spec, d.variables}); !built[string(how)] {
			built[string(how)] = true
			r.renderKustomization(k, d.variables)
		}
	}
	for _, k := range all {
		for _, base := range k.bases {
			covered[base.file] = true
		}
	}
	for _, k := range distinct(all) {
		_, isDeployed := r.listedBy[r.nameOf(k.file)]
		if !covered[k.file] && k.spec.Kind != types.ComponentKind || r.named[filepath.Dir(k.file)] && (!isDeployed || r.listedBy[r.nameOf(k.file)] != "") {
			r.renderKustomization(k, nil)
		}
	}
}

// deployed returns a folder's kustomization as its deployer edits it, or the one that Flux writes for a folder
// without. It returns nil where the files are deployed as they stand.
func (r *reading) deployed(d deployment, files []string) *kustomization {
	if d.dir == "" || d.release != nil {
		return nil
	}
	k := &kustomization{file: filepath.Join(d.dir, kustomizationFiles()[0])}
	if own := r.kustomizationIn(d.dir); own != nil {
		k.file = own.file
		k.spec, k.err = parseKustomization(own.file)
	} else if len(d.variables) == 0 && reflect.DeepEqual(d.edits, types.Kustomization{}) {
		return nil
	} else {
		k.spec.Resources = r.resourcesBelow(d.dir, files)
	}
	s, e := &k.spec, d.edits
	s.Namespace, s.NamePrefix, s.NameSuffix = cmp.Or(e.Namespace, s.Namespace), cmp.Or(e.NamePrefix, s.NamePrefix), cmp.Or(e.NameSuffix, s.NameSuffix)
	s.Components, s.Patches, s.Images = append(s.Components, e.Components...), append(s.Patches, e.Patches...), append(s.Images, e.Images...)
	r.confine(k)
	return k
}

// resourcesBelow lists the manifests below a folder. A folder with a kustomization stands for all that it holds.
func (r *reading) resourcesBelow(dir string, files []string) []string {
	var entries []string
	for _, file := range files {
		if !isWithin(file, dir) || filepath.Ext(file) == ".json" {
			continue
		}
		entry := file
		for above := filepath.Dir(file); above != dir; above = filepath.Dir(above) {
			if r.kustomizationIn(above) != nil {
				entry = above
			}
		}
		if entry != file || len(manifest.Reader{}.ReadSources([]manifest.Source{{Name: file}}).All()) > 0 {
			relative, _ := filepath.Rel(dir, entry) // Both are absolute.
			entries = append(entries, relative)
		}
	}
	return distinct(entries)
}

func (r *reading) renderKustomization(root *kustomization, variables map[string]string) {
	tree := root.tree()
	var resources, patches []string
	var err error
	for _, k := range tree {
		resources, patches, err = append(resources, k.resources...), append(append(patches, k.file), k.patches...), errors.Join(err, k.err)
		for _, sentence := range k.omitted {
			r.gap(k.file, root.file, sentence)
		}
		for _, file := range k.resources {
			r.listedBy[r.nameOf(file)] = r.nameOf(k.file)
		}
		for _, base := range k.bases {
			r.listedBy[r.nameOf(base.file)] = r.nameOf(k.file)
		}
	}
	for _, file := range slices.Concat(resources, patches) {
		r.used[file] = true
	}
	source := func(file string) manifest.Source {
		return manifest.Source{Name: r.nameOf(file), Origin: r.nameOf(root.file), Variables: variables, Final: err == nil}
	}
	if err == nil && slices.ContainsFunc(tree, (*kustomization).changesObjects) {
		var outputs []output
		if outputs, err = r.build(root, resources); err == nil {
			for _, out := range outputs {
				src := source(out.file)
				src.Text = out.text
				r.sources = append(r.sources, src)
			}
			return
		}
	}
	if err != nil {
		r.fail(root.file, err, ", so its files are read as they stand")
		// These tell the rules which fields to be silent about.
		resources = append(resources, slices.DeleteFunc(patches, func(file string) bool { return r.found[file] == "" })...)
	}
	for _, file := range distinct(resources) {
		if isFile(file) {
			r.sources = append(r.sources, source(file))
		}
	}
}

// output is what a build has made of one file.
type output struct {
	file string
	text []byte
}

func (r *reading) build(root *kustomization, resources []string) (outputs []output, err error) {
	objects := 0
	for _, file := range resources {
		text, _ := manifest.Text(file) // The build reports it.
		objects += manifest.CountDocuments(text)
	}
	if objects > mostObjects {
		return nil, fmt.Errorf("it has more than the limit of %d objects; check the output of `kustomize build`", mostObjects)
	}
	dir, places := filepath.Dir(root.file), map[string]int{}
	err = guarded(func() error {
		options := krusty.MakeDefaultOptions()
		// As in Flux, a file may lie outside its kustomization's folder.
		options.LoadRestrictions = types.LoadRestrictionsNone
		built, err := krusty.MakeKustomizer(options).Run(confinedFiles{filesys.MakeFsOnDisk(), r, root}, dir)
		if err != nil {
			return err
		}
		for _, object := range built.Resources() {
			file := root.file
			if origin, err := object.GetOrigin(); err == nil && origin != nil {
				file = root.pathOf(cmp.Or(origin.Path, origin.ConfiguredIn))
			}
			if err := object.SetOrigin(nil); err != nil {
				return err
			}
			text, err := object.MarshalJSON()
			if err != nil {
				return err
			}
			if _, seen := places[file]; !seen {
				places[file], outputs = len(outputs), append(outputs, output{file: file})
			}
			out := &outputs[places[file]]
			out.text = append(append(out.text, text...), '\n')
		}
		return nil
	})
	return outputs, err
}

// confinedFiles is the disk as a build sees it: with the safe form of each kustomization, and no file past the limits.
type confinedFiles struct {
	filesys.FileSystem
	reading *reading
	root    *kustomization
}

func (f confinedFiles) ReadFile(path string) ([]byte, error) {
	if path == f.root.file {
		return f.textOf(f.root)
	}
	if slices.Contains(kustomizationFiles(), filepath.Base(path)) {
		if k := f.reading.kustomizationIn(filepath.Dir(path)); k != nil && k.file == path {
			return f.textOf(k)
		} else if k != nil || !isFluxObject(path) {
			return nil, fs.ErrNotExist
		}
	}
	if !isFile(path) {
		return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	}
	f.reading.used[manifest.Identify(path)] = true
	text, err := manifest.Text(path)
	if _, isBinary := errors.AsType[*manifest.Problem](err); isBinary {
		return f.FileSystem.ReadFile(path)
	}
	return text, errors.Join(err, manifest.WithinLimits(text))
}

func (f confinedFiles) textOf(k *kustomization) ([]byte, error) {
	spec := k.spec
	// This says which file each object came from. It also keeps one whose entries were all remote from being refused as empty.
	spec.BuildMetadata = []string{types.OriginAnnotations}
	if slices.ContainsFunc(f.root.tree(), func(k *kustomization) bool { return k.omitted != nil }) {
		spec.Patches = k.lenientPatches()
	}
	return json.Marshal(spec)
}
