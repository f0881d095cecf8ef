package render

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Change is two states, made fit to be compared.
type Change struct {
	Before, After *manifest.Set
	// Problems are what could be rendered before, and cannot be now.
	Problems []manifest.Problem
}

// Compare prepares the change between two inputs. nameNow gives the name that an old file has in the new state.
//
// A file that a kustomization stops listing is gone, though it is still on the disk. What one
// state could not render is not gone, nor new, though only the other has it.
func Compare(old, next *Input, nameNow func(string) string) Change {
	wasListedBy, wasUnlisted, wasThere := map[string]string{}, map[string]bool{}, map[string]bool{}
	for file, by := range old.listedBy {
		if by != "" {
			wasListedBy[nameNow(file)] = nameNow(by)
		}
	}
	for file, unlisted := range old.unlisted {
		wasUnlisted[nameNow(file)] = unlisted
	}
	for _, o := range old.All() {
		wasThere[nameNow(o.Home())] = true
	}
	isDropped := func(o *manifest.Object) bool {
		file := o.Home()
		if _, listed := next.listedBy[file]; listed {
			return false
		}
		// If the kustomization itself is gone, the files below it are taken to be deployed without one.
		if by := wasListedBy[file]; by != "" {
			return isFile(by) || !isWithin(absolute(file), absolute(filepath.Dir(by)))
		}
		return next.unlisted[file] && !wasUnlisted[file] && (wasThere[file] || !old.hasFolders)
	}
	c := Change{Before: &manifest.Set{Problems: old.Problems}, After: &manifest.Set{Problems: slices.Clone(next.Problems)}}
	c.After.Include(slices.DeleteFunc(slices.Clone(next.All()), isDropped)...)

	// newGaps counts, for each origin, how many more gaps it has now.
	newGaps, incomparable := map[string]int{}, map[string]bool{}
	for _, gap := range old.Gaps {
		newGaps[nameNow(gap.Origin)]--
	}
	for origin := range old.unrendered {
		incomparable[nameNow(origin)] = true
	}
	for _, gap := range next.Gaps {
		newGaps[gap.Origin]++
		if next.unrendered[gap.Origin] && !incomparable[gap.Origin] && wasThere[gap.Origin] && strings.HasPrefix(gap.Message, unrenderable) {
			c.Problems = append(c.Problems, gap.Problem)
		}
	}
	for origin := range next.unrendered {
		incomparable[origin] = !incomparable[origin]
	}
	// A cluster's objects, or those of one saved rendering, may belong to any gap.
	anyGap := slices.ContainsFunc(next.Gaps, func(gap manifest.Gap) bool { return gap.Origin != "" && newGaps[gap.Origin] > 0 })
	for _, o := range old.All() {
		home := nameNow(o.Home())
		hidden := newGaps[home] > 0 || anyGap && !old.hasFolders
		// An Application often lies beside the kustomization that it deploys. Anything else that none lists was never deployed.
		unused := wasUnlisted[home] && o.Group() != "argoproj.io" && !strings.HasSuffix(o.Group(), ".fluxcd.io")
		if !incomparable[home] && !unused && (!hidden || c.After.Defines(o, o.Ref)) {
			c.Before.Include(o)
		}
	}
	return c
}

// Renaming maps the names of files below some paths to those that they would have below others, taken in pairs.
func Renaming(from, to []string) func(string) string {
	return func(name string) string {
		if len(from) != len(to) || name == "" {
			return name
		}
		// A file outside them all, such as a base, lies as it does from the first.
		i := max(0, slices.IndexFunc(from, func(path string) bool { return isWithin(absolute(name), absolute(path)) }))
		below, err := filepath.Rel(absolute(from[i]), absolute(name))
		if err != nil {
			return name
		}
		return filepath.Join(to[i], below)
	}
}
