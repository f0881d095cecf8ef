package node

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/formats"
)

// The sample is bbolt's own file, so a new release of that library must open it too.
func TestAJournalFileOpensWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	check(t, os.WriteFile(path, formats.Sample(t, "journal-v2.db.gz"), 0o600))
	j, found, err := openJournal(path)
	check(t, err)
	check(t, j.db.Close())
	if found.damage != nil || len(found.records) != 2 || !reflect.DeepEqual(found.records[volume.ID("v").Key()], sample("v")) {
		t.Fatalf("found %+v", found)
	}
	// A record of version 1 is written back as version 2.
	body := func(stored []byte) []byte { return stored[1 : len(stored)-crc32.Size] }
	for key, r := range found.records {
		if again, err := encode(r); err != nil || !bytes.Equal(body(again), body(found.stored[key])) {
			t.Errorf("%q came back as %q: %v", found.stored[key], again, err)
		}
	}
}
