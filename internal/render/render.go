// Package render reads files and folders as they would be deployed: a chart or a kustomization
// stands for what it renders, and each object still points at the file that it came from.
//
// Rendering uses no network and runs no program. What it cannot know, such as a remote base or a
// chart's missing dependency, becomes a gap in the set, and never passes for nothing.
package render

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/render/helm"
)

// Options say how to read.
type Options struct {
	manifest.Reader
	// Release and Values are for the charts that are named, and not for those found in a folder.
	Release string
	Values  helm.Values
}

// Input is a set, with what a comparison needs to know about how it was deployed.
type Input struct {
	*manifest.Set
	// listedBy holds, for each file and each kustomization's file, one that deploys it.
	listedBy map[string]string
	// unlisted holds the files beside a kustomization that none lists.
	unlisted map[string]bool
	// unrendered holds the origins of which nothing could be rendered.
	unrendered map[string]bool
	// hasFolders is false for a cluster or single files, whose objects do not say where in a repository they belong.
	hasFolders bool
}

// reading is the state of one Read. Its paths are real and absolute, and nameOf gives them the form that the user chose.
type reading struct {
	Options
	*Input
	// found holds the files in and below the paths, with their names, and folders those that hold them at any depth.
	found, folders map[string]string
	// named holds the paths themselves.
	named map[string]bool
	// workDir is what names are relative to, or empty if they are absolute.
	workDir string

	kustomizations map[string]*kustomization
	// used holds the files that a rendering stands for, which are not read again.
	used     map[string]bool
	sources  []manifest.Source
	gaps     []manifest.Gap
	problems []manifest.Problem
}

// Read reads files, folders and "-".
func Read(o Options, paths ...string) *Input {
	r := &reading{
		Options: o, Input: &Input{listedBy: map[string]string{}, unlisted: map[string]bool{}, unrendered: map[string]bool{}},
		found: map[string]string{}, folders: map[string]string{}, named: map[string]bool{}, kustomizations: map[string]*kustomization{}, used: map[string]bool{},
	}
	paths = slices.Clone(paths)
	for i, path := range paths {
		if name := filepath.Base(path); name == chartFile || slices.Contains(kustomizationFiles(), name) && isFile(path) && !isFluxObject(path) {
			paths[i] = filepath.Dir(path)
		}
		r.named[manifest.Identify(paths[i])] = true
		if !filepath.IsAbs(path) {
			r.workDir = manifest.Identify(".")
		}
	}
	files := o.Sources(paths...)
	var walked []string
	for _, file := range files {
		if !file.Named {
			walked = append(walked, r.note(file.Name))
		}
	}
	r.hasFolders = len(walked) > 0
	walked, charts := r.setChartsAside(walked)
	deployments := r.deployments(walked)
	r.renderCharts(charts, deployments)
	r.renderKustomizations(walked, deployments)
	for _, file := range files {
		path := realFolder(file.Name)
		if !r.used[path] && !r.used[manifest.Identify(path)] {
			r.sources = append(r.sources, file)
			beside := r.kustomizations[filepath.Dir(path)]
			r.unlisted[file.Name] = !file.Named && beside != nil && beside.err == nil && r.used[beside.file]
		}
	}
	r.Set = o.ReadSources(r.sources)
	r.Problems, r.Gaps = distinct(append(r.problems, r.Problems...)), distinct(append(r.gaps, r.Gaps...))
	return r.Input
}

// note remembers the name of a file that was found, and returns its path.
func (r *reading) note(name string) string {
	path := realFolder(name)
	r.found[path] = name
	for dir, shown := filepath.Dir(path), filepath.Dir(name); r.folders[dir] == ""; dir, shown = filepath.Dir(dir), filepath.Dir(shown) {
		if r.folders[dir] = shown; r.named[dir] {
			break
		}
	}
	return path
}

// realFolder resolves the links on the way to a file, and not the file's own: a linked kustomization belongs where the link is.
func realFolder(name string) string {
	return filepath.Join(manifest.Identify(filepath.Dir(name)), filepath.Base(name))
}

func (r *reading) nameOf(path string) string {
	if dir, ok := r.folders[filepath.Dir(path)]; ok {
		return filepath.Join(dir, filepath.Base(path))
	}
	if relative, err := filepath.Rel(r.workDir, path); err == nil {
		return relative
	}
	return path
}

func (r *reading) gap(file, origin, message string) {
	r.gaps = append(r.gaps, manifest.Gap{Problem: r.problem(file, message), Origin: r.nameOf(origin)})
}

func (r *reading) problem(file, message string) manifest.Problem {
	return manifest.Problem{Position: manifest.Position{File: r.nameOf(file)}, Message: message}
}

const unrenderable = "it cannot be rendered"

// fail reports a chart or a kustomization that cannot be rendered. That is an error only if the user named it.
func (r *reading) fail(origin string, cause error, consequence string) {
	const longest = 400
	dir := filepath.Dir(origin)
	text := strings.Join(strings.Fields(strings.ReplaceAll(cause.Error(), dir+string(filepath.Separator), "")), " ")
	if len(text) > longest {
		// The root cause comes last.
		text = "..." + strings.ToValidUTF8(text[len(text)-longest:], "")
	}
	message := unrenderable + consequence + ": " + text
	r.unrendered[r.nameOf(origin)] = true
	if r.named[dir] {
		r.problems = append(r.problems, r.problem(origin, message))
	} else {
		r.gap(origin, origin, message)
	}
}

// guarded turns a library's panic on odd input into an error.
func guarded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator))+string(filepath.Separator))
}

// distinct drops repeats, and keeps the order.
func distinct[T comparable](list []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(list, func(item T) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}
