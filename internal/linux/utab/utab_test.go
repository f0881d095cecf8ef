package utab_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/utab"
	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Isolate(harness.Config{NoBinary: true}, m.Run)) }

func mounted(t *testing.T, name string) string {
	t.Helper()
	harness.Require(t)
	home, err := harness.Scratch()
	dir := filepath.Join(home, name)
	harness.Check(t, err)
	harness.Check(t, errors.Join(os.Mkdir(dir, 0o755), unix.Mount(name, dir, "tmpfs", 0, "")))
	return dir
}

func wantTable(t *testing.T, h utab.Helper, want string) {
	t.Helper()
	if got, err := os.ReadFile(h.Table); string(got) != want {
		t.Fatalf("the table is %q, %v; want %q", got, err, want)
	}
}

func TestAnEntryLastsAsLongAsItsMountAndOthersAreLeftAlone(t *testing.T) {
	dir := mounted(t, `a b\c`)
	h := utab.Helper{Name: "belay", Table: filepath.Join(t.TempDir(), "utab")}
	target := filepath.Dir(dir) + `/a\040b\134c`
	others := "SRC=x TARGET=" + target + " ROOT=/ OPTS=uhelper=belay\nID=7 SRC=y TARGET=/y ROOT=/ OPTS=helper=belay\n"
	harness.Check(t, os.WriteFile(h.Table, []byte(others), 0o644))
	harness.Check(t, errors.Join(h.Add(dir), h.Add(dir, "_netdev"), h.Prune(dir)))
	wantTable(t, h, others+`SRC=a\040b\134c TARGET=`+target+" ROOT=/ OPTS=_netdev,helper=belay\n")
	harness.Check(t, errors.Join(unix.Unmount(dir, 0), h.Prune(dir)))
	wantTable(t, h, others)
	if h.Add(dir) == nil {
		t.Error("an entry is added for no mount")
	}
}

// At a boot, all lines are mounted at once.
func TestWritersSideBySideLoseNoEntry(t *testing.T) {
	h := utab.Helper{Name: "belay", Table: filepath.Join(t.TempDir(), "new", "utab")}
	var dirs []string
	for i := range 20 {
		dirs = append(dirs, mounted(t, fmt.Sprint(i)))
	}
	var writers sync.WaitGroup
	for _, dir := range dirs {
		writers.Go(func() {
			if err := h.Add(dir); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	text, err := os.ReadFile(h.Table)
	if got := bytes.Count(text, []byte("\n")); got != len(dirs) {
		t.Fatalf("the table has %d entries, %v", got, err)
	}
}
