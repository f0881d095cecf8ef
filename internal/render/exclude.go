package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gobwas/glob"
)

// Excluding returns a test for the files and folders below paths that match a pattern. As in
// .gitignore, one without a slash matches a name at any depth. Any other starts at one of the paths, or at the working directory.
func Excluding(patterns, paths []string) (func(name string) bool, error) {
	var matchers []glob.Glob
	for _, pattern := range patterns {
		clean := filepath.ToSlash(filepath.Clean(pattern))
		if !strings.Contains(strings.TrimSuffix(pattern, "/"), "/") {
			clean = "**/" + clean
		}
		// Each /**/ may also stand for no folder.
		clean = "/" + strings.TrimPrefix(clean, "/")
		for _, form := range []string{clean, strings.ReplaceAll(clean, "/**/", "/"), strings.Replace(clean, "/**/", "/", 1)} {
			matcher, err := glob.Compile(form, '/')
			if err != nil || pattern == "" {
				return nil, fmt.Errorf("--exclude %q: want a pattern such as vendor, docs/examples or **/*.test.yaml", pattern)
			}
			matchers = append(matchers, matcher)
		}
	}
	if matchers == nil {
		return func(string) bool { return false }, nil
	}
	starts := []string{absolute("."), string(filepath.Separator)}
	for _, path := range paths {
		starts = append(starts, absolute(path))
	}
	return func(name string) bool {
		name = absolute(name)
		return slices.ContainsFunc(starts, func(start string) bool {
			below, _ := filepath.Rel(start, name) // Both are absolute.
			return isWithin(name, start) && slices.ContainsFunc(matchers, func(m glob.Glob) bool { return m.Match("/" + filepath.ToSlash(below)) })
		})
	}, nil
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}
