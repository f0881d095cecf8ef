package guarantees

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/harness"
)

func (s scene) rcloneCached(name string) string {
	return filepath.Join(s.Store.Home, "cache/vfs/local", s.Store.Path(name))
}

func TestClosedFileOutlivesItsJournalAndAKillBetweenTwoStepsOfRclone(t *testing.T) {
	eachRclone(t, nil, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, slow(rclone), files("changed", "0123456789"), "--journal-memory", "64KiB")
		large := string(harness.Noise(1, 256<<10))
		s.writeAndClose("large", large)
		s.writeAndClose("changed", "new")
		s.writeAndClose("before", "moved")
		s.awaitEmptyJournal()
		s.must(errors.Join(os.Truncate(s.rcloneRecord("large"), 0), os.Truncate(s.rcloneRecord("changed"), 0),
			os.Rename(s.rcloneCached("before"), s.rcloneCached("after"))))
		s.takeDown()
		s.bringBackWith("--vfs-write-back 100ms")
		s.stores(files("large", large, "changed", "new3456789", "after", "moved"))
	})
}

// An upload in place that is cut short removes the stored file, and the journal has only the change.
func TestChangedFileOutlivesAnEmptyRecordAndAnUploadThatWasCutShort(t *testing.T) {
	eachRclone(t, nil, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, slow(rclone), files("file", "0123456789"))
		// rclone does not count a descriptor that is unused, so the writer's close is the last to it.
		idle := s.open("file", unix.O_RDONLY)
		writer := s.open("file", unix.O_RDWR)
		s.write(writer, "new")
		s.must(writer.Close())
		s.await(func(now harness.Status) bool { return now.Handles == 1 })
		s.must(errors.Join(os.Truncate(s.rcloneRecord("file"), 0), os.Remove(s.Store.Path("file"))))
		s.takeDown()
		s.bringBackWith("--vfs-write-back 100ms")
		s.must(idle.Close())
		s.stores(files("file", "new3456789"))
	})
}

// A replay into an empty cache leaves a record that lacks most of its writes. The next rclone downloads over those.
func TestWritesFromBeforeACloseOutliveAKillAfterTheirReplay(t *testing.T) {
	eachRclone(t, nil, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, slow(rclone), files("file", "0123456789"))
		writeAt := func(file *os.File, text string, offset int64) {
			_, err := file.WriteAt([]byte(text), offset)
			s.must(err)
		}
		file, record := s.open("file", unix.O_RDWR), s.rcloneRecord("file")
		writeAt(file, "a", 0)
		writeAt(file, "b", 4)
		// A link cannot be sealed.
		s.must(errors.Join(os.Remove(record), os.Symlink(filepath.Join(s.Store.Home, "record"), record), file.Close()))
		s.await(func(now harness.Status) bool { return now.Handles == 0 })
		file = s.open("file", unix.O_RDWR)
		writeAt(file, "c", 8)
		s.takeDown()
		s.must(os.Remove(record))
		s.bringBackWith("--vfs-write-back 1h")
		s.takeDown()
		s.bringBackWith("--vfs-write-back 100ms")
		s.must(file.Close())
		s.stores(files("file", "a123b567c9"))
	})
}

// rclone downloads the rest of a changed file at its close. If it cannot, it gives the changes up.
func TestChangedFileThatRcloneCannotCompleteAtItsCloseIsLostLoudlyAndRescued(t *testing.T) {
	eachRclone(t, nil, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, slow(rclone), files("file", "0123456789"))
		file, away := s.open("file", unix.O_RDWR), filepath.Join(s.Store.Home, "away")
		s.write(file, "n")
		s.write(file, "ew")
		s.must(errors.Join(os.Rename(s.Store.Path("file"), away), file.Close()))
		s.await(func(now harness.Status) bool { return now.Handles == 0 })
		s.must(os.Rename(away, s.Store.Path("file")))
		s.takeDown()
		s.bringBackWith("--vfs-write-back 100ms")
		s.lostAndRescued("file", "new")
	})
}

// This rclone reads an uncached file straight from the store, and fails the close if its checksum has changed.
func TestAReadersFailedCloseCostsAWriterNothing(t *testing.T) {
	s := slowRclone(t, files("file", "0123456789"))
	reader := s.open("file", unix.O_RDONLY)
	_, err := io.ReadAll(reader)
	s.must(errors.Join(err, os.WriteFile(s.Store.Path("file"), []byte("abcdefghij"), 0o644)))
	writer := s.open("file", unix.O_RDWR)
	s.write(writer, "new")
	s.fails("closing the reader", reader.Close(), unix.EIO)
	s.await(func(now harness.Status) bool { return now.Handles == 1 })
	s.write(writer, "er")
	s.must(writer.Close())
	s.takeDown()
	s.bringBackWith("--vfs-write-back 100ms")
	s.stores(files("file", "newerfghij"))
}

func TestClosedFileOutlivesAKillAsItIsMadeAgain(t *testing.T) {
	s := keptWithoutSeals(t, nil)
	s.writeAndClose("file", "content")
	s.must(os.Truncate(s.rcloneRecord("file"), 0))
	s.takeDown()
	s.bringBackWith("--read-only") // The relay hears of no new file, as after a kill.
	s.takeDown()
	s.must(errors.Join(harness.WriteFile(s.rcloneCached("file"), nil), harness.WriteFile(s.rcloneRecord("file"), []byte(`{"Dirty":true}`))))
	s.bringBackWith("--vfs-write-back 0")
	s.stores(files("file", "content"))
}

// withoutSeals puts rclone's cache on a file system that has no extended attributes.
func withoutSeals(rclone harness.Daemon) harness.Daemon {
	configure := rclone.Configure
	rclone.Configure = func(store *harness.Store) error {
		cache := filepath.Join(store.Home, "cache")
		return errors.Join(configure(store), os.Mkdir(cache, 0o700), unix.Mount("ramfs", cache, "ramfs", 0, ""))
	}
	return rclone
}

func keptWithoutSeals(t *testing.T, seed harness.Tree, flags ...string) scene {
	t.Helper()
	store := harness.NewStore(t, slow(withoutSeals(harness.RcloneCached())), seed)
	t.Cleanup(func() { harness.Check(t, unix.Unmount(filepath.Join(store.Home, "cache"), unix.MNT_DETACH)) })
	return scene{Mount: harness.NewMount(t, store, harness.Options{Flags: flags}), t: t, victim: harness.RoleDaemon}
}

func TestJournalOfAClosedFileSpillsAndStaysUntilItsUpload(t *testing.T) {
	s := keptWithoutSeals(t, nil, "--journal-memory", "64KiB")
	content := string(harness.Noise(1, 256<<10))
	s.writeAndClose("file", content)
	s.writeAndClose("other", content)
	s.must(os.Truncate(s.rcloneRecord("file"), 0))
	s.takeDown()
	s.bringBackWith("--vfs-write-back 100ms")
	s.stores(files("file", content, "other", content))
	s.awaitEmptyJournal()
	if _, err := os.Stat(filepath.Join(s.Store.Home, "cache/belay-torn")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the copy of the cached file is still there: %v", err)
	}
}

func TestClosedFileThatNothingCanBringBackIsLostLoudlyAndRescued(t *testing.T) {
	s := keptWithoutSeals(t, nil, "--journal-memory", "64KiB", "--journal-spill", "0")
	content := harness.Noise(1, 256<<10)
	s.writeAndClose("file", string(content))
	s.must(os.Truncate(s.rcloneRecord("file"), 0))
	s.takeDown()
	s.bringBackWith("--vfs-write-back 100ms")
	s.lostAndRescued("file", string(content))
}

func TestChangedFileIsRescuedFromTheCacheIfItsUploadHasSpoiledTheStoredOne(t *testing.T) {
	s := keptWithoutSeals(t, files("file", "0123456789"))
	s.writeAndClose("file", "new")
	s.must(errors.Join(os.Truncate(s.rcloneRecord("file"), 0), os.Remove(s.Store.Path("file"))))
	s.takeDown()
	s.bringBackWith("--vfs-write-back 100ms")
	s.lostAndRescued("file", "new")
	cached, err := os.ReadFile(filepath.Join(s.await(func(harness.Status) bool { return true }).Rescue, "file.1"))
	s.must(errors.Join(err, harness.SameBytes(cached, []byte("new3456789"))))
}

func TestClosedFileThatAnotherClientReplacedDuringThePauseIsLostLoudly(t *testing.T) {
	s := keptWithoutSeals(t, nil)
	s.writeAndClose("file", "ours")
	s.must(os.Truncate(s.rcloneRecord("file"), 0))
	s.takeDown()
	s.must(harness.WriteFile(s.Store.Path("file"), []byte("theirs, and longer")))
	s.bringBackWith("--vfs-write-back 100ms")
	_, err := harness.ReadFile(s.Path("file"))
	s.fails("reading the file", err, unix.EIO)
	s.must(s.Store.Holds(files("file", "theirs, and longer")))
}

// On a plain mount, some of these files are stored only under their old names.
func TestFileThatIsRenamedAsItsUploadStartsIsStoredUnderItsNewNameOnly(t *testing.T) {
	const delay = 10 * time.Millisecond
	eachRclone(t, []string{"--vfs-write-back", delay.String()}, func(t *testing.T, rclone harness.Daemon) {
		s, want, stamp := kept(t, rclone, nil), harness.Tree{}, time.Unix(1e9, 0)
		for i := range 120 {
			from, to := fmt.Sprint("old", i), fmt.Sprint("new", i)
			inside := ""
			if i%3 == 0 {
				s.must(os.Mkdir(s.Path(from), 0o755))
				inside, want[to+"/"] = "/file", nil
			}
			if i%3 == 1 {
				s.must(harness.WriteFile(s.Path(from), []byte("an earlier version")))
				time.Sleep(2 * delay)
			}
			want[to+inside] = []byte(from)
			s.must(errors.Join(harness.WriteFile(s.Path(from+inside), []byte(from)), os.Chtimes(s.Path(from+inside), stamp, stamp)))
			time.Sleep(delay - 2*time.Millisecond + time.Duration(i%40)*100*time.Microsecond)
			s.must(os.Rename(s.Path(from), s.Path(to)))
		}
		s.stores(want)
		harness.Eventually(t, func() error {
			for name := range want {
				if info, err := os.Stat(s.Store.Path(name)); err != nil || !info.IsDir() && !info.ModTime().Equal(stamp) {
					return fmt.Errorf("%s does not have its time: %+v, %w", name, info, err)
				}
			}
			return nil
		})
	})
}

func TestFileIsRenamedInTheMiddleOfAnUploadThatReplacesIt(t *testing.T) {
	eachRclone(t, []string{"--vfs-write-back", "10ms", "--bwlimit", "1M"}, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, rclone, files("old", "stored"))
		content := string(harness.Noise(1, 1<<20))
		s.writeAndClose("old", content)
		harness.Eventually(t, func() error {
			if s.Store.Holds(files("old", "stored")) == nil {
				return errors.New("the upload has not begun")
			}
			return nil
		})
		s.must(os.Rename(s.Path("old"), s.Path("new")))
		s.stores(files("new", content))
	})
}

// An upload that fails removes the file that it was overwriting. rclone does not notice that when it
// is given the time which that file had, as by an application that keeps times.
func TestFileThatKeepsItsTimeIsRenamedAfterAFailedUploadThatReplacesIt(t *testing.T) {
	eachRclone(t, []string{"--vfs-write-back", "1s"}, func(t *testing.T, rclone harness.Daemon) {
		s, stamp := kept(t, rclone, files("old", "stored")), time.Unix(1e9, 0)
		s.must(os.Chtimes(s.Path("old"), stamp, stamp))
		file, err := harness.Open(s.Path("old"), unix.O_WRONLY|unix.O_TRUNC, 0)
		s.must(err)
		_, err = file.WriteString("replaced")
		s.must(errors.Join(err, os.Remove(s.Store.Path("old")), file.Close(), os.Chtimes(s.Path("old"), stamp, stamp)))
		s.must(os.Rename(s.Path("old"), s.Path("new")))
		s.stores(files("new", "replaced"))
	})
}

func TestFileKeepsItsTimeThroughAKillInItsRename(t *testing.T) {
	eachRclone(t, []string{"--vfs-write-back", "2s"}, func(t *testing.T, rclone harness.Daemon) {
		s, stamp := kept(t, rclone, nil), time.Unix(1e9, 0)
		s.writeAndClose("old", "content")
		s.must(errors.Join(os.Chtimes(s.Path("old"), stamp, stamp), s.ArmCrash(string(relay.CrashTimeAside))))
		s.must(os.Rename(s.Path("old"), s.Path("new")))
		if !s.CrashFired() {
			t.Fatal("the rename did not stop an upload")
		}
		s.stores(files("new", "content"))
		harness.Eventually(t, func() error {
			if info, err := os.Stat(s.Store.Path("new")); err != nil || !info.ModTime().Equal(stamp) {
				return fmt.Errorf("the stored file does not have its time: %+v, %w", info, err)
			}
			return nil
		})
	})
}

func TestOnlyThisMountsPartialUploadIsRemovedAfterAKill(t *testing.T) {
	const foreign = "folder/file.0123abcd.partial"
	s := kept(t, slow(harness.CurrentRcloneCached()), files("folder/", "", foreign, "theirs"))
	s.takeDown()
	s.bringBackWith("--vfs-write-back 10ms --bwlimit 16k")
	s.writeAndClose("folder/file", string(harness.Noise(1, 4<<20)))
	harness.Eventually(t, func() error {
		names, err := filepath.Glob(s.Store.Path("folder/*.partial"))
		if len(names) < 2 {
			return errors.Join(errors.New("the upload has not begun"), err)
		}
		return nil
	})
	s.takeDown()
	s.bringBackWith("--vfs-write-back 1h")
	s.must(os.Remove(s.Path("folder/file")))
	s.must(s.Store.Holds(files("folder/", "", foreign, "theirs")))
	if names, err := filepath.Glob(s.Path("folder/*")); err != nil || len(names) != 1 || !strings.HasSuffix(names[0], foreign) {
		t.Errorf("the mount shows %q: %v", names, err)
	}
}
