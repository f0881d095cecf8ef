package daemons

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay"
)

// Inheritance lists what a daemon that has just mounted has from the one before it. It began at
// started, on the system's monotonic clock. From now on, Answer is about this queue.
func (m *Mender) Inheritance(q Queue, started time.Duration) (relay.Inheritance, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queue = q; q.Folder == "" {
		return relay.Inheritance{}, nil
	}
	delay := max(q.Delay, 0)
	inherited := relay.Inheritance{NotBefore: started + min(delay, math.MaxInt64-started), Unrooted: q.shared()}
	begun := slices.Collect(maps.Keys(m.interrupted))
	err := q.eachEntry(".", func(e entry) error {
		state, upload := m.secure(e)
		if upload != nil {
			begun = append(begun, e.path)
		} else if state == relay.CacheUploaded && m.interrupted[e.path] {
			upload = e.doneUpload()
		}
		// With no delay, rclone uploads them before it mounts.
		if upload != nil && delay > 0 && (!q.shared() || e.wasReloaded(started)) {
			inherited.Uploads = append(inherited.Uploads, *upload)
		}
		return nil
	})
	if suffixes := distinct([]string{q.PartialSuffix, m.interruptedSuffix}); len(suffixes) > 0 {
		for i, path := range begun {
			begun[i] = filepath.Dir(path)
		}
		inherited.Partials = relay.Partials{Folders: distinct(begun), Suffixes: suffixes}
	}
	return inherited, errors.Join(err, walk(q.tree(tornTree), func(path string, found fs.DirEntry) error {
		if found.Type().IsRegular() {
			inherited.Dropped = append(inherited.Dropped, relay.DroppedFile{Path: path, Copy: filepath.Join(q.tree(tornTree), path)})
		}
		return nil
	}))
}

// doneUpload describes an upload that a new rclone has ended already. It may be wrong about that file too.
func (e entry) doneUpload() *relay.Upload {
	data, err := os.Lstat(e.dataFile)
	if err != nil {
		return nil
	}
	return &relay.Upload{Path: e.path, Size: uint64(data.Size()), Done: true}
}

// distinct sorts texts, and leaves out repeats and the empty one.
func distinct(texts []string) []string {
	slices.Sort(texts)
	return slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return text == "" })
}

// wasReloaded reports whether the record was written after a moment on the monotonic clock. A new
// rclone writes those of all its own uploads again, and no others.
func (e entry) wasReloaded(since time.Duration) bool {
	const coarseness = 20 * time.Millisecond // of a file's times
	info, err := os.Lstat(e.recordFile)
	return err == nil && time.Since(info.ModTime()) < monotonicNow()-since+coarseness
}

func monotonicNow() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // The clock always exists.
	return time.Duration(now.Nano())
}
