package guarantees

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lazyfs"
	"github.com/belay-storage/belay/test/scripted"
)

// These scenarios are about daemons that Belay does not know, whose changes it keeps in a history.

func (s scene) put(name, text string) {
	s.t.Helper()
	s.must(harness.WriteFile(s.Path(name), []byte(text)))
}

// endsWith unmounts, and reads the store without Belay.
func (s scene) endsWith(want harness.Tree) {
	s.t.Helper()
	s.must(s.Unmount())
	s.must(s.Store.Holds(want))
}

func TestEveryKindOfChangeOutlivesADaemonThatStoresNothing(t *testing.T) {
	seed := files("removed", "old", "edited", "0123456789", "one", "AAAA", "two", "BBBB", "folder/", "", "folder/inner", "text")
	s := kept(t, lazyfs.Daemon(lazyfs.AtExit), seed)
	stamp := time.Unix(1e9, 0)
	s.put("new", "text")
	edited := s.open("edited", unix.O_WRONLY)
	s.write(edited, "ab")
	s.must(errors.Join(
		edited.Truncate(6), edited.Close(), os.Remove(s.Path("removed")), os.MkdirAll(s.Path("made/empty"), 0o750),
		os.Rename(s.Path("one"), s.Path("spare")), os.Rename(s.Path("two"), s.Path("one")), os.Rename(s.Path("spare"), s.Path("two")),
		unix.Rename(s.Path("folder"), s.Path("made/moved")), os.Link(s.Path("new"), s.Path("link")), os.Symlink("new", s.Path("symlink")),
		os.Chmod(s.Path("one"), 0o604), os.Chown(s.Path("new"), 7, 8), os.Chtimes(s.Path("new"), stamp, stamp),
		unix.Setxattr(s.Path("edited"), "user.note", []byte("value"), 0)))
	s.crash()
	s.crash()
	s.endsWith(files("new", "text", "link", "text", "symlink", "new", "edited", "ab2345", "one", "BBBB", "two", "AAAA",
		"made/", "", "made/empty/", "", "made/moved/", "", "made/moved/inner", "text"))
	s.must(s.Store.WithPlainMount(func(dir string) error {
		var made, one unix.Stat_t
		value := make([]byte, 16)
		size, err := unix.Getxattr(dir+"/edited", "user.note", value)
		if err := errors.Join(err, unix.Stat(dir+"/new", &made), unix.Stat(dir+"/one", &one)); err != nil {
			return err
		}
		if got := fmt.Sprintf("%d:%d %d %d %o %s", made.Uid, made.Gid, made.Nlink, made.Mtim.Sec, one.Mode, value[:size]); got != "7:8 2 1000000000 100604 value" {
			return errors.New("the owner, links, time, mode and attribute are " + got)
		}
		return nil
	}))
}

func TestRelaySyncsWhatNoApplicationDoes(t *testing.T) {
	s := kept(t, scripted.Daemon(), nil)
	s.put("file", "text")
	harness.Eventually(t, func() error {
		if len(s.calls(scripted.Fsync)) == 0 {
			return errors.New("the daemon has had no fsync")
		}
		return nil
	})
}

func TestDaemonThatLacksNothingIsGivenNothingAndEndsTheHistory(t *testing.T) {
	s := kept(t, scripted.Daemon(), nil)
	s.put("file", "text")
	s.await(atRisk("file", harness.Protected))
	s.crash()
	s.await(nothingAtRisk)
	if writes := s.calls(scripted.Write); len(writes) != 1 {
		t.Errorf("the daemon has had these writes: %+v", writes)
	}
}

func TestCheckpointsKeepMoreThanTheJournalHoldsProtected(t *testing.T) {
	s := kept(t, lazyfs.Daemon(lazyfs.AtExit), nil, "--journal-memory", "1MiB", "--journal-spill", "1MiB")
	data, file := harness.Noise(1, 7*mib), s.open("large", unix.O_WRONLY|unix.O_CREAT)
	s.write(file, string(data))
	s.crash()
	s.must(file.Close())
	s.endsWith(harness.Tree{"large": data})
}

func TestFileThatAnotherClientRemovedStaysRemoved(t *testing.T) {
	for title, notice := range map[string]func(scene){
		"before the unmount": func(scene) {},
		"and was missed before a kill": func(s scene) {
			_, err := os.Stat(s.Path("job"))
			s.fails("stat", err, unix.ENOENT)
			s.crash()
		},
	} {
		t.Run(title, func(t *testing.T) {
			s := kept(t, scripted.Daemon(), nil)
			s.put("job", "text")
			s.must(os.Remove(s.Store.Path("job")))
			notice(s)
			s.endsWith(nil)
		})
	}
}

func TestFileThatAnotherClientRemovedDuringThePauseIsNotMadeAgain(t *testing.T) {
	s := kept(t, failingWhileGated(scripted.Daemon(scripted.StableInodes)), nil)
	s.put("job", "text")
	s.takeDown()
	s.must(os.Remove(s.Store.Path("job")))
	s.must(os.Chtimes(s.Store.Dir, time.Now(), time.Now())) // the kernel's own stamps are coarse
	earlier := s.status().Restarts
	s.await(func(now harness.Status) bool { return now.Restarts > earlier+2 })
	s.bringBack()
	s.must(s.Store.Holds(nil))
	s.lostAndRescued("job", "text")
}

func TestFileThatAnotherClientEditedIsNoLossAtACleanUnmount(t *testing.T) {
	s := kept(t, scripted.Daemon(), nil)
	s.put("file", "ours")
	s.must(harness.WriteFile(s.Store.Path("file"), []byte("theirs")))
	s.endsWith(files("file", "theirs"))
}

// lostAndRescued checks that a file is loud, and what the rescue folder has of it.
func (s scene) lostAndRescued(name, want string) {
	s.t.Helper()
	status := s.await(func(now harness.Status) bool { return slices.Equal(now.Lost, []string{name}) })
	_, err := harness.ReadFile(s.Path(name))
	s.fails("open", err, unix.EIO)
	got, err := os.ReadFile(filepath.Join(status.Rescue, name))
	s.must(errors.Join(err, harness.SameBytes(got, []byte(want))))
}

func TestReplayLeavesWhatAnotherClientWroteOverOurBytes(t *testing.T) {
	for _, daemon := range []harness.Daemon{scripted.Daemon(), harness.SSHFS(), harness.Dummyfs()} {
		for _, flags := range []int{unix.O_WRONLY, unix.O_RDWR} {
			t.Run(fmt.Sprintf("%s/flags=%d", daemon.Name, flags), func(t *testing.T) {
				s := kept(t, gated(daemon), files("file", "0123456789"))
				s.write(s.open("file", flags), "ours")
				s.takeDown()
				s.write(s.openPath(s.Store.Path("file"), unix.O_WRONLY), "THEIRS")
				s.bringBack()
				s.must(s.Store.Holds(files("file", "THEIRS6789")))
				want := "ours"
				if daemon.Name == "scripted" {
					want += "\x00\x00\x00\x00\x00\x00" // the history knows the file's size
				}
				s.lostAndRescued("file", want)
			})
		}
	}
}

func TestWriteThroughALinkThatSSHFSDoesNotShowIsNotUndone(t *testing.T) {
	s := kept(t, harness.SSHFS(), files("a", "0000"))
	s.must(os.Link(s.Store.Path("a"), s.Store.Path("b")))
	s.write(s.open("a", unix.O_WRONLY), "111")
	s.stores(files("a", "1110", "b", "1110"))
	b := s.open("b", unix.O_WRONLY)
	s.write(b, "22")
	s.must(b.Close())
	s.crash()
	s.must(s.Store.Holds(files("a", "2210", "b", "2210")))
	s.lostAndRescued("a", "111")
}

func TestLostFileThatTheStoreLacksGivesEIOUntilItIsDealtWith(t *testing.T) {
	for title, c := range map[string]struct {
		end  func(scene) error
		want harness.Tree
	}{
		"replaced": {func(s scene) error { return harness.WriteFile(s.Path("file"), []byte("anew")) }, files("file", "anew")},
		"removed":  {func(s scene) error { return unix.Unlink(s.Path("file")) }, nil},
		"renamed over": {func(s scene) error {
			s.put("other", "other")
			return unix.Rename(s.Path("other"), s.Path("file"))
		}, files("file", "other")},
	} {
		t.Run(title, func(t *testing.T) {
			s := kept(t, gated(scripted.Daemon()), files("file", "old"))
			s.write(s.open("file", unix.O_WRONLY), "new")
			s.takeDown()
			s.must(os.Remove(s.Store.Path("file")))
			s.bringBack()
			s.lostAndRescued("file", "new")
			s.must(c.end(s))
			s.await(func(now harness.Status) bool { return len(now.Lost) == 0 })
			s.stores(c.want)
		})
	}
}

func TestStoreThatComesBackEmptyTakesNoMoreChanges(t *testing.T) {
	s := kept(t, gated(scripted.Daemon()), files("old", "text"))
	s.put("new", "ours")
	s.takeDown()
	s.must(errors.Join(os.Remove(s.Store.Path("old")), os.Remove(s.Store.Path("new"))))
	s.bringBack()
	s.lostAndRescued("new", "ours")
	s.fails("mkdir", unix.Mkdir(s.Path("folder"), 0o755), unix.EROFS)
	s.must(s.Store.Holds(nil))
}

func TestStreamGoesOnOnADaemonThatOpensNoFileForWritingAgain(t *testing.T) {
	for title, damage := range map[string]func(path string) error{
		"stored so far":  func(string) error { return nil },
		"stored in part": func(path string) error { return os.Truncate(path, 2) },
		"not stored":     os.Remove,
	} {
		t.Run(title, func(t *testing.T) {
			s := kept(t, gated(scripted.Daemon(scripted.StreamsOnly)), nil)
			s.must(os.Mkdir(s.Path("forgotten"), 0o755))
			s.takeDown()
			s.must(errors.Join(os.Remove(s.Store.Path("forgotten")), os.Chtimes(s.Store.Dir, time.Unix(1, 0), time.Unix(1, 0))))
			s.bringBack() // Belay now knows that this daemon forgets, and takes the damage for its doing
			file := s.open("file", unix.O_WRONLY|unix.O_CREAT)
			s.write(file, "first, ")
			s.takeDown()
			s.must(damage(s.Store.Path("file")))
			s.bringBack()
			s.write(file, "second")
			s.must(file.Close())
			s.endsWith(files("forgotten/", "", "file", "first, second"))
		})
	}
}

func TestOpenFilesJournalGoesIntoTheHistoryAtAnUpgrade(t *testing.T) {
	s := kept(t, harness.SSHFS(), files("old", "0123456789"))
	edited, made := s.open("old", unix.O_WRONLY), s.open("new", unix.O_WRONLY|unix.O_CREAT)
	s.write(edited, "ab")
	s.write(made, "text")
	program := filepath.Join(s.Store.Home, "otherfs")
	_, err := harness.Run(harness.Command{Argv: []string{"sh", "-c", `cp "$(command -v sshfs)" "$0"`, program}})
	s.must(err)
	argv := gated(harness.Daemon{Configure: func(*harness.Store) error { return nil }})
	s.Store.Argv = slices.Concat([]string{program}, s.Store.Argv[1:], []string{"-o", "subtype=otherfs"})
	s.must(argv.Configure(s.Store))
	_, err = harness.Belay(append([]string{"upgrade", "--state-dir", s.StateDir, s.Dir, "--"}, s.Store.Argv...)...)
	s.must(errors.Join(err, edited.Close(), made.Close()))
	s.takeDown()
	s.must(errors.Join(os.Remove(s.Store.Path("new")), harness.WriteFile(s.Store.Path("old"), []byte("0123456789"))))
	s.bringBack()
	s.endsWith(files("old", "ab23456789", "new", "text"))
}

// overlayOnTmpfs is fuse-overlayfs with an upper layer of 10 MiB, whose path it returns.
func overlayOnTmpfs(t *testing.T) (scene, string) {
	t.Helper()
	store := harness.NewStore(t, gated(harness.FuseOverlayfs()), nil)
	small := filepath.Join(store.Home, "small")
	harness.Check(t, errors.Join(os.Mkdir(small, 0o755), unix.Mount("small", small, "tmpfs", 0, "size=10m")))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(small, unix.MNT_DETACH)) })
	for _, layer := range []string{"upper", "work"} {
		harness.Check(t, os.Mkdir(filepath.Join(small, layer), 0o755))
		for i, arg := range store.Argv {
			store.Argv[i] = strings.ReplaceAll(arg, filepath.Join(store.Home, layer), filepath.Join(small, layer))
		}
	}
	return scene{Mount: harness.NewMount(t, store, harness.Options{}), t: t, victim: harness.RoleDaemon}, small
}

func TestReplayOnAFullStoreLeavesAFileWhole(t *testing.T) {
	s, small := overlayOnTmpfs(t)
	data, file := harness.Noise(1, 8*mib), s.open("file", unix.O_RDWR|unix.O_CREAT)
	s.write(file, string(data))
	s.must(errors.Join(file.Sync(), unix.Fallocate(fd(file), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, mib, 4*mib)))
	clear(data[mib : 5*mib])
	s.takeDown()
	s.fails("filling the store", harness.WriteFile(small+"/ballast", make([]byte, 10*mib)), unix.ENOSPC)
	s.bringBack()
	stored, err := os.ReadFile(small + "/upper/file")
	s.must(errors.Join(err, harness.SameBytes(stored, data)))
	s.reads(file, string(data))
}

// The kernel keeps a file's syncs and changes apart. SeaweedFS relies on that, and never stores a write that crosses a sync.
func TestNoChangeCrossesASyncOfTheRelays(t *testing.T) {
	for title, c := range map[string]struct {
		closed bool
		op     scripted.Op
		change func(scene, *os.File) error
	}{
		"open":    {false, scripted.Write, func(_ scene, file *os.File) error { _, err := file.WriteString("more"); return err }},
		"renamed": {false, scripted.Rename, func(s scene, _ *os.File) error { return os.Rename(s.Path("file"), s.Path("new")) }},
		"closed":  {true, scripted.Setattr, func(s scene, _ *os.File) error { return os.Chmod(s.Path("file"), 0o600) }},
	} {
		t.Run(title, func(t *testing.T) {
			s := kept(t, scripted.Daemon(), files("file", "", "other", "text"))
			s.must(s.control().Arm(scripted.Trap{Op: scripted.Fsync, Action: scripted.Hold}))
			file := s.open("file", unix.O_RDWR)
			if s.write(file, "text"); c.closed {
				s.must(file.Close())
			}
			harness.Eventually(t, s.control().Sprung)
			before := len(s.calls(c.op))
			change := call(func() error { return c.change(s, file) })
			for range 20 { // Other files are served meanwhile, which gives the change its time.
				s.shows("other", "text")
			}
			if len(s.calls(c.op)) != before {
				t.Error("the change has reached the daemon during the sync")
			}
			s.must(errors.Join(s.control().Release(), s.result(change)))
		})
	}
}

func TestAFileThatNeverRestsKeepsNoOtherFromItsSync(t *testing.T) {
	s := kept(t, scripted.Daemon(), files("busy", "", "other", ""))
	busy, other := s.open("busy", unix.O_RDWR), s.open("other", unix.O_RDWR)
	s.write(busy, "text")
	s.must(s.control().Arm(scripted.Trap{Op: scripted.Write, Action: scripted.Hold}))
	held := call(func() error { _, err := busy.WriteString("more"); return err })
	harness.Eventually(t, s.control().Sprung)
	before := len(s.calls(scripted.Fsync))
	s.write(other, "text")
	harness.Eventually(t, func() error {
		if len(s.calls(scripted.Fsync)) == before {
			return errors.New("the other file is not synced")
		}
		return nil
	})
	s.must(errors.Join(s.control().Release(), s.result(held)))
}

func TestACopyThatFillsTheJournalDoesNotWaitForItself(t *testing.T) {
	traits, content := filepath.Join(t.TempDir(), "traits"), string(harness.Noise(1, 2<<20))
	harness.Check(t, os.WriteFile(traits, []byte("version: 1\ndurable: fsync\n"), 0o600))
	s := kept(t, scripted.Daemon(), files("from", content), "--traits", traits, "--journal-memory", "512KiB", "--journal-spill", "0")
	from, to := s.open("from", unix.O_RDONLY), s.open("to", unix.O_RDWR|unix.O_CREAT)
	s.must(s.result(call(func() error {
		_, err := unix.CopyFileRange(fd(from), nil, fd(to), nil, len(content), 0)
		return err
	})))
	s.reached(scripted.Fsync, 1)
	s.stores(files("from", content, "to", content))
}
