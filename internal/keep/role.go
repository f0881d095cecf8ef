package keep

import (
	"fmt"
	"maps"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// Role is the name of an internal process: its argv[0] and its name in the process table.
type Role string

// The internal processes. Only a host has the first two.
const (
	RoleHolder   Role = "belay-holder"
	RoleRelay    Role = "belay-relay"
	RoleNotifier Role = "belay-notifier"
	RoleSync     Role = "belay-sync"
)

// The descriptors that an internal process starts with.
const (
	RoleLinkFD       = 3
	RoleExecutableFD = 4
)

// Survive makes signals harmless. Ignoring them would too, but the daemon would inherit that.
func Survive(signals ...os.Signal) { signal.Notify(make(chan os.Signal, 1), signals...) }

// RoleSpec describes an internal process to start.
type RoleSpec struct {
	Role       Role
	Executable int
	Mountpoint string
	// Session gives the process a session of its own.
	Session bool
}

// Start runs the process with fd as its RoleLinkFD.
func (s RoleSpec) Start(reaper *proc.Reaper, fd int) (proc.Child, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return proc.Child{}, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer link.CloseAll(null)
	if fd < 0 {
		fd = null
	}
	return reaper.Start(proc.Spec{
		Path: link.Path(RoleExecutableFD), Args: []string{string(s.Role), s.Mountpoint}, Env: os.Environ(), Dir: "/",
		Files: []int{null, null, unix.Stderr, fd, s.Executable}, Session: s.Session,
	})
}

// RunRole does the work of an internal process or of a stand-in for fusermount, if args[0] names
// one. roles has the work of those that are not helpers.
func RunRole(args []string, roles map[Role]func(mountpoint string) error) (handled bool, err error) {
	if len(args) == 0 {
		return false, nil
	}
	if launch.IsStandIn(args[0]) {
		return true, launch.StandIn(args[1:])
	}
	all := map[Role]func(mountpoint string) error{RoleNotifier: runNotifier, RoleSync: runSync}
	maps.Copy(all, roles)
	run, known := all[Role(args[0])]
	if !known || len(args) != 2 {
		return false, nil
	}
	link.CloseAll(RoleExecutableFD)
	Survive(unix.SIGPIPE, unix.SIGHUP)
	proc.ShedSoon()
	if err := proc.SetName(args[0]); err != nil {
		return true, err
	}
	return true, run(args[1])
}

// OpenExecutable returns a descriptor of this program, which stays usable if its file is replaced.
func OpenExecutable() (int, error) {
	fd, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open this program's file (is /proc mounted?): %w", err)
	}
	return fd, nil
}
