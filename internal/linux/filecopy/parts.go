package filecopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// roomOfName is about what an inode and its place in a folder take.
const roomOfName = 512

// part is the copy of an inode that is no folder.
type part struct {
	inode inode
	// stamp is the original's when it was read, and zero if the part is known to be wrong.
	stamp stamp
	// names counts the entries that have it.
	names        int
	room, shared int64
	// doubtful says that a write may have been under way while it was read.
	doubtful bool
}

// parts keeps copies in the spare folder, under their originals' numbers, until the tree is known.
// So hard links stay links, and renaming a folder costs no copying.
type parts struct {
	spare *os.File
	room  func(total int64) error
	all   map[inode]*part
	// released may have lost their last name.
	released      []*part
	total, shared int64
}

func newParts(spare *os.File, room func(int64) error) parts {
	return parts{spare: spare, room: room, all: map[inode]*part{}}
}

func (p *part) name() string { return fmt.Sprintf("%x-%x", p.inode.device, p.inode.number) }

func (s *parts) path(p *part) string { return pathOf(s.spare) + "/" + p.name() }

func (s *parts) grow(bytes int64) error {
	s.total += bytes
	return s.room(s.total)
}

// take returns the part of an inode, which it makes unless it has one with the same stamp.
func (s *parts) take(ctx context.Context, found *os.File, original status, xattrs map[string][]byte) (*part, error) {
	p := s.all[original.inode]
	if p == nil {
		p = &part{inode: original.inode}
		s.all[p.inode] = p
	}
	p.names++
	if p.stamp == original.stamp {
		return p, nil
	}
	if err := s.empty(p); err != nil {
		return p, err
	}
	p.room = min(original.allocated, (min(original.size, original.allocated)+blockSize-1)/blockSize*blockSize)
	err := s.grow(p.room)
	if err == nil {
		err = s.fill(ctx, p, found, original)
	}
	if err == nil {
		err = setAttributes(s.path(p), original, xattrs)
	}
	if err == nil {
		p.stamp = original.stamp
	}
	return p, err
}

func (s *parts) fill(ctx context.Context, p *part, found *os.File, original status) error {
	switch {
	case original.is(unix.S_IFLNK):
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(int(found.Fd()), "", target)
		if err != nil {
			return err
		}
		return unix.Symlink(string(target[:n]), s.path(p))
	case !original.is(unix.S_IFREG):
		return unix.Mknod(s.path(p), original.mode&unix.S_IFMT, int(original.special))
	}
	from, err := reopen(found)
	if err != nil {
		return err
	}
	defer from.Close()
	// A write to a mapped page sets the ctime only if the page is clean.
	const cleanAll = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	if err := unix.SyncFileRange(int(from.Fd()), 0, 0, cleanAll); err != nil {
		return fmt.Errorf("flush it: %w", err)
	}
	to, err := os.OpenFile(s.path(p), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	recent := original.recent()
	shared, err := File(ctx, to, from)
	if p.doubtful = recent && !shared; shared {
		p.shared, s.shared = p.room, s.shared+p.room
	}
	return errors.Join(err, to.Close())
}

// matches says whether a part is right for its original, which has the given stamp.
func (s *parts) matches(ctx context.Context, p *part, found *os.File, now stamp) (bool, error) {
	if p.stamp != now {
		return false, nil
	}
	original, err := reopen(found)
	if err != nil {
		return false, err
	}
	defer original.Close()
	copied, err := os.OpenFile(s.path(p), os.O_RDONLY|unix.O_NOATIME, 0)
	if err != nil {
		return false, err
	}
	defer copied.Close()
	same, err := holdsAll(ctx, copied, original, now.size)
	if !same {
		p.stamp = stamp{}
	}
	return same, err
}

func (s *parts) empty(p *part) error {
	s.total, s.shared = s.total-p.room, s.shared-p.shared
	*p = part{inode: p.inode, names: p.names}
	if err := os.Remove(s.path(p)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// release takes a name from a part, which may be nil.
func (s *parts) release(p *part) {
	if p != nil {
		p.names--
		s.released = append(s.released, p)
	}
}

func (s *parts) removeUnused() error {
	for _, p := range s.released {
		if p.names == 0 && s.all[p.inode] == p {
			delete(s.all, p.inode)
			if err := s.empty(p); err != nil {
				return err
			}
		}
	}
	s.released = nil
	return nil
}

// place gives a part one of its names. With the last, it leaves the spare folder.
func (s *parts) place(p *part, folder *os.File, name string) error {
	if p.names--; p.names > 0 {
		return unix.Linkat(int(s.spare.Fd()), p.name(), int(folder.Fd()), name, 0)
	}
	return unix.Renameat(int(s.spare.Fd()), p.name(), int(folder.Fd()), name)
}
