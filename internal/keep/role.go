package keep

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// role is the name of an internal process: its argv[0] and its name in the process table.
type role string

const (
	roleHolder   role = "belay-holder"
	roleRelay    role = "belay-relay"
	roleNotifier role = "belay-notifier"
	roleSync     role = "belay-sync"
)

// The descriptors that an internal process starts with.
const (
	roleLinkFD       = 3
	roleExecutableFD = 4
)

// RunRole does the work of an internal process or of a stand-in for fusermount, if
// args[0] names one.
func RunRole(args []string) (handled bool, err error) {
	if len(args) == 0 {
		return false, nil
	}
	if launch.IsStandIn(args[0]) {
		return true, launch.StandIn(args[1:])
	}
	run, known := map[role]func(mountpoint string) error{
		roleHolder: runHolder, roleRelay: runRelay, roleNotifier: runNotifier, roleSync: runSync,
	}[role(args[0])]
	if !known || len(args) != 2 {
		return false, nil
	}
	link.CloseAll(roleExecutableFD)
	survive(unix.SIGPIPE, unix.SIGHUP)
	proc.ShedSoon()
	if err := proc.SetName(args[0]); err != nil {
		return true, err
	}
	return true, run(args[1])
}

// survive makes signals harmless. Ignoring them would too, but the daemon would inherit that.
func survive(signals ...os.Signal) { signal.Notify(make(chan os.Signal, 1), signals...) }

// roleSpec describes an internal process to start.
type roleSpec struct {
	role       role
	executable int
	mountpoint string
	session    bool
}

// start runs the process with fd as its roleLinkFD.
func (s roleSpec) start(reaper *proc.Reaper, fd int) (proc.Child, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return proc.Child{}, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer link.CloseAll(null)
	if fd < 0 {
		fd = null
	}
	return reaper.Start(proc.Spec{
		Path: link.Path(roleExecutableFD), Args: []string{string(s.role), s.mountpoint}, Env: os.Environ(), Dir: "/",
		Files: []int{null, null, unix.Stderr, fd, s.executable}, Session: s.session,
	})
}

// startRole runs an internal process and returns the link to it.
func startRole[In, Out bulletin | order | relayCommand | relayReport](reaper *proc.Reaper, spec roleSpec) (proc.Child, *link.Conn[In, Out], error) {
	conn, theirs, err := link.Pair[In, Out]()
	if err != nil {
		return proc.Child{}, nil, err
	}
	defer link.CloseAll(theirs)
	child, err := spec.start(reaper, theirs)
	if err != nil {
		conn.Close()
		return proc.Child{}, nil, err
	}
	return child, conn, nil
}

// everything dooms every descendant. A helper is not waited for: the kernel may hold it
// until the next relay answers.
func everything(process proc.Process) proc.Fate {
	if name := role(process.Name); name == roleNotifier || name == roleSync {
		return proc.KillOnly
	}
	return proc.KillAndWait
}

// ofBelay dooms only the internal processes. Until one has named itself, it has the name of the
// descriptor that it was started from.
func ofBelay(process proc.Process) proc.Fate {
	switch role(process.Name) {
	case roleHolder, roleRelay, roleNotifier, roleSync, role(strconv.Itoa(roleExecutableFD)):
		return everything(process)
	}
	return proc.Spare
}

func openExecutable() (int, error) {
	fd, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open this program's file (is /proc mounted?): %w", err)
	}
	return fd, nil
}

// openWorkdir opens the working directory, or the root if this user may not enter it.
func openWorkdir() (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(".", flags, 0)
	if err != nil {
		fd, err = unix.Open("/", flags, 0)
	}
	if err != nil {
		return -1, fmt.Errorf("open the working directory: %w", err)
	}
	return fd, nil
}
