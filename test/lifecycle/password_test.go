package lifecycle

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
)

func TestPasswordGivenOnceServesEveryStart(t *testing.T) {
	forBothUsers(t, map[string]harness.Daemon{
		"gocryptfs with a pipe for a file": harness.GocryptfsAsking(harness.ByPipe),
		"gocryptfs with piped input":       harness.GocryptfsAsking(harness.ByStdin),
		"gocryptfs at a terminal":          harness.GocryptfsAsking(harness.ByTerminal),
		"fussyfs at its terminal":          fussyfs.Daemon(fussyfs.PasswordFromTerminal),
	}, outliveEverythingWithOnePassword)
}

func TestSSHPasswordTypedOnceServesEveryStart(t *testing.T) {
	outliveEverythingWithOnePassword(t, harness.SSHFSAsking(), 0)
}

func outliveEverythingWithOnePassword(t *testing.T, daemon harness.Daemon, user uint32) {
	t.Helper()
	m := keptBy(t, user, daemon)
	d := openDiary(t, m)
	d.outlive(t, harness.RoleDaemon, harness.RoleHolder)
	must(harness.Run(harness.Command{Argv: []string{belay(t), "upgrade", "--state-dir", m.StateDir, m.Dir}, UID: user, GID: user}))(t)
	d.outlive(t, harness.RoleHolder, harness.RoleDaemon)
	wantPasswordOnlyInMemory(t, m)
	if m.Store.Password == harness.ByTerminal && !must(m.Echoes())(t) {
		t.Error("the terminal is left without its echo")
	}
	d.finish(t)
	if strings.Contains(m.Log(), harness.Password) {
		t.Error("the password is in the log")
	}
}

func wantPasswordOnlyInMemory(t *testing.T, m *harness.Mount) {
	t.Helper()
	var paths []string
	harness.Check(t, filepath.WalkDir(m.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if path != m.StateDir && harness.Mounted(path) {
			return fs.SkipDir // An ordinary user's daemon is shown an empty mount there.
		}
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	}))
	for _, pid := range m.Processes() {
		paths = append(paths, procPath(pid, "cmdline"), procPath(pid, "environ"))
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) && !strings.HasPrefix(path, "/proc/") {
			harness.Check(t, err)
		}
		if bytes.Contains(text, []byte(harness.Password)) {
			t.Errorf("the password is in %s", path)
		}
	}
	if strings.Contains(must(control(m, "status", "-o", "json"))(t).Stdout, harness.Password) {
		t.Error("the password is in the status")
	}
}
