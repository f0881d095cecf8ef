package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestFailedStartGivesOneMessageAndLeavesNothing(t *testing.T) {
	binary := belay(t)
	harness.Require(t, "bindfs", "unshare")
	home := must(harness.Scratch())(t)
	dir, file, state := filepath.Join(home, "mnt"), filepath.Join(home, "file"), filepath.Join(home, "state")
	harness.Check(t, errors.Join(os.Mkdir(dir, 0o755), harness.WriteFile(file, nil)))
	dummy := []string{"--", binary, "dummyfs", "{}"}
	script := func(text string) []string { return []string{dir, "--", "sh", "-c", text, "sh", "{}"} }
	// withDevice runs belay where /dev is empty but for what the script adds.
	withDevice := func(script string) []string {
		return []string{"unshare", "-m", "sh", "-c", "mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3 && " + script + ` && exec "$@"`, "sh"}
	}
	for name, c := range map[string]struct{ prefix, args, words []string }{
		"missing daemon":            {nil, []string{dir, "--", "no-such-daemon", "{}"}, []string{"no-such-daemon", "not found"}},
		"daemon not executable":     {nil, []string{dir, "--", file, "{}"}, []string{file, "permission denied"}},
		"no daemon given":           {nil, []string{dir}, []string{"daemon's command line"}},
		"no placeholder":            {nil, []string{dir, "--", binary, "dummyfs", home}, []string{"{}"}},
		"daemon reads mount point":  {nil, []string{dir, "--", "bindfs", dir, "{}"}, []string{"lies in the mount point"}},
		"unknown flag":              {nil, append([]string{"--frobnicate", dir}, dummy...), []string{"--frobnicate"}},
		"bad duration":              {nil, append([]string{"--give-up", "-1s", dir}, dummy...), []string{"--give-up"}},
		"bad size":                  {nil, append([]string{"--journal-memory", "lots", dir}, dummy...), []string{"--journal-memory"}},
		"missing mount point":       {nil, append([]string{dir + "/missing"}, dummy...), []string{dir + "/missing", "does not exist"}},
		"mount point is a file":     {nil, append([]string{file}, dummy...), []string{"not a directory"}},
		"state in the mount point":  {nil, append([]string{"--state-dir", dir + "/state", dir}, dummy...), []string{"state folder"}},
		"no device":                 {withDevice("true"), append([]string{dir}, dummy...), []string{"/dev/fuse", "modprobe"}},
		"daemon's bad flag":         {nil, []string{dir, "--", binary, "dummyfs", "--frobnicate", "{}"}, []string{"before it mounted", "--frobnicate"}},
		"daemon's own complaint":    {nil, []string{dir, "--", "bindfs", home + "/missing", "{}"}, []string{"bindfs exited", "No such file"}},
		"daemon exits with 0":       {nil, script("echo nothing to do"), []string{"status 0 before it mounted", "nothing to do"}},
		"background child fails":    {nil, script("(sleep 0.2; echo too bad; exit 3) &"), []string{"before it mounted", "too bad"}},
		"daemon never mounts":       {nil, append([]string{"--start-timeout", "200ms"}, script("sleep 600")...), []string{"did not mount within 200ms"}},
		"daemon's terminal escapes": {nil, script(`printf 'red\033[31m\n'; exit 1`), []string{`red\x1b[31m`}},
	} {
		t.Run(name, func(t *testing.T) {
			result, _ := harness.Run(harness.Command{Argv: slices.Concat(c.prefix, []string{binary, "mount", "--state-dir", state}, c.args)})
			wantOneMessage(t, result, c.words...)
			if harness.Mounted(dir) {
				t.Error("something is left mounted")
			}
			wantEmpty(t, state)
			wantEmpty(t, dir)
		})
	}
}

// The stand-in mounts, and cannot return the descriptor over a pipe. Nobody answers INIT.
func TestDaemonThatDiesAfterMountingLeavesNothing(t *testing.T) {
	binary, dir, state := belay(t), must(harness.Scratch())(t), must(harness.Scratch())(t)
	script := `_FUSE_COMMFD=1 fusermount3 -o ro "$1"; sleep 600`
	result, _ := harness.Run(harness.Command{Argv: []string{binary, "mount", "--state-dir", state, dir, "--", "sh", "-c", script, "sh", "{}"}})
	wantOneMessage(t, result, "fusermount3: return the device")
	if harness.Mounted(dir) {
		t.Error("something is left mounted")
	}
	wantEmpty(t, state)
}

func TestBusyMountPointIsRefusedAndLeftAlone(t *testing.T) {
	for name, mount := range map[string]func(testing.TB, harness.Daemon) *harness.Mount{
		"kept":  func(tb testing.TB, daemon harness.Daemon) *harness.Mount { return harness.Kept(tb, daemon) },
		"plain": harness.Plain,
	} {
		t.Run(name, func(t *testing.T) {
			m := mount(t, harness.Dummyfs())
			wantRefusal(t, m, append([]string{"mount", "--"}, m.Store.Argv...), m.Dir, "already mounted")
			harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
			wantStored(t, m, "file", []byte("data"))
		})
	}
}

func TestDaemonsThatMountInOtherWays(t *testing.T) {
	for name, daemon := range map[string]harness.Daemon{
		"sshfs in the background":     without(harness.SSHFS(), "-f"),
		"bindfs in the background":    without(harness.Bindfs(), "-f"),
		"mergerfs in the background":  without(harness.Mergerfs(), "-f"),
		"gocryptfs in the background": without(harness.Gocryptfs(), "-fg"),
		"rclone in the background":    with(harness.Rclone(), "--daemon"),
		"sshfs with auto_unmount":     with(harness.SSHFS(), "-o", "auto_unmount"),
		"bindfs with auto_unmount":    harness.Bindfs("-o", "auto_unmount"),
		"a script that waits":         wrapped(harness.Bindfs(), `"$@"; sleep 600`),
		"a script that returns":       wrapped(harness.Bindfs(), `setsid "$@" &`),
		"{} inside an argument":       edited(harness.Bindfs(), func(argv []string) []string { return []string{"sh", "-c", "exec " + strings.Join(argv, " ")} }),
	} {
		t.Run(name, func(t *testing.T) {
			m := harness.Kept(t, daemon)
			file := writeAndHold(t, m.Path("file"), []byte("before "))
			before := must(m.Status())(t)
			if program := filepath.Base(must(os.Readlink(procPath(before.DaemonPID, "exe")))(t)); program != daemon.Name {
				t.Errorf("daemonPID is %s, want %s", program, daemon.Name)
			}
			if after := must(m.Restart(harness.RoleDaemon))(t); after.Restarts != 1 {
				t.Errorf("restarts is %d, want 1", after.Restarts)
			}
			must(file.WriteString("after"))(t)
			harness.Check(t, errors.Join(file.Close(), m.Unmount()))
			wantGone(t, m)
			wantStored(t, m, "file", []byte("before after"))
		})
	}
}

func TestDaemonsOptionsAreOnTheRealMount(t *testing.T) {
	store := harness.NewStore(t, with(harness.SSHFS(), "-o", `ro,noexec,allow_other,default_permissions,max_read=65536,fsname=a\,b`), nil)
	line := func(plain bool) string {
		m := harness.NewMount(t, store, harness.Options{Plain: plain})
		for line := range strings.Lines(string(must(os.ReadFile("/proc/self/mounts"))(t))) {
			if strings.Contains(line, m.Dir) {
				return strings.Replace(line, m.Dir, "MOUNTPOINT", 1)
			}
		}
		return ""
	}
	if kept, plain := line(false), line(true); kept != plain || !strings.Contains(kept, "allow_other") {
		t.Errorf("kept:  %splain: %s", kept, plain)
	}
}

func TestDaemonGetsItsArgumentsEnvironmentAndFolderAtEveryStart(t *testing.T) {
	m := newBareMount(t, harness.NewStore(t, harness.Dummyfs(), nil))
	// The harness passes commands as JSON, so a shell has to make the byte that is not UTF-8.
	const outer = `cd "$HOME"; export ODD="$(printf 'caf\351')"; exec "$1" mount --state-dir "$2" "$3" -- sh -c "$4" "$ODD" "$1" dummyfs {}`
	const inner = `printf '%s|%s|%s;' "$0" "$ODD" "$(pwd -P)" >>seen; exec "$@"`
	m.start(t, harness.Command{Argv: []string{"sh", "-c", outer, "sh", belay(t), m.StateDir, m.Dir, inner}, Env: m.Store.Env})
	must(m.Restart(harness.RoleHolder))(t)
	want := strings.Repeat("caf\xe9|caf\xe9|"+m.Store.Home+";", 2)
	harness.Check(t, harness.SameBytes(must(os.ReadFile(filepath.Join(m.Store.Home, "seen")))(t), []byte(want)))
}

func TestSignalDuringTheFirstStartLeavesNothing(t *testing.T) {
	m := newBareMount(t, nil)
	m.launch(t, harness.Command{Argv: []string{belay(t), "mount", "--state-dir", m.StateDir, m.Dir, "--", "sh", "-c", "sleep 600", "{}"}})
	status := must(m.Await(func(s harness.Status) bool { return s.State == harness.Starting && s.DaemonPID != 0 }))(t)
	m.Foreground.Signal(syscall.SIGINT)
	wantExit(t, m.Foreground, 0)
	if harness.Alive(status.DaemonPID) {
		t.Error("the daemon still runs")
	}
	wantEmpty(t, m.StateDir)
}
