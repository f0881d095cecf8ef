package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Options says how to mount a store.
type Options struct {
	// Plain mounts the daemon without Belay.
	Plain bool
	// Flags go to belay mount.
	Flags []string
	// Env adds to the environment of Belay and the daemon.
	Env []string
	// Watchdog is how long the mount may live before it is aborted. Zero means 2 minutes.
	Watchdog time.Duration
	// User mounts in place of root, and is given the store and the mount point. It is the group too.
	User uint32
	// Covered is put in the mount point before the mount.
	Covered Tree
}

// Mount is a kept or plain mount of a store.
type Mount struct {
	// Dir is the mount point.
	Dir string
	// StateDir is the mount's own --state-dir.
	StateDir string
	// CrashFile is the mount's BELAY_CRASH_FILE.
	CrashFile string
	Store     *Store
	// Foreground is belay mount, or the daemon of a plain mount.
	Foreground *Process

	plain    bool
	home     string
	watchdog net.Conn
	terminal *terminal
	user     uint32
}

// Start mounts a store and waits until it serves. Call Close afterwards.
func Start(store *Store, opts Options) (*Mount, error) {
	home, err := Scratch()
	if err != nil {
		return nil, err
	}
	m := &Mount{
		Dir: filepath.Join(home, "mnt"), StateDir: filepath.Join(home, "state"), CrashFile: filepath.Join(home, "crash"),
		Store: store, plain: opts.Plain, home: home, user: opts.User,
	}
	argv, err := m.commandLine(opts)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Mkdir(m.Dir, 0o755), opts.Covered.Write(m.Dir), giveTo(opts.User, home, store.Home)); err != nil {
		return nil, err
	}
	if opts.Watchdog == 0 {
		opts.Watchdog = 2 * time.Minute
	}
	m.watchdog, err = askInit(initRequest{Watch: &watch{Mountpoint: m.Dir, Timeout: opts.Watchdog, Log: m.logPath()}})
	if err != nil {
		return nil, err
	}
	err = m.launch(Command{
		Argv: store.Password.piped(argv), Stdout: m.logPath(), Stderr: m.logPath(), UID: opts.User, GID: opts.User,
		Env: slices.Concat(store.Env, opts.Env, []string{envOwner + "=" + home, "BELAY_CRASH_FILE=" + m.CrashFile}),
	})
	if err == nil {
		err = m.awaitStart()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("mount %q: %w\n%s", argv, err, m.Log()), m.Close())
	}
	return m, nil
}

// launch starts the foreground process, and types the password if that is the store's way.
func (m *Mount) launch(c Command) (err error) {
	if m.Store.Password == ByTerminal {
		if m.terminal, err = openTerminal(m.logPath()); err != nil {
			return err
		}
		c.Terminal = m.terminal.path
		if err := giveTo(m.user, c.Terminal); err != nil {
			return err
		}
	}
	if m.Foreground, err = Launch(c); err != nil || m.terminal == nil {
		return err
	}
	return m.typePassword()
}

func (m *Mount) commandLine(opts Options) ([]string, error) {
	if opts.Plain {
		argv := slices.Clone(m.Store.Argv)
		for i := range argv {
			argv[i] = strings.ReplaceAll(argv[i], "{}", m.Dir)
		}
		return argv, nil
	}
	binary, err := Binary()
	return slices.Concat([]string{binary, "mount", "--state-dir", m.StateDir}, opts.Flags, []string{m.Dir, "--"}, m.Store.Argv), err
}

func (m *Mount) awaitStart() error {
	err := Poll(Patience, func() error {
		switch {
		case m.Foreground.Exited():
			return nil
		case !Mounted(m.Dir):
			return errors.New("nothing is mounted")
		case m.plain:
			return nil
		}
		_, err := m.statusIf(Status.Whole)
		return err
	})
	if err != nil {
		return err
	}
	if m.Foreground.Exited() && !Mounted(m.Dir) {
		return fmt.Errorf("exit status %d", m.Foreground.code)
	}
	return m.AsOwner(func() error { _, err := os.Stat(m.Dir); return err })
}

// Mounted reports whether something is mounted at a path, without touching it.
func Mounted(path string) bool {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return err == nil && len(mounts) > 0
}

// Path returns the path of a name in the mount.
func (m *Mount) Path(name string) string { return filepath.Join(m.Dir, name) }

func (m *Mount) logPath() string { return filepath.Join(m.home, "log") }

// Log returns what Belay and the daemon have printed so far.
func (m *Mount) Log() string {
	text, err := os.ReadFile(m.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Processes lists the foreground process and all its live descendants, orphans too.
func (m *Mount) Processes() []int { return ownedBy(m.home) }

// Unmount ends the mount in the orderly way and waits for its foreground process.
func (m *Mount) Unmount() error {
	var err error
	if m.plain {
		// The kernel releases closed files in the background.
		err = Poll(Patience, func() error { return unix.Unmount(m.Dir, 0) })
	} else {
		_, err = Belay("unmount", "--state-dir", m.StateDir, m.Dir)
	}
	if err != nil {
		return err
	}
	if m.plain {
		m.dropCopies()
	}
	code, err := m.Foreground.Wait(Patience)
	if err == nil && code != 0 && !m.plain {
		return fmt.Errorf("belay mount ended with status %d", code)
	}
	if err == nil && m.plain && m.Store.device != nil {
		// A daemon in the background still writes to its disk.
		return Poll(Patience, func() error {
			if pids := m.Processes(); len(pids) > 0 {
				return fmt.Errorf("processes %v outlive the unmount", pids)
			}
			return nil
		})
	}
	return err
}

// dropCopies is for a daemon that outlives its unmount. A mount namespace that another test has made
// meanwhile has a copy of the mount, which the kernel takes away only with the folder.
func (m *Mount) dropCopies() {
	if _, err := m.Foreground.Wait(2 * time.Second); err != nil && unix.Rmdir(m.Dir) == nil {
		_ = unix.Mkdir(m.Dir, 0o755) // Whoever needs it again hears of a failure.
	}
}

// Close aborts the mount and kills its processes, whatever state they are in. It
// reports what a test could miss: a fired watchdog, or a panic that recovery hid.
func (m *Mount) Close() error {
	log := m.Log()
	abort(m.Dir)
	err := Poll(Patience, func() error {
		pids := m.Processes()
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if len(pids) > 0 {
			return fmt.Errorf("processes %v outlive SIGKILL", pids)
		}
		return nil
	})
	abort(m.Dir)
	m.terminal.close()
	if strings.Contains(log, watchdogNotice) {
		err = errors.Join(err, errors.New(watchdogNotice))
	}
	if at := strings.Index(log, "[running]:"); at >= 0 && strings.Contains(log[at:], "belay/internal/") {
		err = errors.Join(err, fmt.Errorf("a process of Belay panicked:\n%.3000s", log[max(0, at-400):]))
	}
	return errors.Join(err, m.watchdog.Close())
}
