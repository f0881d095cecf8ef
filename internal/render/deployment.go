package render

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/render/helm"
)

// deployment is a folder of the input, with what an object of Flux or Argo CD has it rendered with.
type deployment struct {
	// file holds that object.
	file, dir string
	// edits are added to the folder's kustomization, and variables put into its output.
	edits     types.Kustomization
	variables map[string]string
	// release is nil unless the folder is a chart. unknown names a source of its values that is not at hand.
	release    *helm.Release
	valueFiles []string
	unknown    string
}

// deployer has the fields of Flux's Kustomization and HelmRelease, and of Argo CD's Application, that bear on rendering.
type deployer struct {
	Spec struct {
		Path, TargetNamespace, NamePrefix, NameSuffix string
		Components                                    []string
		Patches                                       []types.Patch
		Images                                        []types.Image
		PostBuild                                     struct{ Substitute helm.Values }

		ReleaseName string
		Values      helm.Values
		ValuesFrom  []struct{ Kind, Name string }
		Chart       struct {
			Spec struct {
				Chart       string
				ValuesFiles []string
				SourceRef   struct{ Kind string }
			}
		}

		Source      argoSource
		Sources     []argoSource
		Destination struct{ Namespace string }

		// Template is an ApplicationSet's.
		Template struct{ Spec templateSpec }
	}
}

// templateSpec says only whether an ApplicationSet's sources have settings, which may hold its generators' variables.
type templateSpec struct {
	Source  templateSource
	Sources []templateSource
}

type templateSource struct {
	Path            string
	Helm, Kustomize json.RawMessage
}

func (s templateSource) changesFolder() bool {
	return s.Path != "" && (s.Helm != nil || s.Kustomize != nil)
}

type argoSource struct {
	Path string
	Helm struct {
		ReleaseName, Values     string
		ValueFiles              []string
		IgnoreMissingValueFiles bool
		ValuesObject            helm.Values
		Parameters              []struct{ Name, Value string }
	}
	Kustomize *struct {
		Namespace, NamePrefix, NameSuffix string
		Components, Images                []string
		Patches                           []types.Patch
	}
}

// deployments finds those whose folders are in the input.
func (r *reading) deployments(files []string) []deployment {
	var all []deployment
	for _, file := range files {
		text, err := manifest.Text(file)
		if err != nil || !bytes.Contains(text, []byte(".toolkit.fluxcd.io/v")) && !bytes.Contains(text, []byte("argoproj.io/v")) {
			continue
		}
		for _, o := range (manifest.Reader{KeepJSON: true}).Parse(file, text).All() {
			var d deployer
			if json.Unmarshal(o.JSON, &d) != nil {
				continue
			}
			switch group, _, _ := strings.Cut(o.APIVersion, "/"); string(o.Kind) + "." + group {
			case "Kustomization.kustomize.toolkit.fluxcd.io":
				all = append(all, r.ofKustomization(o, d))
			case "HelmRelease.helm.toolkit.fluxcd.io":
				all = append(all, r.ofHelmRelease(o, d))
			case "Application.argoproj.io":
				for _, source := range append(d.Spec.Sources, d.Spec.Source) {
					all = append(all, r.ofApplication(o, source, d.Spec.Destination.Namespace))
				}
			case "ApplicationSet.argoproj.io":
				if spec := d.Spec.Template.Spec; slices.ContainsFunc(append(spec.Sources, spec.Source), templateSource.changesFolder) {
					r.gap(file, file, "the Helm and Kustomize settings of the ApplicationSet "+o.Name+" are not applied to its folders")
				}
			}
		}
	}
	return all
}

// locate returns the folder of the input that a path means, and the repository's root that it starts from.
// A path to the root itself is passed over: it is more likely that of another repository.
func (r *reading) locate(from *manifest.Object, path string) (dir, root string) {
	if filepath.Join("/", path) == "/" {
		return "", ""
	}
	for above := from.Position.File; filepath.Dir(above) != above; {
		above = filepath.Dir(above)
		if candidate := filepath.Join(above, path); r.folders[candidate] != "" {
			dir, root = candidate, above
		}
	}
	return dir, root
}

func (r *reading) ofKustomization(o *manifest.Object, d deployer) deployment {
	s := d.Spec
	found := deployment{file: o.Position.File, variables: map[string]string{}, edits: types.Kustomization{
		Namespace: s.TargetNamespace, NamePrefix: s.NamePrefix, NameSuffix: s.NameSuffix, Components: s.Components, Patches: s.Patches, Images: s.Images,
	}}
	found.dir, _ = r.locate(o, s.Path)
	for name, value := range s.PostBuild.Substitute {
		found.variables[name] = fmt.Sprint(value)
	}
	return found
}

func (r *reading) ofHelmRelease(o *manifest.Object, d deployer) deployment {
	s := d.Spec
	dir, root := r.locate(o, s.Chart.Spec.Chart)
	if dir == "" || s.Chart.Spec.SourceRef.Kind != "GitRepository" {
		return deployment{}
	}
	name := cmp.Or(s.ReleaseName, strings.TrimPrefix(s.TargetNamespace+"-"+o.Name, "-"))
	found := deployment{file: o.Position.File, dir: dir, release: &helm.Release{Name: name, Namespace: cmp.Or(s.TargetNamespace, o.Namespace)}}
	for _, file := range s.Chart.Spec.ValuesFiles {
		found.addValues(filepath.Join(root, file))
	}
	for _, from := range s.ValuesFrom {
		found.unknown = "the " + from.Kind + " " + from.Name
	}
	found.release.Values = found.release.Values.With(s.Values)
	return found
}

func (r *reading) ofApplication(o *manifest.Object, source argoSource, namespace string) deployment {
	dir, root := r.locate(o, source.Path)
	if k := source.Kustomize; dir != "" && k != nil && !IsChart(dir) {
		edits := types.Kustomization{Namespace: k.Namespace, NamePrefix: k.NamePrefix, NameSuffix: k.NameSuffix, Components: k.Components, Patches: k.Patches}
		for _, image := range k.Images {
			edits.Images = append(edits.Images, argoImage(image))
		}
		return deployment{file: o.Position.File, dir: dir, edits: edits}
	}
	if dir == "" || !IsChart(dir) {
		return deployment{}
	}
	h := source.Helm
	found := deployment{file: o.Position.File, dir: dir, release: &helm.Release{Name: cmp.Or(h.ReleaseName, o.Name), Namespace: namespace}}
	for _, file := range h.ValueFiles {
		path := filepath.Join(dir, file)
		// Both /FILE and $SOURCE/FILE start at a repository's root.
		if first, rest, _ := strings.Cut(file, "/"); first == "" || first[0] == '$' {
			path = filepath.Join(root, rest)
		}
		if isFile(path) || !h.IgnoreMissingValueFiles {
			found.addValues(path)
		}
	}
	inline, err := helm.ParseValues([]byte(h.Values))
	if h.ValuesObject != nil {
		inline = h.ValuesObject
	} else if err != nil {
		found.unknown = "text that is not YAML"
	}
	found.release.Values = found.release.Values.With(inline)
	for _, parameter := range h.Parameters {
		if found.release.Values.Set(parameter.Name+"="+strings.ReplaceAll(parameter.Value, ",", `\,`)) != nil {
			found.unknown = "the parameter " + parameter.Name + ", which cannot be read"
		}
	}
	return found
}

// argoImage reads [OLD=]NAME[:TAG][@DIGEST].
func argoImage(text string) (image types.Image) {
	if old, rest, renames := strings.Cut(text, "="); renames {
		image.Name, text = old, rest
	}
	image.NewName, image.Digest, _ = strings.Cut(text, "@")
	if colon := strings.LastIndex(image.NewName, ":"); colon > strings.LastIndex(image.NewName, "/") {
		image.NewName, image.NewTag = image.NewName[:colon], image.NewName[colon+1:]
	}
	image.Name = cmp.Or(image.Name, image.NewName)
	return image
}

func (d *deployment) addValues(file string) {
	values, err := ReadValues([]string{file}, nil)
	if err != nil {
		d.unknown = filepath.Base(file) + ", which cannot be read"
	}
	d.valueFiles, d.release.Values = append(d.valueFiles, file), d.release.Values.With(values)
}
