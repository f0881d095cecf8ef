package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Open is os.OpenFile without the runtime's poller, which would send the daemon a
// POLL request from a thread that the garbage collector waits for.
func Open(path string, flags int, mode uint32) (*os.File, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// ReadFile is os.ReadFile by way of Open.
func ReadFile(path string) ([]byte, error) {
	file, err := Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	return data, errors.Join(err, file.Close())
}

// WriteFile is os.WriteFile by way of Open.
func WriteFile(path string, data []byte) error {
	return writeWith(path, unix.O_TRUNC, data)
}

func appendLine(path, line string) error {
	return writeWith(path, unix.O_APPEND, []byte(line+"\n"))
}

func writeWith(path string, flags int, data []byte) error {
	file, err := Open(path, unix.O_WRONLY|unix.O_CREAT|flags, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// Noise returns bytes that depend only on the seed and do not repeat.
func Noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	source := rand.NewPCG(seed, seed)
	var word uint64
	for i := range data {
		if i%8 == 0 {
			word = source.Uint64()
		}
		data[i] = byte(word)
		word >>= 8
	}
	return data
}

// Tree maps relative paths to contents. A folder's path ends in a slash, and a
// symbolic link's content is its target.
type Tree map[string][]byte

// ReadTree reads everything under a folder.
func ReadTree(root string) (Tree, error) {
	tree := Tree{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := strings.TrimPrefix(path, root+"/")
		switch {
		case entry.IsDir():
			tree[name+"/"] = nil
		case entry.Type() == fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			tree[name] = []byte(target)
		case entry.Type().IsRegular():
			tree[name], err = ReadFile(path)
		default:
			tree[name] = nil
		}
		return err
	})
	return tree, err
}

// Write makes the tree's folders and files under root.
func (t Tree) Write(root string) error {
	for name, data := range t {
		folder, file := filepath.Split(name)
		if err := os.MkdirAll(filepath.Join(root, folder), 0o755); err != nil {
			return err
		}
		if file == "" {
			continue
		}
		if err := WriteFile(filepath.Join(root, name), data); err != nil {
			return err
		}
	}
	return nil
}

// Match returns an error that lists the first ways in which t differs from want.
func (t Tree) Match(want Tree) error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got, ok := t[name]; !ok {
			problems = append(problems, fmt.Errorf("%q is missing", name))
		} else if err := SameBytes(got, want[name]); err != nil {
			problems = append(problems, fmt.Errorf("%q: %w", name, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if _, ok := want[name]; !ok {
			problems = append(problems, fmt.Errorf("%q is stray (%d bytes)", name, len(t[name])))
		}
	}
	return errors.Join(problems[:min(len(problems), 12)]...)
}

// SameBytes returns an error that says where got departs from want.
func SameBytes(got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	return fmt.Errorf("got %d bytes, want %d; at offset %d got %.16q, want %.16q", len(got), len(want), at, got[at:], want[at:])
}
