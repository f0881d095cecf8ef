package daemons

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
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
		"uploaded":         {record: `{"Dirty":false,"Rs":null,"Size":8}`},
		"not grown":        {record: `{"Dirty":true,"Rs":null,"Size":20}`},
		"torn":             {record: `{"Dirty":tr`},
	} {
		t.Run(name, func(t *testing.T) {
			cache := t.TempDir()
			record, cached := filepath.Join(cache, "vfsMeta/remote/file"), filepath.Join(cache, "vfs/remote/file")
			for path, text := range map[string][]byte{record: []byte(c.record), cached: make([]byte, 20)} {
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, text, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if c.open {
				file, err := os.Open(cached)
				if err != nil {
					t.Fatal(err)
				}
				defer file.Close()
			}
			if c.want == "" {
				c.want = c.record
			}
			if err := (Queue{Folder: filepath.Dir(record)}).Mend(); err != nil {
				t.Fatal(err)
			}
			if got, err := os.ReadFile(record); err != nil || string(got) != c.want {
				t.Errorf("the record is %s, want %s: %v", got, c.want, err)
			}
		})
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
