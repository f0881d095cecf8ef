package daemons

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// rclone has a record for each cached file, which says what parts of it are present and whether it
// awaits an upload. It empties the record and writes it again at each open and close, and drops the
// file of one that it finds empty, though that may be the only copy.
//
// A cached file that is complete stays so for as long as it exists. So Belay seals the record of a
// complete file that awaits its upload: it gives it an extended attribute that names the file. The
// seal outlasts the emptying and follows a rename, and a sealed record can be written again.
const sealAttribute = "user.belay.complete"

var errTorn = errors.New("the record is torn")

// entry is one file in the cache.
type entry struct {
	// path is relative to the queue's folder.
	path                 string
	recordFile, dataFile string
}

func (q Queue) entry(path string) entry {
	return entry{path: path, recordFile: filepath.Join(q.Folder, path), dataFile: filepath.Join(q.tree(rcloneDataTree), path)}
}

type record struct {
	Dirty   bool        `json:"Dirty"`
	Size    int64       `json:"Size"`
	Present []byteRange `json:"Rs"`
	// Fingerprint describes the stored file, and is empty if there was none.
	Fingerprint string `json:"Fingerprint"`

	text []byte
}

type byteRange struct {
	Pos  int64 `json:"Pos"`
	Size int64 `json:"Size"`
}

// complete reports whether no part of the file is left to download.
func (r record) complete() bool {
	return r.Size == 0 || r.Size > 0 && slices.ContainsFunc(r.Present, func(part byteRange) bool { return part.Pos == 0 && part.Size >= r.Size })
}

// read reads no more than a record can be: the node plugin reads what a daemon wrote.
func (e entry) read() (record, error) {
	const largest = 16 << 20
	file, err := os.OpenFile(e.recordFile, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return record{}, err
	}
	defer file.Close()
	var r record
	if r.text, err = io.ReadAll(io.LimitReader(file, largest)); err != nil {
		return record{}, err
	}
	if json.Unmarshal(r.text, &r) != nil {
		return record{}, errTorn
	}
	return r, nil
}

// rewrite replaces the record in one step. The new one is sealed if the old one was.
func (e entry) rewrite(text []byte) error {
	// rclone ignores, and removes, a record that has no cached file.
	draft := entry{recordFile: filepath.Join(filepath.Dir(e.recordFile), ".belay-draft"), dataFile: e.dataFile}
	err := os.WriteFile(draft.recordFile, text, 0o600)
	if err == nil && e.isSealed() {
		err = draft.seal()
	}
	if err != nil {
		return err
	}
	return os.Rename(draft.recordFile, e.recordFile)
}

// fileID tells a file from any other. Inode numbers alone are reused at once.
type fileID struct {
	ino  uint64
	born int64 // in nanoseconds
}

const fileIDFormat = "%d %d"

func identify(path string) (fileID, error) {
	var info unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &info); err != nil {
		return fileID{}, err
	}
	if info.Mask&unix.STATX_BTIME == 0 {
		return fileID{}, errors.New("the file system has no creation times")
	}
	return fileID{ino: info.Ino, born: info.Btime.Sec*1e9 + int64(info.Btime.Nsec)}, nil
}

// holdsAnotherFile reports whether a younger cached file was renamed over the record's own, and
// its record did not follow. rclone makes each cached file before its record.
func (e entry) holdsAnotherFile() bool {
	data, dataErr := identify(e.dataFile)
	record, recordErr := identify(e.recordFile)
	if dataErr != nil || recordErr != nil {
		return false
	}
	return data.born > record.born
}

func (e entry) seal() error {
	id, err := identify(e.dataFile)
	if err != nil {
		return err
	}
	return unix.Lsetxattr(e.recordFile, sealAttribute, fmt.Appendf(nil, fileIDFormat, id.ino, id.born), 0)
}

func (e entry) unseal() error {
	if _, sealed := e.sealedFor(); !sealed {
		return nil
	}
	return unix.Lremovexattr(e.recordFile, sealAttribute)
}

// sealedFor returns the cached file that the record's seal names, if it has one.
func (e entry) sealedFor() (id fileID, sealed bool) {
	var value [64]byte
	size, err := unix.Lgetxattr(e.recordFile, sealAttribute, value[:])
	if err == nil {
		_, err = fmt.Sscanf(string(value[:size]), fileIDFormat, &id.ino, &id.born)
	}
	return id, err == nil
}

// isSealed reports whether the record has a seal for the cached file that has its name.
func (e entry) isSealed() bool {
	named, sealed := e.sealedFor()
	id, err := identify(e.dataFile)
	return sealed && err == nil && id == named
}
