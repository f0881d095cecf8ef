package daemons

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/linux/safepath"
)

// rclone's write cache is two trees side by side. Belay adds a third for the cached files that
// rclone is about to drop, until the relay has said that it can do without them.
const (
	rcloneDataTree   = "vfs"
	rcloneRecordTree = "vfsMeta"
	tornTree         = "belay-torn"
)

// tree returns the counterpart of the queue's folder in another tree.
func (q Queue) tree(name string) string {
	cache, own, _ := strings.Cut(q.Folder+"/", "/"+rcloneRecordTree+"/")
	return filepath.Join(cache, name, own)
}

// shared reports whether the folder is the entire cache, for want of knowing the mount's part.
// Paths then begin with some folders that are not in the mount, and may be other mounts'.
func (q Queue) shared() bool {
	return filepath.Base(q.Folder) == rcloneRecordTree && q.Folder == q.Whole().Folder
}

// Whole returns the queue of the entire cache, for a daemon that shares it with no other.
func (q Queue) Whole() Queue {
	if cache, _, found := strings.Cut(q.Folder, "/"+rcloneRecordTree+"/"); found {
		q.Folder = filepath.Join(cache, rcloneRecordTree)
	}
	return q
}

// rcloneCaches returns the places in a folder that have rclone's records, and what each has not uploaded.
// Deeper down, these names could be those of a user's folders.
func rcloneCaches(folder string) (map[string][]string, error) {
	caches := map[string][]string{}
	for _, cache := range []string{".", string(Rclone)} {
		records := filepath.Join(folder, cache, rcloneRecordTree)
		if isFolder(filepath.Dir(records)) && isFolder(records) {
			pending, err := Queue{Folder: records}.Pending()
			if err != nil {
				return nil, err
			}
			caches[cache] = pending
		}
	}
	return caches, nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// DropUploaded removes from a folder the write caches that hold nothing but copies of what is
// stored, and returns the files that are left. No daemon may be using the folder.
func DropUploaded(folder string) (left []string, err error) {
	caches, err := rcloneCaches(folder)
	for cache, pending := range caches {
		// rclone discards a record that has no data, and data without records would never be dropped.
		for _, tree := range []string{rcloneDataTree, rcloneRecordTree} {
			if err == nil && len(pending) == 0 {
				err = safepath.RemoveTree(folder, filepath.Join(cache, tree))
			}
		}
	}
	err = errors.Join(err, walk(folder, func(path string, entry fs.DirEntry) error {
		if !entry.IsDir() {
			left = append(left, path)
		}
		return nil
	}))
	return left, err
}

// MoveUploads moves the write caches that hold files not yet uploaded to another folder, and
// returns those files. No daemon may be using the folder.
func MoveUploads(folder, to string) (moved []string, err error) {
	caches, err := rcloneCaches(folder)
	for cache, pending := range caches {
		if len(pending) == 0 || err != nil {
			continue
		}
		moved, err = append(moved, pending...), os.MkdirAll(filepath.Join(to, cache), 0o700)
		// Data first: rclone would discard what it found without records.
		for _, tree := range []string{rcloneDataTree, rcloneRecordTree} {
			if from := filepath.Join(folder, cache, tree); err == nil && isFolder(from) {
				err = os.Rename(from, filepath.Join(to, cache, tree))
			}
		}
	}
	return moved, err
}

// pendingInCache lists the files whose records say that they are not uploaded yet.
func (q Queue) pendingInCache() ([]string, error) {
	var pending []string
	err := q.eachEntry(".", func(e entry) error {
		// A torn record counts, because rclone rewrites records in place.
		record, err := e.read()
		if errors.Is(err, errTorn) || record.Dirty {
			pending, err = append(pending, e.path), nil
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the write cache in %s: %w", q.Folder, err)
	}
	return pending, nil
}

// eachEntry visits the cached files below a folder of the mount.
func (q Queue) eachEntry(folder string, visit func(entry) error) error {
	if q.Folder == "" {
		return nil
	}
	return walk(filepath.Join(q.Folder, folder), func(path string, found fs.DirEntry) error {
		if !found.Type().IsRegular() {
			return nil
		}
		return visit(q.entry(filepath.Join(folder, path)))
	})
}
