package workload

import (
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// target is the file under test, opened for each use or only once.
type target struct {
	path     string
	keepOpen bool
	// keptFlags are the flags of the kept descriptor, which serves every use.
	keptFlags int
	// kept stays in use after an error: whether it works again is the question.
	kept *os.File
}

// use calls do with the open file, and includes the error of any close.
func (t *target) use(flags int, do func(*os.File) error) error {
	if !t.keepOpen {
		file, err := open(t.path, flags)
		if err != nil {
			return err
		}
		err = do(file)
		if closeErr := file.Close(); err == nil {
			err = closeErr
		}
		return err
	}
	if t.kept == nil {
		file, err := open(t.path, t.keptFlags)
		if err != nil {
			return err
		}
		t.kept = file
	}
	return do(t.kept)
}

// read calls do with the file's bytes as the file system has them, rather than as
// the page cache remembers them.
func (t *target) read(do func(io.Reader) error) error {
	return t.use(unix.O_RDONLY, func(file *os.File) error {
		// Only advice: without it a loss shows later, at the next open.
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		return do(io.NewSectionReader(file, 0, math.MaxInt64))
	})
}

// close ends the kept descriptor, if there is one. Later uses open the file anew.
func (t *target) close() error {
	kept := t.kept
	t.kept, t.keepOpen = nil, false
	if kept == nil {
		return nil
	}
	return kept.Close()
}

// open keeps the file out of Go's poller. Registering it would send the daemon a
// POLL from a thread that the runtime cannot preempt, and a paused mount would
// stop the whole process at the next garbage collection.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o666)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
		return os.NewFile(uintptr(fd), path), nil
	}
}
