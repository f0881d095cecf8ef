package try

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Change is a kind of thing that an application does to a store.
type Change string

// The kinds of change that a trial makes.
const (
	ChangeWrite     Change = "write"     // a write to a new file that stays open
	ChangeFsync     Change = "fsync"     // the same, followed by fsync
	ChangeCreate    Change = "create"    // a new file, written and closed
	ChangeOverwrite Change = "overwrite" // a write into the middle of an old file
	ChangeTruncate  Change = "truncate"
	ChangeReplace   Change = "replace" // a new file, renamed over an old one
	ChangeRename    Change = "rename"
	ChangeUnlink    Change = "unlink"
	ChangeMkdir     Change = "mkdir"
	ChangeSymlink   Change = "symlink"
	ChangeLink      Change = "link"
	ChangeChmod     Change = "chmod"
	ChangeTimes     Change = "times"
	ChangeXattr     Change = "xattr"
)

func changes() []Change {
	return []Change{
		ChangeWrite, ChangeFsync, ChangeCreate, ChangeOverwrite, ChangeTruncate, ChangeReplace, ChangeRename,
		ChangeUnlink, ChangeMkdir, ChangeSymlink, ChangeLink, ChangeChmod, ChangeTimes, ChangeXattr,
	}
}

const (
	recordSize = 4096
	xattrName  = "user.belay-try"
)

// activity makes one kind of change again and again, in a folder of its own, and remembers
// what was acknowledged. The folder begins with one file, the subject of most changes.
type activity struct {
	change Change
	dir    string
	steps  int
	// subject is that file's present name.
	subject string
	// files has the bytes of each file or link that must exist, and absent the names that must not.
	files  map[string][]byte
	absent []string
	// open is the file that ChangeWrite and ChangeFsync are writing.
	open *os.File
}

func newActivity(change Change, dir string) *activity {
	return &activity{change: change, dir: dir, subject: "0", files: map[string][]byte{}}
}

func find(activities []*activity, change Change) *activity {
	if at := slices.IndexFunc(activities, func(a *activity) bool { return a.change == change }); at >= 0 {
		return activities[at]
	}
	return nil
}

// each stops at the first error.
func each(activities []*activity, do func(*activity) error) error {
	for _, a := range activities {
		if err := do(a); err != nil {
			return err
		}
	}
	return nil
}

func (a *activity) path(name string) string { return filepath.Join(a.dir, name) }

// record returns bytes that no other step of any activity writes.
func (a *activity) record() []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%s %d\n", filepath.Base(a.dir), a.steps), recordSize)[:recordSize]
}

func (a *activity) mode() fs.FileMode { return 0o600 | fs.FileMode(a.steps%64) }

// mtime goes in steps of two seconds, which is all that a zip file keeps.
func (a *activity) mtime() time.Time { return time.Unix(1e9+2*int64(a.steps), 0) }

func (a *activity) create(name string) error {
	a.files[name] = a.record()
	return writeFile(a.path(name), a.files[name])
}

func (a *activity) begin() error {
	if err := os.Mkdir(a.dir, 0o700); err != nil {
		return err
	}
	return a.create(a.subject)
}

func (a *activity) work(steps int) error {
	for range steps {
		a.steps++
		if err := a.step(strconv.Itoa(a.steps)); err != nil {
			return errors.Join(err, a.rest())
		}
	}
	return nil
}

// step makes one change. fresh is a name that has not been used.
func (a *activity) step(fresh string) error {
	subject := a.path(a.subject)
	switch a.change {
	case ChangeWrite, ChangeFsync:
		return a.writeOn(fresh)
	case ChangeCreate:
		return a.create(fresh)
	case ChangeOverwrite:
		patch, offset := fmt.Appendf(nil, "<%6d>", a.steps), a.steps*8%recordSize
		copy(a.files[a.subject][offset:], patch)
		return withFile(subject, unix.O_RDWR, func(file *os.File) error {
			_, err := file.WriteAt(patch, int64(offset))
			return err
		})
	case ChangeTruncate:
		a.files[a.subject] = a.files[a.subject][:max(0, recordSize-a.steps)]
		return os.Truncate(subject, int64(len(a.files[a.subject])))
	case ChangeReplace:
		if err := a.create(fresh); err != nil {
			return err
		}
		return a.rename(fresh, a.subject)
	case ChangeRename:
		old := a.subject
		a.subject = fresh
		return a.rename(old, fresh)
	case ChangeUnlink:
		// The next victim is left out of the record, so that only a forgotten unlink counts.
		delete(a.files, a.subject)
		a.absent, a.subject = append(a.absent, a.subject), fresh
		return errors.Join(writeFile(a.path(fresh), nil), os.Remove(subject))
	case ChangeMkdir:
		return os.Mkdir(a.path(fresh), 0o700)
	case ChangeSymlink:
		a.files[fresh] = a.files[a.subject]
		return os.Symlink(a.subject, a.path(fresh))
	case ChangeLink:
		a.files[fresh] = a.files[a.subject]
		return os.Link(subject, a.path(fresh))
	case ChangeChmod:
		return os.Chmod(subject, a.mode())
	case ChangeTimes:
		return os.Chtimes(subject, a.mtime(), a.mtime())
	case ChangeXattr:
		return pathError("setxattr", subject, unix.Setxattr(subject, xattrName, []byte(fresh), 0))
	}
	return fmt.Errorf("no step is known for %q", a.change)
}

func (a *activity) rename(from, to string) error {
	a.files[to] = a.files[from]
	delete(a.files, from)
	a.absent = append(a.absent, from)
	return os.Rename(a.path(from), a.path(to))
}

func (a *activity) writeOn(fresh string) (err error) {
	if a.open == nil {
		if a.open, err = open(a.path(fresh), unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC); err != nil {
			return err
		}
		a.subject = fresh
	}
	a.files[a.subject] = append(a.files[a.subject], a.record()...)
	if _, err = a.open.Write(a.record()); err == nil && a.change == ChangeFsync {
		err = a.open.Sync()
	}
	return err
}

// rest closes the file that the activity has open, if any.
func (a *activity) rest() error {
	if a.open == nil {
		return nil
	}
	file := a.open
	a.open = nil
	return file.Close()
}

// check returns the first thing that was acknowledged and is not so.
func (a *activity) check() error {
	for name, want := range a.files {
		got, err := readFile(a.path(name))
		switch {
		case err != nil:
			return err
		case len(got) != len(want):
			return fmt.Errorf("%s has %d bytes instead of %d", a.path(name), len(got), len(want))
		case !bytes.Equal(got, want):
			return fmt.Errorf("%s has other bytes than were written", a.path(name))
		}
	}
	for _, name := range a.absent {
		if _, err := os.Lstat(a.path(name)); err == nil {
			return fmt.Errorf("%s is back", a.path(name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return a.checkOtherThanBytes()
}

func (a *activity) checkOtherThanBytes() error {
	subject := a.path(a.subject)
	switch a.change {
	case ChangeMkdir:
		for n := range a.steps {
			if _, err := os.ReadDir(a.path(strconv.Itoa(n + 1))); err != nil {
				return err
			}
		}
	case ChangeChmod, ChangeTimes:
		switch info, err := os.Stat(subject); {
		case err != nil || a.steps == 0:
			return err
		case a.change == ChangeChmod && info.Mode() != a.mode():
			return fmt.Errorf("%s has the mode %v instead of %v", subject, info.Mode(), a.mode())
		case a.change == ChangeTimes && !info.ModTime().Equal(a.mtime()):
			return fmt.Errorf("%s has another time than was set", subject)
		}
	case ChangeXattr:
		value := make([]byte, 64)
		if size, err := unix.Getxattr(subject, xattrName, value); a.steps > 0 && (err != nil || string(value[:size]) != strconv.Itoa(a.steps)) {
			return fmt.Errorf("%s lacks the attribute that was set", subject)
		}
	default:
	}
	return nil
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// open keeps the file from the runtime's poller. That would ask the daemon about it from a thread
// which the garbage collector waits for, so that a dead daemon would stop the whole trial.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, pathError("open", path, err)
		}
	}
}

func withFile(path string, flags int, use func(*os.File) error) error {
	file, err := open(path, flags)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func writeFile(path string, data []byte) error {
	return withFile(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

func readFile(path string) (data []byte, err error) {
	err = withFile(path, unix.O_RDONLY, func(file *os.File) (err error) {
		data, err = io.ReadAll(file)
		return err
	})
	return data, err
}
