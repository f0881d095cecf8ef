package gitops

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// An ApplicationSet is not expanded if it has more Applications than this, or they have more fields between them.
const (
	mostApplications = 2000
	mostFields       = 1 << 20
)

// parameters are what a generator gives the template.
type parameters map[string]string

var action = regexp.MustCompile(`\{\{[^{}]*\}\}`)

// fill leaves in place what it has no value for.
func (p parameters) fill(text string) string {
	return action.ReplaceAllStringFunc(text, func(found string) string {
		if value, ok := p[strings.TrimPrefix(strings.Trim(found, "{}- "), ".")]; ok {
			return value
		}
		return found
	})
}

// generate returns the Applications of an ApplicationSet. A generator that needs more than the input, such as
// one of clusters, gives one that stands for them all.
func generate(set *manifest.Object, in *folders) []*manifest.Object {
	var applications []*manifest.Object
	size := countFields(set.Fields.Get("spec.template"))
	for _, generator := range set.Fields.All("spec.generators") {
		for _, p := range parametersOf(generator, set, in) {
			if size == 0 || len(applications) == min(mostApplications, mostFields/size) {
				return nil
			}
			template := set.Fields.Get("spec.template").Rewritten(p.fill)
			value := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
				Namespace: set.Namespace, Name: template.Text("metadata.name"), Finalizers: template.Texts("metadata.finalizers"), Annotations: set.Meta.Annotations,
			}}
			if len(value.Finalizers) == 0 && set.Fields.Text("spec.syncPolicy.preserveResourcesOnDeletion") != "true" {
				value.Finalizers = []string{argoFinalizer}
			}
			application := *set
			application.Kind, application.Name = "Application", value.Name
			application.Meta, application.Value, application.Fields = &value.ObjectMeta, value, template
			applications = append(applications, &application)
		}
	}
	return applications
}

func countFields(f *manifest.Field) int {
	n := 0
	for _, item := range f.Items() {
		n += 1 + countFields(item)
	}
	return n
}

func parametersOf(generator *manifest.Field, set *manifest.Object, in *folders) []parameters {
	var all []parameters
	switch {
	case generator.Get("list") != nil && generator.Get("list.elementsYaml") == nil:
		for _, element := range generator.All("list.elements") {
			p := parameters{}
			p.add("", element)
			all = append(all, p)
		}
		return all
	case generator.Get("git.directories") != nil:
		all = directories(generator.All("git.directories"), set, in)
	case len(generator.All("matrix.generators")) == 2:
		both := generator.All("matrix.generators")
		for _, first := range parametersOf(both[0], set, in) {
			for _, second := range parametersOf(both[1].Rewritten(first.fill), set, in) {
				if maps.Copy(second, first); len(all) > mostApplications {
					return all
				}
				all = append(all, second)
			}
		}
	}
	if all == nil {
		return []parameters{{}}
	}
	return all
}

func (p parameters) add(prefix string, element *manifest.Field) {
	for _, f := range element.Items() {
		p[prefix+f.Key()] = f.Text("")
		if !f.IsList() {
			p.add(prefix+f.Key()+".", f)
		}
	}
}

func directories(entries []*manifest.Field, set *manifest.Object, in *folders) []parameters {
	var paths []string
	for _, entry := range entries {
		root, found := in.find(set, entry.Text("path"))
		for _, dir := range found {
			if relative, err := filepath.Rel(root, dir); err == nil && entry.Text("exclude") != "true" {
				paths = append(paths, filepath.ToSlash(relative))
			}
		}
	}
	slices.Sort(paths)
	var all []parameters
	for _, dir := range slices.Compact(paths) {
		if slices.ContainsFunc(entries, func(entry *manifest.Field) bool {
			matches, _ := path.Match(entry.Text("path"), dir)
			return matches && entry.Text("exclude") == "true"
		}) {
			continue
		}
		base := path.Base(dir)
		p := parameters{"path": dir, "path.path": dir, "path.basename": base, "path.basenameNormalized": strings.ToLower(strings.ReplaceAll(base, "_", "-"))}
		for i, segment := range strings.Split(dir, "/") {
			p["path["+strconv.Itoa(i)+"]"], p["index .path.segments "+strconv.Itoa(i)] = segment, segment
		}
		all = append(all, p)
	}
	return all
}
