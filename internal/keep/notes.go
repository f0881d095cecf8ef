package keep

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// A note is a small JSON file in a mount's folder, for whoever comes after a crash.

// DraftSuffix marks a note that is being written.
const DraftSuffix = ".new"

// StoreNote replaces a file in one step. It does not sync: the files serve to clear up after
// processes, and a sync would compete with the daemon's own.
func StoreNote[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = os.WriteFile(path+DraftSuffix, text, 0o600)
	}
	if err == nil {
		err = os.Rename(path+DraftSuffix, path)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// LoadNote reads a file of StoreNote, unless it has another version.
func LoadNote[T any](path string, version int) (T, error) {
	var value T
	text, err := os.ReadFile(path)
	if err == nil {
		err = DecodeVersioned(text, version, &value)
	}
	if err != nil {
		return value, fmt.Errorf("read %s: %w", path, err)
	}
	return value, nil
}

var errVersion = errors.New("its format is unknown")

// DecodeVersioned looks at the version first, since any other field may differ with it.
func DecodeVersioned[T any](text []byte, known int, into *T) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return err
	}
	if head.Version != known {
		return fmt.Errorf("%w: it has version %d, and this program knows version %d", errVersion, head.Version, known)
	}
	return json.Unmarshal(text, into)
}

// RemoveNotes deletes those that exist, and their drafts.
func RemoveNotes(paths ...string) (failures error) {
	for _, path := range paths {
		for _, name := range []string{path, path + DraftSuffix} {
			if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}
