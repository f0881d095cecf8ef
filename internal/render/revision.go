package render

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Revision is a commit of the working tree's repository, written to a temporary folder.
type Revision struct {
	// top is the working tree's root, and copy the commit's.
	top, copy string
	temporary string
}

// CheckOut writes the commit at which HEAD parted from ref. What ref has gained since is no part of the change.
// near is any path in the working tree. The repository is only read.
func CheckOut(ctx context.Context, ref, near string) (*Revision, error) {
	dir := absolute(near)
	for info, err := os.Stat(dir); err != nil || !info.IsDir(); info, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	top, err := git(ctx, dir, "", "rev-parse", "--show-toplevel")
	if err != nil {
		return nil, err
	}
	commit, err := git(ctx, top, "", "rev-parse", "--verify", "--quiet", "--end-of-options", ref+"^{commit}")
	// Before the first commit there is no HEAD, and everything is new.
	if err != nil && ref != "HEAD" {
		return nil, errors.New("git has no such revision; in a shallow clone, fetch it first")
	}
	if parted, err := git(ctx, top, "", "merge-base", commit, "HEAD"); err == nil {
		commit = parted
	}
	temporary, err := os.MkdirTemp("", "belay-base")
	if err != nil {
		return nil, err
	}
	r := &Revision{top: top, temporary: temporary, copy: filepath.Join(manifest.Identify(temporary), "tree")}
	if err = os.Mkdir(r.copy, 0o700); err == nil && commit != "" {
		err = r.write(ctx, top, commit)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// write copies a commit of the repository or of a submodule, through an index of its own.
func (r *Revision) write(ctx context.Context, repository, commit string) error {
	index, into := filepath.Join(r.temporary, "index"), r.PathOf(repository)
	if _, err := git(ctx, repository, index, "read-tree", "--no-sparse-checkout", commit); err != nil {
		return err
	}
	if _, err := git(ctx, repository, index, "checkout-index", "--all", "--prefix="+into+"/"); err != nil {
		return err
	}
	entries, err := git(ctx, repository, index, "ls-files", "-z", "--stage")
	if err != nil {
		return err
	}
	for entry := range strings.SplitSeq(entries, "\x00") {
		about, name, _ := strings.Cut(entry, "\t")
		if fields := strings.Fields(about); len(fields) == 3 && fields[0] == "160000" {
			if _, err := os.Stat(filepath.Join(repository, name, ".git")); err != nil {
				continue
			}
			if err := r.write(ctx, filepath.Join(repository, name), fields[1]); err != nil {
				return fmt.Errorf("the submodule %s: %w", name, err)
			}
		}
	}
	// What `helm dependency build` has fetched is seldom committed. Each archive's name has its version, so both states can use it.
	archives, err := git(ctx, repository, "", "ls-files", "-z", "--others", "--", "*charts/*.tgz")
	for name := range strings.SplitSeq(archives, "\x00") {
		if link := filepath.Join(into, name); name != "" && isFile(filepath.Join(link, "..", "..", chartFile)) && !isFile(link) {
			data, readErr := os.ReadFile(filepath.Join(repository, name))
			err = errors.Join(err, readErr, writeBelow(into, name, data))
		}
	}
	return err
}

// writeBelow follows no link of the commit out of its folder.
func writeBelow(dir, name string, data []byte) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return errors.Join(root.MkdirAll(filepath.Dir(name), 0o700), root.WriteFile(name, data, 0o600))
}

// git runs a command, with the repository's own index if none is given.
func git(ctx context.Context, dir, index string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-C", dir, "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false"}, args...)...)
	// A hook's variables are about its own directory, which dir need not be.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "GIT_INDEX_FILE=") || strings.HasPrefix(v, "GIT_DIR=") || strings.HasPrefix(v, "GIT_WORK_TREE=")
	})
	if cmd.Env = append(cmd.Env, "GIT_LFS_SKIP_SMUDGE=1"); index != "" {
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+index)
	}
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %s", args[0], cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// Close deletes the copy.
func (r *Revision) Close() error {
	return os.RemoveAll(r.temporary) //nolint:forbidigo // It is a private folder, in which only git has written files.
}

// PathOf returns where the commit has a path of the working tree, or "" for one outside it.
func (r *Revision) PathOf(path string) string {
	resolved := manifest.Identify(path)
	if _, err := os.Stat(resolved); err != nil {
		resolved = realFolder(path)
	}
	below, err := filepath.Rel(r.top, resolved)
	if err != nil || !isWithin(resolved, r.top) {
		return ""
	}
	return filepath.Join(r.copy, below)
}

// Read reads paths of the working tree as the commit has them, and names each file as the working tree does.
func (r *Revision) Read(o Options, paths ...string) (*Input, error) {
	var from, to []string
	for _, path := range paths {
		old := r.PathOf(path)
		if old == "" {
			return nil, fmt.Errorf("%s is outside the repository %s", path, r.top)
		}
		if _, err := os.Stat(old); err == nil {
			from, to = append(from, old), append(to, path)
		}
	}
	rename, exclude := Renaming(from, to), o.Exclude
	if exclude != nil {
		o.Exclude = func(name string) bool { return exclude(rename(name)) }
	}
	old := Read(o, from...)
	for _, object := range old.All() {
		object.Position.File, object.Origin = rename(object.Position.File), rename(object.Origin)
	}
	reword := func(p *manifest.Problem) {
		p.File, p.Message = rename(p.File), strings.ReplaceAll(p.Message, r.copy+string(filepath.Separator), "")
	}
	// A folder may have had no manifests yet.
	old.Problems = slices.DeleteFunc(old.Problems, func(p manifest.Problem) bool { return slices.Contains(from, p.File) && !isFile(p.File) })
	for i := range old.Problems {
		reword(&old.Problems[i])
	}
	for i := range old.Gaps {
		reword(&old.Gaps[i].Problem)
		old.Gaps[i].Origin = rename(old.Gaps[i].Origin)
	}
	renamed := &Input{Set: old.Set, hasFolders: true, listedBy: map[string]string{}, unlisted: map[string]bool{}, unrendered: map[string]bool{}}
	for file, by := range old.listedBy {
		renamed.listedBy[rename(file)] = rename(by)
	}
	for file, unlisted := range old.unlisted {
		renamed.unlisted[rename(file)] = unlisted
	}
	for origin := range old.unrendered {
		renamed.unrendered[rename(origin)] = true
	}
	return renamed, nil
}
