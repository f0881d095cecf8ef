package daemons

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyACacheOfCopiesIsDropped(t *testing.T) {
	const clean, unsent = `{"Dirty": false}`, `{"Dirty": true}`
	for name, c := range map[string]struct{ dropped, kept map[string]string }{
		"uploaded":        {dropped: map[string]string{"vfs/r/a": "a", "vfsMeta/r/a": clean}, kept: map[string]string{"notes": "text"}},
		"in its own home": {dropped: map[string]string{"rclone/vfs/r/a": "a", "rclone/vfsMeta/r/a": clean}},
		"one not uploaded": {kept: map[string]string{
			"vfs/r/a": "a", "vfsMeta/r/a": clean, "vfs/other/b": "b", "vfsMeta/other/b": unsent,
		}},
		"a record cut short": {kept: map[string]string{"vfs/r/a": "a", "vfsMeta/r/a": ""}},
		"no records":         {kept: map[string]string{"vfs/r/a": "a"}},
		"a user's folders":   {kept: map[string]string{"data/vfs/a": "a", "data/vfsMeta/a": clean}},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			for _, files := range []map[string]string{c.dropped, c.kept} {
				for path, text := range files {
					path = filepath.Join(folder, path)
					if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
						t.Fatal(err)
					}
				}
			}
			left, err := DropUploaded(folder)
			if want := slices.Sorted(maps.Keys(c.kept)); err != nil || !slices.Equal(slices.Sorted(slices.Values(left)), want) {
				t.Fatalf("left %q, want %q: %v", left, want, err)
			}
		})
	}
}
