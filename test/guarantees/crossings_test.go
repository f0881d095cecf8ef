package guarantees

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

// In these scenarios a recovery crosses something else: another writer, a refused
// call, or a store that is not ready.

func TestAppendsThroughTwoNamesKeepTheirPlaces(t *testing.T) {
	s := kept(t, harness.Bindfs(), files("a", ""))
	s.must(os.Link(s.Path("a"), s.Path("b")))
	a, b := s.open("a", unix.O_WRONLY|unix.O_APPEND), s.open("b", unix.O_WRONLY|unix.O_APPEND)
	s.write(a, "A1.")
	s.write(b, "B1.")
	s.write(a, "A2.")
	s.crash()
	s.write(b, "B2.")
	s.must(errors.Join(a.Close(), b.Close()))
	s.stores(files("a", "A1.B1.A2.B2.", "b", "A1.B1.A2.B2."))
}

func TestReplayedAppendsLeaveAnotherClientsAlone(t *testing.T) {
	s := kept(t, harness.Bindfs(), files("log", ""))
	ours, theirs := s.open("log", unix.O_WRONLY|unix.O_APPEND), s.openPath(s.Store.Path("log"), unix.O_WRONLY|unix.O_APPEND)
	s.write(theirs, "T1.")
	s.write(ours, "O1.")
	s.write(theirs, "T2.")
	s.write(ours, "O2.")
	s.statx(fd(ours), "")
	s.write(ours, "O3.")
	s.crash()
	s.must(ours.Close())
	s.stores(files("log", "T1.O1.T2.O2.O3."))
}

func TestAppendAfterADelayedReplayFollowsIt(t *testing.T) {
	harness.Require(t, "setpriv")
	s := kept(t, gated(wrapped(harness.Dummyfs(), func(*harness.Store) []string {
		return []string{"setpriv", "--bounding-set=-dac_override,-fowner", "--inh-caps=-all"}
	})), files("log", "base."))
	file := s.open("log", unix.O_WRONLY|unix.O_APPEND)
	s.write(file, "ONE.")
	s.takeDown()
	s.must(os.Chown(s.Store.Path("log"), 1, 1)) // the daemon may no longer write it
	s.bringBack()
	s.logs("cannot restore an open file yet")
	var size uint64
	harness.Eventually(t, func() error { // by path, so that the kernel looks the name up
		var st unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, s.Path("log"), unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &st)
		if size = st.Size; err == nil && st.Uid != 1 {
			err = errors.New("the kernel has not looked the file up again")
		}
		return err
	})
	if size != uint64(len("base.ONE.")) {
		t.Errorf("the file shows %d bytes, without its acknowledged write", size)
	}
	s.must(os.Chown(s.Store.Path("log"), 0, 0))
	s.write(file, "TWO.")
	s.must(file.Close())
	s.stores(files("log", "base.ONE.TWO."))
}

// refusedInFlight makes a call that the daemon has in hand when it dies, lets the call
// fail, and has the kernel forget every name that is not open.
func (s scene) refusedInFlight(f func() error) {
	s.t.Helper()
	s.must(harness.WriteFile(gatePath(s.Store), nil))
	s.fails("the call", s.result(call(f)), unix.EIO)
	s.must(s.control().Sprung())
	s.must(unix.Mount("", s.Dir, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, ""))
	s.bringBack()
}

func TestRefusedRenameOntoAFullFolderMergesNothing(t *testing.T) {
	seed := files("a/", "", "a/x", "from a", "b/", "", "b/x", "from b")
	s := kept(t, gated(scripted.Daemon()), seed, "--give-up", "500ms")
	s.open("a", unix.O_RDONLY)
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Rename, Action: scripted.DieBefore}))
	s.refusedInFlight(func() error { return unix.Rename(s.Path("a"), s.Path("b")) })
	s.must(s.Store.Holds(seed))
}

func TestOpenFileFollowsARenameThatWasRefusedTooLate(t *testing.T) {
	s := kept(t, gated(scripted.Daemon()), files("a/", "", "a/file", "before ", "b/", ""), "--give-up", "500ms")
	file := s.open("a/file", unix.O_RDWR|unix.O_APPEND)
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Rename, Action: scripted.DieAfter}))
	s.refusedInFlight(func() error { return unix.Rename(s.Path("a/file"), s.Path("b/file")) })
	s.write(file, "after")
	s.must(file.Close())
	s.stores(files("a/", "", "b/", "", "b/file", "before after"))
}

func TestRefusedRenameOfAFileInTheHistoryIsTakenBack(t *testing.T) {
	s := kept(t, gated(scripted.Daemon()), files("a/", "", "b/", ""), "--give-up", "500ms")
	file := s.open("a/file", unix.O_RDWR|unix.O_CREAT)
	s.write(file, "before ")
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Rename, Action: scripted.DieAfter}))
	s.refusedInFlight(func() error { return unix.Rename(s.Path("a/file"), s.Path("b/file")) })
	s.write(file, "after")
	s.must(file.Close())
	s.stores(files("a/", "", "b/", "", "a/file", "before after"))
}

func TestRemovingAFileThatAwaitsItsUploadLosesNothing(t *testing.T) {
	s := kept(t, harness.RcloneCached(), nil)
	s.must(harness.WriteFile(s.Path("file"), []byte("text")))
	s.await(func(now harness.Status) bool { return now.Handles == 0 })
	s.must(errors.Join(os.Chmod(s.Path("file"), 0o600), os.Remove(s.Path("file"))))
	s.crash()
	s.must(s.Unmount())
	s.must(s.Store.Holds(nil))
}

func TestKilledCallersWriteDoesNotLandOnALaterOne(t *testing.T) {
	s := kept(t, scripted.Daemon(), files("file", "old"))
	file := s.open("file", unix.O_WRONLY)
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Write, Action: scripted.Hold}))
	first := s.launch("sh", "-c", `printf one 1<>"$0"`, s.Path("file"))
	harness.Eventually(t, s.control().Sprung)
	first.Signal(unix.SIGKILL)
	_, err := first.Wait(harness.Patience)
	s.must(err)
	second := call(func() error { _, err := file.WriteAt([]byte("two"), 0); return err })
	s.awaitBlocked(second.tid)
	s.must(s.control().Release())
	s.must(errors.Join(s.result(second), file.Close(), s.Unmount()))
	s.must(s.Store.Holds(files("file", "two")))
}
