package onhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/linux/proc"
)

var (
	// errNoHolder says that no process has the control socket.
	errNoHolder = errors.New("no holder is running")
	// errHungUp says that the holder ended before it replied.
	errHungUp = errors.New("the holder ended before it replied")
)

// Client talks to the holders of kept mounts.
type Client struct {
	// StateDir is the state folder. Empty means the default, and those that it points to.
	StateDir string
}

// target is a mount point and the folders that may be its own.
type target struct {
	mountpoint string
	folders    []folder
}

func (c Client) find(path string) (target, error) {
	mountpoint, err := fusemount.Canonical(path)
	if err != nil {
		return target{}, err
	}
	name := folderName(mountpoint)
	// A holder whose folder has just been deleted needs a moment to make it again.
	for deadline := supervise.After(3 * folderTick); ; time.Sleep(folderTick / 10) {
		folders, err := findFolders(c.StateDir)
		folders = slices.DeleteFunc(folders, func(f folder) bool { return filepath.Base(string(f)) != name })
		if err != nil || deadline.Elapsed() > 0 || slices.ContainsFunc(folders, folder.hasControl) || !hasFUSE(mountpoint) {
			return target{mountpoint, folders}, err
		}
	}
}

func (f folder) hasControl() bool { return unix.Access(f.path(controlName), unix.F_OK) == nil }

func hasFUSE(mountpoint string) bool {
	stack, _ := fusemount.At(mountpoint) // Then there is nothing to wait for.
	return len(stack) > 0 && fusemount.IsFUSE(stack[0].Type)
}

// ask sends a request to the mount's holder. With patience 0 it waits for as long as it takes.
func (t target) ask(asked request, patience time.Duration, fds ...int) (reply, error) {
	for _, f := range t.folders {
		if answer, err := f.ask(asked, patience, fds); !errors.Is(err, errNoHolder) {
			return answer, err
		}
	}
	return reply{}, errNoHolder
}

// askUntilAnswered repeats a request that is safe to repeat, for a holder may die with it in hand.
func (t target) askUntilAnswered(asked request, patience time.Duration) (answer reply, repeated bool, err error) {
	const attempts = 100
	for range attempts {
		if answer, err = t.ask(asked, patience); !errors.Is(err, errHungUp) {
			break
		}
		repeated = true
	}
	return answer, repeated, err
}

// explain turns the lack of a holder into advice.
func (t target) explain(err error) error {
	if !errors.Is(err, errNoHolder) {
		return err
	}
	if len(t.dead()) > 0 {
		return fmt.Errorf("the mount at %[1]s is dead, for Belay's processes are gone: `belay mount` or `belay unmount %[1]s` "+
			"clears it and says what may have been lost", t.mountpoint)
	}
	return fmt.Errorf("%s is not a kept mount of this user: `belay status` lists them, and --state-dir looks elsewhere", t.mountpoint)
}

// dead lists the folders that have a record. It only makes sense when no holder answers.
func (t target) dead() []folder {
	return slices.DeleteFunc(slices.Clone(t.folders), func(f folder) bool { return unix.Access(f.path(recordName), unix.F_OK) != nil })
}

func (f folder) dial() (*link.Conn[reply, request], error) {
	conn, err := link.Dial[reply, request](f.path(controlName))
	var errno unix.Errno
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		return nil, errNoHolder
	case errors.As(err, &errno):
		err = errno // The rest of the text names a descriptor.
	}
	return nil, fmt.Errorf("connect to %s: %w", f.path(controlName), err)
}

func (f folder) ask(asked request, patience time.Duration, fds []int) (reply, error) {
	conn, err := f.dial()
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	if patience > 0 {
		conn.SetDeadline(time.Now().Add(patience))
	}
	asked.Version = controlVersion
	// A holder that refuses this user replies without reading, so only the reply counts.
	_ = conn.Send(asked, fds...)
	answer, _, err := conn.Receive()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return reply{}, fmt.Errorf("the holder at %s did not answer within %v: it may be stopped", f, patience)
	case err != nil:
		return reply{}, fmt.Errorf("%w: %w", errHungUp, err)
	case answer.Version != controlVersion && answer.Error == "":
		return reply{}, fmt.Errorf("the reply has version %d, and this program knows version %d", answer.Version, controlVersion)
	}
	ctx, cancel := context.WithTimeout(context.Background(), helperPatience)
	defer cancel()
	for _, process := range answer.Leaving {
		// A foreground that is stopped stays, and the work is done all the same.
		_ = process.Wait(ctx)
	}
	return answer, errorFrom(answer.Error)
}

// Status describes the mount at a path.
func (c Client) Status(path string) (Status, error) {
	t, err := c.find(path)
	if err != nil {
		return Status{}, err
	}
	answer, _, err := t.askUntilAnswered(request{Kind: requestStatus}, controlPatience)
	return answer.Status.complete(), t.explain(err)
}

// List describes every kept mount. Those that are dead or do not answer are in problems.
func (c Client) List() (mounts []Status, problems []error, err error) {
	folders, err := findFolders(c.StateDir)
	mounts = []Status{}
	for _, f := range folders {
		t := target{folders: []folder{f}}
		answer, _, err := t.askUntilAnswered(request{Kind: requestStatus}, controlPatience)
		if err == nil {
			mounts = append(mounts, answer.Status.complete())
			continue
		}
		left, recordErr := f.record()
		if t.mountpoint = left.Mountpoint; recordErr == nil || !errors.Is(err, errNoHolder) {
			problems = append(problems, t.explain(err))
		}
	}
	slices.SortFunc(mounts, func(a, b Status) int { return cmp.Compare(a.Mountpoint, b.Mountpoint) })
	return mounts, problems, err
}

// Unmount ends the mount at a path, and returns when its processes are gone. The daemon has
// timeout to store what it holds. A dead mount is cleared. Warnings go to standard error.
func (c Client) Unmount(path string, force bool, timeout time.Duration) error {
	t, err := c.find(path)
	if err != nil {
		return err
	}
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	answer, repeated, err := t.askUntilAnswered(request{Kind: requestUnmount, Force: force, Timeout: timeout}, 0)
	if answer.Warning != "" {
		log.Warn(answer.Warning)
	}
	if !errors.Is(err, errNoHolder) {
		return err
	}
	if dead := t.dead(); len(dead) > 0 {
		return t.clearDead(dead, sink, timeout)
	}
	if repeated {
		return fmt.Errorf("%s is unmounted, but its holder died meanwhile: the log of `belay mount` says whether all was stored", t.mountpoint)
	}
	return t.explain(err)
}

func (t target) clearDead(folders []folder, log io.Writer, patience time.Duration) (loss error) {
	reaper, err := proc.NewReaper(func(proc.Exit) {})
	if err != nil {
		return err
	}
	for _, f := range folders {
		lock, err := f.lock()
		if err != nil {
			return err
		}
		losses, err := clearRemains(f, reaper, log, patience)
		if err == nil {
			err = f.remove(reaper)
		}
		link.CloseAll(lock)
		if err != nil {
			return err
		}
		if losses.Any() {
			loss = fmt.Errorf("%s is unmounted, but %s", t.mountpoint, losses)
		}
	}
	return loss
}

// Acknowledge takes files off the mount's list of losses, with all that lies under them, and returns
// how many that was. A file's path is absolute, or relative to the mount point. Without any it takes
// all, and lets a damaged store be changed again.
func (c Client) Acknowledge(path string, files []string) (int, error) {
	t, err := c.find(path)
	if err != nil {
		return 0, err
	}
	given, _ := filepath.Abs(path) // find has resolved it.
	inside, err := keep.PathsInMount(files, t.mountpoint, given)
	if err != nil {
		return 0, err
	}
	answer, _, err := t.askUntilAnswered(request{Kind: requestAcknowledge, Paths: convert[verbatim](inside)}, controlPatience)
	return answer.Acknowledged, t.explain(err)
}

// Upgrade moves the mount at a path to this program's binary, and to a new daemon if argv
// is not empty. That daemon runs in this working directory, with the mount's environment.
// Declared traits go with the command line, unless others are given.
func (c Client) Upgrade(path string, argv []string, traits *daemons.Traits) error {
	t, err := c.find(path)
	if err != nil {
		return err
	}
	executable, err := keep.OpenExecutable()
	if err != nil {
		return err
	}
	defer link.CloseAll(executable)
	asked, fds := request{Kind: requestUpgrade, Traits: traits}, []int{executable}
	if len(argv) > 0 {
		if here, _ := unix.Getwd(); keep.Within(here, t.mountpoint) {
			return errors.New("the new daemon would run in this working directory, which lies in the mount: change to another")
		}
		daemon, err := resolveCommand(argv, t.mountpoint)
		if err != nil {
			return err
		}
		workdir, err := openWorkdir()
		if err != nil {
			return err
		}
		defer link.CloseAll(workdir)
		asked.Daemon, fds = &daemon, append(fds, workdir)
	}
	answer, err := t.ask(asked, 0, fds...)
	if err == nil && traits != nil && !answer.TakesTraits { // The holder that does is there now.
		_, err = t.ask(asked, 0, fds...)
	}
	if errors.Is(err, errHungUp) {
		return fmt.Errorf("the holder died during the upgrade, which may not have happened: see `belay status %s`, and run it again", t.mountpoint)
	}
	return t.explain(err)
}
