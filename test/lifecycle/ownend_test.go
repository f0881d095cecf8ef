package lifecycle

import (
	"errors"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fussyfs"
	"github.com/belay-storage/belay/test/harness"
)

func TestDaemonThatUnmountsWhenIdleEndsTheKeptMount(t *testing.T) {
	daemons := map[string]harness.Daemon{"fussyfs": fussyfs.Daemon(fussyfs.UnmountsWhenIdle)}
	forBothUsers(t, daemons, func(t *testing.T, daemon harness.Daemon, user uint32) {
		m := keptBy(t, user, daemon)
		d := openDiary(t, m)
		harness.Check(t, fussyfs.Idle(m.Store))
		awaitLog(t, m, fussyfs.Busy)
		d.note(t, "the daemon found the mount busy")
		wantRestarts(t, m, 0)
		d.outlive(t, harness.RoleDaemon, harness.RoleHolder)
		d.close(t)
		wantExit(t, m.Foreground, 0)
		wantGone(t, m)
		wantStored(t, m, "diary", d.want)
	})
}

func TestIdleGocryptfsLeavesNoPlainText(t *testing.T) {
	// The flag is for the kept mount alone, as the store is read through a plain one.
	forBothUsers(t, map[string]harness.Daemon{"gocryptfs": harness.Gocryptfs()}, func(t *testing.T, daemon harness.Daemon, user uint32) {
		store := harness.NewStore(t, daemon, nil)
		usual := store.Argv
		// The first run never idles, so that the file is open before the time can be up.
		const script = `if [ -e "$HOME/ran" ]; then exec "$@" -idle 300ms; fi; touch "$HOME/ran"; exec "$@"`
		store.Argv = append([]string{"sh", "-c", script, "sh"}, usual...)
		m := harness.NewMount(t, store, harness.Options{User: user})
		store.Argv = usual
		d := openDiary(t, m)
		d.outlive(t, harness.RoleDaemon, harness.RoleHolder)
		d.close(t)
		wantExit(t, m.Foreground, 0)
		wantGone(t, m)
		wantEmpty(t, m.Dir)
		wantStored(t, m, "diary", d.want)
	})
}

// Each of them unmounts at SIGTERM, and some then exit with 0.
func TestSigtermToADaemonIsARestart(t *testing.T) {
	harness.Require(t)
	const connections = "/sys/fs/fuse/connections"
	if !harness.Mounted(connections) {
		mountOver(t, "fusectl", connections, "fusectl", 0)
	}
	for _, daemon := range []harness.Daemon{
		harness.Rclone(), harness.SSHFS(), harness.S3FS(), harness.Bindfs(), harness.Gocryptfs(), harness.Mergerfs(),
		harness.Dummyfs(), harness.NTFS(), fussyfs.Daemon(fussyfs.CleansUp),
	} {
		t.Run(daemon.Name, func(t *testing.T) {
			t.Parallel()
			m := harness.Kept(t, daemon)
			terminate(t, m)
			d := openDiary(t, m)
			terminate(t, m)
			d.note(t, "terminated")
			wantRestarts(t, m, 2)
			d.finish(t)
		})
	}
}

// terminate sends the daemon SIGTERM, and checks that the same mount goes on, and is not read-only.
func terminate(t *testing.T, m *harness.Mount) {
	t.Helper()
	var was, is unix.Stat_t
	var usage unix.Statfs_t
	harness.Check(t, unix.Stat(m.Dir, &was))
	before := must(m.Await(harness.Status.Whole))(t)
	signal(t, before.DaemonPID, syscall.SIGTERM)
	must(m.AwaitRecovery(before))(t)
	harness.Check(t, errors.Join(unix.Stat(m.Dir, &is), unix.Statfs(m.Dir, &usage)))
	if is.Dev != was.Dev || usage.Flags&unix.ST_RDONLY != 0 {
		t.Fatalf("the mount had device %d, and has device %d with flags %#x", was.Dev, is.Dev, usage.Flags)
	}
}
