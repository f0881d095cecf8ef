//go:build !nodriver

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/render"
	"github.com/belay-storage/belay/internal/report"
)

// readStates reads the files, and the old ones of --before or --base. Either may be nil.
func (o *checkOptions) readStates(ctx context.Context, reader manifest.Reader, paths []string) (old, files *render.Input, err error) {
	options := render.Options{Reader: reader, Release: o.release}
	if options.Exclude, err = render.Excluding(o.exclude, slices.Concat(paths, o.before)); err != nil {
		return nil, nil, err
	}
	if options.Values, err = render.ReadValues(o.values, o.sets); err != nil {
		return nil, nil, err
	}
	if o.base != "" {
		if old, paths, err = o.readBase(ctx, options, paths); err != nil {
			return nil, nil, fmt.Errorf("--base %s: %w", o.base, err)
		}
	} else if len(o.before) > 0 && !slices.Contains(o.before, beforeCluster) {
		old = render.Read(options, o.before...)
	}
	if len(paths) > 0 || old != nil {
		files = render.Read(options, paths...)
	}
	return old, files, nil
}

// readBase also returns the paths without those that the change has deleted.
func (o *checkOptions) readBase(ctx context.Context, options render.Options, paths []string) (old *render.Input, remaining []string, err error) {
	revision, err := render.CheckOut(ctx, o.base, paths[0])
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, revision.Close()) }()
	values := slices.Clone(o.values)
	for i, file := range values {
		if was := revision.PathOf(file); pathExists(was) {
			values[i] = was
		}
	}
	if !slices.Equal(values, o.values) {
		if options.Values, err = render.ReadValues(values, o.sets); err != nil {
			return nil, nil, err
		}
	}
	old, err = revision.Read(options, paths...)
	return old, slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !pathExists(path) && pathExists(revision.PathOf(path)) }), err
}

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// reconcile puts what could not be read or judged into the result and on stderr, and returns the change, if there is an old state.
func (o *checkOptions) reconcile(result *check.Result, old, files *render.Input, paths []string, stderr io.Writer) (change render.Change) {
	if files == nil {
		return change
	}
	var gaps []manifest.Problem
	addGaps := func(list []manifest.Gap, when string) {
		for _, gap := range list {
			gaps = append(gaps, manifest.Problem{Position: gap.Position, Message: when + gap.Message})
		}
	}
	addGaps(files.Gaps, "")
	result.Problems = slices.Clone(files.Problems)
	switch {
	case old == nil:
	case o.base == "":
		change = render.Compare(old, files, render.Renaming(o.before, paths))
		result.Problems = slices.Concat(files.Problems, old.Problems, change.Problems)
		addGaps(old.Gaps, "")
	default:
		// A file that was unreadable before neither fails the change, nor hides what it removes elsewhere.
		change = render.Compare(old, files, func(name string) string { return name })
		brought, older := splitProblems(old.Problems, files.Problems)
		change.After.Problems, result.Problems, gaps = brought, slices.Concat(brought, change.Problems), append(gaps, older...)
		for _, p := range old.Problems {
			old.Gaps = append(old.Gaps, manifest.Gap{Problem: p})
		}
		addGaps(slices.DeleteFunc(old.Gaps, func(was manifest.Gap) bool {
			return slices.ContainsFunc(gaps, func(is manifest.Problem) bool { return isSameProblem(was.Problem, is) })
		}), "before the change, ")
	}
	for _, problem := range result.Problems {
		fmt.Fprintf(stderr, "belay: %s\n", report.Printable(problem.Error()))
	}
	// Several overlays may share a gap.
	said := map[manifest.Problem]bool{}
	for _, gap := range gaps {
		if said[gap] || slices.Contains(change.Problems, gap) {
			continue
		}
		said[gap] = true
		sentence := "not judged: " + gap.Error()
		result.Unseen, result.Gaps = append(result.Unseen, sentence), result.Gaps+1
		fmt.Fprintf(stderr, "belay: %s\n", report.Printable(sentence))
	}
	return change
}

func isSameProblem(a, b manifest.Problem) bool { return a.File == b.File && a.Message == b.Message }

func splitProblems(earlier, now []manifest.Problem) (brought, older []manifest.Problem) {
	earlier = slices.Clone(earlier)
	for _, p := range now {
		if i := slices.IndexFunc(earlier, func(was manifest.Problem) bool { return isSameProblem(was, p) }); i >= 0 {
			earlier, older = slices.Delete(earlier, i, i+1), append(older, p)
		} else {
			brought = append(brought, p)
		}
	}
	return brought, older
}

// repositoryRoot returns the root of the git repository that holds the first path, or else the working directory.
func repositoryRoot(paths []string) string {
	for _, start := range append(slices.Clone(paths[:min(len(paths), 1)]), ".") {
		for dir := manifest.Identify(start); filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
			if pathExists(filepath.Join(dir, ".git")) {
				return dir
			}
		}
	}
	return manifest.Identify(".")
}
