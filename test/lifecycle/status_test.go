package lifecycle

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestStatusNamesTheProcessesAndTheLastExit(t *testing.T) {
	m := harness.Kept(t, harness.Bindfs())
	first := must(m.Status())(t)
	pids := []int{first.DaemonPID, first.RelayPID, first.HolderPID, m.Foreground.PID}
	if slices.Sort(pids); len(slices.Compact(pids)) != 4 || first.Mountpoint != m.Dir || first.Daemon != "bindfs" || first.Restarts != 0 {
		t.Errorf("the first status is %+v", first)
	}
	if first.Files == nil {
		t.Error("files is null")
	}
	for _, role := range harness.Roles() {
		before := must(m.Status())(t)
		after := must(m.Restart(role))(t)
		subject := map[harness.Role]string{harness.RoleDaemon: "bindfs", harness.RoleRelay: "the relay", harness.RoleHolder: "the holder"}[role]
		if after.PID(role) == before.PID(role) || after.LastExit != subject+" was killed by SIGKILL" ||
			after.LastDaemonStartMs <= 0 || after.LastPauseMs < after.LastDaemonStartMs {
			t.Errorf("after killing the %s, the status is %+v", role, after)
		}
	}
}

func TestStatusAnswersWhileAProcessIsStopped(t *testing.T) {
	for _, role := range []harness.Role{harness.RoleDaemon, harness.RoleRelay} {
		t.Run(string(role), func(t *testing.T) {
			m := harness.Kept(t, harness.Dummyfs())
			writeAndHold(t, m.Path("pending"), []byte("12345"))
			awaitLedger(t, m, "pending")
			pid := must(m.Status())(t).PID(role)
			suspend(t, pid)
			status := must(m.Status())(t)
			signal(t, pid, syscall.SIGCONT)
			if status.PID(role) != pid || status.UndurableBytes != 5 || len(status.Files) != 1 || status.Files[0].Path != "pending" {
				t.Errorf("the status is %+v", status)
			}
		})
	}
}

func TestStatusFollowsADaemonThatStaysAway(t *testing.T) {
	m := harness.Kept(t, breakable(harness.Dummyfs()), "--give-up", "300ms")
	mend := breakDaemon(t, m)
	if err := harness.WriteFile(m.Path("file"), nil); !errors.Is(err, syscall.EIO) {
		t.Errorf("a call without a daemon gives %v, want EIO", err)
	}
	status := must(m.Await(func(s harness.Status) bool { return s.State == harness.Unavailable && s.Restarts > 2 }))(t)
	contains(t, status.LastExit, "status 1")
	contains(t, m.Log(), "out of order")
	mend()
	wantWorking(t, m)
}

func TestCommandsFindMountsWithoutTheStateDir(t *testing.T) {
	harness.Require(t)
	mountOver(t, "tmpfs", "/var/lib", "tmpfs", 0)
	list := func() []harness.Status {
		var mounts []harness.Status
		harness.Check(t, json.Unmarshal([]byte(must(harness.Belay("status", "-o", "json"))(t).Stdout), &mounts))
		return mounts
	}
	if mounts := list(); mounts == nil || len(mounts) > 0 {
		t.Fatalf("with nothing mounted the list is %#v", mounts)
	}
	elsewhere := harness.Kept(t, harness.Dummyfs())
	usual := newBareMount(t, nil)
	usual.StateDir = "/var/lib/belay"
	usual.start(t, harness.Command{Argv: []string{belay(t), "mount", usual.Dir, "--", "sh", "-c", `exec "$@"`, "hunter2", belay(t), "dummyfs", "{}"}})
	if mounts := list(); len(mounts) != 2 {
		t.Fatalf("the list is %+v", mounts)
	}
	table := must(harness.Belay("status"))(t).Stdout
	contains(t, table, "MOUNTPOINT", elsewhere.Dir, usual.Dir, "serving")
	if everything := table + must(harness.Belay("status", "-o", "json"))(t).Stdout + usual.logged(); strings.Contains(everything, "hunter2") {
		t.Errorf("the daemon's arguments are shown:\n%s", everything)
	}

	alias := filepath.Join(must(harness.Scratch())(t), "alias")
	harness.Check(t, os.Symlink(elsewhere.Dir, alias))
	must(harness.Belay("unmount", alias))(t)
	must(harness.Belay("unmount", usual.Dir+"/"))(t)
	wantGone(t, elsewhere)
	wantEmpty(t, usual.StateDir)
	for _, verb := range []string{"status", "unmount", "upgrade"} {
		result, _ := harness.Belay(verb, usual.Dir)
		wantOneMessage(t, result, "not a kept mount")
	}
}

func TestStateDirLongerThanASocketAddress(t *testing.T) {
	m := newBareMount(t, harness.NewStore(t, harness.Dummyfs(), nil))
	m.StateDir = filepath.Join(m.StateDir, strings.Repeat("long ", 40))
	m.start(t, m.command(t))
	wantWorking(t, m.Mount)
	harness.Check(t, m.Unmount())
}

// awaitLedger waits until the state folder names a file as at risk.
func awaitLedger(t *testing.T, m *harness.Mount, name string) {
	t.Helper()
	harness.Eventually(t, func() error {
		text, err := os.ReadFile(filepath.Join(folderOf(t, m), "at-risk.json"))
		if err == nil && !strings.Contains(string(text), name) {
			return errors.New("the ledger is " + string(text))
		}
		return err
	})
}

// folderOf returns the mount's part of its state folder.
func folderOf(t *testing.T, m *harness.Mount) string {
	t.Helper()
	entries := must(os.ReadDir(m.StateDir))(t)
	if len(entries) != 1 {
		t.Fatalf("the state folder holds %v", entries)
	}
	return filepath.Join(m.StateDir, entries[0].Name())
}

func TestStatusShowsUploadsThatWaitAndACallThatHangs(t *testing.T) {
	m := harness.Kept(t, slowUploads("1h"))
	harness.Check(t, harness.WriteFile(m.Path("report"), []byte("data")))
	status := must(m.Await(func(s harness.Status) bool { return len(s.Uploads) == 1 && s.OldestRequest == "" && s.Handles == 0 }))(t)
	suspend(t, status.DaemonPID)
	done := make(chan error)
	go func() { done <- syscall.Statfs(m.Dir, new(syscall.Statfs_t)) }()
	must(m.Await(func(s harness.Status) bool { return s.OldestRequest == "STATFS" && s.OldestRequestMs > 0 }))(t)
	contains(t, must(control(m, "status"))(t).Stdout, "1 waiting", "STATFS for", "report", "waits for upload")
	signal(t, status.DaemonPID, syscall.SIGCONT)
	harness.Check(t, <-done)
}
