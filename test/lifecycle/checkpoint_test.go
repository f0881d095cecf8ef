package lifecycle

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

func TestStatusNamesACheckpoint(t *testing.T) {
	for _, daemon := range []harness.Daemon{lazyfs.Daemon(lazyfs.AtExit)} {
		t.Run(daemon.Name, func(t *testing.T) {
			m := harness.Kept(t, daemon, "--journal-memory", "4MiB", "--journal-spill", "0")
			want := harness.Tree{}
			for i := range 24 {
				name := fmt.Sprint("file-", i)
				want[name] = harness.Noise(uint64(i), 256<<10)
				harness.Check(t, harness.WriteFile(m.Path(name), want[name]))
			}
			status := must(m.Await(func(s harness.Status) bool { return s.Whole() && s.Restarts > 0 }))(t)
			contains(t, status.LastExit, "checkpoint, to have")
			harness.Check(t, m.Unmount())
			if log := m.Log(); strings.Contains(log, "level=WARN") || strings.Contains(log, "level=ERROR") {
				t.Error("the log has a warning")
			}
			harness.Check(t, m.Store.Holds(want))
		})
	}
}

func TestUnmountThatCutsASaveShortRescuesTheChanges(t *testing.T) {
	m := harness.Kept(t, slowArchive())
	harness.Check(t, harness.WriteFile(m.Path("report"), []byte("precious")))
	result, _ := control(m, "unmount", "--timeout", "1s")
	wantOneMessage(t, result, "report", "are lost", wantRescued(t, m, "precious"))
	wantExit(t, m.Foreground, 1)
}

// wantRescued returns the mount's rescue folder, in which some file must hold the text.
func wantRescued(t *testing.T, m *harness.Mount, text string) string {
	t.Helper()
	found := must(filepath.Glob(filepath.Join(m.StateDir, "*.rescue-*")))(t)
	if len(found) != 1 || must(os.Stat(found[0]))(t).Mode() != fs.ModeDir|0o700 {
		t.Fatalf("want one rescue folder of mode 0700, and found %q", found)
	}
	for _, content := range must(harness.ReadTree(found[0]))(t) {
		if strings.Contains(string(content), text) {
			return found[0]
		}
	}
	t.Fatalf("no file in %s holds %q", found[0], text)
	return ""
}
