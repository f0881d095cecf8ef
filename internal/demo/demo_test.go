package demo

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const nobody = 65534

// machine is what the demo finds around it.
type machine struct {
	uid        uint32
	deviceMode uint32
	// barred runs the demo in a chroot, where the kernel refuses user namespaces.
	barred bool
}

func machines() map[Setting]machine {
	return map[Setting]machine{
		MountNamespace: {deviceMode: 0o600},
		UserNamespace:  {uid: nobody, deviceMode: 0o666},
		Fusermount:     {uid: nobody, deviceMode: 0o666, barred: true},
	}
}

// bind mounts within the harness's namespace, until the test ends.
func bind(t *testing.T, source, target string) {
	t.Helper()
	harness.Check(t, unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

// prepare returns the command that runs the demo, and the TMPDIR that it has.
func (m machine) prepare(t *testing.T) (harness.Command, string) {
	t.Helper()
	harness.Require(t)
	binary, err := harness.Binary()
	harness.Check(t, err)
	// The harness's /run is private, and nothing ever deletes it recursively.
	home, err := os.MkdirTemp("/run", "")
	harness.Check(t, err)
	tmp, device := filepath.Join(home, "tmp"), filepath.Join(home, "fuse")
	var genuine unix.Stat_t
	harness.Check(t, errors.Join(os.Chmod(home, 0o755), os.Mkdir(tmp, 0o700), os.Chown(tmp, int(m.uid), int(m.uid)),
		unix.Stat("/dev/fuse", &genuine), unix.Mknod(device, unix.S_IFCHR, int(genuine.Rdev)), unix.Chmod(device, m.deviceMode)))
	bind(t, device, "/dev/fuse")

	if !m.barred {
		// With no PATH, the demo can lean on no other program.
		return harness.Command{Argv: []string{binary, "demo"}, Env: []string{"TMPDIR=" + tmp, "PATH="}, UID: m.uid, GID: m.uid}, tmp
	}
	harness.Require(t, "chroot", "fusermount3")
	root := filepath.Join(home, "root")
	harness.Check(t, os.Mkdir(root, 0o755))
	bind(t, "/", root)
	return harness.Command{
		Argv: []string{"chroot", fmt.Sprintf("--userspec=%d:%[1]d", m.uid), root, binary, "demo"},
		Env:  []string{"TMPDIR=" + tmp},
	}, tmp
}

// leftovers returns the files, mounts and processes of a demo that had the given TMPDIR.
func leftovers(tmp string) error {
	entries, err := os.ReadDir(tmp)
	for _, entry := range entries {
		err = errors.Join(err, fmt.Errorf("the file %s is left", entry.Name()))
	}
	return errors.Join(err, liveLeftovers(tmp))
}

func liveLeftovers(tmp string) error {
	mounts, err := mountinfo.GetMounts(nil)
	for _, mount := range mounts {
		if strings.Contains(mount.Mountpoint, tmp) {
			err = errors.Join(err, fmt.Errorf("the mount %s is left", mount.Mountpoint))
		}
	}
	environments, globErr := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		if environment, _ := os.ReadFile(path); bytes.Contains(environment, []byte("TMPDIR="+tmp+"\x00")) {
			err = errors.Join(err, fmt.Errorf("the process %s is left", filepath.Dir(path)))
		}
	}
	return errors.Join(err, globErr)
}

func TestThePlainMountLosesWritesAndTheKeptOneDoesNot(t *testing.T) {
	for setting, machine := range machines() {
		t.Run(string(setting), func(t *testing.T) {
			command, tmp := machine.prepare(t)
			result, err := harness.Run(command)
			harness.Check(t, err)
			for _, want := range []string{
				`Errors +│ [1-9]\d* +│ 0 `,
				`Writes lost +│ 1\d\d of 3\d\d +│ 0 of 500 `,
				`Pause +│ never resumed +│ \d+\.\d ms `,
				`Daemon +│ \d+ killed +│ \d+ killed, \d+ took over `,
				"transport endpoint is not connected",
				string(setting),
			} {
				if !regexp.MustCompile(want).MatchString(result.Stdout) {
					t.Errorf("nothing matches %q in:\n%s", want, result.Stdout)
				}
			}
			harness.Eventually(t, func() error { return leftovers(tmp) })
		})
	}
}

func TestAnUnreadableDeviceIsExplained(t *testing.T) {
	command, tmp := machine{uid: nobody, deviceMode: 0o600}.prepare(t)
	result, _ := harness.Run(command)
	want := regexp.MustCompile(`^belay: cannot open /dev/fuse: permission denied.*0600.*chmod 666 /dev/fuse'\n$`)
	if result.Code != 1 || result.Stdout != "" || !want.MatchString(result.Stderr) {
		t.Errorf("got %+v", result)
	}
	harness.Check(t, leftovers(tmp))
}

// signalled starts a demo, signals it a while after it has made its folder, and
// returns how it ended.
func signalled(t *testing.T, command harness.Command, tmp string, delay time.Duration, sig syscall.Signal) (int, string) {
	t.Helper()
	command.Stderr = filepath.Join(t.TempDir(), "stderr")
	process, err := harness.Launch(command)
	harness.Check(t, err)
	harness.Eventually(t, func() error {
		if entries, _ := os.ReadDir(tmp); len(entries) == 0 && !process.Exited() {
			return errors.New("the demo has not begun")
		}
		return nil
	})
	time.Sleep(delay)
	process.Signal(sig)
	code, err := process.Wait(2 * harness.Patience)
	harness.Check(t, err)
	said, err := os.ReadFile(command.Stderr)
	harness.Check(t, err)
	return code, string(said)
}

func TestAnInterruptLeavesNothingBehind(t *testing.T) {
	for setting, machine := range machines() {
		t.Run(string(setting), func(t *testing.T) {
			command, tmp := machine.prepare(t)
			// The delays spread the signal over the mounts, the writes and the kill.
			for _, delay := range []int{0, 20, 60, 300, 800} {
				code, said := signalled(t, command, tmp, time.Duration(delay)*time.Millisecond, syscall.SIGINT)
				if finished := code == 0 && said == ""; !finished && (code != 1 || said != "belay: interrupted\n") {
					t.Errorf("after %d ms: exit status %d, and %q", delay, code, said)
				}
				harness.Eventually(t, func() error { return leftovers(tmp) })
			}
		})
	}
}

func TestAKilledDemoLeavesNoMountOrProcess(t *testing.T) {
	command, tmp := machines()[UserNamespace].prepare(t)
	signalled(t, command, tmp, 300*time.Millisecond, syscall.SIGKILL)
	harness.Eventually(t, func() error { return liveLeftovers(tmp) })
}

func TestRemovingTheScratchFolderStopsAtMountsAndLinks(t *testing.T) {
	harness.Require(t)
	home, err := os.MkdirTemp("/run", "")
	harness.Check(t, err)
	precious, scratch := filepath.Join(home, "precious"), filepath.Join(home, "scratch")
	harness.Check(t, harness.Tree{"precious/file": []byte("data"), "scratch/a/mnt/": nil, "scratch/b/file": nil}.Write(home))
	harness.Check(t, os.Symlink(precious, filepath.Join(scratch, "link")))
	bind(t, precious, filepath.Join(scratch, "a/mnt"))

	if err := removeScratch(scratch); !errors.Is(err, unix.EBUSY) {
		t.Errorf("got %v, want EBUSY", err)
	}
	left, err := harness.ReadTree(scratch)
	harness.Check(t, errors.Join(err, left.Match(harness.Tree{"a/": nil, "a/mnt/": nil, "a/mnt/file": []byte("data")})))
}

func TestABrokenPromiseFailsTheDemo(t *testing.T) {
	for want, kept := range map[string]Side{
		"1 doubled":          {Damage: "damaged records: 1 doubled (7)"},
		"input/output error": {Errors: 1, LastError: "input/output error"},
	} {
		if err := (Result{Kept: kept}).Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", kept, err)
		}
	}
}
