package daemons

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Mend makes the queue of a daemon that was killed fit for the next one.
//
// rclone notes which bytes of a cached file it has only when the file is closed or
// synced. After a kill it takes whatever was appended since for a part still to be
// downloaded, asks the remote for bytes that are not there, and never recovers. Bytes
// past the noted size can only have been written locally, so Mend notes them as present.
func (q Queue) Mend() error {
	pending, err := q.Pending()
	for _, path := range pending {
		record := filepath.Join(q.Folder, path)
		if mendErr := mendRecord(record, q.cachedFile(path)); mendErr != nil && !errors.Is(mendErr, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("mend %s: %w", record, mendErr))
		}
	}
	return err
}

// cachedFile returns the data that a record describes, which lies in a parallel tree.
func (q Queue) cachedFile(path string) string {
	cache, own, _ := strings.Cut(q.Folder+"/", "/"+rcloneRecordTree+"/")
	return filepath.Join(cache, rcloneDataTree, own, path)
}

type byteRange struct {
	Pos  int64 `json:"Pos"`
	Size int64 `json:"Size"`
}

func mendRecord(record, cached string) error {
	data, err := os.Open(cached)
	if err != nil {
		return err
	}
	defer data.Close()
	// The lease is refused if the file is open, as it is when another rclone shares the cache.
	if _, err := unix.FcntlInt(data.Fd(), unix.F_SETLEASE, unix.F_WRLCK); errors.Is(err, unix.EAGAIN) {
		return nil
	}
	info, statErr := data.Stat()
	text, readErr := os.ReadFile(record)
	if err := errors.Join(statErr, readErr); err != nil {
		return err
	}
	mended, changed := withGrowth(text, info.Size())
	if !changed {
		return nil
	}
	// rclone ignores, and removes, a record that has no cached file.
	draft := filepath.Join(filepath.Dir(record), ".belay-draft")
	if err := os.WriteFile(draft, mended, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, record)
}

// withGrowth returns a record that counts the bytes up to size as present, with its
// other fields as they were. A record that it does not understand is left alone.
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
