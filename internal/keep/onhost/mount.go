package onhost

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/relay"
)

// Config describes a mount to keep.
type Config struct {
	Mountpoint string
	// Daemon is a command line, which may have {} for the mount point.
	Daemon []string
	// StateDir is the state folder. Empty means the default.
	StateDir string
	Settings keep.Settings
	// Traits, if set, are declared for the daemon.
	Traits *daemons.Traits
	// Source, if set, is shown in the mount table in place of the daemon's own.
	Source string
	// Log, if set, is the file that standard error leads to, for Status to name.
	Log string
	// Terminal is the process whose job may ask at the terminal. Zero stands for this one.
	Terminal int
	// Ready, if set, is called once, when the mount first serves.
	Ready func()
}

// Mount keeps a mount until it is unmounted, and logs to standard error. SIGINT and SIGTERM
// unmount it. Mount takes over the process: it reaps every child, and kills those of the mount at the end.
func Mount(config Config) error {
	hand, err := plan(config)
	if err != nil {
		return err
	}
	sources, err := launch.TakeInputs(cmp.Or(config.Terminal, os.Getpid()))
	if err != nil {
		return err
	}
	keep.Survive(unix.SIGPIPE, unix.SIGHUP)
	proc.ShedSoon()
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	f := &foreground{log: log, mountpoint: hand.Mountpoint, signals: make(chan os.Signal, 1), ready: config.Ready}
	if f.reaper, err = proc.NewReaper(f.noteExit); err != nil {
		return err
	}
	lock, err := hand.Folder.lock()
	if errors.Is(err, errLocked) {
		return fmt.Errorf("%[1]s is already mounted and kept by Belay: see `belay status %[1]s`", hand.Mountpoint)
	}
	if err != nil {
		return err
	}
	// This may wait long for a daemon that is saving, and a signal should end that wait.
	if _, err := clearRemains(hand.Folder, f.reaper, sink, keep.DefaultUnmountTimeout); err != nil {
		return err
	}
	signal.Notify(f.signals, unix.SIGINT, unix.SIGTERM)
	if err = checkMountpoint(hand.Mountpoint); err == nil {
		entries, _ := os.ReadDir(hand.Mountpoint) // The daemon would see no more.
		hand.NotEmpty = len(entries) > 0
		f.fds, err = openDescriptors(hand, lock)
	}
	for _, source := range sources {
		hand.Inputs, f.fds = append(hand.Inputs, source.Input), append(f.fds, source.FD)
	}
	if err == nil {
		f.handover, err = json.Marshal(hand)
	}
	if err != nil {
		_ = hand.Folder.remove(f.reaper) // What stays is harmless, and the first error is the one to read.
		return err
	}
	hand.Folder.advertise(hand.Mountpoint)
	return f.run()
}

// plan checks all that can be checked without the lock, and returns the first hand-over.
func plan(config Config) (handover, error) {
	mountpoint, err := fusemount.Canonical(config.Mountpoint)
	if err != nil {
		return handover{}, err
	}
	if !utf8.ValidString(mountpoint) {
		return handover{}, fmt.Errorf("the path of the mount point %s is not UTF-8", mountpoint)
	}
	daemon, err := resolveCommand(config.Daemon, mountpoint)
	if err != nil {
		return handover{}, err
	}
	realPath := launch.CanHaveNamespace()
	if _, err := daemon.marked(); err != nil && !realPath {
		return handover{}, err
	}
	daemon.Traits = config.Traits
	// A mount that is there may be a dead one of ours, which only its folder can tell.
	if err := checkMountpoint(mountpoint); err != nil && !errors.Is(err, errOccupied) {
		return handover{}, err
	}
	if err := fusemount.CheckDevice(); err != nil {
		return handover{}, err
	}
	self, err := proc.Inspect(os.Getpid())
	if err != nil {
		return handover{}, err
	}
	f, err := chooseFolder(config.StateDir, mountpoint)
	if err == nil {
		err = config.Traits.CheckApart("the state folder", filepath.Dir(string(f)))
	}
	return handover{
		Version: handoverVersion, Mountpoint: mountpoint, Folder: f, Settings: config.Settings,
		Daemon: daemon, Env: daemonEnvironment(daemons.Environment(mountpoint)), Foreground: self.ID,
		RealPath: realPath, Source: config.Source, Log: config.Log,
	}, err
}

var errOccupied = errors.New("something is already mounted there")

func checkMountpoint(mountpoint string) error {
	stack, err := fusemount.At(mountpoint)
	if err != nil {
		return err
	}
	if len(stack) > 0 {
		return fmt.Errorf("the mount point %s is busy: %w (%s); unmount it or choose another folder", mountpoint, errOccupied, stack[0].Type)
	}
	switch info, err := os.Stat(mountpoint); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the mount point %s does not exist: make it with mkdir", mountpoint)
	case err != nil:
		return fmt.Errorf("inspect the mount point: %w", err)
	case !info.IsDir():
		return fmt.Errorf("the mount point %s is not a directory", mountpoint)
	}
	return nil
}

// openDescriptors makes what a mount needs. After a failure the process exits, which closes them.
func openDescriptors(hand handover, lock int) ([]int, error) {
	state, err := relay.NewState(hand.Settings.Journal)
	if err != nil {
		return nil, err
	}
	files := descriptors{lock: lock, device: -1}
	var failures [5]error
	files.state, failures[0] = link.Unwrap(state)
	files.executable, failures[1] = keep.OpenExecutable()
	files.workdir, failures[2] = openWorkdir()
	files.spill, failures[3] = keep.OpenSpill(string(hand.Folder))
	files.listener, failures[4] = hand.Folder.listen(lock)
	return files.list(), errors.Join(failures[:]...)
}
