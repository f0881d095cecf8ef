package workload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const appendFlags = unix.O_APPEND | unix.O_CREAT

// WriterOptions say what a write must get through to count as acknowledged.
type WriterOptions struct {
	// KeepOpen uses one descriptor throughout. Without it each record has its own
	// open and close, and the close must succeed too.
	KeepOpen bool
	// Fsync follows each write with an fsync, which must succeed too.
	Fsync bool
}

// Writer appends records to a file and remembers which were acknowledged. It is
// not safe for concurrent use.
type Writer struct {
	file         target
	fsync        bool
	last         Seq
	acknowledged Set
}

// NewWriter continues the records in the file at path, which need not exist. It
// returns ErrForeign if the file holds anything else.
func NewWriter(path string, options WriterOptions) (*Writer, error) {
	var found contents
	existing := target{path: path}
	err := existing.read(func(file io.Reader) (err error) {
		found, err = scan(file)
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := found.checkOurs(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Writer{
		file:         target{path: path, keepOpen: options.KeepOpen, keptFlags: unix.O_RDWR | appendFlags},
		fsync:        options.Fsync,
		last:         found.present.Max(),
		acknowledged: found.acknowledged(),
	}, nil
}

// Append writes the next record. A failed write uses up its number, because it may
// have taken effect.
func (w *Writer) Append() (Seq, error) {
	w.last++
	line := Record{Seq: w.last, Ack: w.acknowledged.Max()}.Append(nil)
	err := w.file.use(unix.O_WRONLY|appendFlags, func(file *os.File) error {
		if _, err := file.Write(line); err != nil || !w.fsync {
			return err
		}
		return file.Sync()
	})
	if err == nil {
		w.acknowledged.Add(w.last)
	}
	return w.last, err
}

// Sync asks for the records so far to be made durable.
func (w *Writer) Sync() error {
	return w.file.use(unix.O_WRONLY|appendFlags, (*os.File).Sync)
}

// Acknowledged returns the records whose writes succeeded, in this run or, by the
// file's own account, before it.
func (w *Writer) Acknowledged() Set { return slices.Clone(w.acknowledged) }

// Verify reads the whole file back and judges it.
func (w *Writer) Verify() (Report, error) {
	var verdict Report
	err := w.file.read(func(file io.Reader) (err error) {
		verdict, err = Verify(file, w.acknowledged)
		return err
	})
	return verdict, err
}

// Close ends the kept descriptor. Verify still works afterwards, on a new one.
func (w *Writer) Close() error { return w.file.close() }
