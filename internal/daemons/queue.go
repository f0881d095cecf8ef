package daemons

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Queue is where a daemon leaves work unfinished: the closed files that it has yet to upload, an
// image that it has yet to put in order, or what must be prepared before it can start again. It can
// be read while the daemon is dead. The zero value is a daemon that has none.
type Queue struct {
	// Folder holds rclone's record for each cached file.
	Folder string `json:"folder,omitempty"`
	// Delay is how long the daemon waits after a close before it uploads.
	Delay time.Duration `json:"delay,omitempty"`
	// PartialSuffix ends the names under which this mount, and no other, uploads.
	PartialSuffix string `json:"partialSuffix,omitempty"`
	// Image is the file system that fuse2fs writes to.
	Image Image `json:"image,omitzero"`
	// BeforeRestart and UploadFolders are as in Traits.
	BeforeRestart Preparation `json:"beforeRestart,omitzero"`
	UploadFolders []string    `json:"uploadFolders,omitempty"`
}

// Linger returns the value for relay.Traits.Linger, which is zero only without rclone's write cache.
func (q Queue) Linger() time.Duration {
	if q.Folder == "" {
		return 0
	}
	return max(q.Delay, time.Nanosecond)
}

// Pending lists the files that are not uploaded yet. Those of UploadFolders have their whole
// path, since nothing says what they are called in the mount.
func (q Queue) Pending() ([]string, error) {
	pending, err := q.pendingInCache()
	if err != nil {
		return nil, err
	}
	for _, folder := range q.UploadFolders {
		if err = checkOffFUSE(folder); err == nil {
			err = walk(folder, func(path string, entry fs.DirEntry) error {
				if !entry.IsDir() {
					pending = append(pending, filepath.Join(folder, path))
				}
				return nil
			})
		}
		if err != nil {
			return nil, fmt.Errorf("look for uploads in %s: %w", folder, err)
		}
	}
	return pending, nil
}

// TakesOver reports whether a daemon with this queue finds the uploads that one with the last has left.
func (q Queue) TakesOver(last Queue) bool {
	return (last.Folder == "" || last.Folder == q.Folder) &&
		!slices.ContainsFunc(last.UploadFolders, func(folder string) bool { return !slices.Contains(q.UploadFolders, folder) })
}

// Command returns the program and the arguments that start the next daemon, in place of the given
// ones. They run the declared command first, and then any check of an image. Both are thus part of
// the run: they hold up nothing else, their output is logged, and they end when the run does.
func (q Queue) Command(path string, args []string) (string, []string, error) {
	path, args, err := q.Image.checkedFirst(path, args)
	if err != nil {
		return "", nil, err
	}
	return q.BeforeRestart.RunFirst(path, args)
}

// checkPreparation says why the next start could not be prepared, as far as that shows now.
func (q Queue) checkPreparation() error {
	if err := q.checkFolders(); err != nil {
		return err
	}
	return q.BeforeRestart.checkPossible()
}

// checkFolders refuses to take for scratch what the queue itself needs.
func (q Queue) checkFolders() error {
	for _, folder := range q.UploadFolders {
		if err := checkOffFUSE(folder); err != nil {
			return fmt.Errorf("cannot look for uploads in %s: %w", folder, err)
		}
	}
	if len(q.BeforeRestart.EmptyFolders) == 0 {
		return nil
	}
	needed := slices.Clone(q.UploadFolders)
	if q.Folder != "" {
		whole := q.Whole()
		needed = append(needed, whole.Folder, whole.tree(rcloneDataTree), whole.tree(tornTree))
	}
	if q.Image.Path != "" {
		needed = append(needed, q.Image.Path)
	}
	for _, path := range needed {
		if folder, found := firstOverlap(q.BeforeRestart.EmptyFolders, resolved(path)); found {
			return fmt.Errorf("%s is to be emptied before a restart, but %s can hold the only copy of a file: take it out of beforeRestart.emptyFolders", folder, path)
		}
	}
	return nil
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolved(parent), filepath.Base(path))
	}
	return path
}

// walk visits what lies below a folder, but for what vanishes meanwhile.
func walk(folder string, visit func(path string, entry fs.DirEntry) error) error {
	// The slash leads through a folder that is itself a link.
	return filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			if path, err = filepath.Rel(folder, path); err == nil {
				err = visit(path, entry)
			}
		}
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	})
}
