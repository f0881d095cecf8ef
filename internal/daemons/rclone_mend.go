package daemons

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// mendCache makes the cache of an rclone that was killed fit for the next one. rclone changes its cache
// in several steps, and the next rclone drops, or never finishes, a file that it finds between two.
func (m *Mender) mendCache(q Queue) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue, m.interrupted, m.interruptedSuffix = q, map[string]bool{}, q.PartialSuffix
	var failures error
	for _, step := range []func(entry) error{q.finishRename, func(e entry) error { return m.mend(q, e) }} {
		err := q.eachEntry(".", func(e entry) error {
			if err := step(e); err != nil && !errors.Is(err, fs.ErrNotExist) {
				failures = errors.Join(failures, fmt.Errorf("mend %s: %w", e.recordFile, err))
			}
			return nil
		})
		failures = errors.Join(failures, err)
	}
	return failures
}

// finishRename moves a sealed record after its cached file. rclone renames the file first.
func (q Queue) finishRename(e entry) error {
	id, sealed := e.sealedFor()
	if !sealed || exists(e.dataFile) {
		return nil
	}
	return walk(q.tree(rcloneDataTree), func(path string, found fs.DirEntry) error {
		moved := q.entry(path)
		if other, err := identify(moved.dataFile); found.IsDir() || err != nil || other != id {
			return nil //nolint:nilerr // What cannot be identified is not the file.
		}
		return errors.Join(os.MkdirAll(filepath.Dir(moved.recordFile), 0o700), os.Rename(e.recordFile, moved.recordFile))
	})
}

func (m *Mender) mend(q Queue, e entry) error {
	record, err := e.read()
	torn := errors.Is(err, errTorn)
	switch {
	case err != nil && !torn:
		return err
	case !torn && !q.shared() && e.holdsAnotherFile() && (!record.Dirty || !e.isSealed()):
		// rclone would take that file for a copy of the stored one, or upload it with the other's time.
		return q.setAside(e)
	case !torn && !record.Dirty && record.Fingerprint == "" && (record.Size == 0 || !q.shared()):
		// The last rclone had lost track of the stored file. The next would take this for a copy of it.
		return os.Remove(e.recordFile)
	case !torn && !record.Dirty && !q.shared() && e.differsInSize(record):
		// rclone resizes a file before it notes the change, and would take the repeated call for none.
		return os.Remove(e.recordFile)
	case !torn && !record.Dirty:
		return e.unseal()
	}
	m.interrupted[e.path] = true
	data, err := os.Open(e.dataFile)
	if err != nil {
		return err
	}
	defer data.Close()
	// The lease is refused if the file is open, as it is when another rclone shares the cache.
	if _, err := unix.FcntlInt(data.Fd(), unix.F_SETLEASE, unix.F_WRLCK); errors.Is(err, unix.EAGAIN) {
		return nil
	}
	info, err := data.Stat()
	switch {
	case err != nil:
		return err
	case torn && e.isSealed():
		return e.rewrite(fmt.Appendf(nil, `{"ModTime":%[1]q,"ATime":%[1]q,"Size":%[2]d,"Rs":[{"Pos":0,"Size":%[2]d}],"Dirty":true}`,
			info.ModTime().Format(time.RFC3339Nano), info.Size()))
	case torn:
		return q.setAside(e)
	}
	if mended, changed := withGrowth(record.text, info.Size()); changed {
		err = e.rewrite(mended)
	}
	m.secure(e) // The next rclone empties the record as it starts, and the last upload may have spoiled the stored file.
	return err
}

// setAside saves a cached file that nothing proves to be complete, and leaves rclone to drop it.
// The store or the journal has its bytes, unless the journal overflowed.
func (q Queue) setAside(e entry) error {
	aside := filepath.Join(q.tree(tornTree), e.path)
	if err := os.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return err
	}
	// An earlier one stays: the relay has not been told of it yet, or needs it.
	if err := os.Link(e.dataFile, aside); (err != nil && !errors.Is(err, fs.ErrExist)) || q.shared() {
		return err
	}
	return os.Remove(e.recordFile)
}

func (e entry) differsInSize(r record) bool {
	data, err := os.Lstat(e.dataFile)
	return err == nil && data.Size() != r.Size
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// withGrowth returns a record that counts the bytes up to size as present, with its
// other fields as they were. A record that it does not understand is left alone.
//
// rclone does not note each write. After a kill it takes whatever was appended for a part still
// to be downloaded, asks the remote for bytes that are not there, and never recovers. But bytes
// past the noted size can only have been written locally.
func withGrowth(text []byte, size int64) (mended []byte, changed bool) {
	var fields map[string]json.RawMessage
	var noted int64
	var present []byteRange
	if json.Unmarshal(text, &fields) != nil || json.Unmarshal(fields["Size"], &noted) != nil ||
		json.Unmarshal(fields["Rs"], &present) != nil || noted < 0 || size <= noted {
		return nil, false
	}
	start := noted
	present = slices.DeleteFunc(present, func(r byteRange) bool {
		if r.Pos+r.Size >= noted {
			start = min(start, r.Pos)
		}
		return r.Pos+r.Size >= noted
	})
	var rangesErr, sizeErr error
	fields["Rs"], rangesErr = json.Marshal(append(present, byteRange{Pos: start, Size: size - start}))
	fields["Size"], sizeErr = json.Marshal(size)
	mended, err := json.Marshal(fields)
	return mended, errors.Join(rangesErr, sizeErr, err) == nil
}
