package storm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// source is a small tree outside the mount that keeps changing, for rsync and tar to copy in.
// It uses only the features that the daemon keeps.
type source struct {
	features
	dir string
	// clock gives each change a time of its own, long ago, in steps that any archive can store.
	clock int64
}

func (s *source) tick() time.Time {
	s.clock += 2
	return time.Unix(1e9+s.clock, 0)
}

// change replaces or removes a few of at most 24 names.
func (s *source) change(d *desk) (err error) {
	if s.dir == "" {
		if s.dir, err = harness.Scratch(); err != nil {
			return err
		}
	}
	for range 6 {
		folder := filepath.Join(s.dir, []string{"a", "a/deep", "b", "c"}[d.IntN(4)])
		if d.IntN(12) == 0 {
			err = os.RemoveAll(folder)
		} else if err = os.MkdirAll(folder, 0o755); err == nil {
			err = s.replace(d, filepath.Join(folder, fmt.Sprintf("file-%d", d.IntN(3))))
		}
		if err != nil {
			return err
		}
	}
	return filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		when := s.tick()
		return os.Chtimes(path, when, when) //nolint:gosec // Nobody else changes this tree.
	})
}

func (s *source) replace(d *desk, path string) error {
	link := path + ".link"
	if err := errors.Join(os.RemoveAll(path), os.RemoveAll(link)); err != nil {
		return err
	}
	err := harness.WriteFile(path, d.noise(16<<10))
	switch choice := d.IntN(4); {
	case choice == 0 && s.symlinks:
		err = errors.Join(err, os.Symlink(filepath.Base(path), link))
	case choice == 1 && s.hardLinks:
		err = errors.Join(err, os.Link(path, link))
	case choice == 2 && s.xattrs:
		err = errors.Join(err, unix.Setxattr(path, xattrName, fmt.Append(nil, s.clock), 0))
	}
	if s.owners {
		err = errors.Join(err, os.Chown(path, d.IntN(3), d.IntN(3)))
	}
	if s.modes {
		err = errors.Join(err, os.Chmod(path, []fs.FileMode{0o644, 0o600, 0o755, 0o444}[d.IntN(4)]))
	}
	when := s.tick()
	return errors.Join(err, os.Chtimes(path, when, when))
}
