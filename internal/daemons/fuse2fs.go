package daemons

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/proc"
)

// fuse2fs does not use its file system's journal, and writes the maps of free blocks and inodes
// late. After a kill, the next fuse2fs would give one of them to two files, and then mark the image
// as sound at its exit. So it never gets to write to an image that e2fsck has not seen since.

func fuse2fs() plugin {
	return plugin{
		// It has its image to itself, and stores it for certain only at its exit.
		traits: Traits{Durable: AtExit, SoleClient: new(true)},
		findQueue: func(run invocation, _ string) (Queue, error) {
			image, err := findImage(run.pid, run)
			return Queue{Image: image}, err
		},
		refusal: func(q Queue, unknown error) error {
			if unknown != nil || q.Image.Path == "" {
				return unknown
			}
			return q.Image.refusal()
		},
		// e2fsck can undo what was synced, and only the history brings that back.
		mendingNeedsDurability: true,
		// e2fsck would take an image that the mount table names for one in use, also while its daemon is dead.
		shownSource: func(source string) string {
			if filepath.IsAbs(source) {
				return string(Fuse2fs) + "#" + source
			}
			return source
		},
	}
}

// Image is an ext2, ext3 or ext4 file system in a file or on a device. The zero value is none.
type Image struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
}

// findImage returns the image that a running fuse2fs has open, or none if it only reads it.
func findImage(pid int, run invocation) (Image, error) {
	descriptors, err := os.ReadDir(proc.Path(pid, "fd"))
	if err != nil {
		return Image{}, fmt.Errorf("find fuse2fs's image: %w", err)
	}
	for _, descriptor := range descriptors {
		link := proc.Path(pid, "fd/"+descriptor.Name())
		// The mode of the link says how the file was opened.
		opened, openedErr := os.Lstat(link)
		path, pathErr := os.Readlink(link)
		switch {
		case openedErr != nil || pathErr != nil || !run.names(link):
		case opened.Mode().Perm()&0o200 == 0:
			return Image{}, nil
		default:
			return Image{Path: path, Offset: run.imageOffset()}, nil
		}
	}
	// That must not pass for an image that needs no check.
	return Image{}, errors.New("find fuse2fs's image: it has no file open that its arguments name")
}

// names reports whether one of the arguments leads to the same file or block device as a link does.
func (i invocation) names(link string) bool {
	// One argument is the mount point, which must not be asked: it waits for this daemon.
	look := func(path string) (stat unix.Statx_t, found bool) {
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat)
		return stat, err == nil
	}
	target, found := look(link)
	if kind := target.Mode & unix.S_IFMT; !found || kind != unix.S_IFREG && kind != unix.S_IFBLK {
		return false
	}
	return slices.ContainsFunc(i.args[1:], func(arg string) bool {
		named, found := look(i.absolute(arg))
		return found && named.Ino == target.Ino && named.Dev_major == target.Dev_major && named.Dev_minor == target.Dev_minor
	})
}

func (i invocation) imageOffset() (offset int64) {
	for at, arg := range i.args {
		options, found := strings.CutPrefix(arg, "-o")
		if found && options == "" && at+1 < len(i.args) {
			options = i.args[at+1]
		}
		for option := range strings.SplitSeq(options, ",") {
			if number, isOffset := strings.CutPrefix(option, "offset="); found && isOffset {
				offset, _ = strconv.ParseInt(number, 10, 64) // fuse2fs has accepted it.
			}
		}
	}
	return offset
}

// sound reports whether the image's last user ended cleanly and met no error, or e2fsck has run
// since. fuse2fs takes that mark off when it answers INIT, before its first change.
func (i Image) sound() (bool, error) {
	const (
		magicAt, magic = 1024 + 0x38, 0xef53 // the state follows it
		clean, faulty  = 1, 2
	)
	file, err := os.OpenFile(i.Path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	var fields [4]byte
	if _, err := file.ReadAt(fields[:], i.Offset+magicAt); err != nil {
		return false, fmt.Errorf("read the superblock of %s: %w", i.Path, err)
	}
	if binary.LittleEndian.Uint16(fields[:]) != magic {
		return false, fmt.Errorf("%s has no ext2, ext3 or ext4 superblock", i.Path)
	}
	return binary.LittleEndian.Uint16(fields[2:])&(clean|faulty) == clean, nil
}

// String spells the image as e2fsck takes it.
func (i Image) String() string {
	if i.Offset == 0 {
		return i.Path
	}
	return fmt.Sprintf("%s?offset=%d", i.Path, i.Offset)
}

func (i Image) refusal() error {
	sound, err := i.sound()
	if err == nil && !sound {
		return fmt.Errorf("%s is in use, or was not unmounted cleanly, and fuse2fs would damage it: "+
			"once nothing uses it, run e2fsck -f '%s'", i.Path, i)
	}
	return err
}

// checkThenRun is given e2fsck, the image, and the daemon's command. e2fsck's statuses below 4 mean
// that nothing is left to repair.
const checkThenRun = `"$1" -fy "$2"; [ $? -lt 4 ] || { echo "e2fsck could not repair $2" >&2; exit 1; }; shift 2; exec "$@"`

// checkedFirst has e2fsck run before a command if the last daemon left the image unsound.
func (i Image) checkedFirst(path string, args []string) (string, []string, error) {
	if i.Path == "" {
		return path, args, nil
	}
	// An image that cannot be read is for the daemon to complain of, and for Refusal.
	if sound, err := i.sound(); sound || err != nil {
		return path, args, nil //nolint:nilerr // See above.
	}
	shell, shellErr := findProgram("sh")
	e2fsck, err := findProgram("e2fsck")
	if strings.Contains(i.Path, "?") || strings.Contains(i.Path, "{}") {
		err = errors.New("its path has ? or {} in it")
	}
	if err = cmp.Or(err, shellErr); err != nil {
		return "", nil, fmt.Errorf("fuse2fs left %s in need of a check, which Belay cannot run: %w; run e2fsck -fy '%s'", i.Path, err, i)
	}
	return shell, slices.Concat([]string{"sh", "-c", checkThenRun, "sh", e2fsck, i.String(), path}, args[1:]), nil
}
