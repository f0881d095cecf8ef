package daemons

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/belay-storage/belay/internal/relay"
)

func TestMendNotesAppendedBytesAsPresent(t *testing.T) {
	const grown = `{"Dirty":true,"Other":"kept","Rs":[{"Pos":2,"Size":1},{"Pos":6,"Size":5}],"Size":8}`
	for name, c := range map[string]struct {
		record, want string
		open         bool
	}{
		"grown":            {record: grown, want: `{"Dirty":true,"Other":"kept","Rs":[{"Pos":2,"Size":1},{"Pos":6,"Size":14}],"Size":20}`},
		"nothing cached":   {record: `{"Dirty":true,"Rs":null,"Size":8}`, want: `{"Dirty":true,"Rs":[{"Pos":8,"Size":12}],"Size":20}`},
		"another rclone's": {record: grown, open: true},
		"uploaded":         {record: `{"Dirty":false,"Rs":null,"Size":20,"Fingerprint":"20"}`},
		"not grown":        {record: `{"Dirty":true,"Rs":null,"Size":20}`},
	} {
		t.Run(name, func(t *testing.T) {
			cache := newTestCache(t)
			e := cache.put("file", c.record)
			if c.open {
				file, err := os.Open(e.dataFile)
				if err != nil {
					t.Fatal(err)
				}
				defer file.Close()
			}
			if c.want == "" {
				c.want = c.record
			}
			cache.restart()
			if got, err := os.ReadFile(e.recordFile); err != nil || string(got) != c.want {
				t.Errorf("the record is %s, want %s: %v", got, c.want, err)
			}
		})
	}
}

func TestMendWritesATornRecordAgainOnlyIfItIsSealed(t *testing.T) {
	for name, c := range map[string]struct {
		seen     string
		replaced bool
		mended   bool
	}{
		"complete":           {seen: awaitsUpload, mended: true},
		"complete and grown": {seen: `{"Dirty":true,"Rs":null,"Size":0}`, mended: true},
		"partly downloaded":  {seen: partlyDownloaded},
		"uploaded":           {seen: uploaded},
		"cached again since": {seen: awaitsUpload, replaced: true},
	} {
		t.Run(name, func(t *testing.T) {
			cache := newTestCache(t)
			e := cache.put("folder/file", c.seen)
			cache.ask("folder/file")
			cache.restart()
			cache.must(errors.Join(os.Truncate(e.recordFile, 0), os.Truncate(e.dataFile, 30)))
			if c.replaced {
				cache.must(errors.Join(os.WriteFile(e.dataFile+".new", make([]byte, 30), 0o600), os.Rename(e.dataFile+".new", e.dataFile)))
			}
			inherited := cache.restart()
			if record, err := e.read(); c.mended {
				if err != nil || !record.Dirty || record.Size != 30 || !record.complete() || !e.isSealed() || inherited.Dropped != nil {
					t.Errorf("the record is %+v, and %v are dropped: %v", record, inherited.Dropped, err)
				}
				return
			}
			cache.must(os.Remove(e.dataFile)) // as rclone does
			if exists(e.recordFile) || len(inherited.Dropped) != 1 || inherited.Dropped[0].Path != "folder/file" {
				t.Fatalf("the record exists: %v, and %v are dropped", exists(e.recordFile), inherited.Dropped)
			}
			if saved, err := os.ReadFile(inherited.Dropped[0].Copy); len(saved) != 30 {
				t.Errorf("the copy has %d bytes: %v", len(saved), err)
			}
			cache.mender.Answer(relay.CacheQuestion{Discard: []string{"../../vfs", "folder/file"}})
			if exists(filepath.Join(cache.top, tornTree)) || !exists(filepath.Join(cache.top, rcloneDataTree)) {
				t.Error("discarding the copy has not removed just its own tree")
			}
		})
	}
}

func TestMendSealsARecordBeforeTheNextRcloneCanTearIt(t *testing.T) {
	cache := newTestCache(t)
	e := cache.put("file", awaitsUpload)
	cache.must(errors.Join(new(Mender).Mend(cache.queue), os.Truncate(e.recordFile, 0)))
	if inherited := cache.restart(); len(inherited.Uploads) != 1 || inherited.Dropped != nil {
		t.Errorf("the uploads are %v, and %v are dropped", inherited.Uploads, inherited.Dropped)
	}
}

func TestMendMovesASealedRecordAfterItsRenamedFile(t *testing.T) {
	cache := newTestCache(t)
	from, to, removed, bystander := cache.put("from", awaitsUpload), cache.put("sub/to", uploaded), cache.put("removed", awaitsUpload), cache.put("other", uploaded)
	cache.ask("from", "removed")
	cache.must(errors.Join(os.Rename(from.dataFile, to.dataFile), os.Remove(removed.dataFile)))
	inherited := cache.restart()
	if want := []relay.Upload{{Path: "sub/to", Size: 20}}; !slices.Equal(inherited.Uploads, want) || exists(from.recordFile) {
		t.Errorf("the uploads are %v, want %v", inherited.Uploads, want)
	}
	if text, err := os.ReadFile(bystander.recordFile); string(text) != uploaded {
		t.Errorf("another file's record is %s: %v", text, err)
	}
}

func TestMendDoesNotLetARenamedFilePassForTheOneItReplaced(t *testing.T) {
	for _, record := range []string{uploaded, awaitsUpload} {
		cache := newTestCache(t)
		to := cache.put("to", record)
		from := cache.put("from", awaitsUpload)
		// Creation times are coarse.
		cache.eventually("a younger file", func() bool {
			cache.must(errors.Join(os.WriteFile(from.dataFile, nil, 0o600), os.Rename(from.dataFile, to.dataFile)))
			return to.holdsAnotherFile()
		})
		if cache.restart(); exists(to.recordFile) {
			t.Errorf("the record of the replaced file is left: %s", record)
		}
	}
}

func TestMendDropsAnEmptyCopyOfNoStoredFile(t *testing.T) {
	cache := newTestCache(t)
	mistaken, empty, created := cache.put("mistaken", `{"Size":0}`), cache.put("empty", `{"Size":0,"Fingerprint":"0"}`), cache.put("created", `{"Size":0,"Dirty":true}`)
	cache.must(errors.Join(os.Truncate(mistaken.dataFile, 0), os.Truncate(empty.dataFile, 0)))
	if cache.restart(); exists(mistaken.recordFile) || !exists(empty.recordFile) || !exists(created.recordFile) {
		t.Errorf("the records exist: %v, %v, %v", exists(mistaken.recordFile), exists(empty.recordFile), exists(created.recordFile))
	}
}

func TestMendDropsACopyThatWasResizedBeforeItsRecordSaidSo(t *testing.T) {
	cache := newTestCache(t)
	cut, whole := cache.put("cut", uploaded), cache.put("whole", uploaded)
	cache.must(os.Truncate(cut.dataFile, 5))
	if cache.restart(); exists(cut.recordFile) || !exists(whole.recordFile) {
		t.Errorf("the records exist: %v, %v", exists(cut.recordFile), exists(whole.recordFile))
	}
}

func FuzzWithGrowth(f *testing.F) {
	f.Add([]byte(`{"Rs":[{"Pos":0,"Size":9}],"Size":8}`), int64(20))
	f.Fuzz(func(t *testing.T, text []byte, size int64) {
		mended, changed := withGrowth(bytes.Clone(text), size)
		if _, again := withGrowth(mended, size); changed && (!json.Valid(mended) || again) {
			t.Fatalf("%q became %q", text, mended)
		}
	})
}
