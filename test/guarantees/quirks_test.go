package guarantees

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/scripted"
)

func TestFolderThatTheDaemonRenumbersStaysUsable(t *testing.T) {
	byPath := harness.Mergerfs()
	configure := byPath.Configure
	byPath.Configure = func(store *harness.Store) error {
		err := configure(store)
		store.Argv = append(store.Argv, "-o", "use_ino")
		return err
	}
	for _, c := range []struct {
		daemon   harness.Daemon
		renumber func(scene) error
	}{
		{harness.FuseOverlayfs(), func(s scene) error { return harness.WriteFile(s.Path("d/new"), nil) }},
		{byPath, func(s scene) error { return unix.Rename(s.Path("d"), s.Path("e")) }},
	} {
		t.Run(c.daemon.Name, func(t *testing.T) {
			s := kept(t, c.daemon, files("d/", "", "d/file", "text"))
			folder, file := s.open("d", unix.O_RDONLY), s.open("d/file", unix.O_RDWR)
			s.must(c.renumber(s))
			s.crash()
			if names, err := folder.Readdirnames(0); err != nil || !slices.Contains(names, "file") {
				t.Errorf("the folder has %q: %v", names, err)
			}
			s.reads(file, "text")
		})
	}
}

func TestErrorThatIsADaemonsLastAnswerNeverReachesTheCaller(t *testing.T) {
	s := kept(t, scripted.Daemon(), nil)
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Mkdir, Action: scripted.FailThenDie}))
	s.must(errors.Join(unix.Mkdir(s.Path("folder"), 0o755), s.control().Sprung()))
	s.stores(files("folder/", ""))
}

func TestAppendInFlightLeavesOneThatAnotherClientMadeDuringThePause(t *testing.T) {
	for action, want := range map[scripted.Action]string{scripted.DieBefore: "old.THEIRS.ours.", scripted.DieAfter: "old.ours.THEIRS."} {
		t.Run(string(action), func(t *testing.T) {
			s := kept(t, gated(scripted.Daemon(scripted.StableInodes)), files("log", "old."))
			ours := s.open("log", unix.O_WRONLY|unix.O_APPEND)
			s.must(errors.Join(harness.WriteFile(gatePath(s.Store), nil), s.control().Arm(scripted.Trap{Op: scripted.Write, Action: action})))
			writer := call(func() error { _, err := ours.WriteString("ours."); return err })
			s.await(func(now harness.Status) bool { return now.State != harness.Serving })
			s.write(s.openPath(s.Store.Path("log"), unix.O_WRONLY|unix.O_APPEND), "THEIRS.")
			s.bringBack()
			s.must(s.result(writer))
			s.stores(files("log", want))
		})
	}
}

func TestAppendsStayAtomicAfterAReplay(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.Bindfs(), harness.SSHFS()} {
		t.Run(daemon.Name, func(t *testing.T) {
			s := kept(t, daemon, files("log", ""))
			ours, theirs := s.open("log", unix.O_WRONLY|unix.O_APPEND), s.openPath(s.Store.Path("log"), unix.O_WRONLY|unix.O_APPEND)
			s.write(ours, "one.")
			s.crash()
			s.write(ours, "two.")
			s.stores(files("log", "one.two."))
			s.write(theirs, "THEIRS.")
			s.write(ours, "three.")
			s.must(ours.Close())
			s.stores(files("log", "one.two.THEIRS.three."))
		})
	}
}

func TestFileLargerThanTheJournalStaysProtectedWhereFsyncCounts(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.Dummyfs(), harness.Gocryptfs()} {
		t.Run(daemon.Name, func(t *testing.T) {
			s := kept(t, daemon, nil, "--journal-memory", "1MiB", "--journal-spill", "2MiB")
			data, file := harness.Noise(1, 8*mib), s.open("large", unix.O_WRONLY|unix.O_CREAT)
			s.write(file, string(data))
			s.crash()
			s.must(file.Close())
			s.stores(harness.Tree{"large": data})
		})
	}
}

func TestRemovedFolderWithANewOpenFileIsLoudAndSparesTheDaemon(t *testing.T) {
	s := kept(t, gated(harness.SSHFS()), files("folder/", ""))
	s.write(s.open("folder/file", unix.O_WRONLY|unix.O_CREAT), "text")
	s.takeDown()
	s.must(os.RemoveAll(s.Store.Path("folder")))
	s.bringBack()
	s.await(func(now harness.Status) bool { return slices.Equal(now.Lost, []string{"folder/file"}) })
}

func TestRemovedNameThatTheDaemonShowsAgainIsGone(t *testing.T) {
	for name, gone := range map[string]func(scene) bool{
		"lookup":  func(s scene) bool { return errors.Is(unix.Access(s.Path("d/file"), unix.F_OK), unix.ENOENT) },
		"listing": func(s scene) bool { names, err := os.ReadDir(s.Path("d")); return len(names) == 0 && err == nil },
		"rmdir":   func(s scene) bool { return unix.Rmdir(s.Path("d")) == nil },
	} {
		t.Run(name, func(t *testing.T) {
			s := kept(t, scripted.Daemon(), files("d/", "", "d/file", "old"))
			s.must(s.control().Arm(scripted.Trap{Op: scripted.Unlink, Action: scripted.PutOff}))
			if s.must(unix.Unlink(s.Path("d/file"))); !gone(s) {
				t.Error("the file is still there")
			}
		})
	}
}

func TestRemovedNameThatAnotherClientMakesAgainStaysAndCostsOneRestart(t *testing.T) {
	s := kept(t, scripted.Daemon(), files("lock", "old"))
	for _, text := range []string{"theirs", "theirs again", "and again"} {
		s.must(unix.Unlink(s.Path("lock")))
		s.must(harness.WriteFile(s.Store.Path("lock"), []byte(text)))
		s.shows("lock", text)
	}
	if status := s.status(); status.Restarts != 1 || len(status.Lost) > 0 {
		t.Errorf("the status is %+v", status)
	}
}

func TestImageThatFailsACallOnANameAfterACrashIsTakenForDamaged(t *testing.T) {
	for name, crashes := range map[string]bool{"after a crash": true, "with no crash": false} {
		t.Run(name, func(t *testing.T) {
			traits := filepath.Join(t.TempDir(), "traits")
			harness.Check(t, os.WriteFile(traits, []byte("version: 1\nsoleClient: true\n"), 0o600))
			s := kept(t, scripted.Daemon(), files("d/", "", "d/file", "old"), "--traits", traits)
			if crashes {
				s.crash()
			}
			s.must(s.control().Arm(scripted.Trap{Op: scripted.Unlink, Action: scripted.Fail}))
			s.fails("unlink", unix.Unlink(s.Path("d/file")), unix.EIO)
			if damage := s.status().Damage; (damage != "") != crashes {
				t.Errorf("the damage is %q", damage)
			}
		})
	}
}
