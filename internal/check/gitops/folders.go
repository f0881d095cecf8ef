package gitops

import (
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Home is the folder that an object is deployed from.
func Home(o *manifest.Object) string { return filepath.Dir(o.Home()) }

// folders are those of the input. A deployer's path starts at its repository's root, which the input does not name.
type folders struct {
	absolute map[string]string
	// objects counts those in and below each folder.
	objects  map[string]int
	children map[string][]string
	total    int
}

func newFolders(objects []*manifest.Object) *folders {
	f := &folders{absolute: map[string]string{}, objects: map[string]int{}, children: map[string][]string{}}
	for _, o := range objects {
		if o.Live {
			continue
		}
		f.total++
		for dir := range upFrom(f.of(o)) {
			if f.objects[dir]++; f.objects[dir] == 1 && filepath.Dir(dir) != dir {
				f.children[filepath.Dir(dir)] = append(f.children[filepath.Dir(dir)], dir)
			}
		}
	}
	return f
}

func (f *folders) of(o *manifest.Object) string {
	home := Home(o)
	if f.absolute[home] == "" {
		dir, err := filepath.Abs(home)
		if err != nil {
			dir = home
		}
		f.absolute[home] = dir
	}
	return f.absolute[home]
}

// upFrom yields a folder and each above it.
func upFrom(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(dir) && filepath.Dir(dir) != dir {
			dir = filepath.Dir(dir)
		}
	}
}

// find returns the folders that a path, which may have wildcards, means to an object, and the root that it starts from.
// That is a folder above the object: the highest within the input, or else the nearest outside it.
func (f *folders) find(from *manifest.Object, pattern string) (root string, found []string) {
	roots := slices.Collect(upFrom(f.of(from)))
	top := slices.IndexFunc(roots, func(dir string) bool { return f.objects[dir] == f.total })
	slices.Reverse(roots[:top+1])
	for _, root := range roots {
		if found := f.below(root, pattern); len(found) > 0 {
			return root, found
		}
	}
	return "", nil
}

func (f *folders) below(root, pattern string) []string {
	found := []string{root}
	for part := range strings.SplitSeq(strings.TrimPrefix(filepath.ToSlash(filepath.Clean(pattern)), "/"), "/") {
		var next []string
		for _, dir := range found {
			if !strings.ContainsAny(part, "*?[") {
				if child := filepath.Join(dir, part); f.objects[child] > 0 {
					next = append(next, child)
				}
				continue
			}
			for _, child := range f.children[dir] {
				if matches, _ := filepath.Match(part, filepath.Base(child)); matches {
					next = append(next, child)
				}
			}
		}
		found = next
	}
	return found
}

func isRoot(pattern string) bool { return filepath.Join("/", pattern) == string(filepath.Separator) }
