package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// withLosses returns a mount that has lost the writes to the files, which had no room in its journal.
func withLosses(t *testing.T, names ...string) *harness.Mount {
	t.Helper()
	m := harness.Kept(t, harness.Dummyfs(), "--journal-memory", "0", "--journal-spill", "0")
	var files []*os.File
	for _, name := range names {
		files = append(files, writeAndHold(t, m.Path(name), []byte("data")))
	}
	must(m.Restart(harness.RoleDaemon))(t)
	for _, file := range files {
		_ = file.Close() // It fails, as it should.
	}
	wantLost(t, m, names...)
	return m
}

func wantLost(t *testing.T, m *harness.Mount, names ...string) {
	t.Helper()
	if status := must(m.Status())(t); status.Lost == nil || !slices.Equal(status.Lost, names) || status.LostCount != len(names) {
		t.Fatalf("want %q lost, and the status is %+v", names, status)
	}
}

func TestLossIsLoudUntilItIsAcknowledged(t *testing.T) {
	m := withLosses(t, "a", "b", "c")
	for _, args := range [][]string{{"status", m.Dir}, {"status"}} {
		result, _ := harness.Belay(append(args, "--state-dir", m.StateDir)...)
		wantOneMessage(t, result, "a, b, c are lost", "belay acknowledge")
		contains(t, result.Stdout, "serving", m.Path("a"), "lost")
	}
	wantRefusal(t, m, []string{"acknowledge", "d"}, "no lost file")
	wantRefusal(t, m, []string{"acknowledge", "../a"}, "no path in the mount")
	if _, err := harness.ReadFile(m.Path("a")); !errors.Is(err, syscall.EIO) {
		t.Errorf("reading a lost file gives %v, want EIO", err)
	}
	contains(t, must(control(m, "acknowledge", "a", m.Path("b")))(t).Stdout, "2 files")
	must(harness.ReadFile(m.Path("a")))(t)
	must(m.Restart(harness.RoleHolder))(t)
	wantLost(t, m, "c")
	must(control(m, "acknowledge"))(t)
	wantLost(t, m)
	harness.Check(t, m.Unmount())
}

func TestLossIsLoudWithoutTheRelay(t *testing.T) {
	m := withLosses(t, "report")
	awaitLedger(t, m, `"lost"`)
	pid := must(m.Status())(t).RelayPID
	suspend(t, pid)
	wantLost(t, m, "report")
	signal(t, pid, syscall.SIGCONT)
	killEverything(t, m)
	result, _ := control(m, "unmount")
	if contains(t, result.Stderr, "unmounted, but the last changes to report are lost"); result.Code != 1 {
		t.Errorf("clearing a dead mount with a loss exits with %d", result.Code)
	}
}

func TestUnmountNamesALongListOfLossesInAFile(t *testing.T) {
	var names []string
	for i := range 30 {
		names = append(names, fmt.Sprintf("%02d-%s", i, strings.Repeat("long", 50)))
	}
	m := withLosses(t, names...)
	result, _ := control(m, "unmount")
	list := strings.Join(must(filepath.Glob(filepath.Join(m.StateDir, "*.txt")))(t), "")
	wantOneMessage(t, result, names[0], "28 more are lost", list)
	wantExit(t, m.Foreground, 1)
	contains(t, m.Log(), "28 more are lost")
	if got := strings.Fields(string(must(os.ReadFile(list))(t))); !slices.Equal(got, names) {
		t.Errorf("the list has %q", got)
	}
}
