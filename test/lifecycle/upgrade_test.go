package lifecycle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// underLoad appends to one open file and renames another, from before act until after it.
// No call may fail, and after an unmount the store must hold each record once.
func underLoad(t *testing.T, m *harness.Mount, act func()) {
	t.Helper()
	file := must(harness.Open(m.Path("log"), unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o644))(t)
	harness.Check(t, harness.WriteFile(m.Path("token-0"), []byte("token")))
	var want []byte
	var rounds atomic.Int64
	var stop atomic.Bool
	done := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && !stop.Load(); rounds.Add(1) {
			round := rounds.Load()
			record := fmt.Appendf(nil, "record %d\n", round)
			want = append(want, record...)
			if _, err = file.Write(record); err == nil {
				err = unix.Rename(m.Path(fmt.Sprint("token-", round)), m.Path(fmt.Sprint("token-", round+1)))
			}
			time.Sleep(time.Millisecond)
		}
		done <- errors.Join(err, file.Close())
	}()
	defer stop.Store(true)
	progress := func() {
		start := rounds.Load()
		harness.Eventually(t, func() error {
			if len(done) == 0 && rounds.Load() < start+10 {
				return errors.New("the load makes no progress")
			}
			return nil
		})
	}
	progress()
	act()
	progress()
	stop.Store(true)
	harness.Check(t, <-done)
	harness.Check(t, m.Unmount())
	wantGone(t, m)
	harness.Check(t, m.Store.Holds(harness.Tree{"log": want, fmt.Sprint("token-", rounds.Load()): []byte("token")}))
}

func upgradeWith(binary string, m *harness.Mount, daemon ...string) (harness.Result, error) {
	argv := []string{binary, "upgrade", "--state-dir", m.StateDir, m.Dir}
	if len(daemon) > 0 {
		argv = slices.Concat(argv, []string{"--"}, daemon)
	}
	return harness.Run(harness.Command{Argv: argv})
}

// copyOfBelay returns a new file with the same program.
func copyOfBelay(t *testing.T) string {
	t.Helper()
	path := filepath.Join(must(harness.Scratch())(t), "belay")
	must(harness.Run(harness.Command{Argv: []string{"cp", belay(t), path}}))(t)
	return path
}

func wantBinary(t *testing.T, m *harness.Mount, want string) {
	t.Helper()
	status := must(m.Await(harness.Status.Whole))(t)
	for _, role := range []harness.Role{harness.RoleHolder, harness.RoleRelay} {
		if got := must(os.Readlink(procPath(status.PID(role), "exe")))(t); got != want {
			t.Errorf("the %s runs %s, want %s", role, got, want)
		}
	}
}

func TestUpgradeToANewBinaryUnderLoad(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.Dummyfs(), harness.SSHFS(), harness.RcloneCached()} {
		t.Run(daemon.Name, func(t *testing.T) {
			m := harness.Kept(t, daemon)
			underLoad(t, m, func() {
				var binary string
				for range 3 {
					before := must(m.Status())(t)
					binary = copyOfBelay(t)
					must(upgradeWith(binary, m))(t)
					if slices.ContainsFunc([]int{before.HolderPID, before.RelayPID, before.DaemonPID}, harness.Alive) {
						t.Errorf("a process of %+v still runs", before)
					}
					wantBinary(t, m, binary)
				}
				// The foreground has the new binary, and has no need of its file.
				harness.Check(t, os.Remove(binary))
				must(m.Restart(harness.RoleHolder))(t)
				wantBinary(t, m, binary+" (deleted)")
			})
		})
	}
}

func TestUpgradeToANewDaemonUnderLoad(t *testing.T) {
	harness.Require(t, "bindfs")
	m := harness.Kept(t, harness.Bindfs())
	underLoad(t, m, func() {
		for _, argv := range [][]string{
			{"bindfs", "-f", "--perms=o-r", m.Store.Dir, "{}"},
			{"sh", "-c", `exec bindfs -f --ctime-from-mtime "$@"`, "sh", m.Store.Dir, "{}"},
		} {
			must(control(m, "upgrade", append([]string{"--"}, argv...)...))(t)
			status := must(m.Restart(harness.RoleHolder))(t)
			if status.Daemon != argv[0] {
				t.Errorf("the daemon is %s, want %s", status.Daemon, argv[0])
			}
			flag := regexp.MustCompile(`--\S+`).FindString(argv[2])
			contains(t, string(must(os.ReadFile(procPath(status.DaemonPID, "cmdline")))(t)), flag)
		}
	})
}

func TestFailedUpgradeLeavesTheOldDaemonServing(t *testing.T) {
	m := harness.Kept(t, harness.Bindfs(), "--start-timeout", "3s")
	holder := must(m.Status())(t).HolderPID
	underLoad(t, m, func() {
		for _, c := range []struct{ argv, words []string }{
			{[]string{"no-such-daemon", "{}"}, []string{"not found"}},
			{[]string{"bindfs", m.Store.Dir, must(harness.Scratch())(t)}, []string{"{}"}},
			{[]string{"bindfs", m.Store.Path("missing"), "{}"}, []string{"goes on as before", "No such file"}},
			{[]string{"bindfs", "-o", "ro", m.Store.Dir, "{}"}, []string{"mount options ro,"}},
			{[]string{"bindfs", "--no-allow-other", m.Store.Dir, "{}"}, []string{"allow_other"}},
			{[]string{"sh", "-c", "sleep 600", "{}"}, []string{"within 3s"}},
			{[]string{"sh", "-c", "kill -9 $PPID; sleep 600", "{}"}, []string{"new holder died"}},
		} {
			result, _ := upgradeWith(belay(t), m, c.argv...)
			wantOneMessage(t, result, c.words...)
			if status := must(m.Await(harness.Status.Whole))(t); status.Daemon != "bindfs" || status.HolderPID != holder {
				t.Fatalf("after %q the status is %+v", c.argv, status)
			}
		}
		if status := must(m.Restart(harness.RoleHolder))(t); status.Daemon != "bindfs" {
			t.Errorf("the next holder runs %s", status.Daemon)
		}
	})
}

func TestHolderKilledDuringAnUpgrade(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	underLoad(t, m, func() {
		before := must(m.Status())(t)
		started := filepath.Join(m.Store.Home, "started")
		upgrade := launchControl(t, m, "upgrade", "--", "sh", "-c", `touch "$0"; sleep 600`, started, "{}")
		harness.Eventually(t, func() error { return unix.Access(started, unix.F_OK) })
		if state := must(m.Status())(t).State; state != harness.Upgrading {
			t.Errorf("the state is %s", state)
		}
		wantRefusal(t, m, []string{"upgrade"}, "under way")
		signal(t, before.HolderPID, syscall.SIGKILL)
		wantExit(t, upgrade, 1)
		if status := must(m.AwaitRecovery(before))(t); status.Daemon != before.Daemon {
			t.Errorf("the daemon is %s", status.Daemon)
		}
	})
}

func TestUpgradeRepairsADaemonThatCannotStart(t *testing.T) {
	m := harness.Kept(t, breakable(harness.Dummyfs()))
	file := writeAndHold(t, m.Path("file"), []byte("data"))
	breakDaemon(t, m)
	must(upgradeWith(belay(t), m, belay(t), "dummyfs", "--backing", m.Store.Dir, "{}"))(t)
	harness.Check(t, errors.Join(file.Close(), m.Unmount()))
	wantStored(t, m, "file", []byte("data"))
}

func TestUpgradeRefusesWhileWritesAreUnprotected(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs(), "--journal-memory", "0", "--journal-spill", "0")
	data := harness.Noise(1, 1<<20)
	file := writeAndHold(t, m.Path("large"), data)
	wantRefusal(t, m, []string{"upgrade"}, "large", "unprotected")
	harness.Check(t, file.Close())
	must(m.Await(func(s harness.Status) bool { return len(s.Files) == 0 && s.Restarts == 0 }))(t)
	must(control(m, "upgrade"))(t)
	wantStored(t, m, "large", data)
}

func TestUpgradeDoesNotStrandUploads(t *testing.T) {
	m := harness.Kept(t, slowUploads("1h"))
	harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
	must(m.Await(func(s harness.Status) bool { return s.Handles == 0 }))(t)
	result, _ := upgradeWith(belay(t), m, slices.Concat(m.Store.Argv, []string{"--cache-dir", filepath.Join(m.Store.Home, "other")})...)
	wantOneMessage(t, result, "has not uploaded file")
	must(upgradeWith(belay(t), m, slices.Concat(m.Store.Argv, []string{"--vfs-write-back", "100ms"})...))(t)
	harness.Check(t, m.Unmount())
	wantStored(t, m, "file", []byte("data"))
}

// buildOfAnotherVersion builds belay as it will be once the hand-over has changed.
func buildOfAnotherVersion(t *testing.T) string {
	t.Helper()
	if binary, found := harness.Prebuilt("belay-next"); found {
		return binary
	}
	harness.Require(t, "go")
	dir, root := must(harness.Scratch())(t), must(filepath.Abs("../.."))(t)
	source, patched := filepath.Join(root, "internal/keep/onhost/handover.go"), filepath.Join(dir, "handover.go")
	text := bytes.Replace(must(os.ReadFile(source))(t), []byte("const handoverVersion = "), []byte("const handoverVersion = 1000 + "), 1)
	overlay := must(json.Marshal(map[string]map[string]string{"Replace": {source: patched}}))(t)
	harness.Check(t, errors.Join(harness.WriteFile(patched, text), harness.WriteFile(filepath.Join(dir, "overlay"), overlay)))
	binary, log := filepath.Join(dir, "belay"), filepath.Join(dir, "log")
	build := must(harness.Launch(harness.Command{
		Argv: []string{"go", "build", "-C", root, "-buildvcs=false", "-overlay", filepath.Join(dir, "overlay"), "-o", binary, "./cmd/belay"},
		Env:  []string{"CGO_ENABLED=0"}, Stderr: log,
	}))(t)
	if must(build.Wait(10*time.Minute))(t) != 0 {
		t.Fatalf("build: %s", must(os.ReadFile(log))(t))
	}
	return binary
}

func TestUpgradeRefusesAnUnknownVersion(t *testing.T) {
	binary := buildOfAnotherVersion(t)
	m := harness.Kept(t, harness.Dummyfs())
	underLoad(t, m, func() {
		before := must(m.Status())(t)
		result, _ := upgradeWith(binary, m)
		wantOneMessage(t, result, "cannot take over", "version")
		if after := must(m.Status())(t); after.DaemonPID != before.DaemonPID || after.RelayPID != before.RelayPID {
			t.Errorf("the status went from %+v to %+v", before, after)
		}
	})
}

// An upgrade has two holders and two relays in turn, and hands over in several steps. The kills
// are spread over its length, and whether it succeeds is left open.
func TestKillsAtAnyMomentOfAnUpgrade(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	random := rand.New(rand.NewPCG(uint64(must(harness.EnvInt("BELAY_SEED", 1))(t)), 0))
	underLoad(t, m, func() {
		began := time.Now()
		must(control(m, "upgrade"))(t)
		length := time.Since(began)
		for range must(harness.EnvInt("BELAY_KILLS", 40))(t) {
			upgrade := launchControl(t, m, "upgrade")
			time.Sleep(time.Duration(random.Int64N(int64(length))))
			victims := slices.DeleteFunc(m.Processes(), func(pid int) bool { return pid == m.Foreground.PID })
			if len(victims) > 0 {
				_ = syscall.Kill(victims[random.IntN(len(victims))], syscall.SIGKILL) // It may have ended by itself.
			}
			must(upgrade.Wait(harness.Patience))(t)
			must(m.Await(harness.Status.Whole))(t)
		}
	})
}
