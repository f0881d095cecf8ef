package dummyfs

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const noSink = -1

// openFile is what all the handles of one backing file share.
type openFile struct {
	ino uint64
	// pin is an O_PATH descriptor, which reaches the file after its last name is gone.
	pin     int
	handles int

	// mu protects the fields below, and keeps the backing file's bytes and size in
	// step with pending.
	mu sync.RWMutex
	// sink is a writable descriptor, so that a reader's fsync can store too.
	sink    int
	pending extents
	// modified is the file's modification time while pending is not empty.
	modified time.Time
	sealed   bool
}

// admitWriter makes sure that there is a sink, given a writable descriptor.
func (f *openFile) admitWriter(fd int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sink != noSink {
		return nil
	}
	sink, err := dup(fd)
	if err == nil {
		f.sink = sink
	}
	return err
}

func (f *openFile) stat(fd int, out *fuse.Attr) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := fstat(fd, out); err != nil || len(f.pending) == 0 {
		return err
	}
	out.SetTimes(nil, &f.modified, nil)
	if end := uint64(f.pending.end()); end > out.Size {
		out.Blocks += (end - out.Size + 511) / 512
		out.Size = end
	}
	return nil
}

func (f *openFile) read(fd int, dest []byte, offset int64) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	stored, err := unix.Pread(fd, dest, offset)
	if err != nil {
		return 0, err
	}
	return f.pending.overlay(dest, offset, stored), nil
}

func (f *openFile) write(data []byte, offset int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sealed {
		return unix.ENOTCONN
	}
	f.pending.write(offset, data)
	f.modified = time.Now()
	return nil
}

// truncate applies cut, which sets the backing file's size, to the buffer as well.
func (f *openFile) truncate(size int64, cut func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cut(); err != nil {
		return err
	}
	f.pending.drop(size, math.MaxInt64)
	f.modified = time.Now()
	return nil
}

// setModified applies set, which gives the backing file a modification time, and
// keeps the buffered writes from undoing it when they are stored.
func (f *openFile) setModified(when time.Time, set func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := set()
	if err == nil {
		f.modified = when
	}
	return err
}

// flush writes the buffer to the backing file. What fails stays buffered, so that
// every later flush reports the failure or makes it good.
func (f *openFile) flush() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.flushLocked()
}

func (f *openFile) flushLocked() error {
	if len(f.pending) == 0 {
		return nil
	}
	for _, e := range f.pending {
		for done := 0; done < len(e.data); {
			n, err := unix.Pwrite(f.sink, e.data[done:], e.offset+int64(done))
			if err != nil {
				return err
			}
			done += n
		}
	}
	f.pending = nil
	modified, err := unix.TimeToTimespec(f.modified)
	if err != nil {
		return err
	}
	err = unix.UtimesNano(procPath(f.sink), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified})
	if errors.Is(err, unix.EPERM) {
		return nil // Only a file's owner may choose its times.
	}
	return err
}

// seal stores the buffer for the last time.
func (f *openFile) seal() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sealed = true
	if f.sink == noSink {
		return nil
	}
	err := errors.Join(f.flushLocked(), unix.Close(f.sink))
	f.sink = noSink
	if err != nil {
		return fmt.Errorf("writes to the backing file with inode number %d are lost: %w", f.ino, err)
	}
	return nil
}
