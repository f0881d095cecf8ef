//go:build linux

package scribe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/drill/oracle"
)

// method is one way to make a record durable.
type method struct {
	name  oracle.Method
	put   func(record []byte) error
	tried bool
}

func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// open keeps the file out of Go's poller, which would ask a paused FUSE daemon a question of its own.
func open(path string, flags int) (*os.File, error) {
	var fd int
	err := retry(func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0o666)
		return err
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// syncFolder makes the names in a folder durable, where the file system has a call for that.
func syncFolder(dir string) error {
	folder, err := open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := folder.Sync(); !isUnsupported(err) {
		return err
	}
	return nil
}

func makeFolder(dir string) error {
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(dir))
}

// kept returns a function that makes a file at its first success, and from then on returns that descriptor.
func kept(path string, flags int) func() (*os.File, error) {
	var file *os.File
	return func() (*os.File, error) {
		if file != nil {
			return file, nil
		}
		if err := makeFolder(filepath.Dir(path)); err != nil {
			return nil, err
		}
		made, err := open(path, flags|unix.O_CREAT)
		if err != nil {
			return nil, err
		}
		if err := syncFolder(filepath.Dir(path)); err != nil {
			return nil, errors.Join(err, made.Close())
		}
		file = made
		return file, nil
	}
}

func writer(path string) *method {
	get, end := kept(path, unix.O_WRONLY), int64(0)
	return &method{name: oracle.Write, put: func(record []byte) error {
		file, err := get()
		if err != nil {
			return err
		}
		end += recordSize
		if _, err := file.WriteAt(record, end-recordSize); err != nil {
			return err
		}
		return file.Sync()
	}}
}

func appender(path string) *method {
	get := kept(path, unix.O_WRONLY|unix.O_APPEND)
	return &method{name: oracle.Append, put: func(record []byte) error {
		file, err := get()
		if err != nil {
			return err
		}
		if _, err := file.Write(record); err != nil {
			return err
		}
		return file.Sync()
	}}
}

const (
	// draftSuffix ends the name of a file whose records count only once it is renamed.
	draftSuffix = ".draft"
	// A file that is replaced whole has at most this many bytes.
	renamedSize = 64 * recordSize
)

// renamer replaces a file with a longer one, as editors and configuration stores do.
func renamer(base string) *method {
	var content []byte
	part := 0
	return &method{name: oracle.Rename, put: func(record []byte) error {
		if len(content) == renamedSize {
			content, part = nil, part+1
		}
		content = append(content, record...)
		draft, err := open(base+draftSuffix, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
		if err != nil {
			return err
		}
		if _, err = draft.Write(content); err == nil {
			err = draft.Sync()
		}
		if err := errors.Join(err, draft.Close()); err != nil {
			return err
		}
		if err := os.Rename(draft.Name(), fmt.Sprintf("%s.rename-%d", base, part)); err != nil {
			return err
		}
		return syncFolder(filepath.Dir(base))
	}}
}

func mapper(path string) *method {
	get, size := kept(path, unix.O_RDWR), os.Getpagesize()
	var page []byte
	var used int
	var end int64
	return &method{name: oracle.Mmap, put: func(record []byte) error {
		file, err := get()
		if err != nil {
			return err
		}
		if page == nil || used == size {
			if err := file.Truncate(end + int64(size)); err != nil {
				return err
			}
			next, err := unix.Mmap(int(file.Fd()), end, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			if err != nil {
				return &fs.PathError{Op: "mmap", Path: path, Err: err}
			}
			if page != nil {
				_ = unix.Munmap(page) // It fails only for what is no mapping.
			}
			page, used, end = next, 0, end+int64(size)
		}
		used += recordSize
		if err := errors.Join(store(page[used-recordSize:], record), retry(func() error { return unix.Msync(page, unix.MS_SYNC) })); err != nil {
			return &fs.PathError{Op: "write through a mapping of", Path: path, Err: err}
		}
		return nil
	}}
}

func store(mapped, record []byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("bus error")
		}
	}()
	copy(mapped, record)
	return nil
}

// fresh reads up to limit bytes of a file as the file system has them, and not as the page cache does.
func fresh(file *os.File, limit int64) ([]byte, error) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // Only advice.
	return io.ReadAll(io.NewSectionReader(file, 0, limit))
}

// reader rereads the start of the first file in a folder, or is nil if there is none.
func reader(dir string) *method {
	const start = 4096
	entries, _ := os.ReadDir(dir) // Then the writers will report what is wrong.
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		file, err := open(filepath.Join(dir, entry.Name()), unix.O_RDONLY)
		if err != nil {
			continue
		}
		var first []byte
		return &method{name: oracle.Read, put: func([]byte) error {
			content, err := fresh(file, start)
			switch {
			case err != nil:
			case first == nil:
				first = content
			case !bytes.Equal(content, first):
				err = fmt.Errorf("%s has changed", file.Name())
			}
			return err
		}}
	}
	return nil
}
