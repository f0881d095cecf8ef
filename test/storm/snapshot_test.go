package storm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

const xattrName = "user.storm"

// features says what a daemon keeps from one plain mount to the next, besides names and bytes.
type features struct {
	modes, owners, fileTimes, folderTimes, symlinks, hardLinks, xattrs bool
	// timesAsTar says that a time holds even if it is set without the access time, and before the close.
	timesAsTar bool
}

// entry is a file, folder or link. What the daemon does not keep is left zero.
type entry struct {
	Mode     fs.FileMode
	Size     int
	Content  string
	UID, GID uint32
	Mtime    int64
	// Linked is not a count: SeaweedFS counts a link twice if it is killed while making it.
	Linked bool
	Xattr  string
}

// snapshot maps the paths under a folder to what is there.
type snapshot map[string]entry

func (f features) snapshot(root string) (snapshot, error) {
	found, firstName := snapshot{}, map[uint64]string{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil {
			return os.NewSyscallError("lstat "+path, err)
		}
		name := strings.TrimPrefix(path, root+"/")
		found[name], err = f.describe(path, &stat)
		// fuse-overlayfs counts only the links that it has come across since it started.
		if first, seen := firstName[stat.Ino]; !seen {
			firstName[stat.Ino] = name
		} else if f.hardLinks && found[name].Size > 0 && found[name].Content == found[first].Content {
			found.link(first, name)
		}
		return err
	})
	return found, err
}

func (s snapshot) link(names ...string) {
	for _, name := range names {
		e := s[name]
		e.Linked = true
		s[name] = e
	}
}

func (f features) describe(path string, stat *unix.Stat_t) (entry, error) {
	var e entry
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target, err := os.Readlink(path)
		return entry{Mode: fs.ModeSymlink, Content: target}, err
	case unix.S_IFDIR:
		e.Mode = fs.ModeDir
	default:
		data, err := harness.ReadFile(path)
		if err != nil {
			return e, err
		}
		e.Size, e.Content = len(data), fmt.Sprintf("%.6x", sha256.Sum256(data))
		if f.hardLinks {
			e.Linked = stat.Nlink > 1
		}
	}
	if f.modes {
		e.Mode |= fs.FileMode(stat.Mode).Perm()
	}
	if f.owners {
		e.UID, e.GID = stat.Uid, stat.Gid
	}
	if f.fileTimes && !e.Mode.IsDir() || f.folderTimes && e.Mode.IsDir() {
		e.Mtime = stat.Mtim.Sec
	}
	if f.xattrs {
		value := make([]byte, 64)
		size, err := unix.Getxattr(path, xattrName, value)
		if err != nil && !errors.Is(err, unix.ENODATA) {
			return e, os.NewSyscallError("getxattr "+path, err)
		}
		e.Xattr = string(value[:max(0, size)])
	}
	return e, nil
}

// compare lists the first ways in which a folder differs from want.
func (f features) compare(root string, want snapshot) error {
	got, err := f.snapshot(root)
	if err != nil {
		return err
	}
	var problems []error
	for _, path := range slices.Sorted(maps.Keys(want)) {
		if e, found := got[path]; !found {
			problems = append(problems, fmt.Errorf("%s/%s is missing", root, path))
		} else if e != want[path] {
			problems = append(problems, fmt.Errorf("%s/%s is %+v, want %+v", root, path, e, want[path]))
		}
		delete(got, path)
	}
	for _, path := range slices.Sorted(maps.Keys(got)) {
		problems = append(problems, fmt.Errorf("%s/%s is stray", root, path))
	}
	return errors.Join(problems[:min(len(problems), 8)]...)
}

// featuresOf tries each feature on one plain mount, and looks for it on the next.
func featuresOf(t *testing.T, store *harness.Store) features {
	t.Helper()
	when := time.Unix(1e9, 0)
	harness.Check(t, store.WithPlainMount(func(mount string) error {
		dir := filepath.Join(mount, "probe")
		if err := (harness.Tree{"folder/file": []byte("x"), "linked": []byte("x")}).Write(dir); err != nil {
			return err
		}
		// What fails here is not found below.
		_ = os.Symlink("linked", dir+"/symlink")
		_ = os.Link(dir+"/linked", dir+"/link")
		open, err := harness.Open(dir+"/open", unix.O_WRONLY|unix.O_CREAT, 0o644)
		if err != nil {
			return err
		}
		_, err = open.WriteString("x")
		_ = os.Chtimes(dir+"/open", time.Time{}, when)
		for _, path := range []string{dir + "/folder/file", dir + "/folder"} {
			_ = unix.Setxattr(path, xattrName, []byte("x"), 0)
			_ = os.Chown(path, 7, 8)
			_ = os.Chmod(path, 0o710)
			_ = os.Chtimes(path, when, when)
		}
		return errors.Join(err, open.Close())
	}))
	var f features
	harness.Check(t, store.WithPlainMount(func(mount string) error {
		dir := filepath.Join(mount, "probe")
		var file, folder, link, open unix.Stat_t
		if err := errors.Join(unix.Stat(dir+"/folder/file", &file), unix.Stat(dir+"/folder", &folder), unix.Stat(dir+"/open", &open)); err != nil {
			return err
		}
		target, _ := os.Readlink(dir + "/symlink")
		size, _ := unix.Getxattr(dir+"/folder/file", xattrName, make([]byte, 8))
		f = features{
			modes:     file.Mode&0o777 == 0o710 && folder.Mode&0o777 == 0o710,
			owners:    file.Uid == 7 && folder.Gid == 8,
			fileTimes: file.Mtim.Sec == when.Unix(), folderTimes: folder.Mtim.Sec == when.Unix(),
			symlinks:   target == "linked",
			hardLinks:  unix.Lstat(dir+"/link", &link) == nil && link.Nlink == 2,
			xattrs:     size == 1,
			timesAsTar: open.Mtim.Sec == when.Unix(),
		}
		_, err := run("rm", "-r", dir)
		return err
	}))
	return f
}
