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
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/belay-storage/belay/test/harness"
)

// tried is the output of belay try -o json, declared apart from the product's type.
type tried struct {
	Daemon      string
	Unsupported []string
	Restart     struct {
		Works         bool
		MedianPauseMs float64
	}
	UnderBelay struct {
		Kills          int
		Held           bool
		Problems, Lost []string
	}
	WithoutBelay *struct{ Forgets, DurableAt []string }
	Damage       *struct {
		UnderBelay bool
		Evidence   string
	}
	Cost struct {
		Plain, Kept struct{ WriteMiBPerSecond, FilesPerSecond float64 }
	}
	LeftBehind string
}

// tryRun is belay try at work on a store that holds a file of the user's.
type tryRun struct {
	store     *harness.Store
	temporary string
	command   harness.Command
	process   *harness.Process
}

func usersFiles() harness.Tree { return harness.Tree{"mine": []byte("precious")} }

func prepareTry(t *testing.T, daemon harness.Daemon, flags ...string) *tryRun {
	t.Helper()
	r := &tryRun{store: harness.NewStore(t, daemon, usersFiles()), temporary: must(harness.Scratch())(t)}
	outputs := must(harness.Scratch())(t)
	r.command = harness.Command{
		Argv: slices.Concat([]string{belay(t), "try"}, flags, []string{"--"}, r.store.Argv), Env: append(slices.Clone(r.store.Env), "TMPDIR="+r.temporary),
		Stdout: filepath.Join(outputs, "out"), Stderr: filepath.Join(outputs, "err"),
	}
	return r
}

// finish runs the command, unless it is running, and checks that it leaves nothing on the machine.
func (r *tryRun) finish(t *testing.T, wantCode int) harness.Result {
	t.Helper()
	if r.process == nil {
		r.process = must(harness.Launch(r.command))(t)
	}
	result := harness.Result{Code: must(r.process.Wait(5 * time.Minute))(t)}
	result.Stdout, result.Stderr = string(must(os.ReadFile(r.command.Stdout))(t)), string(must(os.ReadFile(r.command.Stderr))(t))
	if result.Code != wantCode {
		t.Fatalf("the exit status is %d, want %d:\n%s%s", result.Code, wantCode, result.Stderr, result.Stdout)
	}
	if mounts := must(mountinfo.GetMounts(mountinfo.PrefixFilter(r.temporary)))(t); len(mounts) > 0 {
		t.Errorf("%s is still mounted", mounts[0].Mountpoint)
	}
	wantEmpty(t, r.temporary)
	for _, path := range must(filepath.Glob("/proc/[0-9]*/environ"))(t) {
		if environ, _ := os.ReadFile(path); strings.Contains(string(environ), "TMPDIR="+r.temporary+"\x00") {
			t.Errorf("the process at %s is left", filepath.Dir(path))
		}
	}
	return result
}

func (r *tryRun) decode(t *testing.T, wantCode int) tried {
	t.Helper()
	var found tried
	harness.Check(t, json.Unmarshal([]byte(r.finish(t, wantCode).Stdout), &found))
	return found
}

func TestTryFindsThatAnArchiveForgetsEverythingAndBelayHoldsIt(t *testing.T) {
	t.Parallel()
	// Without -f the daemon puts itself in the background.
	r := prepareTry(t, without(harness.FuseZip(), "-f"), "--yes", "-o", "json")
	got := r.decode(t, 0)
	if got.Daemon != "fuse-zip" || !got.Restart.Works || got.Restart.MedianPauseMs == 0 || !got.UnderBelay.Held || got.UnderBelay.Kills < 4 ||
		got.Damage != nil || got.Cost.Plain.FilesPerSecond == 0 || got.Cost.Kept.WriteMiBPerSecond == 0 || !slices.Contains(got.Unsupported, "xattr") {
		t.Errorf("the result is %+v", got)
	}
	if w := got.WithoutBelay; w == nil || !slices.Equal(w.DurableAt, []string{"exit"}) || len(w.Forgets)+len(got.Unsupported) != 14 {
		t.Errorf("without Belay: %+v", w)
	}
	harness.Check(t, r.store.Holds(usersFiles()))
}

func TestTryAsksAnOrdinaryUserAndShowsItsProgress(t *testing.T) {
	bindDevice(t, 0o666)
	harness.Require(t, "fusermount3")
	r := prepareTry(t, harness.Bindfs("--no-allow-other"))
	giveToNobody(t, r.store.Home, r.temporary)
	r.command.UID, r.command.GID, r.command.Stdin = nobody, nobody, filepath.Join(r.store.Home, "answer")
	harness.Check(t, harness.WriteFile(r.command.Stdin, []byte("y\n")))
	result := r.finish(t, 0)
	contains(t, result.Stderr, "a store that you can spare", "[y/N]", "Killing the daemon in the middle of", "Removing belay-try-")
	contains(t, strings.Join(strings.Fields(result.Stdout), " "),
		"Restarts yes", "Forgets when killed nothing", "Writes are durable at once", "everything held", "own store not in any way", "MiB/s under Belay")
	harness.Check(t, r.store.Holds(usersFiles()))
}

func TestTryStartsNothingWithoutConsent(t *testing.T) {
	r := prepareTry(t, wrapped(harness.Bindfs(), `touch "$HOME/started"; exec "$@"`))
	contains(t, r.finish(t, 1).Stderr, "can damage", "--yes")
	if _, err := os.Stat(filepath.Join(r.store.Home, "started")); err == nil {
		t.Error("the daemon was started")
	}
}

// spoiling is bindfs, after a command that runs in the trial's folder at each start, once a path exists there.
func spoiling(once, command string) harness.Daemon {
	return wrapped(harness.Bindfs(), `for f in "$HOME"/store/belay-try-*; do if [ -e "$f/`+once+`" ]; then cd "$f"; `+command+`; fi; done; cd /; exec "$@"`)
}

func TestTryFailsWhenSomethingIsLostUnderBelay(t *testing.T) {
	t.Parallel()
	r := prepareTry(t, spoiling("kept-create", "rm -f kept-create/0"), "--yes", "-o", "json")
	got := r.decode(t, 1)
	if got.UnderBelay.Held || got.Damage != nil {
		t.Errorf("the result is %+v", got)
	}
	contains(t, strings.Join(got.UnderBelay.Problems, "\n"), "kept-create/0")
	harness.Check(t, r.store.Holds(usersFiles()))
}

func TestTrySaysWhenADaemonDamagesItsStore(t *testing.T) {
	t.Parallel()
	t.Run("an old file is spoilt under Belay", func(t *testing.T) {
		r := prepareTry(t, spoiling("kept-create", "echo >settled-create/1"), "--yes")
		result := r.finish(t, 1)
		contains(t, result.Stdout, "YES, under Belay too", "settled-create/1")
		contains(t, result.Stderr, "damaged its own store")
		harness.Check(t, r.store.Holds(usersFiles()))
	})
	t.Run("the store no longer mounts after a plain kill", func(t *testing.T) {
		r := prepareTry(t, spoiling("plain-create/1", "echo bad superblock >&2; exit 1"), "--yes", "-o", "json")
		got := r.decode(t, 1)
		if !got.UnderBelay.Held || got.Damage == nil || got.Damage.UnderBelay || got.LeftBehind == "" {
			t.Fatalf("the result is %+v", got)
		}
		contains(t, got.Damage.Evidence, "bad superblock")
		must(os.Stat(r.store.Path(got.LeftBehind)))(t)
	})
}

func TestTryExplainsADaemonThatItCannotTry(t *testing.T) {
	for want, daemon := range map[string]harness.Daemon{
		"no such bucket":         wrapped(harness.Bindfs(), "echo no such bucket >&2; exit 3"),
		"needs to make a folder": harness.Bindfs("-r"),
		"lack {}":                without(harness.Bindfs(), "{}"),
	} {
		t.Run(want, func(t *testing.T) {
			result := prepareTry(t, daemon, "--yes").finish(t, 1)
			if contains(t, result.Stderr, want); result.Stdout != "" {
				t.Errorf("it printed a result:\n%s", result.Stdout)
			}
		})
	}
}

func TestAnInterruptedTryCleansUp(t *testing.T) {
	// A start under Belay, after the first kill, waits for the test.
	r := prepareTry(t, spoiling("kept-create", `touch "$HOME/waiting"; until [ -e "$HOME/go" ]; do sleep 0.01; done`), "--yes")
	r.process = must(harness.Launch(r.command))(t)
	harness.Eventually(t, func() error {
		if _, err := os.Stat(filepath.Join(r.store.Home, "waiting")); err != nil {
			return errors.New("the daemon has not been killed")
		}
		return nil
	})
	r.process.Signal(syscall.SIGINT)
	harness.Check(t, harness.WriteFile(filepath.Join(r.store.Home, "go"), nil))
	contains(t, r.finish(t, 1).Stderr, "interrupted")
	harness.Check(t, r.store.Holds(usersFiles()))
}
