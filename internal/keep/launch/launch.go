// Package launch starts an unmodified FUSE daemon so that it serves a socket in the
// belief that it is /dev/fuse.
//
// The daemon is told to mount on a decoy, an empty folder. A seccomp filter stops its
// call of mount(2) and reports it here; the launcher puts the socket in place of the
// descriptor named in the call, and makes the call return 0. Nothing is mounted. A daemon
// that leaves mounting to fusermount finds a stand-in on its PATH, which makes the same
// call on its behalf. Where a container's profile refuses mount(2), that refusal outranks
// the filter: the daemon turns to fusermount, and the stand-in asks at a socket instead.
//
// The filter is no sandbox: it guides a cooperating program, with that program's rights.
// If the launcher dies, the daemon's later calls of mount(2) fail with ENOSYS.
package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Placeholder stands for the mount point in a daemon's arguments.
const Placeholder = "{}"

// Starter forks from the calling thread, as proc.Reaper does.
type Starter interface {
	Start(spec proc.Spec) (proc.Child, error)
}

// Config describes one run of a daemon.
type Config struct {
	// Path is the program. Args begins with its name and holds the Placeholder.
	Path string
	Args []string
	Env  []string
	Dir  string
	// Folder is a private folder for the decoy and the stand-ins.
	Folder string
	// Output takes the daemon's standard output and error. It stays the caller's.
	Output int
	// Socket is what the daemon gets in place of /dev/fuse. The launcher closes it.
	Socket int
	// Inherit are further descriptors for the daemon, from 3 on. They stay the caller's.
	Inherit []int
	// Confined says that mount(2) may be refused, so that stand-ins need the socket.
	Confined bool
	// Mounted is called at most once, from another goroutine, when the daemon has the socket.
	Mounted func(Request)
	// Refused is called, from that goroutine, with the reason for failing a mount.
	Refused func(error)
}

// Request is a daemon's attempt to mount.
type Request struct {
	Options fusemount.Options
	// PID is the process or thread that wants to mount, behind any script, and Program its name.
	PID     int
	Program string
	// Queue, or why it is unknown, is read while that process waits for its mount. It may exit
	// right afterwards, and leave the work to a child in another folder.
	Queue    daemons.Queue
	QueueErr error
}

// Daemon is a running daemon.
type Daemon struct {
	// Child is the process that was started, which may leave the work to a descendant.
	Child    proc.Child
	listener *os.File
	standIns *net.UnixListener
}

// Start runs a daemon in a session of its own. Every process of an earlier run in the
// same folder must be gone.
func Start(starter Starter, config Config) (*Daemon, error) {
	daemon, decoy, err := start(starter, config)
	if err != nil {
		link.CloseAll(config.Socket)
		return nil, err
	}
	t := &trap{config: config, decoy: decoy, socket: config.Socket}
	go t.serve(daemon.listener)
	if config.Confined {
		go t.serveStandIns(daemon.standIns)
	}
	return daemon, nil
}

func start(starter Starter, config Config) (*Daemon, string, error) {
	decoy, standIns, err := prepareFolder(config.Folder)
	if err != nil {
		return nil, "", err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = null.Close() }()
	spec := proc.Spec{
		Path: config.Path, Args: substitute(config.Args, decoy), Env: environment(config.Env, standIns),
		Dir: config.Dir, Files: append([]int{int(null.Fd()), config.Output, config.Output}, config.Inherit...), Session: true,
	}
	var daemon Daemon
	if config.Confined {
		if daemon.standIns, err = link.Listen(filepath.Join(config.Folder, socketName), 0o600); err != nil {
			return nil, "", err
		}
	}
	done := make(chan error)
	go func() {
		// A filter cannot be taken off. The thread stays locked, so it ends with this goroutine.
		runtime.LockOSThread()
		var err error
		if daemon.listener, err = installFilter(); err == nil {
			daemon.Child, err = starter.Start(spec)
		}
		if err != nil {
			daemon.Close()
		}
		done <- err
	}()
	return &daemon, decoy, <-done
}

// Close stops answering the daemon's calls. It does not end the daemon.
func (d *Daemon) Close() {
	_ = d.listener.Close()
	if d.standIns != nil {
		_ = d.standIns.Close()
	}
}

// CheckArgs refuses a command line that has no place for the mount point.
func CheckArgs(args []string) error {
	if len(args) == 0 {
		return errors.New("no daemon is given")
	}
	if !slices.ContainsFunc(args[1:], func(arg string) bool { return strings.Contains(arg, Placeholder) }) {
		return fmt.Errorf("the arguments of %s lack %s: write it where the daemon expects its mount point",
			filepath.Base(args[0]), Placeholder)
	}
	return nil
}

func substitute(args []string, decoy string) []string {
	args = slices.Clone(args)
	for i := 1; i < len(args); i++ {
		args[i] = strings.ReplaceAll(args[i], Placeholder, decoy)
	}
	return args
}

func environment(env []string, standIns string) []string {
	path := "/usr/local/bin:/usr/bin:/bin"
	var kept []string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		} else {
			kept = append(kept, variable)
		}
	}
	return append(kept, "PATH="+standIns+":"+path)
}
