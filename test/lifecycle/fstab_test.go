package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
)

const utabPath = "/run/mount/utab"

// installHelpers puts the helpers in an overlay on /sbin. That and /run are the suite's own.
func installHelpers(t *testing.T) {
	t.Helper()
	harness.Require(t, "mount", "umount")
	sbin, layer := must(filepath.EvalSymlinks("/sbin"))(t), must(os.MkdirTemp("/run", "sbin"))(t)
	harness.Check(t, errors.Join(os.Mkdir(layer+"/upper", 0o755), os.Mkdir(layer+"/work", 0o755)))
	harness.Check(t, unix.Mount("overlay", sbin, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%[2]s/upper,workdir=%[2]s/work", sbin, layer)))
	t.Cleanup(func() { _ = unix.Unmount(sbin, unix.MNT_DETACH) })
	install(t, belay(t), "mount.belay", "umount.belay")
}

// install is only for a test that has called installHelpers.
func install(t *testing.T, program string, names ...string) {
	t.Helper()
	for _, name := range names {
		_ = os.Remove("/sbin/" + name) // The machine may have it.
		harness.Check(t, os.Symlink(program, "/sbin/"+name))
	}
}

// fstabMount is a mount with an fstab of its own.
type fstabMount struct {
	detachedMount
	fstab string
}

func newFstabMount(t *testing.T, daemon harness.Daemon) fstabMount {
	t.Helper()
	m := newDetachedMount(t, daemon)
	return fstabMount{m, filepath.Join(m.Store.Home, "fstab")}
}

func (m fstabMount) writeLine(t *testing.T, source, fsType, options string) {
	t.Helper()
	line := fmt.Sprintf("%s %s %s belay.state-dir=%s,%s 0 0\n", source, strings.ReplaceAll(m.Dir, " ", `\040`), fsType, m.StateDir, options)
	harness.Check(t, harness.WriteFile(m.fstab, []byte(line)))
}

// scripted mounts any daemon from a line, through a script that takes the arguments of a helper.
func scripted(t *testing.T, daemon harness.Daemon, options string) fstabMount {
	t.Helper()
	m := newFstabMount(t, daemon)
	script := filepath.Join(m.Store.Home, "daemon")
	command := strings.ReplaceAll("'"+strings.Join(m.Store.Argv, "' '")+"'", "'{}'", `"$2"`)
	harness.Check(t, os.WriteFile(script, []byte("#!/bin/sh\necho \"$HOME $PWD $NOTIFY_SOCKET.\" >\"$0.saw\"\nexec "+command+"\n"), 0o755))
	m.writeLine(t, script+"#store", "belay", options)
	must(m.mount("-a"))(t)
	return m
}

// mount runs mount(8) in the environment of a boot.
func (m fstabMount) mount(args ...string) (harness.Result, error) {
	program, err := exec.LookPath("mount")
	if err != nil {
		return harness.Result{}, err
	}
	env := []string{"env", "-i", "-C", m.Store.Home, m.mark(), "NOTIFY_SOCKET=" + m.fstab + ".socket"}
	return harness.Run(harness.Command{Argv: slices.Concat(env, []string{program, "-T", m.fstab}, args)})
}

func (m fstabMount) umount(flags ...string) (harness.Result, error) {
	return harness.Run(harness.Command{Argv: slices.Concat([]string{"umount"}, flags, []string{m.Dir})})
}

// entries returns the mount's lines in a table.
func (m fstabMount) entries(table string) []string {
	text, _ := os.ReadFile(table)
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool {
		return !strings.Contains(line, strings.ReplaceAll(m.Dir, " ", `\040`)+" ")
	})
}

func (m fstabMount) wantEnded(t *testing.T) {
	t.Helper()
	m.wantNothingLeft(t)
	if left := m.entries(utabPath); len(left) > 0 {
		t.Fatalf("libmount still has %q", left)
	}
}

func wantFailure(t *testing.T, result harness.Result, code int, words ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("the exit status is %d, want %d:\n%s", result.Code, code, result.Stderr)
	}
	contains(t, result.Stderr, words...)
}

func TestFstabLineForSSHFSOutlivesAKill(t *testing.T) {
	installHelpers(t)
	for fsType, prefix := range map[string]string{"belay.sshfs": "", "belay": "sshfs#"} {
		t.Run(fsType, func(t *testing.T) {
			m := newFstabMount(t, harness.SSHFS())
			m.Dir += " with space"
			harness.Check(t, os.Mkdir(m.Dir, 0o755))
			m.writeLine(t, prefix+"localhost:"+m.Store.Dir, fsType,
				"defaults,nofail,_netdev,users,x-systemd.mount-timeout=11min,belay.give-up=5m,ssh_command="+filepath.Join(m.Store.Home, "ssh"))
			must(m.mount("-a"))(t)
			must(m.mount("-a"))(t)
			mounts, recorded := m.entries("/proc/self/mountinfo"), m.entries(utabPath)
			if len(mounts) != 1 || len(recorded) != 1 {
				t.Fatalf("the kernel has %q, and libmount %q", mounts, recorded)
			}
			contains(t, mounts[0]+recorded[0], "nosuid,nodev,noexec", "_netdev")

			file := writeAndHold(t, m.Path("file"), []byte("one "))
			must(m.Restart(harness.RoleDaemon))(t)
			must(file.WriteString("two"))(t)
			harness.Check(t, file.Close())
			must(m.umount())(t)
			m.wantEnded(t)
			wantStored(t, m.Mount, "file", []byte("one two"))
		})
	}
}

func TestUmountWaitsForRclonesUploads(t *testing.T) {
	installHelpers(t)
	m := newFstabMount(t, harness.RcloneCached())
	install(t, must(exec.LookPath("rclone"))(t), "mount.rclone")
	m.writeLine(t, m.Store.Dir, "belay.rclone",
		fmt.Sprintf("nofail,_netdev,args2env,vfs_cache_mode=writes,config=%[1]s/rclone.conf,cache_dir=%[1]s/cache", m.Store.Home))
	must(m.mount("-a"))(t)
	must(m.mount("-a"))(t)
	harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
	must(m.Restart(harness.RoleDaemon))(t)
	must(m.umount())(t)
	m.wantEnded(t)
	wantStored(t, m.Mount, "file", []byte("data"))
}

func TestUmountReturnsOnceALateDaemonHasSaved(t *testing.T) {
	installHelpers(t)
	// systemd gives -c.
	for _, flags := range [][]string{nil, {"-c"}, {"-l"}, {"-f", "-n", "-v"}} {
		t.Run(strings.Join(flags, ""), func(t *testing.T) {
			t.Parallel()
			m := scripted(t, lazyfs.SlowArchive(time.Second), "defaults")
			harness.Check(t, harness.WriteFile(m.Path("file"), []byte("data")))
			must(m.umount(flags...))(t)
			m.wantEnded(t)
			wantStored(t, m.Mount, "file", []byte("data"))
		})
	}
}

func TestUmountOfALine(t *testing.T) {
	installHelpers(t)
	for name, scenario := range map[string]func(*testing.T, fstabMount){
		"that is busy is refused, unless it is forced": func(t *testing.T, m fstabMount) {
			writeAndHold(t, m.Path("file"), []byte("data"))
			result, _ := m.umount()
			wantFailure(t, result, 32, "busy")
			wantWorking(t, m.Mount)
			must(m.umount("-f"))(t)
			wantStored(t, m.Mount, "file", []byte("data"))
		},
		"that is busy leaves files open if it is lazy": func(t *testing.T, m fstabMount) {
			file := writeAndHold(t, m.Path("file"), []byte("one "))
			contains(t, must(m.umount("-l"))(t).Stderr, "may not have stored")
			if harness.Mounted(m.Dir) || len(m.entries(utabPath)) > 0 {
				t.Error("the mount is still listed")
			}
			must(file.WriteString("two"))(t)
			harness.Check(t, file.Close())
			m.awaitNothingLeft(t)
			wantStored(t, m.Mount, "file", []byte("one two"))
		},
		"clears a dead mount": func(t *testing.T, m fstabMount) {
			harness.Eventually(t, func() error {
				pids := m.processes()
				for _, pid := range pids {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
				if len(pids) > 0 {
					return fmt.Errorf("%v still run", pids)
				}
				return nil
			})
			contains(t, must(m.umount())(t).Stderr, "dead mount")
		},
		"may be by belay unmount": func(t *testing.T, m fstabMount) { must(control(m.Mount, "unmount"))(t) },
		"may be without the helper": func(t *testing.T, m fstabMount) {
			harness.Eventually(t, func() error { return unix.Unmount(m.Dir, 0) })
			m.awaitNothingLeft(t)
		},
		"works after a second mount and a remount have been refused": func(t *testing.T, m fstabMount) {
			result, _ := m.mount(m.Dir)
			wantFailure(t, result, 32, "already mounted")
			result, _ = m.mount("-o", "remount,ro", m.Dir)
			wantFailure(t, result, 1, "cannot be remounted")
			wantWorking(t, m.Mount)
			must(m.umount())(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := scripted(t, harness.Dummyfs(), "defaults")
			contains(t, string(must(os.ReadFile(filepath.Join(m.Store.Home, "daemon.saw")))(t)), "/root / .")
			scenario(t, m)
			m.wantEnded(t)
		})
	}
}

func TestUmountFailsLoudlyOnALoss(t *testing.T) {
	installHelpers(t)
	for _, flag := range []string{"-c", "-l"} {
		m := scripted(t, harness.Dummyfs(), "belay.journal-memory=0,belay.journal-spill=0")
		file := writeAndHold(t, m.Path("report"), []byte("data"))
		must(m.Restart(harness.RoleDaemon))(t)
		_ = file.Close() // It fails, as it should.
		result, _ := m.umount(flag)
		wantFailure(t, result, 32, "report are lost")
		m.wantEnded(t)
		contains(t, m.backgroundLog(), "report are lost")
	}
}

func TestABadLineMountsNothing(t *testing.T) {
	installHelpers(t)
	m := newFstabMount(t, harness.SSHFS())
	good := "ssh_command=" + filepath.Join(m.Store.Home, "ssh")
	for _, c := range []struct {
		fsType, options string
		code            int
		says            string
	}{
		{"belay", good, 1, "names no daemon"},
		{"belay.nosuchfs", good, 1, "not installed"},
		{"belay.sshfs", good + ",belay.gve-up=1s", 1, "belay.gve-up is unknown"},
		{"belay.sshfs", good + ",belay.background", 1, "is unknown"},
		{"belay.sshfs", good + ",belay.give-up", 1, "needs a value"},
		{"belay.sshfs", good + ",belay.give-up=soon", 1, "soon"},
		{"belay.sshfs", good + ",belay.give-up=0", 1, "more than 0"},
		{"belay.sshfs", good + ",setuid=nobody", 1, "would run as root"},
		{"belay.sshfs", good + ",nonsense", 32, "nonsense"},
		{"belay.sshfs", "ssh_command=false", 32, "the daemon said"},
	} {
		m.writeLine(t, "localhost:"+m.Store.Dir, c.fsType, c.options)
		result, _ := m.mount(m.Dir)
		wantFailure(t, result, c.code, "mount.belay: ", c.says)
		m.wantEnded(t)
	}

	m.writeLine(t, "localhost:"+m.Store.Dir, "belay.sshfs", good)
	must(m.mount("-f", "-v", "-s", "-n", m.Dir))(t)
	m.wantEnded(t)

	result, _ := harness.Run(asNobody(m.Store.Home, "/sbin/mount.belay", "localhost:"+m.Store.Dir, m.Dir, "-o", good, "-t", "belay.sshfs"))
	wantFailure(t, result, 1, "only root")
	m.wantEnded(t)

	harness.Check(t, os.MkdirAll(filepath.Dir(utabPath), 0o755))
	mountOver(t, "tmpfs", filepath.Dir(utabPath), "tmpfs", unix.MS_RDONLY)
	result, _ = m.mount(m.Dir)
	wantFailure(t, result, 32, "umount would not wait")
	m.wantEnded(t)

	harness.Check(t, os.Remove("/sbin/umount.belay"))
	result, _ = m.mount(m.Dir)
	wantFailure(t, result, 1, "without umount.belay")
	m.wantEnded(t)
}
