package guarantees

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// slowRclone has a cache, and never gets to an upload until a restart with other flags.
func slowRclone(t *testing.T, seed harness.Tree) scene {
	t.Helper()
	return kept(t, slow(harness.RcloneCached()), seed)
}

func slow(rclone harness.Daemon) harness.Daemon {
	configure := rclone.Configure
	rclone.Configure = func(store *harness.Store) error {
		return errors.Join(configure(store), harness.WriteFile(rcloneFlags(store), []byte("--vfs-write-back 1h")))
	}
	return gated(wrapped(rclone, func(store *harness.Store) []string {
		return []string{"sh", "-c", `read -r flags <"$0"; exec "$@" $flags`, rcloneFlags(store)}
	}))
}

// eachRclone plays a scenario on Debian's rclone and on a recent one, side by side.
func eachRclone(t *testing.T, flags []string, play func(*testing.T, harness.Daemon)) {
	t.Helper()
	for _, rclone := range []harness.Daemon{harness.RcloneCached(flags...), harness.CurrentRcloneCached(flags...)} {
		t.Run(rclone.Name, func(t *testing.T) {
			t.Parallel()
			play(t, rclone)
		})
	}
}

func rcloneFlags(store *harness.Store) string { return filepath.Join(store.Home, "flags") }

func (s scene) bringBackWith(flags string) {
	s.t.Helper()
	s.must(harness.WriteFile(rcloneFlags(s.Store), []byte(flags)))
	s.bringBack()
}

func (s scene) rcloneRecord(name string) string {
	return filepath.Join(s.Store.Home, "cache/vfsMeta/local", s.Store.Path(name))
}

// writeAndClose returns once the daemon has closed the file too.
func (s scene) writeAndClose(name, text string) {
	s.t.Helper()
	file := s.open(name, unix.O_RDWR|unix.O_CREAT)
	s.write(file, text)
	s.must(file.Close())
	s.await(func(now harness.Status) bool { return now.Handles == 0 })
}

func (s scene) awaitEmptyJournal() {
	s.t.Helper()
	s.await(func(now harness.Status) bool { return now.UndurableBytes == 0 && len(now.Files) == 0 })
}

func TestClosedFileSurvivesAnEmptyRecordInRclonesCache(t *testing.T) {
	for _, c := range []struct {
		title string
		seed  harness.Tree
		want  string
	}{
		{"new file", nil, "new"},
		{"change to a stored file", files("file", "0123456789"), "new3456789"},
	} {
		t.Run(c.title, func(t *testing.T) {
			s := slowRclone(t, c.seed)
			s.writeAndClose("file", "new")
			// rclone rewrites a record in place, so it is empty for a moment.
			s.must(os.Truncate(s.rcloneRecord("file"), 0))
			s.takeDown()
			s.must(s.Store.Holds(c.seed))
			s.bringBackWith("--vfs-write-back 100ms")
			s.shows("file", c.want)
			s.stores(files("file", c.want))
		})
	}
}

func TestFileSurvivesAnEmptyRecordAfterAnUploadDestroyedTheStoredOne(t *testing.T) {
	s := slowRclone(t, files("file", "0123456789"))
	file := s.open("file", unix.O_RDWR)
	s.write(file, "new")
	s.crash()
	s.must(os.Truncate(s.Store.Path("file"), 0))
	s.must(os.Truncate(s.rcloneRecord("file"), 0))
	s.takeDown()
	s.bringBackWith("--vfs-write-back 100ms")
	s.reads(file, "new3456789")
	s.must(file.Close())
	s.stores(files("file", "new3456789"))
}

// bringBackUploading lets the relay meet the new daemon only once that has begun to store a file.
func (s scene) bringBackUploading(name, flags string) {
	s.t.Helper()
	relay := s.status().RelayPID
	s.must(errors.Join(unix.Kill(relay, unix.SIGSTOP), harness.WriteFile(rcloneFlags(s.Store), []byte(flags)), os.Remove(gatePath(s.Store))))
	begun := harness.Poll(harness.Patience, func() error { _, err := os.Stat(s.Store.Path(name)); return err })
	s.must(errors.Join(begun, unix.Kill(relay, unix.SIGCONT)))
	s.await(harness.Status.Whole)
}

// On a plain mount, rclone takes such a file for empty, and an append replaces it.
func TestFileThatARestartedRcloneUploadsIsWholeAfterwards(t *testing.T) {
	for title, bringBack := range map[string]func(scene){
		"before the upload starts": func(s scene) { s.bringBackWith("--vfs-write-back 3s") },
		// With too short a delay, rclone 1.60 can start an upload again as it cancels it, and the two then spoil each other.
		"during the upload": func(s scene) { s.bringBackUploading("folder/file", "--vfs-write-back 500ms --bwlimit 256k") },
	} {
		t.Run(title, func(t *testing.T) {
			s := slowRclone(t, files("folder/", ""))
			content, stamp := strings.Repeat("0123456789abcdef", 32<<10), time.Unix(1e9, 0)
			s.writeAndClose("folder/file", content)
			s.writeAndClose("folder/empty", "")
			s.must(os.Chtimes(s.Path("folder/file"), stamp, stamp))
			s.awaitEmptyJournal() // so that no replay opens the file
			s.takeDown()
			bringBack(s)
			_, err := os.ReadDir(s.Path("folder"))
			s.must(err)
			harness.Eventually(t, func() error {
				record, err := os.ReadFile(s.rcloneRecord("folder/file"))
				if err == nil && !strings.Contains(string(record), `"Dirty": false`) {
					err = unix.EINPROGRESS
				}
				return err
			})
			if stored, err := os.Stat(s.Store.Path("folder/file")); err != nil || !stored.ModTime().Equal(stamp) {
				t.Errorf("the stored file is %+v, want the time %v: %v", stored, stamp, err)
			}
			if size := s.stat("folder/file").Size; size != uint64(len(content)) {
				t.Errorf("the file has the size %d, want %d", size, len(content))
			}
			file := s.open("folder/file", unix.O_WRONLY|unix.O_APPEND)
			s.write(file, "+")
			s.must(file.Close())
			s.stores(files("folder/", "", "folder/empty", "", "folder/file", content+"+"))
		})
	}
}

func TestRcloneWithALabelForItsSourceFindsItsUploads(t *testing.T) {
	for title, remote := range map[string]func(dir string) string{
		"named in the command": func(dir string) string { return dir },
		"behind an alias":      func(dir string) string { return ":alias,remote=" + dir + ":" },
	} {
		t.Run(title, func(t *testing.T) {
			rclone := harness.RcloneCached("--devname", "photos")
			configure := rclone.Configure
			rclone.Configure = func(store *harness.Store) error {
				err := configure(store)
				store.Argv[slices.Index(store.Argv, store.Dir)] = remote(store.Dir)
				return err
			}
			s := kept(t, slow(rclone), files("folder/", ""), "--journal-memory", "64KiB")
			content := strings.Repeat("0123456789abcdef", 32<<10)
			s.writeAndClose("folder/file", content)
			s.awaitEmptyJournal()
			s.takeDown()
			s.bringBackWith("--vfs-write-back 500ms")
			_, err := os.ReadDir(s.Path("folder"))
			s.must(err)
			s.stores(files("folder/", "", "folder/file", content))
			file := s.open("folder/file", unix.O_WRONLY|unix.O_APPEND)
			s.write(file, "+")
			s.must(file.Close())
			s.stores(files("folder/", "", "folder/file", content+"+"))
		})
	}
}
