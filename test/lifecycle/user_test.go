package lifecycle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// nobody is an ordinary user that the password file knows, as fusermount requires.
const nobody = 65534

// bindDevice gives /dev/fuse a mode in the suite's private namespace.
func bindDevice(t *testing.T, mode uint32) {
	t.Helper()
	harness.Require(t)
	var device unix.Stat_t
	node := filepath.Join(must(os.MkdirTemp("/run", "device"))(t), "fuse")
	harness.Check(t, unix.Stat("/dev/fuse", &device))
	harness.Check(t, errors.Join(unix.Mknod(node, unix.S_IFCHR, int(device.Rdev)), unix.Chmod(node, mode)))
	mountOver(t, node, "/dev/fuse", "", unix.MS_BIND)
}

func giveToNobody(t *testing.T, roots ...string) {
	t.Helper()
	for _, root := range roots {
		harness.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, unix.Lchown(path, nobody, nobody))
		}))
	}
}

func asNobody(home string, argv ...string) harness.Command {
	return harness.Command{Argv: argv, UID: nobody, GID: nobody, Env: []string{"HOME=" + home, "XDG_STATE_HOME="}}
}

func TestOrdinaryUserKeepsAMount(t *testing.T) {
	bindDevice(t, 0o666)
	harness.Require(t, "fusermount3")
	for name, daemon := range map[string]harness.Daemon{
		"dummyfs":                 harness.Dummyfs(),
		"rclone":                  harness.RcloneCached(),
		"gocryptfs":               harness.Gocryptfs(),
		"mergerfs":                harness.Mergerfs(),
		"bindfs":                  harness.Bindfs("--no-allow-other"),
		"sshfs in the background": without(harness.SSHFS(), "-f"),
		"sshfs with auto_unmount": with(harness.SSHFS(), "-o", "auto_unmount"),
	} {
		t.Run(name, func(t *testing.T) {
			m := newBareMount(t, harness.NewStore(t, daemon, nil))
			home := m.Store.Home
			m.StateDir = filepath.Join(home, ".local/state/belay")
			giveToNobody(t, home, m.Dir)
			m.start(t, asNobody(home, append([]string{belay(t), "mount", m.Dir, "--"}, m.Store.Argv...)...))
			var status harness.Status
			harness.Check(t, json.Unmarshal([]byte(must(harness.Run(asNobody(home, belay(t), "status", "-o", "json", m.Dir)))(t).Stdout), &status))
			if _, err := harness.ReadFile(m.Path("file")); !errors.Is(err, fs.ErrPermission) {
				t.Errorf("another user's read gives %v, want a refusal", err)
			}

			script := fmt.Sprintf(`exec 3>"$2/file"; printf 'one ' >&3; kill -9 %d; printf 'two ' >&3
"$1" upgrade "$2" 3>&-; printf three >&3; ! "$1" unmount "$2" 3>&- || exit 1`, status.HolderPID)
			result := must(harness.Run(asNobody(home, "sh", "-ec", script, "sh", belay(t), m.Dir)))(t)
			contains(t, result.Stderr, "is busy")
			must(harness.Run(asNobody(home, belay(t), "unmount", m.Dir)))(t)
			wantExit(t, m.Foreground, 0)
			if harness.Mounted(m.Dir) {
				t.Error("the mount is left")
			}
			wantEmpty(t, m.StateDir)
			wantStored(t, m.Mount, "file", []byte("one two three"))
		})
	}
}

func TestOrdinaryUserClearsADeadMount(t *testing.T) {
	bindDevice(t, 0o666)
	harness.Require(t, "fusermount3")
	m := newBareMount(t, harness.NewStore(t, harness.Dummyfs(), nil))
	giveToNobody(t, m.Store.Home, filepath.Dir(m.Dir))
	command := asNobody(m.Store.Home, m.command(t).Argv...)
	m.start(t, command)
	killEverything(t, m.Mount)
	m.start(t, command)
	contains(t, m.logged(), "dead mount")
	if mounts := strings.Count(string(must(os.ReadFile("/proc/self/mounts"))(t)), m.Dir); mounts != 1 {
		t.Errorf("%d mounts are stacked", mounts)
	}
}

func TestOrdinaryUserIsToldWhatIsLacking(t *testing.T) {
	harness.Require(t, "fusermount3")
	for name, c := range map[string]struct {
		mode  uint32
		words []string
	}{
		"unreadable device":   {0o600, []string{"/dev/fuse", "permission denied", "chmod"}},
		"foreign mount point": {0o666, []string{"fusermount3", "no write access"}},
	} {
		t.Run(name, func(t *testing.T) {
			bindDevice(t, c.mode)
			home, dir := must(harness.Scratch())(t), must(harness.Scratch())(t)
			giveToNobody(t, home)
			result, _ := harness.Run(asNobody(home, belay(t), "mount", dir, "--", belay(t), "dummyfs", "{}"))
			wantOneMessage(t, result, c.words...)
			wantEmpty(t, filepath.Join(home, ".local/state/belay"))
		})
	}
}

func TestAnotherUserCannotControlAMount(t *testing.T) {
	m := harness.Kept(t, harness.Dummyfs())
	folder := folderOf(t, m)
	socket := filepath.Join(folder, "control")
	if mode := must(os.Stat(socket))(t).Mode().Perm(); mode != 0o600 {
		t.Errorf("the control socket has mode %o", mode)
	}
	attempt := func(words ...string) {
		for _, verb := range []string{"status", "upgrade", "unmount"} {
			result, _ := harness.Run(asNobody("/", belay(t), verb, "--state-dir", m.StateDir, m.Dir))
			wantOneMessage(t, result, words...)
		}
	}
	attempt("permission denied")
	// With the modes out of the way, the holder's own check is what is left.
	harness.Check(t, errors.Join(os.Chmod(m.StateDir, 0o755), os.Chmod(folder, 0o755), os.Chmod(socket, 0o666)))
	attempt("only root and the user who made the mount")
	if status := must(m.Status())(t); !status.Whole() || status.Restarts != 0 {
		t.Errorf("the status is %+v", status)
	}
}
