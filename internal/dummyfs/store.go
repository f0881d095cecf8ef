package dummyfs

import (
	"errors"
	"fmt"
	"log"
	"strconv"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// store is the backing folder and the files that are open in it.
type store struct {
	root    int
	rootIno uint64

	// names is held for writing while go-fuse's tree lags behind the folder, and
	// for reading while a path from that tree is being opened.
	names sync.RWMutex

	// mu protects open, sealed, openFile.handles and node.held. It is taken before
	// an openFile's lock.
	mu sync.Mutex
	// open is keyed by inode number, so that hard links share one buffer.
	open   map[uint64]*openFile
	sealed bool
}

func openStore(path string) (*store, error) {
	root, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("backing folder %s: %w", path, err)
	}
	var st unix.Stat_t
	if err := unix.Fstat(root, &st); err != nil {
		return nil, errors.Join(fmt.Errorf("backing folder %s: %w", path, err), unix.Close(root))
	}
	return &store{root: root, rootIno: st.Ino, open: map[uint64]*openFile{}}, nil
}

// openBeneath follows no link and crosses no mount. That keeps the daemon inside
// the folder, its inode numbers unique, and its requests off its own mount.
func openBeneath(dir int, path string, flags int, mode uint32) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Mode:    uint64(mode),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// procPath names an open file for the calls that take no O_PATH descriptor.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func dup(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// closeFD is for descriptors whose close has nothing to report.
func closeFD(fd int) { _ = unix.Close(fd) }

// stat gives the attributes of fd as the buffered writes have changed them.
func (s *store) stat(fd int, ino uint64, out *fuse.Attr) error {
	s.mu.Lock()
	file := s.open[ino]
	s.mu.Unlock()
	if file != nil {
		return file.stat(fd, out)
	}
	return fstat(fd, out)
}

func fstat(fd int, out *fuse.Attr) error {
	var st syscall.Stat_t
	if err := syscall.Fstat(fd, &st); err != nil {
		return err
	}
	out.FromStat(&st)
	return nil
}

// hold counts one more handle on n's file, of which fd is a descriptor.
func (s *store) hold(n *node, ino uint64, fd int) (*openFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed {
		return nil, unix.ENOTCONN
	}
	file := s.open[ino]
	if file == nil {
		pin, err := unix.Open(procPath(fd), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		file = &openFile{ino: ino, pin: pin, sink: noSink}
		s.open[ino] = file
	}
	file.handles++
	n.held = file
	return file, nil
}

// release undoes hold.
func (s *store) release(file *openFile) {
	s.mu.Lock()
	file.handles--
	last := file.handles == 0
	if last {
		delete(s.open, file.ino)
	}
	s.mu.Unlock()
	if !last {
		return
	}
	if err := file.seal(); err != nil {
		log.Print(err)
	}
	closeFD(file.pin)
}

// seal stores every buffer and refuses later writes, for the daemon is about to exit.
func (s *store) seal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed = true
	var err error
	for _, file := range s.open {
		err = errors.Join(err, file.seal())
	}
	return err
}

// namesGuard makes a change to the folder and go-fuse's matching change to its
// tree one step. The node methods cannot: go-fuse updates the tree after they return.
type namesGuard struct {
	fuse.RawFileSystem
	store *store
}

func (g *namesGuard) Rename(cancel <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	g.store.names.Lock()
	defer g.store.names.Unlock()
	return g.RawFileSystem.Rename(cancel, in, oldName, newName)
}

func (g *namesGuard) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	g.store.names.Lock()
	defer g.store.names.Unlock()
	return g.RawFileSystem.Unlink(cancel, in, name)
}
