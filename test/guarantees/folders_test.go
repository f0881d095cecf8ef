package guarantees

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// forgetAll has the kernel forget every name of the mount that is not in use.
func (s scene) forgetAll() {
	s.t.Helper()
	// Reconfiguring a file system shrinks its own part of the kernel's cache of names.
	fd, err := unix.Fspick(unix.AT_FDCWD, s.Dir, unix.FSPICK_CLOEXEC)
	s.must(err)
	s.must(errors.Join(unix.FsconfigReconfigure(fd), unix.Close(fd)))
}

func (s scene) hasTree(want harness.Tree) {
	s.t.Helper()
	got, err := harness.ReadTree(s.Dir)
	s.must(err)
	s.must(got.Match(want))
}

func TestEmptyFoldersOnAnObjectStoreOutliveTheDaemon(t *testing.T) {
	for i, rclone := range []harness.Daemon{harness.Rclone(), harness.CurrentRcloneCached("--vfs-write-back", "100ms")} {
		t.Run(rclone.Name, func(t *testing.T) {
			t.Parallel()
			s := kept(t, harness.OnS3(rclone), nil)
			s.victim = harness.Roles()[i]
			for _, path := range []string{"plain", "a/b/c", "before/inner", "removed/inner", "deep/emptied", "left"} {
				s.must(os.MkdirAll(s.Path(path), 0o755))
			}
			s.writeAndClose("deep/emptied/file", "x")
			s.writeAndClose("left/file", "y")
			s.stores(files("deep/emptied/file", "x", "left/file", "y"))
			s.awaitEmptyJournal()
			s.must(errors.Join(os.Rename(s.Path("before"), s.Path("a/after")), os.RemoveAll(s.Path("removed")),
				os.Remove(s.Path("deep/emptied/file")), os.Rename(s.Path("left/file"), s.Path("file"))))
			want := files("plain/", "", "a/", "", "a/b/", "", "a/b/c/", "", "a/after/", "", "a/after/inner/", "",
				"deep/", "", "deep/emptied/", "", "left/", "", "file", "y")

			s.crash() // The kernel still has the names.
			s.writeAndClose("plain/file", "1")
			s.fails("removing a folder with a folder in it", unix.Rmdir(s.Path("deep")), unix.ENOTEMPTY)
			s.forgetAll()
			s.crash()
			s.writeAndClose("a/b/c/file", "2")
			s.must(os.Remove(s.Path("a/after/inner")))
			s.forgetAll()
			s.crash()
			delete(want, "a/after/inner/")
			want["plain/file"], want["a/b/c/file"] = []byte("1"), []byte("2")
			s.hasTree(want)
			s.stores(files("plain/file", "1", "a/b/c/file", "2", "file", "y"))
		})
	}
}

func TestFileThatAwaitsItsUploadIsSeenThoughTheStoreLacksItsFolder(t *testing.T) {
	eachRclone(t, nil, func(t *testing.T, rclone harness.Daemon) {
		s := kept(t, slow(harness.OnS3(rclone)), nil)
		s.must(os.MkdirAll(s.Path("a/b"), 0o755))
		s.writeAndClose("a/b/file", "content")
		s.writeAndClose("a/b/empty", "")
		s.awaitEmptyJournal()
		s.forgetAll()
		s.crash()
		s.hasTree(files("a/", "", "a/b/", "", "a/b/file", "content", "a/b/empty", ""))
		s.takeDown()
		s.bringBackWith("--vfs-write-back 100ms")
		s.stores(files("a/b/file", "content", "a/b/empty", ""))
	})
}

// rclone renames a folder in the store, and then each of its files in the cache.
func TestChangedFileThatAwaitsItsUploadIsKeptThoughItsStoredFolderIsGone(t *testing.T) {
	s := slowRclone(t, files("folder/", "", "folder/file", "0123456789"))
	s.writeAndClose("folder/file", "new")
	s.awaitEmptyJournal()
	s.takeDown()
	s.must(os.RemoveAll(s.Store.Path("folder")))
	s.bringBack()
	s.hasTree(files("folder/", "", "folder/file", "new3456789"))
}

func TestFolderThatAnotherClientRemovedWithItsFilesIsNotMadeAgain(t *testing.T) {
	s := kept(t, harness.Rclone(), nil)
	s.must(os.MkdirAll(s.Path("a/b"), 0o755))
	s.writeAndClose("a/b/file", "content")
	s.must(os.RemoveAll(s.Store.Path("a")))
	s.crash()
	s.hasTree(nil)
	s.must(s.Store.Holds(nil))
}
