package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

// traitsFile writes traits that lack their version, and returns the file.
func traitsFile(t *testing.T, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(must(harness.Scratch())(t), "traits.yaml")
	harness.Check(t, harness.WriteFile(path, fmt.Appendf([]byte("version: 1\n"), format, args...)))
	return path
}

// fussy is a daemon that does not start while a folder has files, and leaves one there.
func fussy(folder string) harness.Daemon {
	return wrapped(harness.Bindfs(), fmt.Sprintf(`[ -z "$(ls -A %[1]s)" ] || { echo not empty >&2; exit 1; }; : >%[1]s/stale; exec "$@"`, folder))
}

func TestDeclaredDurabilityReachesTheRelay(t *testing.T) {
	t.Parallel()
	m := harness.Kept(t, lazyfs.Daemon(lazyfs.OnFsync), "--traits", traitsFile(t, "durable: fsync"))
	file := writeAndHold(t, m.Path("file"), []byte("data"))
	for _, role := range harness.Roles() {
		harness.Check(t, file.Sync())
		// The history of an unknown daemon outlasts an fsync.
		must(m.Await(func(s harness.Status) bool { return s.UndurableBytes == 0 }))(t)
		must(file.WriteString("+"))(t)
		must(m.Restart(role))(t)
		must(file.WriteString("-"))(t)
	}
	harness.Check(t, file.Sync())
	must(m.Await(func(s harness.Status) bool { return s.UndurableBytes == 0 }))(t)
	harness.Check(t, errors.Join(file.Close(), m.Unmount()))
	wantStored(t, m, "file", []byte("data+-+-+-"))
}

func TestDeclaredDurabilityKeepsThePatientUnmount(t *testing.T) {
	t.Parallel()
	m := harness.Kept(t, slowArchive(), "--traits", traitsFile(t, "durable: at-once"))
	harness.Check(t, errors.Join(harness.WriteFile(m.Path("file"), []byte("data")), m.Unmount()))
	wantSaved(t, m)
	wantStored(t, m, "file", []byte("data"))
}

func TestEachRestartIsPreparedAndTheFirstStartIsNot(t *testing.T) {
	t.Parallel()
	folder, notes := must(harness.Scratch())(t), must(harness.Scratch())(t)
	traits := traitsFile(t, `beforeRestart: {emptyFolders: [%s], command: [sh, -c, 'echo >>"$0"', %s/ran]}`, folder, notes)
	m := harness.Kept(t, fussy(folder), "--traits", traits)
	wantEmpty(t, notes)
	harness.Check(t, os.Remove(traits))
	for i, role := range harness.Roles() {
		must(m.Restart(role))(t)
		if runs := len(must(os.ReadFile(notes + "/ran"))(t)); runs != i+1 {
			t.Errorf("after the %s's death the command has run %d times", role, runs)
		}
	}
	wantWorking(t, m)
	harness.Check(t, m.Unmount())

	_, err := harness.Start(m.Store, harness.Options{Flags: []string{"--traits", traitsFile(t, "beforeRestart: {emptyFolders: [%s]}", folder)}})
	contains(t, fmt.Sprint(err), "not empty")
	must(os.Stat(folder + "/stale"))(t)
}

func TestUnmountWaitsUntilTheUploadFolderIsEmpty(t *testing.T) {
	t.Parallel()
	folder := must(harness.Scratch())(t)
	m := harness.Kept(t, harness.Bindfs(), "--traits", traitsFile(t, "uploadFolders: [%s]", folder))
	upload := filepath.Join(folder, "block")
	harness.Check(t, harness.WriteFile(upload, nil))
	before := must(m.Await(func(s harness.Status) bool { return slices.Equal(s.Uploads, []string{upload}) }))(t)
	wantRefusal(t, m, []string{"upgrade", "--traits", traitsFile(t, "")}, "has not uploaded")
	unmount := launchControl(t, m, "unmount")
	time.Sleep(time.Second)
	if now := must(m.Status())(t); unmount.Exited() || !harness.Alive(now.DaemonPID) {
		t.Fatalf("the daemon was not left to upload: %+v, and before %+v", now, before)
	}
	harness.Check(t, os.Remove(upload))
	wantExit(t, unmount, 0)
	wantGone(t, m)
}

func TestTraitsBelongToTheDaemonsCommandLine(t *testing.T) {
	t.Parallel()
	notes := must(harness.Scratch())(t)
	noting := func(name string) string {
		return traitsFile(t, "beforeRestart: {command: [touch, %s/%s]}", notes, name)
	}
	m := harness.Kept(t, harness.Bindfs(), "--traits", noting("first"))
	command := append([]string{"--"}, m.Store.Argv...)
	for _, step := range []struct{ upgrade, want []string }{
		{nil, []string{notes + "/first"}},
		{[]string{"--traits", noting("second")}, []string{notes + "/second"}},
		{command, nil},
		{append([]string{"--traits", noting("third")}, command...), []string{notes + "/third"}},
	} {
		must(control(m, "upgrade", step.upgrade...))(t)
		for _, note := range must(filepath.Glob(notes + "/*"))(t) {
			harness.Check(t, os.Remove(note))
		}
		must(m.Restart(harness.RoleDaemon))(t)
		if got := must(filepath.Glob(notes + "/*"))(t); !slices.Equal(got, step.want) {
			t.Errorf("after an upgrade with %q, a restart makes %q", step.upgrade, got)
		}
	}
}

func TestTraitsThatCouldLoseDataMountNothing(t *testing.T) {
	t.Parallel()
	home := must(harness.Scratch())(t)
	harness.Check(t, errors.Join(os.Mkdir(home+"/mnt", 0o755), os.Symlink(home, home+"/link")))
	other := harness.Plain(t, harness.Bindfs())
	store := harness.NewStore(t, harness.RcloneCached("--cache-dir", home+"/cache"), nil)
	for words, traits := range map[string]string{
		`the key "durability" is unknown`: "durability: fsync",
		"overlaps the mount point":        "beforeRestart: {emptyFolders: [" + home + "/mnt/tmp]}",
		"overlaps the state folder":       "beforeRestart: {emptyFolders: [" + home + "/state]}",
		"Belay mends rclone":              "durable: fsync",
		"the only copy":                   "beforeRestart: {emptyFolders: [" + home + "/cache]}",
		"real path":                       "beforeRestart: {emptyFolders: [" + home + "/link/tmp]}",
		"lies on the FUSE mount":          "beforeRestart: {emptyFolders: [" + other.Dir + "]}",
	} {
		argv := []string{belay(t), "mount", "--state-dir", home + "/state", "--traits", traitsFile(t, "%s", traits), home + "/mnt", "--"}
		result, _ := harness.Run(harness.Command{Argv: append(argv, store.Argv...), Env: store.Env})
		if result.Code == 0 || !strings.Contains(result.Stderr, words) || harness.Mounted(home+"/mnt") {
			t.Errorf("%q gives the status %d and:\n%s", traits, result.Code, result.Stderr)
		}
	}
}

func TestTryPreparesEachStartAndPrintsTraitsThatCanBeSaved(t *testing.T) {
	t.Parallel()
	folder := must(harness.Scratch())(t)
	r := prepareTry(t, fussy(folder), "--yes", "-o", "json", "--traits", traitsFile(t, "beforeRestart: {emptyFolders: [%s]}", folder))
	var got struct{ Traits json.RawMessage }
	harness.Check(t, json.Unmarshal([]byte(r.finish(t, 0).Stdout), &got))
	contains(t, string(got.Traits), `"at-once"`, folder)
	saved := filepath.Join(r.store.Home, "saved.json")
	harness.Check(t, errors.Join(harness.WriteFile(saved, got.Traits), os.Remove(folder+"/stale")))
	m := harness.NewMount(t, r.store, harness.Options{Flags: []string{"--traits", saved}})
	must(m.Restart(harness.RoleDaemon))(t)
}
