// Package filecopy copies files and folders, by reflink where the file system can.
//
// A folder may be changed while it is copied, by someone who is not trusted. Each of its names is
// opened from the top, and the kernel refuses a step that follows a link or enters a mount. The
// copy is finished only when it is proven to be what the whole folder held at one instant.
package filecopy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	blockSize  = 4 << 10
	bufferSize = 1 << 20
)

// Reflink makes an empty file share the blocks of another, or says that the file system cannot.
// No write falls in the middle of it, be it this machine's or that of another client of NFS.
func Reflink(to, from *os.File) (done bool, err error) {
	err = unix.IoctlFileClone(int(to.Fd()), int(from.Fd()))
	for _, unable := range []error{errors.ErrUnsupported, unix.EXDEV, unix.EINVAL, unix.ENOTTY, unix.EAGAIN} {
		if errors.Is(err, unable) {
			return false, to.Truncate(0)
		}
	}
	if err != nil {
		return false, fmt.Errorf("reflink: %w", err)
	}
	return true, nil
}

// EachExtent visits the ranges that are not holes among a file's first bytes.
func EachExtent(file *os.File, size int64, visit func(start, end int64) error) error {
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		switch {
		case errors.Is(err, unix.ENXIO), err == nil && start >= size:
			return nil
		case err != nil:
			return err
		}
		end = min(size, max(end, start+1)) // A hole may have been punched between the two calls.
		if err := visit(start, end); err != nil {
			return err
		}
	}
	return nil
}

// Allocated returns the room that a file takes, shared or not.
func Allocated(file *os.File) (int64, error) {
	now, err := statusOf(file)
	return now.allocated, err
}

// Room returns about how many bytes a copy of the file would take.
func Room(file *os.File) (room int64, err error) {
	now, err := statusOf(file)
	if err != nil {
		return 0, fmt.Errorf("measure %s: %w", file.Name(), err)
	}
	err = EachExtent(file, now.size, func(start, end int64) error {
		room += end - start
		return nil
	})
	// NFS shows holes only from version 4.2 on.
	return min(room, now.allocated), err
}

// File fills an empty file with the bytes of another, and says whether the two share their blocks.
// Holes stay holes. Unless they share, a write to the original meanwhile may be copied in part.
func File(ctx context.Context, to, from *os.File) (shared bool, err error) {
	if shared, err := Reflink(to, from); shared || err != nil {
		return shared, err
	}
	info, err := from.Stat()
	if err != nil {
		return false, err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return false, err
	}
	return false, eachPiece(ctx, from, info.Size(), func(piece []byte, at int64) error { return WriteSparse(to, piece, at) })
}

// eachPiece reads all but the holes. It ends early at the end of a file that has shrunk.
func eachPiece(ctx context.Context, file *os.File, size int64, visit func(piece []byte, at int64) error) error {
	buffer := make([]byte, min(size, bufferSize))
	err := EachExtent(file, size, func(start, end int64) error {
		// A whole step past the end could overflow.
		for at := start; at < end; at += min(end-at, bufferSize) {
			n, err := file.ReadAt(buffer[:min(end-at, bufferSize)], at)
			if err == nil {
				err = ctx.Err()
			}
			if err == nil {
				err = visit(buffer[:n], at)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// WriteSparse writes over a hole, and leaves out the blocks that are all zeroes.
func WriteSparse(file *os.File, data []byte, at int64) error {
	var zeroes [blockSize]byte
	isZero := func(offset int) bool {
		block := data[offset:min(offset+blockSize, len(data))]
		return bytes.Equal(block, zeroes[:len(block)])
	}
	for start := 0; start < len(data); start += blockSize {
		end := start
		for end < len(data) && !isZero(end) {
			end = min(end+blockSize, len(data))
		}
		if _, err := file.WriteAt(data[start:end], at+int64(start)); err != nil {
			return err
		}
		start = end
	}
	return nil
}

var errDiffers = errors.New("the copy differs")

// holdsAll says whether a copy has all the data of its original.
func holdsAll(ctx context.Context, copied, original *os.File, size int64) (bool, error) {
	buffer := make([]byte, min(size, bufferSize))
	err := eachPiece(ctx, original, size, func(piece []byte, at int64) error {
		n, err := copied.ReadAt(buffer[:len(piece)], at)
		if (err == nil || errors.Is(err, io.EOF)) && !bytes.Equal(buffer[:n], piece) {
			return errDiffers
		}
		return err
	})
	if errors.Is(err, errDiffers) {
		return false, nil
	}
	return err == nil, err
}
