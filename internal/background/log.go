package background

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// logLimit is the size past which a log is begun again.
	logLimit     = 4 << 20
	trimInterval = 2 * time.Second
	// olderSuffix names the file that has the lines from before that.
	olderSuffix = ".1"
)

// Log is the file that a mount in the background logs to. Every process of the mount appends
// to it through one descriptor, so it is emptied in place and never renamed.
type Log struct {
	file *os.File
	// start is where the lines of earlier mounts end.
	start int64
}

// OpenLog opens the log of a canonical mount point, in the folder dir.
func OpenLog(dir, mountpoint string) (*Log, error) {
	file, err := openPrivate(filepath.Join(dir, logName(mountpoint)))
	if err != nil {
		return nil, fmt.Errorf("open the mount's log: %w", err)
	}
	// A mount that fails at once, again and again, never lives to do this.
	trim(file, file.Name())
	return &Log{file: file, start: sizeOf(file)}, nil
}

// Path returns where the log is.
func (l *Log) Path() string { return l.file.Name() }

// Close leaves the log to the mount's processes.
func (l *Log) Close() error { return l.file.Close() }

// logName can be recognised by a person, and differs between mount points.
func logName(mountpoint string) string {
	sum := sha256.Sum256([]byte(mountpoint))
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, filepath.Base(mountpoint))
	return fmt.Sprintf("%.40s-%x.log", name, sum[:4])
}

// openPrivate opens a file for appending that only this user can read: a daemon may print secrets.
// The folder may be one like /tmp, where another user can have put something under the name.
func openPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	switch err = unix.Fstat(int(file.Fd()), &stat); {
	case err != nil:
	case stat.Mode&unix.S_IFMT != unix.S_IFREG || int(stat.Uid) != os.Geteuid() || stat.Nlink != 1:
		err = fmt.Errorf("%s is not a plain file of this user's alone: remove it", path)
	default:
		err = file.Chmod(0o600)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// trim moves the end of a log that is too long to the older file, and empties the log. It does the
// latter even if the disk is full. A line that is written between the two is lost.
func trim(log *os.File, path string) {
	size := sizeOf(log)
	if size <= logLimit {
		return
	}
	if older, err := openPrivate(path + olderSuffix); err == nil {
		if older.Truncate(0) == nil {
			_, _ = io.Copy(older, io.NewSectionReader(log, size-logLimit, logLimit))
		}
		_ = older.Close()
	}
	_ = log.Truncate(0) // There is nowhere to report a broken log.
}

// sizeOf leaves alone the offset, which other processes share.
func sizeOf(file *os.File) int64 {
	info, err := file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// echoTo copies each new line to out, until the returned function is called.
func (l *Log) echoTo(out io.Writer) (stop func()) {
	const interval = 20 * time.Millisecond
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for offset, last := l.start, false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(interval):
			}
			size := sizeOf(l.file)
			if size < offset {
				offset = 0 // It was trimmed.
			}
			_, _ = io.Copy(out, io.NewSectionReader(l.file, offset, size-offset)) // The log has them anyway.
			offset = size
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
