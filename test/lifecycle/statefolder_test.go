package lifecycle

import (
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestMountOutlivesItsStateFolder(t *testing.T) {
	for name, ruin := range map[string]func(*testing.T, string){
		"deleted": func(t *testing.T, dir string) {
			harness.Eventually(t, func() error { return os.RemoveAll(dir) })
		},
		"read-only": func(t *testing.T, dir string) {
			mountOver(t, dir, dir, "", unix.MS_BIND)
			harness.Check(t, unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// gocryptfs needs the stand-in for fusermount, which is in that folder.
			m := harness.Kept(t, harness.Gocryptfs())
			file, before := writeAndHold(t, m.Path("file"), []byte("begun")), must(m.Status())(t)
			ruin(t, m.StateDir)
			signal(t, before.DaemonPID, syscall.SIGKILL)
			must(m.Status())(t)
			must(m.AwaitRecovery(before))(t)
			must(m.Restart(harness.RoleHolder))(t)
			must(file.WriteString("+end"))(t)
			harness.Check(t, file.Close())
			harness.Check(t, m.Unmount())
			wantStored(t, m, "file", []byte("begun+end"))
		})
	}
}
