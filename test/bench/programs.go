package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/test/harness"
)

const (
	sourceFiles, sourceFolders = 200, 20
	commits                    = 50
	repository                 = "repository"
)

// sources is a source tree outside any mount: in a folder, as an archive, and in a repository whose
// branch "other" changes every fourth file.
type sources struct{ home string }

func (s sources) path(name string) string { return filepath.Join(s.home, name) }

func sourceTree(every int, version uint64) harness.Tree {
	tree := harness.Tree{}
	for i := 0; i < sourceFiles; i += every {
		tree[fmt.Sprintf("package-%d/file-%d.c", i%sourceFolders, i)] = harness.Noise(version+uint64(i), 500+i*97%16000)
	}
	return tree
}

func (s sources) prepare() error {
	tree, repo := s.path("tree"), s.path(repository)
	return errors.Join(
		os.Mkdir(tree, 0o755), os.Mkdir(repo, 0o755), sourceTree(1, 1).Write(tree), sourceTree(1, 1).Write(repo),
		program("tar", "-C", tree, "-cf", s.path("tree.tar"), "."),
		git(repo, "init", "--template=", "-b", "main"), git(repo, "add", "."), git(repo, "commit", "-m", "first"),
		git(repo, "checkout", "-b", "other"), sourceTree(4, 1<<20).Write(repo), git(repo, "commit", "-am", "second"),
		git(repo, "checkout", "main"), git(repo, "repack", "-ad"),
	)
}

// program runs a child of this process, so that its CPU time counts. No file of a mount is open meanwhile.
func program(argv ...string) error {
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%.200s: %w\n%.2000s", strings.Join(argv, " "), err, out)
	}
	return nil
}

func git(repo string, args ...string) error {
	return program(append([]string{"git", "-C", repo, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "core.fileMode=false"}, args...)...)
}

func (s sources) workloads() []workload {
	once := func(units int, work func(trial) error) func(trial) error {
		return func(t trial) error { return t.timed(func() (int, error) { return units, work(t) }) }
	}
	return []workload{
		{"Unpack", "files", once(sourceFiles, func(t trial) error { return program("tar", "-C", t.dir, "-xf", s.path("tree.tar")) })},
		{"git status", "files", once(sourceFiles, func(t trial) error { return git(filepath.Join(t.top, repository), "status") })},
		{"git checkout", "files", once(sourceFiles/2, func(t trial) error {
			repo := filepath.Join(t.top, repository)
			return errors.Join(git(repo, "checkout", "other"), git(repo, "checkout", "main"))
		})},
		{"rsync", "files", once(sourceFiles, func(t trial) error { return program("rsync", "-rt", s.path("tree")+"/", t.dir) })},
		{"SQLite", "commits", once(commits, func(t trial) error {
			return program("sqlite3", t.path(0), "create table t(v);"+strings.Repeat("insert into t values(randomblob(200));", commits-1))
		})},
	}
}

func realWork(cfg settings) error {
	if lack := harness.Missing("tar", "git", "rsync", "sqlite3"); lack != "" {
		return errors.New("this needs " + lack)
	}
	home, err := harness.Scratch()
	if err != nil {
		return err
	}
	s := sources{home}
	if err := s.prepare(); err != nil {
		return err
	}
	files, err := harness.ReadTree(s.path(repository))
	if err != nil {
		return err
	}
	seed := harness.Tree{repository + "/": nil}
	for name, data := range files {
		seed[repository+"/"+name] = data
	}
	// Without its cache, rclone cannot hold a database or a repository.
	daemons := []harness.Daemon{harness.SSHFS(), harness.RcloneCached(), harness.Bindfs()}
	return pinned(func() error { return comparison{"Real work, on one core", daemons, seed, s.workloads(), 1}.run(cfg) })
}
