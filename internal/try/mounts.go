package try

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/keep/launch"
	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/linux/fusemount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

const (
	// startPatience is a little more than belay mount gives a daemon to start, or to come back.
	startPatience = 70 * time.Second
	// workPatience bounds the work on one mount, so that a daemon that hangs cannot hang the trial.
	workPatience = 10 * time.Minute
	// interruptPatience is how long a call may still take once the work is to stop.
	interruptPatience = 15 * time.Second
	// strayPatience is how long a daemon's helper processes get to follow it, and a killed process to go.
	strayPatience = 5 * time.Second
)

var errNoMount = errors.New("the daemon does not mount")

// poll calls done until it says yes, and reports whether it did in time.
func poll(ctx context.Context, patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func everyone(proc.Process) proc.Fate { return proc.KillAndWait }

// processes lists all that the present mount has started, also what went into the background.
func (t *trial) processes() []proc.Process { return t.reaper.Descendants(everyone) }

func (t *trial) killProcesses() {
	ctx, cancel := context.WithTimeout(context.Background(), strayPatience)
	defer cancel()
	t.reaper.Kill(ctx, everyone)
}

func (t *trial) mounted() bool {
	mounts, _ := fusemount.At(t.mountpoint())
	return len(mounts) > 0
}

func (t *trial) logPath() string { return filepath.Join(t.scratch, "log") }

func (t *trial) logTail() string {
	const shown = 6
	text, _ := os.ReadFile(t.logPath())
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-shown):], []byte("\n")))
}

// start runs a program that mounts, and waits until ready. It has a session of its own, so that
// Ctrl-C reaches only the trial, which then ends things in order.
func (t *trial) start(ctx context.Context, argv []string, ready func() bool) (proc.Child, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return proc.Child{}, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return proc.Child{}, err
	}
	defer null.Close()
	log, err := os.OpenFile(t.logPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return proc.Child{}, err
	}
	defer log.Close()
	child, err := t.reaper.Start(proc.Spec{
		Path: path, Args: argv, Env: os.Environ(), Files: []int{int(null.Fd()), int(log.Fd()), int(log.Fd())}, Session: true,
	})
	if err != nil {
		return child, err
	}
	if poll(ctx, startPatience, func() bool { return ready() || len(t.processes()) == 0 }); ready() {
		return child, nil
	}
	how := fmt.Sprintf("nothing was mounted within %v", startPatience)
	if len(child.Exited) > 0 {
		how = fmt.Sprintf("%s %v", filepath.Base(path), <-child.Exited)
	}
	return child, fmt.Errorf("%w: %s\n%s", errNoMount, how, t.logTail())
}

// guard runs work on the mount. If a call hangs, it kills the mount's processes, which fails that call.
func (t *trial) guard(ctx context.Context, work func() error) error {
	hung := time.AfterFunc(workPatience, t.killProcesses)
	stop := context.AfterFunc(ctx, func() { hung.Reset(interruptPatience) })
	err := work()
	stop()
	if !hung.Stop() {
		return errors.New("the daemon stopped answering, and was killed")
	}
	return err
}

// clear leaves no process and no mount, from any state.
func (t *trial) clear(ctx context.Context) error {
	t.killProcesses()
	if !t.mounted() {
		return nil
	}
	return fusemount.Detach(context.WithoutCancel(ctx), t.reaper, t.mountpoint())
}

// plainMount is the daemon mounted by itself.
type plainMount struct {
	trial  *trial
	killed bool
}

func (m *plainMount) kill() {
	m.killed = true
	m.trial.killProcesses()
}

// withPlainMount mounts the daemon for the length of work. Unless that kills it, it ends cleanly.
func (t *trial) withPlainMount(ctx context.Context, work func(*plainMount) error) (err error) {
	defer func() { err = errors.Join(err, t.clear(ctx)) }()
	argv := slices.Clone(t.Daemon)
	for i := 1; i < len(argv); i++ {
		argv[i] = strings.ReplaceAll(argv[i], launch.Placeholder, t.mountpoint())
	}
	if argv, err = t.prepared(argv); err != nil {
		return err
	}
	child, err := t.start(ctx, argv, t.mounted)
	if err != nil {
		return err
	}
	if t.Traits != nil && !t.identified {
		t.beforeRestart = t.Traits.BeforeRestart
	}
	m := &plainMount{trial: t}
	if err = t.guard(ctx, func() error { return work(m) }); m.killed {
		return err
	}
	return errors.Join(err, t.unmountPlain(context.WithoutCancel(ctx), child))
}

// unmountPlain gives the daemon as long to save as belay unmount would.
func (t *trial) unmountPlain(ctx context.Context, child proc.Child) (err error) {
	servers := []proc.ID{child.ID}
	for _, process := range t.processes() {
		if mayServe(process.PID) {
			servers = append(servers, process.ID)
		}
	}
	// The kernel counts a file as open until its release, which follows close by a moment.
	if !poll(ctx, strayPatience, func() bool {
		err = fusemount.Unmount(ctx, t.reaper, t.mountpoint())
		return err == nil || !t.mounted()
	}) {
		// Some other program is looking at the mount. The daemon ends once that lets go.
		if err := fusemount.Detach(ctx, t.reaper, t.mountpoint()); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, keep.DefaultUnmountTimeout)
	defer cancel()
	for _, server := range servers {
		if err := server.Wait(ctx); err != nil {
			return fmt.Errorf("the daemon does not end after an unmount: %w", err)
		}
	}
	poll(ctx, strayPatience, func() bool { return len(t.processes()) == 0 })
	return nil
}

// mayServe reports whether a process has the FUSE device open, or hides what it has.
func mayServe(pid int) bool {
	descriptors, err := os.ReadDir(proc.Path(pid, "fd"))
	return err != nil || slices.ContainsFunc(descriptors, func(entry os.DirEntry) bool {
		target, _ := os.Readlink(proc.Path(pid, "fd/"+entry.Name()))
		return target == fusemount.DevicePath
	})
}

// keptMount is the daemon under belay mount, with its default flags.
type keptMount struct {
	client     onhost.Client
	mountpoint string
}

func (m *keptMount) status() (onhost.Status, error) { return m.client.Status(m.mountpoint) }

// await returns the first status that wanted accepts, and whether one came in time.
func (m *keptMount) await(ctx context.Context, wanted func(onhost.Status) bool) (status onhost.Status, found bool) {
	found = poll(ctx, startPatience, func() bool {
		latest, err := m.status()
		if err == nil {
			status = latest
		}
		return err == nil && wanted(status)
	})
	return status, found
}

func serving(status onhost.Status) bool {
	return status.State == onhost.Serving && status.DaemonPID != 0
}

// unmountError is what belay unmount would print.
type unmountError struct{ error }

// withKeptMount mounts the daemon under Belay for the length of work.
func (t *trial) withKeptMount(ctx context.Context, work func(*keptMount) error) (err error) {
	defer func() { err = errors.Join(err, t.clear(ctx)) }()
	// Each mount has a state folder of its own, so that it inherits no list of losses.
	stateDir, err := os.MkdirTemp(t.scratch, "state")
	if err != nil {
		return err
	}
	m := &keptMount{client: onhost.Client{StateDir: stateDir}, mountpoint: t.mountpoint()}
	traits, err := t.traitsFlag()
	if err != nil {
		return err
	}
	// To belay mount this is a first start, which it does not prepare.
	if err := t.beforeRestart.Empty(); err != nil {
		return err
	}
	argv := slices.Concat([]string{t.Belay, "mount", "--state-dir", stateDir}, traits, []string{m.mountpoint, "--"}, t.Daemon)
	var first onhost.Status
	if _, err := t.start(ctx, argv, func() bool {
		first, err = m.status()
		return err == nil && serving(first)
	}); err != nil {
		return fmt.Errorf("under Belay, %w", err)
	}
	t.identify(first.DaemonPID)
	err = t.guard(ctx, func() error { return work(m) })
	timeout := keep.DefaultUnmountTimeout
	if status, err := m.status(); err != nil || status.State == onhost.Unavailable {
		timeout = strayPatience
	}
	if failure := m.client.Unmount(m.mountpoint, true, timeout); failure != nil && err == nil {
		return unmountError{failure}
	}
	return err
}
