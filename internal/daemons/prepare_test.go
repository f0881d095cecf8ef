package daemons

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func put(t *testing.T, text string, path ...string) string {
	t.Helper()
	file := filepath.Join(path...)
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return file
}

func link(t *testing.T, target, path string) string {
	t.Helper()
	if err := os.Symlink(target, path); err != nil {
		t.Fatal(err)
	}
	return path
}

func scratch(folders ...string) Preparation { return Preparation{EmptyFolders: folders} }

func TestScratchIsEmptiedAndNoLinkIsFollowed(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	precious := put(t, "", outside, "sub/precious")
	put(t, "", folder, "deep/.stale")
	link(t, outside, folder+"/link")
	q := Queue{BeforeRestart: scratch(folder, folder+"-missing")}
	if err := errors.Join(Daemon{}.Refusal(q, nil), new(Mender).Mend(q)); err != nil {
		t.Error(err)
	}
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("%v is left: %v", left, err)
	}
	way := link(t, outside, folder+"/link")
	for _, path := range []string{way, way + "/sub"} {
		q := Queue{BeforeRestart: scratch(path)}
		wantError(t, Daemon{}.Refusal(q, nil), "real path")
		wantError(t, new(Mender).Mend(q), "real path")
	}
	// A stored queue has not passed the parser.
	t.Chdir(outside)
	wantError(t, new(Mender).Mend(Queue{BeforeRestart: scratch("sub")}), "not an absolute path")
	if !exists(precious) {
		t.Error("a file outside is gone")
	}
}

func TestWhatHoldsTheOnlyCopyIsNeverTakenForScratch(t *testing.T) {
	folder := t.TempDir()
	alias := link(t, folder, filepath.Join(t.TempDir(), "alias"))
	only := put(t, "", folder, "vfs/remote/file")
	for _, q := range []Queue{
		{Folder: folder + "/vfsMeta/remote", BeforeRestart: scratch(folder)},
		{Folder: alias + "/vfsMeta/remote", BeforeRestart: scratch(folder + "/vfs/remote")},
		{Image: Image{Path: only}, BeforeRestart: scratch(folder)},
		{UploadFolders: []string{alias + "/vfs"}, BeforeRestart: scratch(folder)},
	} {
		wantError(t, Daemon{}.Refusal(q, nil), "the only copy")
		if wantError(t, new(Mender).Mend(q), "the only copy"); !exists(only) {
			t.Fatalf("%+v deletes it", q)
		}
	}
}

func TestCommandRunsFirstWithItsWordsIntact(t *testing.T) {
	run := func(first ...string) (string, error) {
		path, args, err := Queue{BeforeRestart: Preparation{Command: first}}.Command("/bin/sh", []string{"daemon", "-c", `echo "$1"; cat`, "sh", "a b"})
		if err != nil || strings.Contains(args[2], "{}") {
			t.Fatalf("%q: %v", args, err)
		}
		cmd := exec.CommandContext(t.Context(), path, args[1:]...)
		cmd.Stdin = strings.NewReader("password")
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	if got, err := run("sh", "-c", `cat >/dev/null; printf '%s|' "$@"`, "sh", "$HOME", "'; *", "", "4", "5", "6", "7"); err != nil || got != "$HOME|'; *||4|5|6|7|a b\npassword" {
		t.Errorf("the output is %q: %v", got, err)
	}
	if got, err := run("sh", "-c", "exit 3"); err == nil || got != "beforeRestart.command failed with status 3\n" {
		t.Errorf("after a failure the output is %q: %v", got, err)
	}
	wantError(t, Daemon{}.Refusal(Queue{BeforeRestart: Preparation{Command: []string{t.TempDir() + "/missing"}}}, nil), "cannot run beforeRestart.command")
}

func TestUploadsArePendingWhileTheirFolderHasAFile(t *testing.T) {
	folder := t.TempDir()
	file := put(t, "", folder, "a/b")
	q := Queue{UploadFolders: []string{folder, folder + "-missing"}}
	if got, err := q.Whole().Pending(); err != nil || !slices.Equal(got, []string{file}) || q.Linger() != 0 {
		t.Errorf("%q is pending: %v", got, err)
	}
	if (Queue{}).TakesOver(q) || !q.TakesOver(q) || !q.TakesOver(Queue{}) || q.TakesOver(Queue{Folder: folder}) {
		t.Error("a daemon is wrong about whose uploads it finds")
	}
	removeErr := os.Remove(file)
	if got, err := q.Pending(); errors.Join(removeErr, err) != nil || len(got) > 0 {
		t.Errorf("%q is still pending: %v", got, err)
	}
}
