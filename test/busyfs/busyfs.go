// Package busyfs is a FUSE daemon that serves a folder, and takes long over a mkdir in the way that the
// new folder's name says. Meanwhile it answers no GETATTR, like a daemon with one thread.
package busyfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// Takes is how long a slow mkdir takes.
const Takes = 2200 * time.Millisecond

// These are the names of the folders.
const (
	// Deadlock never ends in the first run that meets it.
	Deadlock = "deadlock"
	// Wait does nothing, as for a store that is away.
	Wait = "wait"
	// WaitAside is Wait, but other requests are answered.
	WaitAside = "wait-aside"
	// Upload sends a trickle from memory, with send(2), to a server on the loopback that answers nothing.
	Upload = "upload"
)

// Helper is the daemon's program. Pass it to harness.Main.
func Helper() harness.Helper { return harness.Helper{Name: "busyfs", Run: serve} }

// NeverLists is an argument after which the daemon prints Complaint at each listing, and does not answer.
const NeverLists = "never-lists"

// Complaint is all that the daemon ever says.
const Complaint = "the store is away"

// Daemon is its recipe.
func Daemon() harness.Daemon {
	return harness.Daemon{Name: "busyfs", Configure: func(s *harness.Store) error {
		s.Argv = Helper().Argv(s.Home, s.Dir, "{}")
		return nil
	}}
}

func serve(args []string) error {
	root, err := fs.NewLoopbackRoot(args[1])
	if err != nil {
		return err
	}
	options := &fs.Options{MountOptions: fuse.MountOptions{Name: "busyfs", DirectMount: true}}
	server, err := fuse.NewServer(&busy{RawFileSystem: fs.NewNodeFS(root, options), home: args[0], lists: !slices.Contains(args, NeverLists)}, args[2], &options.MountOptions)
	if err == nil {
		server.Serve()
	}
	return err
}

type busy struct {
	fuse.RawFileSystem
	home   string
	lists  bool
	thread sync.Mutex
}

func (b *busy) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	b.thread.Lock()
	defer b.thread.Unlock()
	return b.RawFileSystem.GetAttr(cancel, in, out)
}

func (b *busy) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !b.lists {
		fmt.Fprintln(os.Stderr, Complaint)
		time.Sleep(time.Hour)
	}
	return b.RawFileSystem.OpenDir(cancel, in, out)
}

func (b *busy) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	if name != WaitAside {
		b.thread.Lock()
		defer b.thread.Unlock()
	}
	switch name {
	case Deadlock:
		if os.Mkdir(filepath.Join(b.home, Deadlock), 0o755) == nil {
			time.Sleep(time.Hour)
		}
	case Wait, WaitAside:
		time.Sleep(Takes)
	case Upload:
		if err := upload(); err != nil {
			return fuse.ToStatus(err)
		}
	}
	return b.RawFileSystem.Mkdir(cancel, in, name, out)
}

// upload needs nobody to accept its connection: the kernel takes so few bytes by itself.
func upload() error {
	server, serverErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	client, clientErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	defer func() { _, _ = syscall.Close(client), syscall.Close(server) }()
	err := errors.Join(serverErr, clientErr, unix.Bind(server, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(server, 1))
	address, nameErr := unix.Getsockname(server)
	if err = errors.Join(err, nameErr); err == nil {
		err = unix.Connect(client, address)
	}
	for began := time.Now(); err == nil && time.Since(began) < Takes; time.Sleep(100 * time.Millisecond) {
		err = unix.Send(client, make([]byte, 512), 0)
	}
	return err
}
