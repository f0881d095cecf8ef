// Package formats helps each package to show that it still opens what a release has stored.
// README.md lists the samples.
package formats

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Sample returns a file of the test's testdata, unpacked if its name ends in .gz.
func Sample(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err == nil && strings.HasSuffix(name, ".gz") {
		var packed io.Reader
		if packed, err = gzip.NewReader(bytes.NewReader(content)); err == nil {
			content, err = io.ReadAll(packed)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// Pages fills a sparse file from a sample: the file's size, and then each page that is not zero,
// after its offset.
func Pages(t *testing.T, name string, file *os.File) {
	t.Helper()
	const number, page = 8, 4096
	pages := Sample(t, name)
	err := file.Truncate(int64(binary.LittleEndian.Uint64(pages)))
	for entry := range slices.Chunk(pages[number:], number+page) {
		_, writeErr := file.WriteAt(entry[number:], int64(binary.LittleEndian.Uint64(entry)))
		err = errors.Join(err, writeErr)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Whole reads a JSON sample, and fails the test unless the result, written again, has all that the
// sample has. It may have more, since a later release may add fields.
func Whole[T any](t *testing.T, name string, read func([]byte) (T, error)) T {
	t.Helper()
	sample := Sample(t, name)
	value, err := read(sample)
	if err != nil {
		t.Fatalf("%s is refused: %v", name, err)
	}
	again, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range lost("", sample, again) {
		t.Errorf("%s: %s", name, field)
	}
	return value
}

// Plain reads a format that has no parser of its own.
func Plain[T any](text []byte) (value T, err error) {
	err = json.Unmarshal(text, &value)
	return value, err
}

func lost(path string, want, got []byte) (fields []string) {
	if object, err := Plain[map[string]json.RawMessage](want); err == nil && object != nil {
		other, _ := Plain[map[string]json.RawMessage](got)
		for key, value := range object {
			fields = append(fields, lost(path+"."+key, value, other[key])...)
		}
		return fields
	}
	items, _ := Plain[[]json.RawMessage](want)
	if other, _ := Plain[[]json.RawMessage](got); len(items) > 0 && len(items) == len(other) {
		for i := range items {
			fields = append(fields, lost(fmt.Sprintf("%s[%d]", path, i), items[i], other[i])...)
		}
		return fields
	}
	if !bytes.Equal(want, got) {
		return []string{fmt.Sprintf("%s was %s, and is now %q", path, want, got)}
	}
	return nil
}
