package daemons

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/linux/safepath"
)

// rclone's write cache is two trees side by side.
const (
	rcloneDataTree   = "vfs"
	rcloneRecordTree = "vfsMeta"
)

// Whole returns the queue of the entire cache, for a daemon that shares it with no other.
func (q Queue) Whole() Queue {
	if cache, _, found := strings.Cut(q.Folder, "/"+rcloneRecordTree+"/"); found {
		q.Folder = filepath.Join(cache, rcloneRecordTree)
	}
	return q
}

// DropUploaded removes from a folder the write caches that hold nothing but copies of what is
// stored, and returns the files that are left. No daemon may be using the folder.
func DropUploaded(folder string) (left []string, err error) {
	// Deeper down, these names could be those of a user's folders.
	err = errors.Join(dropRcloneCache(folder, "."), dropRcloneCache(folder, string(Rclone)))
	return left, errors.Join(err, walk(folder, func(path string, entry fs.DirEntry) error {
		if !entry.IsDir() {
			left = append(left, path)
		}
		return nil
	}))
}

func dropRcloneCache(folder, cache string) error {
	records := filepath.Join(cache, rcloneRecordTree)
	if info, err := os.Lstat(filepath.Join(folder, records)); err != nil || !info.IsDir() {
		return nil // What is not known for a cache stays.
	}
	pending, err := Queue{Folder: filepath.Join(folder, records)}.Pending()
	if err != nil || len(pending) > 0 {
		return err
	}
	// rclone discards a record that has no data, and data without records would never be dropped.
	if err := safepath.RemoveTree(folder, filepath.Join(cache, rcloneDataTree)); err != nil {
		return err
	}
	return safepath.RemoveTree(folder, records)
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
